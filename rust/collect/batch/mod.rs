//! The queries that one thread has in hand, and what each has found.

mod offers;
mod scoring;

use super::best::Best;
use super::shortlist::Shortlist;
use super::{Chosen, Search};
use crate::error::Result;
use crate::memory::{self, Aligned};
use crate::metric::{BoundMap, Scratch};
use crate::simd::dispatch;

/// Room in a shortlist besides four candidates per neighbour. A full one is scored, never cut.
const SPARE_CANDIDATES: usize = 128;

/// Rows that pass a filter's quick test and fail its full one, for the cost of scoring one.
const ALARMS_PER_SCORE: usize = 3;
/// Memory for all threads' batches.
const BATCH_BYTES: usize = 128 << 20;

struct Collector {
    best: Best,
    shortlist: Shortlist,
    bound_map: BoundMap,
    /// When counting: rows with an upper limit below this count without being scored.
    certain: f64,
    /// Work on rows that turned out too far, in false alarms.
    wasted: usize,
}

/// Methods name a query by its place in the batch, `q`.
pub struct Batch<'a> {
    pub search: &'a Search<'a>,
    /// The queries' numbers in the search.
    pub queries: Vec<u32>,
    /// Each query's bound, padded to whole vectors.
    pub bounds: Vec<f64>,
    pub scratch: Scratch,
    pub chosen: Option<Chosen<'a>>,
    points: Aligned<f64>,
    collectors: Vec<Collector>,
    capacity: usize,
    picks: Vec<u32>,
    distances: Vec<f64>,
    held: usize,
}

impl<'a> Batch<'a> {
    pub fn new(search: &'a Search<'a>) -> Self {
        Self {
            search,
            queries: Vec::new(),
            bounds: Vec::new(),
            scratch: Scratch::default(),
            chosen: None,
            points: Aligned::default(),
            collectors: Vec::new(),
            capacity: search.goal.k.unwrap_or(0).min(search.store.order.len()) * 4
                + SPARE_CANDIDATES,
            picks: Vec::new(),
            distances: Vec::new(),
            held: 0,
        }
    }

    /// The most queries that a batch should hold, given its algorithm's bytes for each column.
    pub fn most_queries(search: &Search, per_column: usize) -> usize {
        let point = search.store.space.as_ref().map_or(0, |space| per_column * space.width());
        let lists =
            160 * search.goal.k.unwrap_or(0).min(search.store.rows.len()) + 32 * SPARE_CANDIDATES;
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
        collector.shortlist.reset(goal.k);
        collector.wasted = 0;
        if let (true, Some(space)) = (goal.counting, &store.space) {
            collector.certain = collector.bound_map.inner(space.geometry.span(goal.radius(query)));
        }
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

    /// Starts to fetch what an offer to this query touches.
    #[inline(always)]
    pub fn prefetch(&self, q: usize) {
        let Collector { shortlist, bound_map, .. } = &self.collectors[q];
        memory::prefetch(std::slice::from_ref(bound_map));
        shortlist.prefetch();
        self.chosen.iter().for_each(|chosen| chosen.prefetch(q));
    }

    pub fn bound_map(&self, q: usize) -> &BoundMap {
        &self.collectors[q].bound_map
    }

    /// The greatest distance that the query can still return.
    #[inline(always)]
    pub fn limit(&self, q: usize) -> f64 {
        self.collectors[q].best.limit()
    }

    /// The work in vain since the last call, in rows scored.
    pub fn take_wasted(&mut self, q: usize) -> usize {
        std::mem::take(&mut self.collectors[q].wasted) / ALARMS_PER_SCORE
    }

    /// Brings the bound down to the limit on distances.
    fn tighten(&mut self, q: usize) {
        let Collector { best, bound_map, .. } = &mut self.collectors[q];
        best.trim_if_due();
        let span = self
            .search
            .store
            .space
            .as_ref()
            .map_or(best.limit(), |space| space.geometry.span(best.limit()));
        if best.limit() < f64::INFINITY {
            self.bounds[q] = self.bounds[q].min(bound_map.outer(span));
        }
    }
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        self.search.job.release(self.held);
    }
}
