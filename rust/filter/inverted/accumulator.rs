//! Summing a query's overlaps with the rows.
//!
//! The plain algorithm goes through the posting list of each of the query's columns, adds to an
//! accumulator for each row there, and then tests every row. Here that is done for one run of rows
//! at a time, so that the accumulators stay in the L1 cache, and in one of two ways:
//!
//! - A *sweep* adds the dense columns with vectors, and tests every row of the run.
//! - A *walk*, for a query with few postings, tests only the rows that those name. The other rows
//!   share no column with it. They are either all at one distance or, if that depends on their
//!   length, are tried from the shortest on until one is too far.

use std::ops::Range;

use super::query::Query;
use super::{Inverted, Posting, RUN, TILE};
use crate::collect::{Batch, Search, Store};
use crate::error::Result;
use crate::filter::{Filter, Pass, Unfiltered};
use crate::memory::{self, Aligned};
use crate::metric::Norm;
use crate::pool::blocks;
use crate::simd::*;
use crate::storage::Archive;

/// A query with fewer postings than one per this many rows walks them, and skips the other rows.
const WALK_SHARE: usize = 64;

impl Filter for Inverted {
    fn save(&self, archive: &mut Archive) {
        self.save_lists(archive);
    }

    fn name(&self) -> &'static str {
        "inverted"
    }

    fn begin<'a>(&'a self, batch: &Batch) -> Result<Box<dyn Pass + 'a>> {
        let (overlaps, unfiltered) = (Aligned::zeroed(RUN)?, Unfiltered.begin(batch)?);
        let seen = memory::zeroed(self.lengths.len().div_ceil(64))?;
        Ok(match self.geometry.norm {
            Norm::L1 => Box::new(Accumulator::<true> { index: self, overlaps, seen, unfiltered }),
            _ => Box::new(Accumulator::<false> { index: self, overlaps, seen, unfiltered }),
        })
    }

    fn cost(&self, store: &Store) -> f64 {
        0.1 + store.rows.weight() as f64 / 32.0
    }
}

struct Accumulator<'a, const MANHATTAN: bool> {
    index: &'a Inverted,
    /// For the current run; zero between uses.
    overlaps: Aligned<f32>,
    /// A bit per slot; zero between uses.
    seen: Vec<u64>,
    /// For the queries whose scale is beyond the filter.
    unfiltered: Box<dyn Pass + 'a>,
}

impl<const MANHATTAN: bool> Pass for Accumulator<'_, MANHATTAN> {
    fn scan(&mut self, slots: Range<usize>, active: &[u32], batch: &mut Batch) -> Result {
        let (Search { job, store, queries, .. }, index) = (batch.search, self.index);
        let (mut swept, mut unfiltered, mut entries) = (Vec::new(), Vec::new(), Vec::new());
        for &q in active {
            let Some(mut query) = index.query(queries, batch.queries[q as usize], &mut entries)
            else {
                unfiltered.push(q);
                continue;
            };
            if slots.len() < store.order.len() {
                for (postings, _) in &mut query.sparse {
                    let before = |end| {
                        postings.start
                            + index.postings[postings.clone()]
                                .partition_point(|posting| (posting.slot as usize) < end)
                    };
                    *postings = before(slots.start)..before(slots.end);
                }
            }
            let postings: usize = query.sparse.iter().map(|(postings, _)| postings.len()).sum();
            if query.dense.is_empty() && postings * WALK_SHARE < slots.len() {
                dispatch!(store.level(), simd => self.walk(simd, &slots, q as usize, query, batch))?;
            } else {
                swept.push((q as usize, query));
            }
        }
        if !swept.is_empty() {
            for run in blocks(slots.clone(), RUN) {
                for (q, query) in &mut swept {
                    dispatch!(store.level(), simd => self.sweep(simd, &run, *q, query, batch))?;
                }
                job.check()?;
            }
        }
        if unfiltered.is_empty() { Ok(()) } else { self.unfiltered.scan(slots, &unfiltered, batch) }
    }
}

impl<const MANHATTAN: bool> Accumulator<'_, MANHATTAN> {
    /// Adds the query's postings in `run` to the overlaps, and moves past them.
    #[inline(always)]
    fn scatter(&mut self, run: &Range<usize>, query: &mut Query) {
        let overlaps = &mut self.overlaps[..RUN];
        for (postings, weight) in &mut query.sparse {
            let (weight, mut taken) = (*weight, 0);
            for &Posting { slot, value } in &self.index.postings[postings.clone()] {
                if slot as usize >= run.end {
                    break;
                }
                debug_assert!(slot as usize >= run.start, "earlier runs have taken their postings");
                let overlap = if MANHATTAN {
                    (value * weight.signum()).min(weight.abs()).max(0.0)
                } else {
                    value * weight
                };
                // The remainder changes nothing, and spares a bounds check.
                overlaps[(slot as usize - run.start) % RUN] += overlap;
                taken += 1;
            }
            postings.start += taken;
        }
    }

    /// Tests every row of a run.
    #[inline(always)]
    fn sweep<S: Backend>(
        &mut self,
        simd: S,
        run: &Range<usize>,
        q: usize,
        query: &mut Query,
        batch: &mut Batch,
    ) -> Result {
        self.scatter(run, query);
        let (lengths, dense) = (&*self.index.lengths, &*self.index.dense);
        let mut threshold = query.threshold(batch.bounds[q]);
        for (slots, overlaps) in blocks(run.clone(), TILE).zip(self.overlaps.chunks_exact_mut(TILE))
        {
            let mut sums = [splat(simd, 0f32); TILE / 16];
            for at in 0..sums.len() {
                sums[at] = load(simd, &overlaps[16 * at..]);
            }
            overlaps.fill(0.0);
            for &(start, weight) in &query.dense {
                let column = &dense[start + slots.start..][..TILE];
                for at in 0..sums.len() {
                    let values = load(simd, &column[16 * at..]);
                    sums[at] = if MANHATTAN {
                        sums[at] + (values * weight.signum()).min(weight.abs()).max(0.0)
                    } else {
                        values.mul_add(weight, sums[at])
                    };
                }
            }
            let (lengths, mut passed) = (&lengths[slots.start..][..TILE], 0);
            for at in 0..sums.len() {
                sums[at] =
                    sums[at].mul_add(-2.0, load(simd, &lengths[16 * at..]) * query.share as f32);
                passed |= sums[at].simd_le(threshold).to_bitmask() << (16 * at);
            }
            if passed != 0 {
                let scores = sums;
                let limits = |at: usize| {
                    query.limits(slots.start + at, scores[at / 16][at % 16], lengths[at])
                };
                batch.offer_limits(simd, q, passed & low_bits(slots.len()), limits)?;
                threshold = query.threshold(batch.bounds[q]);
            }
        }
        Ok(())
    }

    /// Tests the rows that share a column with the query, then as many others as it needs.
    #[inline(always)]
    fn walk<S: Backend>(
        &mut self,
        simd: S,
        slots: &Range<usize>,
        q: usize,
        mut query: Query,
        batch: &mut Batch,
    ) -> Result {
        let (index, mut touched) = (self.index, Vec::new());
        let score = |query: &Query, slot: usize, overlap: f32| {
            index.lengths[slot] * query.share as f32 - 2.0 * overlap
        };
        let next = |(postings, _): &(Range<usize>, f32)| {
            index.postings[postings.clone()].first().map(|posting| posting.slot as usize)
        };
        while let Some(first) = query.sparse.iter().filter_map(next).min() {
            let (run, done) = (first..first + RUN, touched.len());
            for (postings, _) in &query.sparse {
                for slot in index.postings[postings.clone()]
                    .iter()
                    .map(|posting| posting.slot as usize)
                    .take_while(|slot| run.contains(slot))
                {
                    if self.seen[slot / 64] >> (slot % 64) & 1 == 0 {
                        self.seen[slot / 64] |= 1 << (slot % 64);
                        touched.push(slot);
                    }
                }
            }
            self.scatter(&run, &mut query);
            for slots in touched[done..].chunks(64) {
                batch.offer_limits(simd, q, low_bits(slots.len()), |at| {
                    let (slot, overlap) =
                        (slots[at], std::mem::take(&mut self.overlaps[slots[at] - first]));
                    query.limits(slot, score(&query, slot, overlap), index.lengths[slot])
                })?;
            }
        }
        let is_disjoint =
            |slot: &usize| slots.contains(slot) && self.seen[slot / 64] >> (slot % 64) & 1 == 0;
        if let Some(distance) = index.disjoint_distance() {
            batch.settle(q)?;
            let order = &batch.search.store.order;
            batch.offer_tied(
                q,
                distance,
                slots.clone().filter(is_disjoint).map(|slot| order[slot]),
            )?;
        }
        for slot in index.by_length.iter().map(|&slot| slot as usize).filter(is_disjoint) {
            let score = score(&query, slot, 0.0);
            if score > query.threshold(batch.bounds[q]) {
                break;
            }
            batch.offer_limits(simd, q, 1, |_| query.limits(slot, score, index.lengths[slot]))?;
        }
        touched.iter().for_each(|slot| self.seen[slot / 64] = 0);
        Ok(())
    }
}
