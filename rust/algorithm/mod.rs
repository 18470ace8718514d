//! Algorithms: which slots each query meets, and how the work is divided.

mod ivf;
mod lsh;
mod pairwise;
mod scan;
mod tree;

use std::ops::Range;
use std::sync::Arc;

pub use pairwise::pairwise;

use crate::collect::{Eligible, Goal, Mask, Ragged, Search, Sink, Source, Store};
use crate::error::{Result, ensure};
use crate::memory;
use crate::metric::Metric;
use crate::pool::Job;
use crate::storage::Rows;

/// Work below this many cycles is not worth waking another thread for.
const WORTH_A_THREAD: f64 = 2e5;

/// About this many rows take no part in training, so that recall can be measured on them.
const HELD_OUT: usize = 3000;

/// Whether a row is one of those, out of `len`. They are spread evenly, at no fixed stride.
pub fn is_held_out(row: u32, len: usize) -> bool {
    let share = (HELD_OUT as f64 / len as f64).min(0.25);
    f64::from(row.wrapping_mul(0x9e37_79b9)) < share * f64::from(u32::MAX)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// The reference routine on every row, which takes no time to build.
    Direct,
    Scan,
    KdTree,
    BallTree,
    Ivf {
        seed: u64,
    },
    Lsh {
        seed: u64,
    },
}

/// What an algorithm has worked out about the rows, in a form that no CPU or kernel shapes.
#[derive(Clone, Default)]
pub struct Structure {
    /// Whether identical rows share a slot.
    pub grouped: bool,
    /// The row in each slot, where that matters.
    pub order: Vec<u32>,
    pub sizes: Vec<u32>,
    pub values: Vec<f64>,
}

/// Equal blocks of at most `most` queries that take `cycles` each, as many for every thread.
fn even_block(search: &Search, cycles: f64, most: usize) -> usize {
    let queries = search.queries.len();
    let threads = threads_for(search.job, queries as f64 * cycles);
    queries.div_ceil(queries.div_ceil(most).max(1).next_multiple_of(threads)).max(1)
}

fn threads_for(job: &Job, cycles: f64) -> usize {
    ((cycles / WORTH_A_THREAD) as usize).clamp(1, job.threads())
}

trait Algorithm: Send + Sync {
    /// A chance to build, before a search, what only many queries repay.
    fn adapt(&self, _: &Search) -> Result {
        Ok(())
    }

    /// The queries in one thread's task.
    fn block(&self, search: &Search) -> usize;
    fn search(&self, search: &Search, queries: Range<usize>, sink: &mut dyn Sink) -> Result;
    fn structure(&self, store: &Store) -> Structure;

    /// An effort beyond which an approximate search is sure to be slower than the scan.
    fn most_effort(&self, _: &Store) -> usize {
        0
    }
}

/// An immutable set of rows, ready to be searched.
pub struct Index {
    store: Store,
    algorithm: Box<dyn Algorithm>,
}

/// The restrictions on one search.
#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    pub mask: Mask<'a>,
    pub exclude: Option<Ragged<'a>>,
    pub efforts: &'a [u32],
}

impl Index {
    /// Builds an index, or restores one from the structure that it had.
    pub fn new(
        job: &Job,
        rows: Rows,
        metric: Arc<Metric>,
        method: Method,
        saved: Option<Structure>,
    ) -> Result<Self> {
        let grouped = if matches!(method, Method::Direct | Method::Lsh { .. }) {
            Some(false)
        } else {
            saved.as_ref().map(|saved| saved.grouped)
        };
        let mut store = Store::new(job, rows, metric, grouped)?;
        let algorithm: Box<dyn Algorithm> = match method {
            Method::Direct => Box::new(scan::Scan::direct()),
            Method::Scan => Box::new(scan::Scan::new(job, &mut store)?),
            Method::KdTree => Box::new(tree::kd::build(job, &mut store, saved)?),
            Method::BallTree => Box::new(tree::ball::build(job, &mut store, saved)?),
            Method::Ivf { seed } => Box::new(ivf::Ivf::new(job, &mut store, seed, saved)?),
            Method::Lsh { seed } => Box::new(lsh::Lsh::new(job, &mut store, seed, saved)?),
        };
        Ok(Self { store, algorithm })
    }

    pub fn rows(&self) -> &Rows {
        &self.store.rows
    }

    pub fn most_effort(&self) -> usize {
        self.algorithm.most_effort(&self.store)
    }

    pub fn structure(&self) -> Structure {
        Structure { grouped: self.store.is_grouped(), ..self.algorithm.structure(&self.store) }
    }

    /// The answers to `queries`, to be drawn by one of the functions in `collect`.
    pub fn search<'a>(
        &'a self,
        job: &'a Job,
        queries: &'a Rows,
        goal: Goal<'a>,
        options: Options<'a>,
    ) -> Result<Answers<'a>> {
        check_alike(queries, &self.store.rows)?;
        ensure!(goal.k != Some(0), "k must be at least 1");
        let eligible = Eligible::new(&self.store, options.mask, options.exclude, queries.len())?;
        let search = Search {
            job,
            store: &self.store,
            queries,
            goal,
            eligible,
            efforts: options.efforts,
            visited: 0.into(),
        };
        self.algorithm.adapt(&search)?;
        Ok(Answers { block: self.algorithm.block(&search), search, algorithm: &*self.algorithm })
    }
}

fn check_alike(queries: &Rows, rows: &Rows) -> Result {
    let kind = |rows: &Rows| (rows.dim(), rows.is_bits(), rows.is_sparse());
    ensure!(kind(queries) == kind(rows), "the queries must be of the rows' width and kind");
    Ok(())
}

/// Puts a saved order in place of the store's own, if it holds the same rows.
fn adopt_order(store: &mut Store, order: Vec<u32>) -> Result {
    let mut unplaced: Vec<u64> = memory::zeroed(store.rows.len().div_ceil(64))?;
    for run in store.order.chunk_by(|a, b| a / 64 == b / 64) {
        unplaced[run[0] as usize / 64] |= run.iter().fold(0, |bits, row| bits | 1 << (row % 64));
    }
    // As many flips as there are bits set clear them all only if each is flipped once.
    for row in &order {
        if let Some(bits) = unplaced.get_mut(*row as usize / 64) {
            *bits ^= 1 << (row % 64);
        }
    }
    let same = order.len() == store.order.len() && unplaced.iter().all(|&bits| bits == 0);
    ensure!(same, "the saved order does not list each row once");
    store.order = order;
    Ok(())
}

pub struct Answers<'a> {
    pub search: Search<'a>,
    algorithm: &'a dyn Algorithm,
    block: usize,
}

impl Source for Answers<'_> {
    fn queries(&self) -> usize {
        self.search.queries.len()
    }

    fn block(&self) -> usize {
        self.block
    }

    fn answer(&self, queries: Range<usize>, sink: &mut dyn Sink) -> Result {
        let share = queries.len() as f64 / self.queries() as f64;
        self.algorithm.search(&self.search, queries, sink).map(|()| self.search.job.advance(share))
    }
}
