//! The queries that one thread is answering, and what each has found.

mod offers;
mod scoring;

use std::cell::Cell;
use std::mem::take;
use std::sync::atomic::Ordering::Relaxed;

use super::best::Best;
use super::shortlist::Shortlist;
use super::{Search, Store};
use crate::error::Result;
use crate::memory::Aligned;
use crate::metric::{BoundMap, Bounded, Scratch};
use crate::simd::dispatch;

/// The least and the most that [`spare_candidates`] gives.
const SPARE_CANDIDATES: (usize, usize) = (128, 2048);
/// Beyond the least, it is at most one for so many slots, so that a filter that fails is noticed.
const SLOTS_PER_SPARE: usize = 32;

/// A *false hit* is a row that passes a filter's quick test, and is then ruled out by its lower
/// limit. This many cost as much as scoring one row.
const FALSE_HITS_PER_SCORE: usize = 3;
/// Memory for all threads' batches.
const BATCH_BYTES: usize = 128 << 20;

/// A list of this many neighbours takes enough memory and time to be reported to the job.
const LONG_LIST: usize = 1024;

/// A thread keeps the memory of a batch with up to this many values and neighbours for its next.
const MOST_KEPT: usize = 1 << 13;

/// Room in a shortlist besides four candidates per neighbour. A full one is scored, never cut.
///
/// Wide rows get more. Their distances lie close together, so many pass a filter early on, and they
/// are dear to score. Most of those are ruled out if they can wait for the end.
fn spare_candidates(store: &Store) -> usize {
    let (least, most) = SPARE_CANDIDATES;
    store.rows.weight().min(store.order.len() / SLOTS_PER_SPARE).clamp(least, most)
}

/// What one query has found.
struct Collector {
    best: Best,
    shortlist: Shortlist,
    bound_map: BoundMap,
    /// When counting: rows with an upper limit below this are counted without being scored.
    certain: f64,
    /// Work on rows that turned out too far, in false hits.
    wasted: usize,
    /// For `conclude_at_zero`: about how many rows were scored since the limit fell to zero, and
    /// how many it tried last time.
    scored_at_zero: usize,
    tried_in_order: usize,
}

/// A batch's memory, which a thread reuses: allocating it takes as long as one query in a tree.
#[derive(Default)]
struct Workspace {
    queries: Vec<u32>,
    bounds: Vec<f64>,
    scratch: Scratch,
    points: Aligned<f64>,
    collectors: Vec<Collector>,
    picks: Vec<u32>,
    distances: Vec<f64>,
}

thread_local! {
    static SPARE: Cell<Workspace> = Cell::default();
}

/// Some queries of a search. Methods name a query by its place in the batch, `q`.
pub struct Batch<'a> {
    pub search: &'a Search<'a>,
    /// The queries' numbers in the search.
    pub queries: Vec<u32>,
    /// Each query's bound, padded to whole vectors.
    pub bounds: Vec<f64>,
    pub scratch: Scratch,
    /// Its part of the search's [`super::Effort`].
    pub visited: usize,
    pub scored: usize,
    points: Aligned<f64>,
    collectors: Vec<Collector>,
    /// Candidates in a full shortlist.
    capacity: usize,
    /// The rows that are being scored, and their distances.
    picks: Vec<u32>,
    distances: Vec<f64>,
    /// Bytes that it has reported to [`crate::pool::Job::hold`].
    held: usize,
}

impl<'a> Batch<'a> {
    pub fn new(search: &'a Search<'a>) -> Self {
        let Workspace { queries, bounds, scratch, points, collectors, picks, distances } =
            SPARE.take();
        let capacity = search.goal.k.unwrap_or(0).min(search.store.order.len()) * 4
            + spare_candidates(search.store);
        Self {
            search,
            queries,
            bounds,
            scratch,
            visited: 0,
            scored: 0,
            points,
            collectors,
            capacity,
            picks,
            distances,
            held: 0,
        }
    }

    /// The most queries that a batch should hold, given its algorithm's bytes for each column.
    pub fn most_queries(search: &Search, per_column: usize) -> usize {
        let point = search.store.space.as_ref().map_or(0, |space| per_column * space.width());
        // Generous bytes for a query's shortlist and its best rows.
        let lists = 160 * search.goal.k.unwrap_or(0).min(search.store.rows.len())
            + 32 * spare_candidates(search.store);
        (BATCH_BYTES / search.job.threads() / (point + lists)).max(1)
    }

    /// Begins on these queries.
    pub fn start(&mut self, queries: impl Iterator<Item = u32>) -> Result {
        self.start_in_steps(queries, usize::MAX, &mut |_| ())
    }

    /// Like [`Batch::start`], but holds only `step` points at a time, and shows them to `visit`.
    pub fn start_in_steps(
        &mut self,
        queries: impl Iterator<Item = u32>,
        step: usize,
        visit: &mut dyn FnMut(&[f64]),
    ) -> Result {
        let store = self.search.store;
        self.queries.clear();
        self.queries.extend(queries);
        let len = self.queries.len();
        self.search.queries.prefetch(self.queries.iter().copied().take(64));
        self.bounds.resize(len.next_multiple_of(8), 0.0);
        self.collectors.resize_with(len.max(self.collectors.len()), || Collector {
            best: Best::default(),
            shortlist: Shortlist::default(),
            bound_map: BoundMap::IDENTITY,
            certain: f64::NEG_INFINITY,
            wasted: 0,
            scored_at_zero: 0,
            tried_in_order: 0,
        });
        if let Some(space) = &store.space {
            for (queries, collectors) in
                self.queries.chunks(step).zip(self.collectors.chunks_mut(step))
            {
                let points = self.points.scratch(queries.len() * space.width())?;
                let each = points.chunks_exact_mut(space.width()).zip(collectors).zip(queries);
                dispatch!(store.level(), simd => for ((point, collector), &query) in each {
                    collector.bound_map = space.probe(simd, self.search.queries, query, point);
                });
                visit(points);
            }
        }
        (0..len).for_each(|q| self.reset(q));
        Ok(())
    }

    #[inline]
    fn reset(&mut self, q: usize) {
        let Search { store, goal, .. } = self.search;
        let (query, collector) = (self.queries[q] as usize, &mut self.collectors[q]);
        collector.best.reset(goal, query);
        collector.shortlist.reset(goal);
        (collector.wasted, collector.scored_at_zero, collector.tried_in_order) = (0, 0, 0);
        if store.space.is_none() {
            collector.bound_map = BoundMap::IDENTITY;
        }
        if store.is_bounded() {
            let is_unbounded = self.search.queries.is_unbounded(query as u32);
            collector.bound_map = collector.bound_map.of_lower_bound(is_unbounded);
        }
        collector.certain = match &store.space {
            Some(space) if goal.counting => {
                collector.bound_map.inner(space.geometry.span(goal.radius(query)))
            }
            _ => f64::NEG_INFINITY,
        };
        self.bounds[q] = f64::INFINITY;
        self.tighten(q);
    }

    pub(crate) fn len(&self) -> usize {
        self.queries.len()
    }

    /// The queries' points, one after another. The store must have a space.
    pub fn all_points(&self) -> &[f64] {
        &self.points[..self.len() * self.search.store.fitted_space().width()]
    }

    pub fn points(&self) -> std::slice::ChunksExact<'_, f64> {
        self.all_points().chunks_exact(self.search.store.fitted_space().width())
    }

    pub fn bound_map(&self, q: usize) -> &BoundMap {
        &self.collectors[q].bound_map
    }

    /// The greatest distance that the query can still return.
    #[inline(always)]
    pub fn limit(&self, q: usize) -> f64 {
        self.collectors[q].best.limit()
    }

    /// When counting: the norm below which a row is certainly within the query's radius.
    #[inline(always)]
    pub fn certain(&self, q: usize) -> f64 {
        self.collectors[q].certain
    }

    /// Counts rows that are certainly within the query's radius, and that it may have.
    #[inline(always)]
    pub fn count(&mut self, q: usize, rows: usize) {
        self.collectors[q].best.count += rows;
    }

    /// Whether the query has its whole answer already.
    pub fn is_concluded(&self, q: usize) -> bool {
        self.collectors[q].best.is_concluded
    }

    /// The work spent on rows that turned out too far since the last call, in units of one row
    /// scored.
    pub fn take_wasted(&mut self, q: usize) -> usize {
        take(&mut self.collectors[q].wasted) / FALSE_HITS_PER_SCORE
    }

    /// Lowers the query's bound to its limit, converted to the units of the norm.
    fn tighten(&mut self, q: usize) {
        let Collector { best, bound_map, .. } = &mut self.collectors[q];
        best.trim_if_due(&self.search.goal);
        let store = self.search.store;
        let limit = if store.is_bounded() {
            Bounded::most(best.limit(), store.metric.tolerance)
        } else {
            best.limit()
        };
        let span = store.space.as_ref().map_or(limit, |space| space.geometry.span(limit));
        if limit < f64::INFINITY {
            self.bounds[q] = self.bounds[q].min(bound_map.outer(span));
        }
    }
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        let Search { job, store, effort, .. } = self.search;
        job.release(self.held);
        effort.visited.fetch_add(self.visited, Relaxed);
        effort.scored.fetch_add(self.scored, Relaxed);
        let size = self.collectors.len()
            * (store.rows.weight().max(store.rows.dim()) + self.capacity)
            + self.picks.capacity();
        if size <= MOST_KEPT && self.held == 0 {
            SPARE.set(Workspace {
                queries: take(&mut self.queries),
                bounds: take(&mut self.bounds),
                scratch: take(&mut self.scratch),
                points: take(&mut self.points),
                collectors: take(&mut self.collectors),
                picks: take(&mut self.picks),
                distances: take(&mut self.distances),
            });
        }
    }
}
