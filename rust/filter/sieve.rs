//! The loop that all tiled filters share.
//!
//! Each tile's sums are tested against the queries' bounds while they are still in registers, with
//! one branch. Only a tile with a survivor is written out and looked at row by row.

use std::ops::Range;

use super::{Pass, STRIP};
use crate::collect::{Batch, Search};
use crate::error::Result;
use crate::kernel::{Kernel, Strips, Vector, tile_fetching};
use crate::pool::blocks;
use crate::simd::*;

/// Bytes of strips that all queries of a batch meet before the next are fetched. More repay setting
/// up a tile's queries; these and the next must stay in the L2 cache.
const RUN_BYTES: usize = 96 << 10;
/// Words of work between checks for cancellation.
const CHECK_EVERY: usize = 1 << 26;

pub type Sum<V> = <<V as Sieve>::Kernel as Kernel>::Word;
pub type Scores<V, S> = <<V as Sieve>::Score as Word>::Vector<S>;

/// Coded rows and queries, and the meaning of their sums.
pub trait Sieve {
    type Kernel: Kernel;
    /// Has as many lanes as the kernel's word.
    type Score: Word;
    /// What the test needs to know of one query and its bound.
    type Factors: Copy;

    fn kernel(&self) -> Self::Kernel;
    fn strips(&self) -> &Strips<Sum<Self>>;
    /// A query's code, and the value that its sums start from.
    fn query(&self, q: usize) -> (&[Sum<Self>], Sum<Self>);
    /// A row may be within `bound` only if its score is at most the one returned.
    fn threshold(&self, q: usize, bound: f64) -> (Self::Factors, Self::Score);
    /// The scores of the strip that starts at `slot`.
    fn scores<S: Backend>(
        &self,
        sums: Vector<Self::Kernel, S>,
        slot: usize,
        gate: &Self::Factors,
    ) -> Scores<Self, S>;
    /// A row's norm is below `norm` if its score is below the one returned.
    fn certain(&self, _q: usize, _norm: f64) -> Option<Self::Score> {
        None
    }
    /// A lower and an upper limit on the norm of a pair.
    fn limits<S: Backend>(&self, simd: S, sum: Sum<Self>, slot: usize, q: usize) -> (f64, f64);
}

impl<V: Sieve> Pass for V {
    fn scan(&mut self, slots: Range<usize>, active: &[u32], batch: &mut Batch) -> Result {
        sift(self, slots, 0, active, batch)
    }

    fn prefetch(&self, slots: Range<usize>) {
        self.strips().prefetch(slots);
    }
}

/// Scans `slots`, for a sieve whose strips begin at slot `base`.
pub fn sift<V: Sieve>(
    sieve: &V,
    slots: Range<usize>,
    base: usize,
    active: &[u32],
    batch: &mut Batch,
) -> Result {
    dispatch!(batch.search.store.level(), simd => sift_with(simd, sieve, slots, base, active, batch))
}

#[inline(always)]
fn sift_with<S: Backend, V: Sieve>(
    simd: S,
    sieve: &V,
    slots: Range<usize>,
    base: usize,
    active: &[u32],
    batch: &mut Batch,
) -> Result {
    let words = sieve.strips().words();
    let run = (RUN_BYTES / (words * size_of::<Sum<V>>()) / 64).max(1) * 64;
    let mut work = 0;
    for run in blocks(slots.start - base..slots.end - base, run) {
        let mut sweep =
            Sweep { sieve, slots: 0..0, ahead: run.end..run.end + run.len(), base, batch };
        for queries in active.chunks(if S::WIDE { 6 } else { 5 }) {
            sweep.slots = run.clone();
            // A tile with spare places repeats a query, which pays from about half full.
            if queries.len() < 3 {
                for query in queries.chunks(1) {
                    sweep.slots = run.clone();
                    sweep.tiles::<S, 1, 4>(simd, query)?;
                    sweep.tiles::<S, 1, 1>(simd, query)?;
                }
            } else if S::WIDE {
                sweep.tiles::<S, 6, 4>(simd, queries)?;
                sweep.tiles::<S, 6, 2>(simd, queries)?;
                sweep.tiles::<S, 6, 1>(simd, queries)?;
            } else {
                sweep.tiles::<S, 5, 1>(simd, queries)?;
            }
        }
        work += run.len() * active.len() * (words + 4);
        if work > CHECK_EVERY {
            work = 0;
            batch.search.job.check()?;
        }
    }
    Ok(())
}

struct Sweep<'a, 'b, V> {
    sieve: &'a V,
    /// What is left to scan, counted from `base`.
    slots: Range<usize>,
    /// What is still to be fetched of the next run, a strip with each tile.
    ahead: Range<usize>,
    base: usize,
    batch: &'a mut Batch<'b>,
}

impl<V: Sieve> Sweep<'_, '_, V> {
    /// Goes on in tiles of `Q` queries by `R` strips for as long as `R` strips are left.
    #[inline(always)]
    fn tiles<S: Backend, const Q: usize, const R: usize>(
        &mut self,
        simd: S,
        queries: &[u32],
    ) -> Result {
        let (sieve, lanes) = (self.sieve, Sum::<V>::LANES);
        if self.slots.len() <= (R - 1) * lanes {
            return Ok(());
        }
        let first = queries[0] as usize;
        let (code, start) = sieve.query(first);
        let (mut codes, mut starts, mut gates) =
            ([code; Q], [start; Q], [sieve.threshold(first, self.batch.bounds[first]); Q]);
        for place in 1..Q {
            let q = *queries.get(place).unwrap_or(&queries[0]) as usize;
            (codes[place], starts[place]) = sieve.query(q);
            gates[place] = sieve.threshold(q, self.batch.bounds[q]);
        }
        while self.slots.len() > (R - 1) * lanes {
            let slot = self.slots.start;
            let (strips, words) = (sieve.strips().from(slot), sieve.strips().words());
            let ahead = strips.as_ptr().wrapping_add((self.ahead.start - slot) * words);
            self.ahead.start = self.ahead.end.min(self.ahead.start + lanes);
            let sums = tile_fetching::<S, V::Kernel, Q, R>(
                simd,
                sieve.kernel(),
                strips,
                &codes,
                &starts,
                (Q > 1).then_some(ahead),
            );
            let mut hits = 0;
            for place in 0..Q {
                let (gate, limit) = &gates[place];
                let mut least = sieve.scores::<S>(sums[place][0], slot, gate);
                for strip in 1..R {
                    least = least.min(sieve.scores::<S>(
                        sums[place][strip],
                        slot + strip * lanes,
                        gate,
                    ));
                }
                hits |= u64::from(least.simd_le(*limit).any_true()) << place;
            }
            if hits != 0 {
                let spilled = sums;
                for place in set_bits(hits & low_bits(queries.len())) {
                    gates[place] = self.admit(simd, queries[place] as usize, &spilled[place])?;
                }
                for place in queries.len()..Q {
                    gates[place] = gates[0];
                }
            }
            self.slots.start += R * lanes;
        }
        Ok(())
    }

    /// Offers one query the survivors of a tile, and returns its new gate.
    #[inline(never)]
    #[simd]
    fn admit<S: Backend>(
        &mut self,
        simd: S,
        q: usize,
        sums: &[Vector<V::Kernel, S>],
    ) -> Result<(V::Factors, V::Score)> {
        let mut offered = !low_bits(self.slots.len());
        // Every row passes a query that has no bound yet, so the best few first give it one.
        if let Some(k @ ..=STRIP) =
            self.batch.search.goal.k.filter(|_| self.batch.bounds[q] == f64::INFINITY)
        {
            let gate = self.sieve.threshold(q, 0.0).0;
            offered |=
                self.offer(simd, q, sums, (gate, self.kth_score(simd, sums, &gate, k)), offered)?;
        }
        self.offer(simd, q, sums, self.sieve.threshold(q, self.batch.bounds[q]), offered)?;
        Ok(self.sieve.threshold(q, self.batch.bounds[q]))
    }

    /// A score that `k` rows of the tile reach, and few more: the k-th of 16 lanes' minima.
    #[inline(always)]
    fn kth_score<S: Backend>(
        &self,
        simd: S,
        sums: &[Vector<V::Kernel, S>],
        gate: &V::Factors,
        k: usize,
    ) -> V::Score {
        let (lanes, first) = (Sum::<V>::LANES, self.slots.start);
        let mut minima = [self.sieve.scores::<S>(sums[0], first, gate); 2];
        for strip in 1..sums.len() {
            let (scores, own) = (
                self.sieve.scores::<S>(sums[strip], first + strip * lanes, gate),
                strip % (STRIP / lanes),
            );
            minima[own] = if strip == own { scores } else { minima[own].min(scores) };
        }
        let minima = &minima[..STRIP / lanes];
        let mut kth = splat(simd, minima[0].reduce_min());
        for at in 0..STRIP {
            let (score, mut rank) = (splat(simd, minima[at / lanes][at % lanes]), 0);
            for others in minima {
                rank += others.simd_lt(score).to_bitmask().count_ones() as usize;
            }
            kth = kth.max(std::hint::select_unpredictable(rank < k, score, kth));
        }
        kth[0]
    }

    /// Offers the rows that pass a gate, other than `offered`, and returns which those were.
    #[inline(always)]
    fn offer<S: Backend>(
        &mut self,
        simd: S,
        q: usize,
        sums: &[Vector<V::Kernel, S>],
        (gate, limit): (V::Factors, V::Score),
        offered: u64,
    ) -> Result<u64> {
        let (sieve, base, lanes, first) =
            (self.sieve, self.base, Sum::<V>::LANES, self.slots.start);
        let mut passed = 0;
        for strip in 0..sums.len() {
            let scores = sieve.scores::<S>(sums[strip], first + strip * lanes, &gate);
            passed |= scores.simd_le(limit).to_bitmask() << (strip * lanes);
        }
        // Where each slot counts as one row, those well within the radius are counted together.
        let Search { goal, eligible, .. } = self.batch.search;
        let mut counted = 0;
        if goal.counting
            && !eligible.is_restricted()
            && eligible.duplicates.is_none()
            && let Some(certain) = sieve.certain(q, self.batch.certain(q))
        {
            for strip in 0..sums.len() {
                let scores = sieve.scores::<S>(sums[strip], first + strip * lanes, &gate);
                counted |= scores.simd_lt(certain).to_bitmask() << (strip * lanes);
            }
            self.batch.count(q, (counted & !offered).count_ones() as usize);
        }
        self.batch.offer_limits(
            simd,
            q,
            passed & !offered & !counted,
            #[inline(always)]
            |at| {
                let (lower, upper) =
                    sieve.limits(simd, sums[at / lanes][at % lanes], first + at, q);
                (base + first + at, lower, upper)
            },
        )?;
        Ok(passed)
    }
}
