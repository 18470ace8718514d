//! The queries that one thread has in hand, and what each has found.

use super::best::{Best, Neighbor};
use super::shortlist::{Candidate, Shortlist};
use super::store::BLANK_DISTANCE;
use super::{Chosen, Search, Sink};
use crate::error::Result;
use crate::memory::{self, Aligned};
use crate::metric::{Block, Gauge, Scratch};
use crate::simd::*;

/// Room in a shortlist besides four candidates per neighbour. A full one is scored, never cut.
const SPARE_CANDIDATES: usize = 128;

/// Rows that pass a filter's quick test and fail its full one, for the cost of scoring one.
const ALARMS_PER_SCORE: usize = 3;
/// Memory for all threads' batches.
const BATCH_BYTES: usize = 128 << 20;

struct Collector {
    best: Best,
    shortlist: Shortlist,
    gauge: Gauge,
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
            gauge: Gauge::IDENTITY,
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
                    collector.gauge = space.probe(simd, self.search.queries, query, point);
                });
                visit(points);
            }
        }
        (0..len).for_each(|q| self.restart(q));
        Ok(())
    }

    /// Forgets what a query has found.
    #[inline]
    pub fn restart(&mut self, q: usize) {
        let Search { store, goal, .. } = self.search;
        let (query, collector) = (self.queries[q] as usize, &mut self.collectors[q]);
        collector.best.reset(goal, query);
        collector.shortlist.reset(goal.k);
        collector.wasted = 0;
        if let (true, Some(space)) = (goal.counting, &store.space) {
            collector.certain = collector.gauge.inner(space.geometry.span(goal.radius(query)));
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
        let Collector { shortlist, gauge, .. } = &self.collectors[q];
        memory::prefetch(std::slice::from_ref(gauge));
        shortlist.prefetch();
        self.chosen.iter().for_each(|chosen| chosen.prefetch(q));
    }

    pub fn gauge(&self, q: usize) -> &Gauge {
        &self.collectors[q].gauge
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

    /// Offers, for each set bit of `passed`, the slot that `limits` gives, with a lower and an upper
    /// limit on its norm.
    #[inline(always)]
    pub fn offer_limits<S: Backend>(
        &mut self,
        simd: S,
        q: usize,
        passed: u64,
        mut limits: impl FnMut(usize) -> (usize, f64, f64),
    ) -> Result {
        let Search { store, eligible, .. } = self.search;
        let (query, collector) = (self.queries[q], &mut self.collectors[q]);
        let restricted = eligible.is_restricted();
        collector.shortlist.make_room(passed.count_ones() as usize, self.bounds[q]);
        for at in set_bits(passed) {
            let (slot, lower, upper) = limits(at);
            if lower > self.bounds[q] {
                collector.wasted += 1;
                continue;
            }
            if self.chosen.as_ref().is_some_and(|chosen| chosen.is_repeat(q, slot)) {
                continue;
            }
            let row = store.order[slot];
            if upper < collector.certain {
                collector.best.count += eligible.count(query, row);
            } else if !restricted || eligible.permits_any(query, row) {
                collector.shortlist.push(simd, Candidate { lower, upper, row });
            }
        }
        collector.shortlist.tighten(&mut self.bounds[q], |upper| collector.gauge.widen(upper));
        if collector.shortlist.candidates.len() >= self.capacity { self.relieve(q) } else { Ok(()) }
    }

    /// Offers rows of which nothing is known.
    pub fn offer_rows(&mut self, q: usize, rows: impl Iterator<Item = u32>) {
        let unknown = |row| Candidate { lower: f64::NEG_INFINITY, upper: f64::INFINITY, row };
        self.collectors[q].shortlist.candidates.extend(rows.map(unknown));
    }

    /// Offers rows with their distances.
    #[inline(always)]
    pub fn offer_distances<S: Backend>(
        &mut self,
        simd: S,
        q: usize,
        rows: &[u32],
        distances: &[f64],
    ) -> Result {
        if self.take_near(simd, q, rows, distances)? > 0 {
            self.tighten(q);
        }
        Ok(())
    }

    /// Takes the rows that are within the limit, and returns their number.
    #[inline(never)]
    #[simd]
    fn take_near<S: Backend>(
        &mut self,
        simd: S,
        q: usize,
        rows: &[u32],
        distances: &[f64],
    ) -> Result<usize> {
        let mut near = 0;
        for (rows, distances) in rows.chunks(64).zip(distances.chunks(64)) {
            self.collectors[q].best.trim_if_due();
            let (limit, mut within) = (self.limit(q), 0);
            let (vectors, rest) = distances.as_chunks::<8>();
            for (at, vector) in vectors.iter().enumerate() {
                within |= load(simd, vector).simd_le(limit).to_bitmask() << (8 * at);
            }
            for (at, &distance) in rest.iter().enumerate() {
                within |= u64::from(distance <= limit) << (8 * vectors.len() + at);
            }
            for at in set_bits(within) {
                self.take(q, rows[at], distances[at])?;
            }
            near += within.count_ones() as usize;
        }
        Ok(near)
    }

    /// Offers rows that are all at one distance, ascending, for as long as they are wanted.
    pub fn offer_tied(
        &mut self,
        q: usize,
        distance: f64,
        rows: impl Iterator<Item = u32>,
    ) -> Result {
        for row in rows {
            if !self.collectors[q].best.wants(Neighbor { distance, row: row.into() }) {
                break;
            }
            self.take(q, row, distance)?;
            self.collectors[q].best.trim_if_due();
        }
        self.tighten(q);
        Ok(())
    }

    /// Takes those rows of a group that the query wants and may have.
    #[inline(always)]
    fn take(&mut self, q: usize, row: u32, distance: f64) -> Result {
        let Search { eligible, goal, job, .. } = self.search;
        let (query, best) = (self.queries[q], &mut self.collectors[q].best);
        if goal.counting {
            best.count += eligible.count(query, row);
            return Ok(());
        }
        for (place, &member) in eligible.group(&row).iter().enumerate() {
            let neighbor = Neighbor { distance, row: member.into() };
            if place > 0 {
                best.trim_if_due();
            }
            if !best.wants(neighbor) {
                break;
            }
            if eligible.permits(query, member) {
                let len = best.found.len();
                if len == best.found.capacity() {
                    if len >= 1024 {
                        self.held += len * size_of::<Neighbor>();
                        job.hold(len * size_of::<Neighbor>())?;
                    }
                    memory::reserve(&mut best.found, len.max(32))?;
                }
                best.found.push(neighbor);
            }
        }
        Ok(())
    }

    /// Brings the bound down to the limit on distances.
    fn tighten(&mut self, q: usize) {
        let Collector { best, gauge, .. } = &mut self.collectors[q];
        best.trim_if_due();
        let span = self
            .search
            .store
            .space
            .as_ref()
            .map_or(best.limit(), |space| space.geometry.span(best.limit()));
        if best.limit() < f64::INFINITY {
            self.bounds[q] = self.bounds[q].min(gauge.outer(span));
        }
    }

    /// Makes room in a full shortlist.
    #[cold]
    fn relieve(&mut self, q: usize) -> Result {
        let shortlist = &mut self.collectors[q].shortlist;
        shortlist.prune(self.bounds[q]);
        if shortlist.candidates.len() > self.capacity / 2 {
            self.settle(q)?;
            self.search.job.check()?;
        }
        Ok(())
    }

    /// Scores the shortlist, and brings the bound up to date.
    pub fn settle(&mut self, q: usize) -> Result {
        let first = self.promising(q);
        self.score_from(q, first)?;
        self.tighten(q);
        Ok(())
    }

    /// Moves the `k` most promising candidates to the end, starts to fetch their rows, and returns
    /// where they begin.
    fn promising(&mut self, q: usize) -> usize {
        let shortlist = &mut self.collectors[q].shortlist;
        shortlist.prune(self.bounds[q]);
        let k = self.search.goal.k.map_or(usize::MAX, |k| k.next_multiple_of(4));
        let first = shortlist.candidates.len().saturating_sub(k);
        if first > 0 {
            shortlist
                .candidates
                .select_nth_unstable_by_key(first, |candidate| !math::sort_key(candidate.lower));
        }
        self.search
            .store
            .rows
            .prefetch(shortlist.candidates[first..].iter().take(16).map(|candidate| candidate.row));
        first
    }

    /// Scores the candidates from `first` on, and then those others that they do not rule out.
    fn score_from(&mut self, q: usize, first: usize) -> Result {
        self.score_candidates(q, first)?;
        if first > 0 {
            self.tighten(q);
            self.collectors[q].shortlist.prune(self.bounds[q]);
            self.score_candidates(q, 0)?;
        }
        Ok(())
    }

    /// Scores the candidates from `first` on, and takes them off the list.
    fn score_candidates(&mut self, q: usize, first: usize) -> Result {
        let Search { job, store, queries, .. } = self.search;
        if self.collectors[q].shortlist.candidates.len() == first {
            return Ok(());
        }
        let (mut rows, mut distances) =
            (std::mem::take(&mut self.picks), std::mem::take(&mut self.distances));
        rows.clear();
        rows.extend(
            self.collectors[q].shortlist.candidates.drain(first..).map(|candidate| candidate.row),
        );
        distances.resize(rows.len(), 0.0);
        let block = Block::new(job, (queries, &self.queries[q..=q]), (&store.rows, &rows));
        store.metric.score(&block, &mut distances, &mut self.scratch)?;
        let near = dispatch!(store.level(), simd => self.take_near(simd, q, &rows, &distances))?;
        self.collectors[q].wasted += ALARMS_PER_SCORE * (rows.len() - near);
        (self.picks, self.distances) = (rows, distances);
        Ok(())
    }

    /// Hands over the answers. Rows without a slot are offered first, if `with_blanks`.
    pub fn finish(&mut self, with_blanks: bool, sink: &mut dyn Sink) -> Result {
        let blanks = &self.search.store.blanks;
        let mut next = self.promising(0);
        for q in 0..self.len() {
            // One query's rows arrive from memory while another's are scored.
            let first = next;
            next = if q + 1 < self.len() { self.promising(q + 1) } else { 0 };
            // A query that has taken no row yet borrows the last one's memory for them.
            if q > 0 && self.collectors[q].best.found.capacity() == 0 {
                self.collectors[q].best.found =
                    std::mem::take(&mut self.collectors[q - 1].best.found);
                self.collectors[q].best.found.clear();
            }
            self.score_from(q, first)?;
            if with_blanks && !blanks.is_empty() {
                self.offer_tied(q, BLANK_DISTANCE, blanks.iter().copied())?;
            }
            let best = &mut self.collectors[q].best;
            let count = best.count;
            sink.put(self.queries[q] as usize, best.finish(), count)?;
            if best.found.len() > 1024 {
                self.search.job.check()?;
            }
        }
        self.search.job.check()
    }
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        self.search.job.release(self.held);
    }
}
