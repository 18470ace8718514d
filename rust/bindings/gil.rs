//! Leaving the interpreter for a job, and calling back into it.
//!
//! When a program ends, Python stops each daemon thread that next asks for the GIL by unwinding its
//! stack, and that aborts the process if it reaches Rust. Such a thread is parked for good instead,
//! as Python itself does from version 3.14.

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::error::Result;
use crate::pool::Job;

/// Runs `work` without the GIL. Now and then it handles signals, and tells `progress` the fraction done.
pub fn run<T: Send>(
    py: Python,
    threads: usize,
    progress: Option<Py<PyAny>>,
    work: impl FnOnce(&Job) -> Result<T> + Send,
) -> PyResult<T> {
    let poll = |done: f64| {
        attached(|py| {
            py.check_signals()?;
            progress.as_ref().map(|progress| call(progress.bind(py), (done,))).transpose()?;
            Ok(())
        })
    };
    Ok(py.detach(|| work(&Job::new(threads, &poll)))?)
}

/// Runs `work` with the GIL.
pub fn attached<T>(work: impl FnOnce(Python) -> Result<T>) -> Result<T> {
    Python::try_attach(work).unwrap_or_else(|| park())
}

/// Calls Python code, which may give up the GIL and never get it back.
pub fn call<'py>(
    function: &Bound<'py, PyAny>,
    arguments: impl IntoPyObject<'py, Output = Bound<'py, PyTuple>, Error = PyErr>,
) -> PyResult<Bound<'py, PyAny>> {
    type Plain = unsafe extern "C" fn(*mut PyObject, *mut PyObject) -> *mut PyObject;
    type Unwinding = unsafe extern "C-unwind" fn(*mut PyObject, *mut PyObject) -> *mut PyObject;
    struct ParkOnUnwind;
    impl Drop for ParkOnUnwind {
        fn drop(&mut self) {
            park()
        }
    }
    let (py, arguments) = (function.py(), arguments.into_pyobject(function.py())?);
    // SAFETY: the two calling conventions differ only in whether the callee may unwind. The GIL is
    // held, both objects are alive, and the result is a new reference or null.
    unsafe {
        let call =
            std::mem::transmute::<Plain, Unwinding>(std::hint::black_box(ffi::PyObject_CallObject));
        let guard = ParkOnUnwind;
        let result = call(function.as_ptr(), arguments.as_ptr());
        std::mem::forget(guard);
        Bound::from_owned_ptr_or_err(py, result)
    }
}

fn park() -> ! {
    loop {
        std::thread::park();
    }
}
