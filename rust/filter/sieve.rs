//! The loop that all tiled filters share. It finds the rows that each query may still want.
//!
//! The plain algorithm is this:
//!
//! ```text
//! for each query:
//!     for each row:
//!         sum = the kernel's sum over the words of their two codes
//!         lower, upper = the limits that this sum puts on their true norm
//!         if lower <= the query's bound:
//!             offer the row to the query, which may lower its bound
//! ```
//!
//! A [`Sieve`] supplies the codes, the kernel and the limits. Nearly every row fails the test, so
//! each step below makes failing cheaper. None changes the answer.
//!
//! 1. **Tiles.** The sums of `Q` queries with `R` strips of rows are made together, in registers:
//!    see [`crate::kernel`].
//! 2. **A test without limits.** Limits take `f64` and perhaps a root. So `lower <= bound` is
//!    rearranged as `score <= threshold`. A *score* takes a few vector operations on a strip's
//!    sums. The *threshold*, and the query's *factors* in the score, change only when its bound
//!    does. The test may pass a row too many, but never fails one whose lower limit is within the
//!    bound.
//! 3. **One branch for a tile.** Each query compares only its least score with its threshold. If no
//!    query has a hit, the sums are dropped without leaving the registers. Otherwise
//!    [`Sweep::admit`] works out limits for the rows that passed, and offers them.
//! 4. **Runs.** Rows are taken in runs that fit the L2 cache, and all queries meet one run before
//!    the next. So a row comes from memory once for a batch, not once for each query. Meanwhile
//!    each tile of several queries prefetches one strip of the next run.
//! 5. **Remainders.** The end of a run is covered by narrower tiles. A tile that is short of
//!    queries repeats its first one, and ignores those results. One or two queries go singly.
//! 6. **A first bound.** A query that has no bound yet would pass a whole tile. For a small `k`,
//!    the rows with about the `k` best scores are offered first, and the rest meet the bound that
//!    those give.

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
/// Slots in the widest tile: one per bit of the masks that say which rows passed.
const TILE_SLOTS: usize = 64;
/// Fewer queries than this go singly. A tile that repeats a query pays from about half full.
const LEAST_SHARING: usize = 3;

/// What a sieve's kernel sums in one lane.
pub type Sum<V> = <<V as Sieve>::Kernel as Kernel>::Word;
pub type Scores<V, S> = <<V as Sieve>::Score as Word>::Vector<S>;

/// The codes of some rows and queries, and the meaning of the sums between them.
pub trait Sieve {
    type Kernel: Kernel;
    /// Has as many lanes as the kernel's word.
    type Score: Word;
    /// What a score needs to know of one query and its bound.
    type Factors: Copy;

    fn kernel(&self) -> Self::Kernel;
    fn strips(&self) -> &Strips<Sum<Self>>;
    /// A query's code, and the value that its sums start from.
    fn query(&self, q: usize) -> (&[Sum<Self>], Sum<Self>);
    /// A query's factors and threshold. A row is within `bound` only if its score is at most that.
    fn threshold(&self, q: usize, bound: f64) -> (Self::Factors, Self::Score);
    /// The scores of the strip that starts at `slot`, from its sums with one query.
    fn scores<S: Backend>(
        &self,
        sums: Vector<Self::Kernel, S>,
        slot: usize,
        factors: &Self::Factors,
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
    let run_len = (RUN_BYTES / (words * size_of::<Sum<V>>()) / TILE_SLOTS).max(1) * TILE_SLOTS;
    let mut work = 0;
    for run in blocks(slots.start - base..slots.end - base, run_len) {
        let mut sweep =
            Sweep { sieve, slots: 0..0, ahead: run.end..run.end + run.len(), base, batch };
        // As many queries as leave their sums, a strip and a query in the registers.
        for queries in active.chunks(if S::WIDE { 6 } else { 5 }) {
            sweep.slots = run.clone();
            // Each call of `tiles` goes on from where the last one stopped.
            if queries.len() < LEAST_SHARING {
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

/// The way of a few queries through one run of slots.
struct Sweep<'a, 'b, V> {
    sieve: &'a V,
    /// What is left to scan, counted from `base`.
    slots: Range<usize>,
    /// What is still to be fetched of the next run, a strip with each tile.
    ahead: Range<usize>,
    /// The store's slot at which the sieve's strips begin.
    base: usize,
    batch: &'a mut Batch<'b>,
}

impl<V: Sieve> Sweep<'_, '_, V> {
    /// Takes up to `Q` queries on through the run, in tiles of `R` strips, for as long as so many
    /// are left. The last of them may be only partly filled.
    #[inline(always)]
    fn tiles<S: Backend, const Q: usize, const R: usize>(
        &mut self,
        simd: S,
        queries: &[u32],
    ) -> Result {
        let (sieve, lanes) = (self.sieve, Sum::<V>::LANES);
        debug_assert!(R * lanes <= TILE_SLOTS && V::Score::LANES == lanes);
        debug_assert!((1..=Q).contains(&queries.len()), "each query needs a place in the tile");
        if self.slots.len() <= (R - 1) * lanes {
            return Ok(());
        }
        // For each place in the tile: a query's code, the start of its sums, and its factors and
        // threshold. Spare places repeat the first query.
        let first = queries[0] as usize;
        let (code, start) = sieve.query(first);
        let (mut codes, mut starts, mut tests) =
            ([code; Q], [start; Q], [sieve.threshold(first, self.batch.bounds[first]); Q]);
        for place in 1..Q {
            let q = *queries.get(place).unwrap_or(&queries[0]) as usize;
            (codes[place], starts[place]) = sieve.query(q);
            tests[place] = sieve.threshold(q, self.batch.bounds[q]);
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
            // A bit for each place whose query may want a row of this tile.
            let mut hits = 0;
            for place in 0..Q {
                let (factors, threshold) = &tests[place];
                let mut least = sieve.scores::<S>(sums[place][0], slot, factors);
                for strip in 1..R {
                    least = least.min(sieve.scores::<S>(
                        sums[place][strip],
                        slot + strip * lanes,
                        factors,
                    ));
                }
                hits |= u64::from(least.simd_le(*threshold).any_true()) << place;
            }
            if hits != 0 {
                // Only this copy has its address taken, so `sums` itself can stay in registers.
                let spilled = sums;
                for place in set_bits(hits & low_bits(queries.len())) {
                    tests[place] = self.admit(simd, queries[place] as usize, &spilled[place])?;
                }
                // With a stale threshold, a spare place would keep taking this branch.
                for place in queries.len()..Q {
                    tests[place] = tests[0];
                }
            }
            self.slots.start += R * lanes;
        }
        Ok(())
    }

    /// Offers one query the rows of a tile that pass its test, and returns its new factors and
    /// threshold.
    #[inline(never)]
    #[simd]
    fn admit<S: Backend>(
        &mut self,
        simd: S,
        q: usize,
        sums: &[Vector<V::Kernel, S>],
    ) -> Result<(V::Factors, V::Score)> {
        // A bit for each row that needs no offer: at first, the padding beyond the run's end.
        let mut offered = !low_bits(self.slots.len());
        // Every row passes a query that has no bound yet, so the best few first give it one.
        if let Some(k @ ..=STRIP) =
            self.batch.search.goal.k.filter(|_| self.batch.bounds[q] == f64::INFINITY)
        {
            let factors = self.sieve.threshold(q, 0.0).0;
            let threshold = self.kth_score(simd, sums, &factors, k);
            offered |= self.offer(simd, q, sums, (factors, threshold), offered)?;
        }
        self.offer(simd, q, sums, self.sieve.threshold(q, self.batch.bounds[q]), offered)?;
        Ok(self.sieve.threshold(q, self.batch.bounds[q]))
    }

    /// A score that `k` rows of the tile reach, and usually few more.
    ///
    /// The rows are dealt into 16 sets by their lane, and this is the k-th smallest of the sets'
    /// minima. Sixteen minima take one vector, or two of `f64`.
    #[inline(always)]
    fn kth_score<S: Backend>(
        &self,
        simd: S,
        sums: &[Vector<V::Kernel, S>],
        factors: &V::Factors,
        k: usize,
    ) -> V::Score {
        let (lanes, first) = (Sum::<V>::LANES, self.slots.start);
        let mut minima = [self.sieve.scores::<S>(sums[0], first, factors); 2];
        for strip in 1..sums.len() {
            let scores = self.sieve.scores::<S>(sums[strip], first + strip * lanes, factors);
            let half = strip % (STRIP / lanes);
            minima[half] = if strip == half { scores } else { minima[half].min(scores) };
        }
        let minima = &minima[..STRIP / lanes];
        // The largest minimum that has fewer than `k` below it, found without a branch.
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

    /// Offers the rows that pass a test, other than `offered`. Returns all that passed.
    #[inline(always)]
    fn offer<S: Backend>(
        &mut self,
        simd: S,
        q: usize,
        sums: &[Vector<V::Kernel, S>],
        (factors, threshold): (V::Factors, V::Score),
        offered: u64,
    ) -> Result<u64> {
        let (sieve, base, lanes, first) =
            (self.sieve, self.base, Sum::<V>::LANES, self.slots.start);
        let mut passed = 0;
        for strip in 0..sums.len() {
            let scores = sieve.scores::<S>(sums[strip], first + strip * lanes, &factors);
            passed |= scores.simd_le(threshold).to_bitmask() << (strip * lanes);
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
                let scores = sieve.scores::<S>(sums[strip], first + strip * lanes, &factors);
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
                debug_assert!(lower <= upper || (lower - upper).is_nan(), "{lower} > {upper}");
                (base + first + at, lower, upper)
            },
        )?;
        Ok(passed)
    }
}
