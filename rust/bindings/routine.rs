//! Metrics, from their descriptions in Python.

use std::sync::Arc;

use numpy::{IntoPyArray, PyArrayMethods};
use pyo3::exceptions::{PyException, PyValueError};
use pyo3::prelude::*;

use super::arrays::Array;
use super::gil::{attached, call};
use crate::error::{Error, Result, ensure};
use crate::memory;
use crate::metric::formula::{Formula, Node};
use crate::metric::gower::{Column, Gower};
use crate::metric::{
    self, Block, BlockFunction, Bounded, Compiled, Counts, Gathered, Incomplete, Kind, Levenshtein,
    Metric, Native, Picked, Scratch, Sphere, TimeWarping,
};
use crate::simd::Level;
use crate::storage::Rows;

/// A metric with its parameters bound, for rows of one width.
#[pyclass(frozen, module = "knnkit._knnkit")]
pub struct Routine {
    pub metric: Arc<Metric>,
    /// Whether it must stay on the calling thread.
    #[pyo3(get)]
    pub calls_python: bool,
}

type Steps = Vec<(String, Vec<usize>, Array<f64>)>;

fn nodes(steps: Steps) -> Result<Vec<Node>> {
    steps.into_iter().map(|(name, args, values)| Node::new(&name, &args, values.to_vec())).collect()
}

impl Routine {
    fn new(
        name: String,
        tolerance: f64,
        routine: impl metric::Routine + 'static,
    ) -> PyResult<Self> {
        let metric =
            Metric { name, routine: Box::new(routine), tolerance, level: Level::from_env()? };
        Ok(Self { metric: metric.into(), calls_python: false })
    }

    pub fn threads(&self, wanted: usize) -> usize {
        if self.calls_python { 1 } else { wanted }
    }
}

#[pymethods]
impl Routine {
    #[staticmethod]
    #[pyo3(signature = (name, kind, dim, p = 2.0, scale = None, weights = None, radius = 1.0, degrees = false, boxsize = None))]
    #[allow(clippy::too_many_arguments)]
    fn native(
        name: String,
        kind: &str,
        dim: usize,
        p: f64,
        scale: Option<Array<f64>>,
        weights: Option<Array<f64>>,
        radius: f64,
        degrees: bool,
        boxsize: Option<Array<f64>>,
    ) -> PyResult<Self> {
        let kind = match kind {
            "minkowski" if p == 1.0 => Kind::Manhattan,
            "minkowski" if p == 2.0 => Kind::Euclidean,
            "minkowski" if p == f64::INFINITY => Kind::Chebyshev,
            "minkowski" => Kind::Minkowski(p),
            "sqeuclidean" => Kind::SquaredEuclidean,
            "cosine" => Kind::Cosine,
            "inner_product" => Kind::InnerProduct,
            "hamming" => Kind::Hamming,
            "hamming_count" => Kind::HammingCount,
            "haversine" => Kind::Haversine,
            _ => return Err(PyValueError::new_err(format!("there is no kernel '{kind}'"))),
        };
        let native = Native::new(
            kind,
            dim,
            scale.as_deref().unwrap_or(&[]),
            weights.as_deref().unwrap_or(&[]),
        )?;
        let angle = if degrees { 1f64.to_radians() } else { 1.0 };
        let mut native = native.on_sphere(Sphere { angle, radius })?;
        if let Some(periods) = boxsize {
            native = native.in_box(&periods)?;
        }
        Self::new(name, native.error(), native)
    }

    /// This routine, declared to compute the Euclidean distance between rows with missing values.
    fn as_nan_euclidean(&self, squared: bool, missing: f64) -> PyResult<Self> {
        let routine = Incomplete::new(self.metric.clone(), squared, missing);
        Self::new(self.metric.name.clone(), self.metric.tolerance, routine)
    }

    #[staticmethod]
    fn gower(
        name: String,
        categorical: Vec<bool>,
        half_ranges: Array<f64>,
        weights: Array<f64>,
        means: Array<f64>,
        whole: Option<f64>,
    ) -> PyResult<Self> {
        let columns = (categorical.into_iter().zip(&*half_ranges).zip(&*weights).zip(&*means)).map(
            |(((is_category, &half_range), &weight), &missing)| Column {
                is_category,
                half_range,
                weight,
                missing,
            },
        );
        Self::new(name, 0.0, Gower::new(columns.collect(), whole)?)
    }

    #[staticmethod]
    #[pyo3(signature = (name, normalize = false))]
    fn levenshtein(name: String, normalize: bool) -> PyResult<Self> {
        Self::new(name, f64::EPSILON, Levenshtein { normalize })
    }

    #[staticmethod]
    #[pyo3(signature = (name, window = None))]
    fn dtw(name: String, window: Option<usize>) -> PyResult<Self> {
        Self::new(name, 1e-9, TimeWarping { window: window.unwrap_or(usize::MAX) })
    }

    /// This metric, searched by way of a `bound` that never exceeds it by more than `tolerance`.
    fn with_lower_bound(&self, bound: &Self, tolerance: f64) -> PyResult<Self> {
        let routine =
            Bounded { metric: self.metric.clone(), bound: bound.metric.clone(), tolerance };
        let calls_python = self.calls_python || bound.calls_python;
        Ok(Self { calls_python, ..Self::new(self.metric.name.clone(), tolerance, routine)? })
    }

    #[staticmethod]
    fn formula(name: String, tolerance: f64, steps: Steps, dim: usize) -> PyResult<Self> {
        Self::new(name, tolerance, Formula::new(nodes(steps)?, dim)?)
    }

    #[staticmethod]
    fn counts(name: String, tolerance: f64, steps: Steps, dim: usize) -> PyResult<Self> {
        Self::new(name, tolerance, Counts::new(nodes(steps)?, dim)?)
    }

    #[staticmethod]
    fn compiled(
        name: String,
        tolerance: f64,
        address: usize,
        abi: u8,
        owner: Py<PyAny>,
        params: Array<f64>,
        narrow: bool,
    ) -> PyResult<Self> {
        let explain = move |block: &Block, narrow: bool| {
            attached(|py| {
                if let Some(replay) = owner.bind(py).getattr_opt("explain")? {
                    call(
                        &replay,
                        (block_of(py, block.queries)?, block_of(py, block.rows)?, narrow),
                    )
                    .map_err(|error| raised(py, error))?;
                }
                Ok(())
            })
        };
        // SAFETY: that the address is such a block function, which `owner` keeps loaded, is the
        // promise that a plugin's author makes by passing it.
        let compiled = unsafe {
            BlockFunction::at(address, abi).map(|function| {
                Compiled::new(name.clone(), function, params.to_vec(), narrow, Box::new(explain))
            })
        };
        let null = || PyValueError::new_err(format!("metric '{name}' has a null function pointer"));
        Self::new(name.clone(), tolerance, compiled.ok_or_else(null)?)
    }

    #[staticmethod]
    fn callback(name: String, tolerance: f64, function: Py<PyAny>) -> PyResult<Self> {
        Ok(Self { calls_python: true, ..Self::new(name, tolerance, Callback(function))? })
    }
}

/// A Python function from two blocks of rows to their distances.
struct Callback(Py<PyAny>);

/// A fresh `float64` array, the arguments of a CSR matrix, or sequences' values and offsets.
fn block_of<'py>(py: Python<'py>, Picked { rows, picks }: Picked) -> PyResult<Bound<'py, PyAny>> {
    let shape = (picks.len(), rows.dim());
    if rows.is_sequences() {
        let Gathered { values, offsets } = Gathered::new(Picked { rows, picks })?;
        return Ok((values.into_pyarray(py), offsets.into_pyarray(py))
            .into_pyobject(py)?
            .into_any());
    }
    if !rows.is_sparse() {
        let mut values = memory::zeroed(shape.0 * shape.1)?;
        rows.load(picks, shape.1, &mut values);
        return Ok(values.into_pyarray(py).reshape(shape)?.into_any());
    }
    let (mut values, mut columns, mut starts) = (Vec::new(), Vec::new(), vec![0]);
    for &row in picks {
        rows.for_entries(row, |column, value| {
            values.push(value);
            columns.push(column as i64);
        });
        starts.push(values.len() as i64);
    }
    let arrays = (values.into_pyarray(py), columns.into_pyarray(py), starts.into_pyarray(py));
    Ok((arrays, shape).into_pyobject(py)?.into_any())
}

/// Tells a plugin's own exceptions from those that end the program, such as `KeyboardInterrupt`.
fn raised(py: Python, error: PyErr) -> Error {
    if error.is_instance_of::<PyException>(py) { Error::Plugin(error.into()) } else { error.into() }
}

impl metric::Routine for Callback {
    fn score(&self, _: Level, block: &Block, out: &mut [f64], _: &mut Scratch) -> Result {
        attached(|py| {
            let distances =
                call(self.0.bind(py), (block_of(py, block.queries)?, block_of(py, block.rows)?))
                    .map_err(|error| raised(py, error))?;
            let distances: Array<f64> = distances.extract()?;
            ensure!(
                distances.len() == out.len(),
                "expected {} distances, not {}",
                out.len(),
                distances.len()
            );
            out.copy_from_slice(&distances);
            Ok(())
        })
    }

    /// Large enough to hide the call, and to let a matrix product reach its speed.
    fn block_shape(&self, rows: &Rows) -> (usize, usize) {
        let weight = rows.weight();
        (((1 << 20) / weight).clamp(1, 256), ((1 << 21) / weight).clamp(16, 1024))
    }
}
