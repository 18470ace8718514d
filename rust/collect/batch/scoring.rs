//! Scoring the shortlists with the reference routine, the most promising rows first.

use super::{Batch, FALSE_HITS_PER_SCORE, LONG_LIST};
use crate::collect::store::BLANK_DISTANCE;
use crate::collect::{Goal, Neighbor, Search, Sink, Store};
use crate::error::Result;
use crate::metric::{Block, Norm};
use crate::simd::*;

/// Answers between checks for cancellation. Each may be the first to touch a huge page, which can
/// take milliseconds.
const CHECK_EVERY: usize = 16;
/// Up to this `k`, a batch keeps its answers until it has all.
const MOST_HANDED_TOGETHER: usize = 32;
/// Rows of this many values take long enough to fetch that queries are put in order to share them.
const LEAST_SHARED_VALUES: usize = 256;

impl Batch<'_> {
    /// Makes room in a full shortlist: by pruning or, if that leaves it over half full, by scoring.
    #[cold]
    pub(super) fn shrink_shortlist(&mut self, q: usize) -> Result {
        let shortlist = &mut self.collectors[q].shortlist;
        shortlist.prune(self.bounds[q]);
        if shortlist.candidates.len() > self.capacity / 2 {
            self.settle(q)?;
            self.conclude_at_zero(q)?;
            self.search.job.check()?;
        }
        Ok(())
    }

    /// Ends a query early if it has found `k` rows at distance zero and there are many more, as
    /// parallel rows are under cosine.
    ///
    /// No filter can tell those apart, so each would be scored. But nothing is nearer, so the
    /// answer is the `k` lowest-numbered of them. This scores the store's first rows in order, as
    /// many as the search has scored in vain, and stops the query if `k` of them are at zero. It
    /// tries again whenever that number has doubled, so it costs at most twice the work already
    /// wasted.
    fn conclude_at_zero(&mut self, q: usize) -> Result {
        let Search { job, store, queries, goal, eligible, .. } = self.search;
        let never_negative = store.geometry().is_some_and(|geometry| geometry.norm != Norm::Dot);
        let applies = never_negative && self.limit(q) == 0.0 && !goal.ties;
        let (Some(k), collector) = (goal.k.filter(|_| applies), &mut self.collectors[q]) else {
            return Ok(());
        };
        collector.scored_at_zero += self.capacity / 2;
        if collector.scored_at_zero < 2 * collector.tried_in_order {
            return Ok(());
        }
        collector.tried_in_order = collector.scored_at_zero;
        let rows = store.covered().take(collector.tried_in_order);
        let rows: Vec<_> = rows.filter(|&row| eligible.permits(self.queries[q], row)).collect();
        let mut distances = vec![0.0; rows.len()];
        let block = Block::new(job, (queries, &self.queries[q..=q]), (&store.rows, &rows));
        store.metric.score(&block, &mut distances, &mut self.scratch)?;
        self.scored += rows.len();
        let at_zero = rows.iter().zip(distances).filter(|(_, distance)| *distance == 0.0);
        let mut found =
            at_zero.map(|(&row, distance)| Neighbor { distance, row: row.into() }).collect();
        goal.select(&mut found);
        if found.len() == k {
            collector.best.conclude(found);
            self.bounds[q] = f64::NEG_INFINITY;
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

    /// Scores the shortlist if the filter cannot tell more than `most` of its rows from the nearest.
    /// Waiting would rule out few of those, and would hide the filter's waste.
    pub fn settle_if_crowded(&mut self, q: usize, most: usize) -> Result {
        let shortlist = &self.collectors[q].shortlist;
        if shortlist.candidates.len() > most && shortlist.contenders() > most {
            self.settle(q)?;
        }
        Ok(())
    }

    /// The answer, if no more rows were offered. The bound is then as tight as it can be.
    pub fn nearest_so_far(&mut self, q: usize) -> Result<&[Neighbor]> {
        self.settle(q)?;
        self.collectors[q].best.trim(&self.search.goal);
        self.tighten(q);
        Ok(self.collectors[q].best.finish(&self.search.goal))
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
        let block = Block { cutoffs: &[self.limit(q)], ..block };
        store.metric.score(&block, &mut distances, &mut self.scratch)?;
        let near = dispatch!(store.level(), simd => self.take_near(simd, q, &rows, &distances))?;
        self.scored += rows.len();
        self.collectors[q].wasted += FALSE_HITS_PER_SCORE * (rows.len() - near);
        (self.picks, self.distances) = (rows, distances);
        Ok(())
    }

    /// The queries in an order in which those with similar shortlists come together, and so find
    /// their rows in the cache. `None` where that would save less than it takes.
    ///
    /// The more rows two lists share, the likelier it is that their lowest-numbered is the same.
    fn sharing_order(&self) -> Option<Vec<usize>> {
        if self.len() <= 2 || self.search.store.rows.weight() < LEAST_SHARED_VALUES {
            return None;
        }
        let mut order: Vec<_> = (0..self.len()).collect();
        order.sort_by_cached_key(|&q| {
            let candidates = self.collectors[q].shortlist.candidates.iter();
            let kept = candidates.filter(|candidate| candidate.lower <= self.bounds[q]);
            kept.map(|candidate| candidate.row).min()
        });
        Some(order)
    }

    /// Scores what is left, and hands over the answers. If `with_slotless`, the store's blank and
    /// unbounded rows, which no algorithm meets, are offered too.
    pub fn finish(&mut self, with_slotless: bool, sink: &mut dyn Sink) -> Result {
        let Store { blanks, unbounded, .. } = self.search.store;
        // Scoring waits for every earlier write to reach the cache, and answers go all over their
        // table. So short answers are kept to be handed over together, and their waits overlap.
        let Goal { k, ties, .. } = self.search.goal;
        let together = !ties && k.is_some_and(|k| k <= MOST_HANDED_TOGETHER);
        let order = self.sharing_order();
        let query_at = |turn: usize| order.as_ref().map_or(turn, |order| order[turn]);
        let mut next = self.promising(query_at(0));
        for turn in 0..self.len() {
            // One query's rows arrive from memory while another's are scored.
            let (q, first) = (query_at(turn), next);
            next = if turn + 1 < self.len() { self.promising(query_at(turn + 1)) } else { 0 };
            // A query that has taken no row yet borrows the last one's memory for them.
            if !together && turn > 0 && self.collectors[q].best.found.capacity() == 0 {
                self.collectors[q].best.found =
                    std::mem::take(&mut self.collectors[query_at(turn - 1)].best.found);
                self.collectors[q].best.found.clear();
            }
            self.score_from(q, first)?;
            if with_slotless && !blanks.is_empty() {
                self.offer_tied(q, BLANK_DISTANCE, blanks.iter().copied())?;
            }
            for rows in unbounded.chunks(self.capacity).filter(|_| with_slotless) {
                self.offer_rows(q, rows.iter().copied());
                self.score_candidates(q, 0)?;
                self.search.job.check()?;
            }
            let best = &mut self.collectors[q].best;
            best.finish(&self.search.goal);
            if !together {
                sink.put(self.queries[q] as usize, &mut best.found, best.count)?;
            }
            if turn % CHECK_EVERY == CHECK_EVERY - 1 || best.found.len() > LONG_LIST {
                self.search.job.check()?;
            }
        }
        for q in (0..self.len()).filter(|_| together) {
            let best = &mut self.collectors[q].best;
            sink.put(self.queries[q] as usize, &mut best.found, best.count)?;
            if q % CHECK_EVERY == CHECK_EVERY - 1 {
                self.search.job.check()?;
            }
        }
        self.search.job.check()
    }
}
