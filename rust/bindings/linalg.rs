//! Linear algebra for the metrics that learn from the rows.

use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;

use super::arrays::Array;
use super::gil::run;
use crate::linalg::{self, Cholesky, Noise};
use crate::simd::Level;

/// The fields of [`Cholesky`], each as a flat array.
#[pyfunction]
pub fn cholesky(
    py: Python<'_>,
    matrix: Array<f64>,
    independent: Array<f64>,
    shared: Array<f64>,
) -> PyResult<[Bound<'_, PyArray1<f64>>; 4]> {
    let noise = Noise { independent: &independent, shared: &shared };
    let Cholesky { directions, covariances, variances, floors } =
        run(py, 1, None, |job| linalg::cholesky(job, Level::from_env()?, &matrix, &noise))?;
    Ok([directions, covariances, variances, floors].map(|values| values.into_pyarray(py)))
}
