//! Building and searching.

use std::sync::atomic::Ordering::Relaxed;

use numpy::prelude::*;
use numpy::{PyArray1, PyArray2, PyUntypedArray};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::arrays::Array;
use super::routine::Routine;
use super::run;
use crate::algorithm::{self, Index, Method, Options, Structure};
use crate::collect::{
    Goal, Lists, Mask, Merge, Ragged, Scored, Source, fill_counts, fill_table, gather_lists,
};
use crate::error::{Result, ensure};
use crate::pool::Job;
use crate::storage::Rows;

/// The package's `Request`: `k`, ties, radii, allowed rows, excluded rows, and removal stamps.
#[derive(FromPyObject)]
pub struct Request(
    Option<usize>,
    bool,
    Option<Array<f64>>,
    Option<Array<u8>>,
    Option<(Array<i64>, Array<i64>)>,
    Option<(Array<u32>, u32)>,
);

impl Request {
    fn goal(&self, queries: usize, counting: bool) -> Result<Goal<'_>> {
        let radii = self.2.as_deref().unwrap_or(&[]);
        ensure!(
            radii.len() <= 1 || radii.len() == queries,
            "expected one radius, or one per query"
        );
        ensure!(self.0 != Some(0), "k must be at least 1");
        Ok(Goal { k: self.0, ties: self.1, radii, counting })
    }

    fn mask(&self) -> Mask<'_> {
        Mask {
            allow: self.3.as_deref(),
            removed: self.5.as_ref().map(|(stamps, version)| (stamps.atomic(), *version)),
        }
    }

    fn exclude(&self, queries: usize) -> Result<Option<Ragged<'_>>> {
        self.4.as_ref().map(|(offsets, rows)| Ragged::new(offsets, rows, queries)).transpose()
    }
}

/// Arrays to fill: distances and rows of a table, or counts. Without them, lists are returned.
type Out = Option<(Option<Array<f64>>, Array<i64>)>;
type Listed<'py> =
    Option<(Bound<'py, PyArray1<i64>>, Bound<'py, PyArray1<f64>>, Bound<'py, PyArray1<i64>>)>;
/// Passes a source of answers to its second argument.
type Provide<'a> = dyn Fn(&Job, &mut dyn FnMut(&dyn Source) -> Result) -> Result + Sync + 'a;

fn deliver<'py>(
    py: Python<'py>,
    out: Out,
    k: Option<usize>,
    threads: usize,
    progress: Option<Py<PyAny>>,
    provide: &Provide,
) -> PyResult<Listed<'py>> {
    let mut lists = None;
    let draw = |draw: &mut (dyn FnMut(&Job, &dyn Source) -> Result + Send)| {
        run(py, threads, progress, |job| provide(job, &mut |source| draw(job, source)))
    };
    match out {
        None => draw(&mut |job, source| {
            gather_lists(job, source).map(|gathered| lists = Some(gathered))
        }),
        Some((None, counts)) => {
            counts.fill(py, |counts| draw(&mut |job, source| fill_counts(job, source, counts)))
        }
        Some((Some(distances), rows)) => distances.fill(py, |distances| {
            rows.fill(py, |rows| {
                draw(&mut |job, source| fill_table(job, source, k.unwrap_or(0), distances, rows))
            })
        }),
    }?;
    Ok(lists.map(|Lists { offsets, distances, rows }| {
        (offsets.into_pyarray(py), distances.into_pyarray(py), rows.into_pyarray(py))
    }))
}

/// An immutable index over one array of rows.
#[pyclass(frozen, module = "knnkit._knnkit")]
pub struct Searcher {
    index: Index,
    routine: Py<Routine>,
}

type Table<'py> = (Bound<'py, PyArray2<f64>>, Bound<'py, PyArray2<i64>>);
type Saved = (bool, Array<u32>, Array<u32>, Array<f64>);
type Saving<'py> =
    (bool, Bound<'py, PyArray1<u32>>, Bound<'py, PyArray1<u32>>, Bound<'py, PyArray1<f64>>);

#[pymethods]
impl Searcher {
    #[new]
    #[pyo3(signature = (rows, routine, algorithm, threads, structure = None, progress = None, seed = 0))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's")]
    fn new(
        py: Python,
        rows: Rows,
        routine: Py<Routine>,
        algorithm: &str,
        threads: usize,
        structure: Option<Saved>,
        progress: Option<Py<PyAny>>,
        seed: u64,
    ) -> PyResult<Self> {
        let method = match algorithm {
            "direct" => Method::Direct,
            "brute" => Method::Scan,
            "kd_tree" => Method::KdTree,
            "ball_tree" => Method::BallTree,
            "ivf" => Method::Ivf { seed },
            "lsh" => Method::Lsh { seed },
            _ => return Err(PyValueError::new_err(format!("there is no algorithm '{algorithm}'"))),
        };
        let saved = structure.map(|(grouped, order, sizes, values)| Structure {
            grouped,
            order: order.to_vec(),
            sizes: sizes.to_vec(),
            values: values.to_vec(),
        });
        let (metric, threads) = (routine.get().metric.clone(), routine.get().threads(threads));
        Ok(Self {
            index: run(py, threads, progress, |job| Index::new(job, rows, metric, method, saved))?,
            routine,
        })
    }

    fn structure<'py>(&self, py: Python<'py>) -> Saving<'py> {
        let Structure { grouped, order, sizes, values } = self.index.structure();
        (grouped, order.into_pyarray(py), sizes.into_pyarray(py), values.into_pyarray(py))
    }

    #[pyo3(signature = (queries, request, out, threads, efforts = None, progress = None))]
    fn search<'py>(
        slf: &Bound<'py, Self>,
        queries: Rows,
        request: Request,
        out: Out,
        threads: usize,
        efforts: Option<Array<u32>>,
        progress: Option<Py<PyAny>>,
    ) -> PyResult<Listed<'py>> {
        let (this, counting) = (slf.get(), matches!(out, Some((None, _))));
        let goal = request.goal(queries.len(), counting)?;
        let options = Options {
            mask: request.mask(),
            exclude: request.exclude(queries.len())?,
            efforts: efforts.as_deref().unwrap_or(&[]),
        };
        deliver(
            slf.py(),
            out,
            goal.k,
            this.routine.get().threads(threads),
            progress,
            &|job, draw| draw(&this.index.search(job, &queries, goal, options)?),
        )
    }

    /// The `k` nearest rows, in the fewest steps: for a query or two, the steps of `search` take
    /// longer than a tree does. `None` unless the queries are an array that needs no work.
    #[pyo3(signature = (queries, k, threads, efforts))]
    fn nearest<'py>(
        &self,
        queries: &Bound<'py, PyUntypedArray>,
        k: usize,
        threads: usize,
        efforts: Option<Array<u32>>,
    ) -> PyResult<Option<Table<'py>>> {
        let (py, rows) = (queries.py(), self.index.rows());
        let Some(queries) =
            (1..=2).contains(&queries.ndim()).then(|| queries.extract::<Rows>().ok()).flatten()
        else {
            return Ok(None);
        };
        if queries.is_empty()
            || queries.dim() != rows.dim()
            || !(1..=rows.len()).contains(&k)
            || !queries.magnitude(0..queries.len()).is_finite()
        {
            return Ok(None);
        }
        let table = (
            PyArray2::zeros(py, (queries.len(), k), false),
            PyArray2::zeros(py, (queries.len(), k), false),
        );
        // SAFETY: nothing else refers to the new arrays yet.
        let (distances, ids) = unsafe { (table.0.as_slice_mut()?, table.1.as_slice_mut()?) };
        run(py, self.routine.get().threads(threads), None, |job| {
            let options =
                Options { efforts: efforts.as_deref().unwrap_or(&[]), ..Options::default() };
            fill_table(
                job,
                &self.index.search(job, &queries, Goal::nearest(k), options)?,
                k,
                distances,
                ids,
            )
        })?;
        Ok(Some(table))
    }

    /// An effort beyond which an approximate search is sure to be slower than the scan.
    #[getter]
    fn most_effort(&self) -> usize {
        self.index.most_effort()
    }

    /// Which of `len` rows an approximate index leaves out of its training.
    #[staticmethod]
    fn held_out(py: Python<'_>, len: u32) -> Bound<'_, PyArray1<i64>> {
        PyArray1::from_iter(
            py,
            (0..len).filter(|&row| algorithm::is_held_out(row, len as usize)).map(i64::from),
        )
    }

    /// How many rows a query meets in a tree or in partitions, on average.
    #[pyo3(signature = (queries, request, effort = 0))]
    fn visited(&self, py: Python, queries: Rows, request: Request, effort: u32) -> PyResult<f64> {
        run(py, 1, None, |job| {
            let options = Options { mask: request.mask(), exclude: None, efforts: &[effort] };
            let goal = request.goal(queries.len(), false)?;
            let answers = self.index.search(job, &queries, goal, options)?;
            gather_lists(job, &answers)?;
            Ok(answers.search.visited.load(Relaxed) as f64 / queries.len() as f64)
        })
    }
}

/// Answers a request from distances that are known: per part, offsets, distances, and their rows.
#[pyfunction]
pub fn merge<'py>(
    py: Python<'py>,
    parts: Vec<Part>,
    queries: usize,
    request: Request,
    out: Out,
    threads: usize,
) -> PyResult<Listed<'py>> {
    let parts = parts.iter().map(|(offsets, distances, rows)| Scored {
        offsets,
        distances,
        rows: rows.as_deref(),
    });
    let merge = Merge::new(
        parts.collect(),
        queries,
        request.goal(queries, false)?,
        request.exclude(queries)?,
    )?;
    deliver(py, out, request.0, threads, None, &|_, draw| draw(&merge))
}

type Part = (Array<i64>, Array<f64>, Option<Array<i64>>);

/// Fills `out` with the distance of every pair.
#[pyfunction]
pub fn pairwise(
    py: Python,
    routine: &Routine,
    queries: Rows,
    rows: Rows,
    out: Array<f64>,
    threads: usize,
) -> PyResult<()> {
    out.fill(py, |out| {
        run(py, routine.threads(threads), None, |job| {
            algorithm::pairwise(job, &routine.metric, &queries, &rows, out)
        })
    })
}
