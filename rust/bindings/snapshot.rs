//! One state of an index: its searches, and the updates that make the next.

use std::path::PathBuf;
use std::sync::Mutex;

use numpy::{
    IntoPyArray, PyArray1, PyArray2, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods,
};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::arrays::{Array, dense_rows, filled};
use super::gil::run;
use super::labels::{Catalog, label, labels};
use super::routine::Routine;
use super::search::{Converter, Filters, Request, deliver, with_converter};
use crate::algorithm::Method;
use crate::collect::Profile;
use crate::error::Result;
use crate::index::{
    self, Group, KernelSum, Queries, Records, Removal, SavedSegment, Selection, Step, Update,
};
use crate::plan::Recipe;
use crate::pool::{Job, blocks};
use crate::storage::{Archive, Ids, Rows};

/// Queries of up to this many values are checked without releasing the GIL.
const FEW_VALUES: usize = 1 << 14;

/// Rows to add: the package's `Added`.
#[derive(FromPyObject)]
pub struct Added<'py> {
    rows: Rows,
    transformed: Option<Rows>,
    keys: Option<Bound<'py, PyAny>>,
    groups: Option<Bound<'py, PyAny>>,
}

impl Added<'_> {
    fn records(self, first_id: u64) -> PyResult<Records> {
        let Self { rows, transformed, keys, groups } = self;
        let keys = keys.map(|keys| labels(&keys, "key")).transpose()?;
        let groups = groups.map(|groups| labels(&groups, "group")).transpose()?;
        let ids = Ids::Consecutive(first_id..first_id + rows.len() as u64);
        Ok(Records { rows, transformed, ids, keys, groups })
    }
}

/// A segment's rows, their transforms, and its other arrays.
type Saved = (Rows, Option<Rows>, Archive);

/// The fields of a [`Step`], as the package's `Step` takes them.
#[derive(IntoPyObject)]
struct StepTuple(&'static str, &'static str, usize, bool, usize, usize, usize);

#[pyclass(frozen, module = "knnkit._knnkit")]
pub struct Snapshot {
    snapshot: index::Snapshot,
    routine: Py<Routine>,
}

impl Snapshot {
    fn run<T: Send>(
        &self,
        py: Python,
        threads: usize,
        progress: Option<Py<PyAny>>,
        work: impl FnOnce(&Job, &index::Snapshot) -> Result<T> + Send,
    ) -> PyResult<T> {
        run(py, self.routine.get().threads(threads), progress, |job| work(job, &self.snapshot))
    }

    /// The snapshot that `change` makes of this one.
    fn changed(
        &self,
        py: Python,
        threads: usize,
        progress: Option<Py<PyAny>>,
        change: impl FnOnce(&Job, &index::Snapshot) -> Result<index::Snapshot> + Send,
    ) -> PyResult<Self> {
        Ok(Self {
            snapshot: self.run(py, threads, progress, change)?,
            routine: self.routine.clone_ref(py),
        })
    }
}

#[pymethods]
impl Snapshot {
    /// A snapshot without rows. Messages call the metric `label`.
    #[new]
    fn new(
        routine: Py<Routine>,
        label: String,
        triangle: bool,
        algorithm: &str,
        seed: u64,
    ) -> PyResult<Self> {
        let method = (algorithm != "auto").then(|| Method::named(algorithm)).transpose()?;
        let metric = routine.get().metric.clone();
        let recipe = Recipe { metric, label, triangle, method, seed, calibration: None };
        Ok(Self { snapshot: index::Snapshot::empty(recipe), routine })
    }

    #[getter]
    fn live(&self) -> usize {
        self.snapshot.live()
    }

    #[getter]
    fn issued(&self) -> u64 {
        self.snapshot.issued
    }

    #[getter]
    fn nbytes(&self) -> usize {
        self.snapshot.size_in_bytes()
    }

    fn ids<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray1<i64>>> {
        Ok(py.detach(|| self.snapshot.ids())?.into_pyarray(py))
    }

    fn catalog(&self, has_keys: bool) -> Catalog {
        Catalog { catalog: has_keys.then(|| self.snapshot.catalog()), issued: self.snapshot.issued }
    }

    /// A copy of some live rows.
    fn rows(&self, py: Python, ids: Array<i64>, threads: usize) -> PyResult<Rows> {
        self.run(py, threads, None, |job, this| this.take(job, &ids, |records| &records.rows))
    }

    /// Each segment's rows, removed or not.
    fn stored_rows(&self) -> Vec<Rows> {
        self.snapshot.stored().map(|records| records.rows.clone()).collect()
    }

    fn calibration(&self) -> Option<Rows> {
        self.snapshot.recipe().calibration.clone()
    }

    /// The largest segment's algorithm and the reason for it, unless finding out would call Python.
    fn decision(&self, py: Python, threads: usize) -> PyResult<Option<(&'static str, String)>> {
        let may_try = !self.routine.get().calls_python;
        let decision =
            self.run(py, threads, None, |job, this| this.decision(may_try.then_some(job)))?;
        Ok(decision.map(|(method, reason)| (method.name(), reason)))
    }

    fn estimated_recall(&self, recall: f64) -> f64 {
        self.snapshot.estimated_recall(recall)
    }

    fn prepare(&self, py: Python, threads: usize) -> PyResult<()> {
        self.run(py, threads, None, |job, this| this.prepare(job))
    }

    /// With `replace`, the rows take the place of all that have their keys.
    fn added(
        &self,
        py: Python,
        added: Added,
        replace: bool,
        eager: bool,
        threads: usize,
        progress: Option<Py<PyAny>>,
    ) -> PyResult<Self> {
        let removal = if replace { Removal::Replaced } else { Removal::None };
        let update = Update { removal, added: Some(added.records(self.snapshot.issued)?), eager };
        self.changed(py, threads, progress, |job, this| this.updated(job, update))
    }

    /// Adds rows to an index that is being built in a folder.
    fn staged(&self, py: Python, added: Added, folder: PathBuf, threads: usize) -> PyResult<Self> {
        let added = added.records(self.snapshot.issued)?;
        self.changed(py, threads, None, |job, this| {
            job.spill_to(folder);
            this.staged(job, added)
        })
    }

    fn finished(
        &self,
        py: Python,
        folder: PathBuf,
        threads: usize,
        progress: Option<Py<PyAny>>,
    ) -> PyResult<Self> {
        self.changed(py, threads, progress, |job, this| {
            job.spill_to(folder);
            this.finished(job)
        })
    }

    fn without_ids(&self, py: Python, ids: Array<i64>, threads: usize) -> PyResult<Self> {
        let update = Update { removal: Removal::Ids(&ids), ..Update::default() };
        self.changed(py, threads, None, |job, this| this.updated(job, update))
    }

    fn without_keys(&self, keys: &Bound<PyAny>, threads: usize) -> PyResult<Self> {
        let removed = labels(keys, "key")?;
        let update = Update { removal: Removal::Keys(&removed), ..Update::default() };
        self.changed(keys.py(), threads, None, |job, this| this.updated(job, update))
    }

    fn compacted(&self, py: Python, threads: usize) -> PyResult<Self> {
        self.changed(py, threads, None, |job, this| this.compacted(job))
    }

    fn calibrated(&self, py: Python, queries: Rows, threads: usize) -> PyResult<Self> {
        self.changed(py, threads, None, |job, this| this.calibrated(job, queries))
    }

    /// Only the rows of a mask of `uint8`, or those with some ids.
    fn view(&self, rows: &Bound<PyAny>, threads: usize) -> PyResult<Self> {
        let (mask, ids) = (Array::of(rows), Array::of(rows));
        let selection =
            mask.as_deref().map_or(Selection::Ids(ids.as_deref().unwrap_or(&[])), Selection::Mask);
        self.changed(rows.py(), threads, None, |job, this| this.view(job, selection))
    }

    /// Copies of mapped rows go to temporary files in `folder`.
    fn save(&self, py: Python, folder: Option<PathBuf>, threads: usize) -> PyResult<Vec<Saved>> {
        let segments = self
            .run(py, threads, None, |job, this| {
                folder
                    .filter(|_| this.is_mapped())
                    .into_iter()
                    .for_each(|folder| job.spill_to(folder));
                this.save(job)
            })?
            .into_iter();
        Ok(segments.map(|saved| (saved.rows, saved.transformed, saved.archive)).collect())
    }

    /// A snapshot of this one's metric and algorithm, with what `save` returned.
    fn loaded(
        &self,
        py: Python,
        segments: Vec<Saved>,
        issued: i64,
        calibration: Option<Rows>,
        mapped: bool,
        threads: usize,
    ) -> PyResult<Self> {
        let saved = |(rows, transformed, archive)| SavedSegment { rows, transformed, archive };
        self.changed(py, threads, None, |job, this| {
            let recipe = Recipe { calibration, ..this.recipe().clone() };
            let segments = segments.into_iter().map(saved).collect();
            index::Snapshot::load(job, recipe, segments, issued.max(0) as u64, mapped)
        })
    }

    /// The pairs of ids within a radius, unless a search for pairs is as fast.
    fn pairs<'py>(
        &self,
        py: Python<'py>,
        radius: f64,
        threads: usize,
    ) -> PyResult<Option<Bound<'py, PyArray2<i64>>>> {
        let pairs = self.run(py, threads, None, |job, this| this.pairs(job, radius))?;
        let shaped = |pairs: Vec<[i64; 2]>| {
            let len = pairs.len();
            pairs.into_flattened().into_pyarray(py).reshape([len, 2])
        };
        pairs.map(shaped).transpose()
    }

    /// The logarithm of each query's kernel sum. The queries are points, or a `Converter`.
    fn log_kernel_sums<'py>(
        &self,
        queries: &Bound<'py, PyAny>,
        kernel: &str,
        bandwidth: f64,
        weights: Option<Array<f64>>,
        threads: usize,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, profile) = (queries.py(), Profile::named(kernel)?);
        let logs = with_converter(queries, |len, step, convert| {
            filled(py, &[len], |logs| {
                self.run(py, threads, None, |job, this| {
                    let sum = KernelSum::new(this, profile, bandwidth, weights.as_deref())?;
                    blocks(0..len, step).try_for_each(|some| {
                        sum.fill(job, &convert(some.clone())?, &mut logs[some])
                    })
                })
            })
        })?;
        Ok(logs.0.into_any())
    }

    /// Answers a request. The queries are points, a `Converter`, or `None` for the live rows.
    /// `trace` is a list, which gets a tuple for each step.
    #[pyo3(signature = (queries, request, recall, threads, progress = None, trace = None))]
    fn search<'py>(
        &self,
        queries: &Bound<'py, PyAny>,
        mut request: Request<'py>,
        recall: f64,
        threads: usize,
        progress: Option<Py<PyAny>>,
        trace: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyTuple>> {
        let (py, no_filters) = (queries.py(), Filters::default());
        let recall = request.recall.take().unwrap_or(recall);
        let filters = request.filters.as_ref().unwrap_or(&no_filters);
        let (points, converter, convert);
        let queries = if queries.is_none() {
            if filters.pairs { Queries::Pairs } else { Queries::Stored }
        } else if queries.is_instance_of::<PyTuple>() {
            converter = queries.extract::<Converter>()?;
            convert = |some| converter.convert(some);
            Queries::Converted { len: converter.0, step: converter.1, convert: &convert }
        } else {
            points = queries.extract::<Rows>()?;
            Queries::Ready(&points)
        };
        let (mut bytes, each, count) =
            (Vec::new(), filters.groups.as_ref(), self.snapshot.count(&queries));
        let each = each.map(|groups| labels(groups, "group")).transpose()?;
        let one = filters.group.as_ref().map(|group| label(group, &mut bytes)).transpose()?;
        let asked = index::Request {
            allow: filters.allow.as_deref(),
            exclude: request.exclude(count)?,
            group: each.as_ref().map(Group::Each).or(one.map(Group::One)).unwrap_or(Group::Any),
            distinct: filters.distinct,
            recall,
            ..index::Request::new(queries, request.goal())
        };
        let steps = trace.as_ref().map(|_| Mutex::new(Vec::new()));
        let found = deliver(
            py,
            &request,
            count,
            self.routine.get().threads(threads),
            progress,
            &|job, fill| fill(&self.snapshot.search(job, asked, steps.as_ref())?),
        )?;
        if let Some((trace, Ok(steps))) = trace.zip(steps.map(Mutex::into_inner)) {
            for Step { algorithm, filter, rows, masked, queries, visited, scored } in steps {
                trace.call_method1(
                    "append",
                    (StepTuple(algorithm, filter, rows, masked, queries, visited, scored),),
                )?;
            }
        }
        Ok(found)
    }
}

/// The number of queries in an array of one or two axes, if the core can read it as it is and it
/// holds finite rows of `dim` columns.
#[pyfunction]
pub fn ready_queries(queries: &Bound<PyUntypedArray>, dim: usize) -> PyResult<Option<usize>> {
    let rows = dense_rows(queries).filter(|rows| queries.ndim() <= 2 && rows.dim() == dim);
    let Some(rows) = rows else { return Ok(None) };
    let largest = match queries.len() {
        ..=FEW_VALUES => rows.magnitude(0..rows.len()),
        _ => super::magnitude(queries.py(), rows.clone(), 1)?,
    };
    Ok(largest.is_finite().then_some(rows.len()))
}
