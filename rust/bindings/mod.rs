//! The module `knnkit._knnkit`. It converts, releases the GIL, and decides nothing.

mod arrays;
mod bytes;
mod linalg;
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
    #[pymodule_export]
    use super::bytes::{copy, crc32, read};
    #[pymodule_export]
    use super::linalg::cholesky;
    #[pymodule_export]
    use super::routine::Routine;
    #[pymodule_export]
    use super::search::{Searcher, merge, pairwise};
    use crate::simd::Level;
    use crate::storage::Rows;

    #[pymodule_export]
    const MAX_FORMULA_STEPS: usize = crate::metric::formula::MAX_NODES;

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::memory::ensure_headroom()?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }

    /// The cores that this process may use.
    #[pyfunction]
    fn cores() -> usize {
        crate::pool::cores()
    }

    /// What `OMP_NUM_THREADS` asks of the outermost loop, or zero. `os.environ` takes a microsecond
    /// to say, which is a quarter of a small query.
    #[pyfunction]
    fn ambient_threads() -> usize {
        let levels = std::env::var("OMP_NUM_THREADS").unwrap_or_default();
        levels.split(',').next().and_then(|count| count.trim().parse().ok()).unwrap_or(0)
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

    /// The largest magnitude among the rows, or NaN if there is one.
    #[pyfunction]
    fn magnitude(py: Python, rows: Rows, threads: usize) -> PyResult<f64> {
        super::run(py, threads, None, |job| crate::metric::magnitude(job, Level::fastest(), &rows))
    }
}
