//! The module `knnkit._knnkit`. It converts, releases the GIL, and decides nothing.

mod arrays;
mod bytes;
mod gil;
mod labels;
mod linalg;
mod routine;
mod search;
mod snapshot;

use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::prelude::*;

use crate::error::Error;
use crate::simd::Level;
use crate::storage::Rows;

pyo3::create_exception!(
    knnkit._knnkit,
    TooFew,
    PyValueError,
    "Its arguments are a query, and how many rows it found."
);

pyo3::create_exception!(
    knnkit._knnkit,
    UnknownKey,
    PyValueError,
    "Its argument is the key's place among those that were given."
);
pyo3::create_exception!(
    knnkit._knnkit,
    UnsuitableAlgorithm,
    PyValueError,
    "The metric or the data cannot use the algorithm that was asked for."
);

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Memory(_) => PyMemoryError::new_err(error.to_string()),
            Error::TooFew { query, found, .. } => TooFew::new_err((query, found)),
            Error::Io(error) => error.into(),
            Error::UnknownKey(place) => UnknownKey::new_err(place),
            Error::Unsuitable(message) => UnsuitableAlgorithm::new_err(message),
            Error::Plugin(error) | Error::Foreign(error) => match error.downcast::<PyErr>() {
                Ok(error) => *error,
                Err(error) => PyValueError::new_err(error.to_string()),
            },
            _ => PyValueError::new_err(error.to_string()),
        }
    }
}

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Self {
        Self::Foreign(Box::new(error))
    }
}

/// The largest magnitude among the rows, or NaN if there is one.
#[pyfunction]
fn magnitude(py: Python, rows: Rows, threads: usize) -> PyResult<f64> {
    gil::run(py, threads, None, |job| crate::metric::magnitude(job, Level::fastest(), &rows))
}

#[pymodule(gil_used = false)]
mod _knnkit {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::bytes::{copy, crc32, round_to};
    #[pymodule_export]
    use super::labels::{Catalog, saved_labels};
    #[pymodule_export]
    use super::linalg::cholesky;
    #[pymodule_export]
    use super::routine::Routine;
    #[pymodule_export]
    use super::search::{condensed, merge, pairwise};
    #[pymodule_export]
    use super::snapshot::{Snapshot, ready_queries};
    #[pymodule_export]
    use super::{TooFew, UnknownKey, UnsuitableAlgorithm, magnitude};
    use crate::simd::Level;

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

    /// What `OMP_NUM_THREADS` allows the outermost loop, up to `cores`. `os.environ` takes a
    /// microsecond to say, which is a quarter of a small query.
    #[pyfunction]
    fn ambient_threads(cores: usize) -> usize {
        let levels = std::env::var("OMP_NUM_THREADS").unwrap_or_default();
        let asked = levels.split(',').next().and_then(|count| count.trim().parse().ok());
        asked.filter(|&asked| asked > 0).map_or(cores, |asked: usize| asked.min(cores))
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
}
