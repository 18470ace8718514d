//! Requests and results, and the two searches that need no index.

use std::ops::Range;

use numpy::IntoPyArray;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::arrays::{Array, filled};
use super::gil::{attached, call, run};
use super::routine::Routine;
use crate::algorithm;
use crate::collect::{
    Goal, Lists, Merge, Ragged, Scored, Source, fill_counts, fill_table, gather_lists,
};
use crate::error::{Result, ensure};
use crate::pool::{Job, blocks};
use crate::storage::Rows;

/// What a search returns. The package's `Form` has the same numbers.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// Distances and ids, `k` for each query.
    Table,
    /// Offsets, distances and ids.
    Lists,
    Counts,
}

/// The package's `Request`.
#[derive(FromPyObject)]
pub struct Request<'py> {
    #[pyo3(from_py_with = form)]
    pub form: Form,
    k: Option<usize>,
    ties: bool,
    radii: Option<Array<f64>>,
    pub filters: Option<Filters<'py>>,
    pub recall: Option<f64>,
}

/// The package's `Filters`.
#[derive(Default, FromPyObject)]
pub struct Filters<'py> {
    pub allow: Option<Array<u8>>,
    /// Offsets and ids.
    exclude: Option<(Array<i64>, Array<i64>)>,
    /// For all queries, or for each.
    pub group: Option<Bound<'py, PyAny>>,
    pub groups: Option<Bound<'py, PyAny>>,
    pub distinct: bool,
    /// Whether the queries are the stored rows, and each takes only higher ids.
    pub pairs: bool,
}

fn form(number: &Bound<PyAny>) -> PyResult<Form> {
    Ok([Form::Table, Form::Lists, Form::Counts][number.extract::<usize>()?.min(2)])
}

impl Request<'_> {
    pub fn goal(&self) -> Goal<'_> {
        let (radii, counting) = (self.radii.as_deref().unwrap_or(&[]), self.form == Form::Counts);
        Goal { k: self.k, ties: self.ties, radii, counting, ..Goal::default() }
    }

    pub fn exclude(&self, queries: usize) -> Result<Option<Ragged<'_, i64>>> {
        let lists = self.filters.as_ref().and_then(|filters| filters.exclude.as_ref());
        lists.map(|(offsets, ids)| Ragged::new(offsets, ids, queries)).transpose()
    }
}

/// Sets up a source of answers, and calls its second argument with it. The source borrows from the
/// job, so it cannot be returned.
pub type Provide<'a> = dyn Fn(&Job, &mut dyn FnMut(&dyn Source) -> Result) -> Result + Sync + 'a;

/// Answers so many queries without the GIL, as a tuple of arrays in the form that the request
/// names.
pub fn deliver<'py>(
    py: Python<'py>,
    request: &Request,
    queries: usize,
    threads: usize,
    progress: Option<Py<PyAny>>,
    provide: &Provide,
) -> PyResult<Bound<'py, PyTuple>> {
    let with_source = |fill: &mut (dyn FnMut(&Job, &dyn Source) -> Result + Send)| {
        run(py, threads, progress, |job| provide(job, &mut |source| fill(job, source)))
    };
    match request.form {
        Form::Table => {
            let k = request.k.unwrap_or(0);
            let (distances, (ids, ())) = filled(py, &[queries, k], |distances| {
                filled(py, &[queries, k], |ids| {
                    with_source(&mut |_, source| fill_table(source, k, distances, ids))
                })
            })?;
            (distances, ids).into_pyobject(py)
        }
        Form::Lists => {
            let mut lists = Lists::default();
            with_source(&mut |job, source| {
                gather_lists(job, source).map(|gathered| lists = gathered)
            })?;
            let Lists { offsets, distances, ids } = lists;
            (offsets.into_pyarray(py), distances.into_pyarray(py), ids.into_pyarray(py))
                .into_pyobject(py)
        }
        Form::Counts => {
            let (counts, ()) = filled(py, &[queries], |counts| {
                with_source(&mut |_, source| fill_counts(source, counts))
            })?;
            (counts,).into_pyobject(py)
        }
    }
}

/// Queries that a Python function turns into points, some at a time: their number, how many at a
/// time, and `function(start, stop)`.
#[derive(FromPyObject)]
pub struct Converter(pub usize, pub usize, Py<PyAny>);

impl Converter {
    pub fn convert(&self, queries: Range<usize>) -> Result<Rows> {
        attached(|py| Ok(call(self.2.bind(py), (queries.start, queries.end))?.extract()?))
    }
}

/// Calls `work` with the number of queries, how many to take at a time, and the way to their points.
/// The queries are points, or a [`Converter`].
pub fn with_converter<T>(
    queries: &Bound<PyAny>,
    work: impl FnOnce(usize, usize, &(dyn Fn(Range<usize>) -> Result<Rows> + Sync)) -> PyResult<T>,
) -> PyResult<T> {
    if queries.is_instance_of::<PyTuple>() {
        let converter: Converter = queries.extract()?;
        work(converter.0, converter.1.max(1), &|some| converter.convert(some))
    } else {
        let points: Rows = queries.extract()?;
        work(points.len(), points.len().max(1), &|_| Ok(points.clone()))
    }
}

/// The offsets, distances and ids of one [`Scored`].
type ScoredArrays = (Array<i64>, Array<f64>, Option<Array<i64>>);

/// Answers a request from distances that are known: per part, offsets, distances, and their ids.
#[pyfunction]
pub fn merge<'py>(
    py: Python<'py>,
    parts: Vec<ScoredArrays>,
    queries: usize,
    request: Request,
    threads: usize,
) -> PyResult<Bound<'py, PyTuple>> {
    let (goal, exclude) = (request.goal(), request.exclude(queries)?);
    deliver(py, &request, queries, threads, None, &|job, fill| {
        ensure!(goal.k != Some(0), "k must be at least 1");
        let parts = parts.iter().map(|(offsets, distances, ids)| {
            Scored::new(Ragged::new(offsets, distances, queries)?, ids.as_deref())
        });
        fill(&Merge { job, parts: parts.collect::<Result<_>>()?, goal, exclude, queries })
    })
}

/// The distance of every pair. The queries are points, or a [`Converter`].
#[pyfunction]
pub fn pairwise<'py>(
    routine: &Routine,
    queries: &Bound<'py, PyAny>,
    rows: Rows,
    threads: usize,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, threads) = (queries.py(), routine.threads(threads));
    let (distances, ()) = with_converter(queries, |len, step, convert| {
        filled(py, &[len, rows.len()], |out| {
            run(py, threads, None, |job| {
                blocks(0..len, step).try_for_each(|some| {
                    let out = &mut out[some.start * rows.len()..some.end * rows.len()];
                    algorithm::pairwise(job, &routine.metric, &convert(some)?, &rows, out)
                })
            })
        })
    })?;
    Ok(distances.into_any())
}

/// The distance from each row to each later one.
#[pyfunction]
pub fn condensed<'py>(
    py: Python<'py>,
    routine: &Routine,
    rows: Rows,
    threads: usize,
) -> PyResult<Bound<'py, PyAny>> {
    let pairs = rows.len().saturating_mul(rows.len().saturating_sub(1)) / 2;
    let (distances, ()) = filled(py, &[pairs], |out| {
        run(py, routine.threads(threads), None, |job| {
            algorithm::condensed(job, &routine.metric, &rows, out)
        })
    })?;
    Ok(distances.into_any())
}
