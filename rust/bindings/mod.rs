//! The module `knnkit._knnkit`. It converts, releases the GIL, and decides nothing.

mod arrays;
mod routine;
mod search;

use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::prelude::*;

use crate::error::{Error, Result};
use crate::pool::Job;

pyo3::create_exception!(
    knnkit._knnkit,
    TooFew,
    PyValueError,
    "Its arguments are a query, and how many rows it found."
);

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Memory(_) => PyMemoryError::new_err(error.to_string()),
            Error::TooFew { query, found, .. } => TooFew::new_err((query, found)),
            Error::Foreign(error) => match error.downcast::<PyErr>() {
                Ok(error) => *error,
                Err(error) => PyValueError::new_err(error.to_string()),
            },
            Error::Invalid(_) | Error::Stopped => PyValueError::new_err(error.to_string()),
        }
    }
}

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Self {
        Self::Foreign(Box::new(error))
    }
}

/// Runs `work` without the GIL. Now and then it handles signals, and tells `progress` the fraction done.
fn run<T: Send>(
    py: Python,
    threads: usize,
    progress: Option<Py<PyAny>>,
    work: impl FnOnce(&Job) -> Result<T> + Send,
) -> PyResult<T> {
    let poll = |done: f64| {
        Python::attach(|py| {
            py.check_signals()?;
            progress.as_ref().map(|progress| progress.call1(py, (done,))).transpose()?;
            Ok(())
        })
    };
    Ok(py.detach(|| work(&Job::new(threads, &poll)))?)
}

#[pymodule(gil_used = false)]
mod _knnkit {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::TooFew;
    use super::arrays::Array;
    #[pymodule_export]
    use super::routine::Routine;
    #[pymodule_export]
    use super::search::{Searcher, merge, pairwise};
    use crate::rows::Rows;
    use crate::simd::Level;

    #[pymodule_export]
    const MAX_FORMULA_STEPS: usize = crate::metric::formula::MAX_NODES;

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }

    /// The cores that this process may use.
    #[pyfunction]
    fn cores() -> usize {
        crate::pool::cores()
    }

    /// The SIMD level that new indexes use.
    #[pyfunction]
    fn simd_level() -> PyResult<&'static str> {
        Ok(Level::from_env()?.name())
    }

    /// Every SIMD level of this CPU.
    #[pyfunction]
    fn simd_levels() -> Vec<&'static str> {
        Level::available().into_iter().map(Level::name).collect()
    }

    /// Raises `MemoryError` unless this many more bytes fit in memory.
    #[pyfunction]
    fn ensure_room(bytes: u128) -> PyResult<()> {
        Ok(crate::memory::ensure_room(bytes.try_into().unwrap_or(usize::MAX))?)
    }

    /// Copies bytes on several threads. Most of the time goes on touching fresh pages.
    #[pyfunction]
    fn copy(py: Python, source: Array<u8>, out: Array<u8>, threads: usize) -> PyResult<()> {
        const RUN: usize = 4 << 20;
        out.fill(py, |out| {
            super::run(py, threads, None, |job| {
                crate::error::ensure!(source.len() == out.len(), "expected arrays of one size");
                job.for_each(source.chunks(RUN).zip(out.chunks_mut(RUN)), |(source, out)| {
                    out.copy_from_slice(source);
                    Ok(())
                })
            })
        })
    }

    /// Continues a CRC-32, as `zlib.crc32` does but several times as fast.
    #[pyfunction]
    fn crc32(py: Python, bytes: Array<u8>, so_far: u32) -> u32 {
        let mut hasher = crc32fast::Hasher::new_with_initial(so_far);
        py.detach(|| hasher.update(&bytes));
        hasher.finalize()
    }

    /// The largest magnitude among the rows, or NaN if there is one.
    #[pyfunction]
    fn magnitude(py: Python, rows: Rows, threads: usize) -> PyResult<f64> {
        super::run(py, threads, None, |job| crate::metric::magnitude(job, Level::fastest(), &rows))
    }
}
