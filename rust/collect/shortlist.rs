//! Rows that a filter could not rule out, waiting to be scored.
//!
//! The k-th smallest *upper* limit bounds the k-th distance, so a scan can tighten its bound
//! without touching the original rows. Most rows that get in are ruled out again before the end.

use super::Goal;
use super::distinct::NearestKeys;
use crate::simd::math::sort_key;
use crate::simd::*;

/// Up to this `k`, upper limits are kept in order. Beyond it, selecting now and then is cheaper.
const MOST_IN_ORDER: usize = 64;
/// Candidates that a list takes before it is first pruned.
const FIRST_ROOM: usize = 96;

#[derive(Clone, Copy)]
pub struct Candidate {
    pub lower: f64,
    pub upper: f64,
    pub row: u32,
}

/// Eight values on one cache line, so that a load can take them straight from the last store.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct AlignedVector([f64; 8]);

#[derive(Default)]
pub struct Shortlist {
    pub candidates: Vec<Candidate>,
    /// The length at which to prune next. It is not the vector's capacity, which earlier searches set.
    prune_at: usize,
    /// For a small `k`: its smallest upper limits, padded in front so that the k-th comes last.
    uppers: [AlignedVector; MOST_IN_ORDER / 8],
    /// How many of those vectors are in use.
    used: usize,
    k: usize,
    /// For a large `k`: the length at which to select next.
    select_at: usize,
    /// For `k` distinct keys, these give the bound instead.
    pub keys: NearestKeys,
}

impl Shortlist {
    pub fn reset(&mut self, goal: &Goal) {
        self.candidates.clear();
        self.candidates.reserve(FIRST_ROOM);
        self.prune_at = FIRST_ROOM;
        self.k = goal.k.unwrap_or(usize::MAX);
        self.select_at = self.k;
        self.keys.clear();
        let in_order = self.k <= MOST_IN_ORDER && goal.distinct.is_none();
        self.used = if in_order { self.k.div_ceil(8) } else { 0 };
        if self.used > 0 {
            self.uppers[..self.used].fill(AlignedVector([f64::INFINITY; 8]));
            // `-k mod 8` places of padding make the k-th the last lane of the last vector.
            self.uppers[0].0 = std::array::from_fn(|at| {
                if at < self.k.wrapping_neg() % 8 { f64::NEG_INFINITY } else { f64::INFINITY }
            });
        }
    }

    /// Makes room for `more` candidates. It prunes before it grows, to keep a batch's lists in the
    /// cache.
    #[inline(always)]
    pub fn make_room(&mut self, more: usize, bound: f64) {
        if self.candidates.len() + more > self.prune_at {
            self.prune(bound);
            self.prune_at = self.prune_at.max(more + 2 * self.candidates.len());
        }
    }

    /// Adds a candidate. For a small `k`, its upper limit is inserted among the sorted `uppers`
    /// without a branch: each place takes the median of its value, its predecessor's and the new
    /// one.
    #[inline(always)]
    pub fn push<S: Backend>(&mut self, simd: S, candidate: Candidate) {
        self.candidates.push(candidate);
        let mut before = splat(simd, f64::NEG_INFINITY);
        for AlignedVector(vector) in &mut self.uppers[..self.used] {
            let current = load(simd, vector);
            current.min(before.slide::<7>(current).max(candidate.upper)).store_slice(vector);
            before = current;
        }
    }

    /// Lowers `bound` to what `widen` makes of the k-th upper limit, if that is known.
    #[inline(always)]
    pub fn tighten(&mut self, bound: &mut f64, widen: impl Fn(f64) -> f64) {
        if let Some(AlignedVector(last)) = self.uppers[..self.used].last() {
            *bound = bound.min(widen(last[7]));
        } else if self.candidates.len() >= self.select_at {
            *bound = bound.min(widen(self.select()));
            self.prune(*bound);
            self.select_at = self.candidates.len().max(self.k) + self.k / 2;
        }
    }

    /// The k-th smallest upper limit.
    fn select(&mut self) -> f64 {
        self.candidates
            .select_nth_unstable_by_key(self.k - 1, |candidate| sort_key(candidate.upper))
            .1
            .upper
    }

    /// How many candidates may be the nearest of all, for all that their limits tell.
    pub fn contenders(&self) -> usize {
        let least = self.candidates.iter().map(|each| each.upper).fold(f64::INFINITY, f64::min);
        self.candidates.iter().filter(|candidate| candidate.lower <= least).count()
    }

    /// Drops the candidates that `bound` rules out.
    #[inline(always)]
    pub fn prune(&mut self, bound: f64) {
        let (candidates, mut kept) = (&mut self.candidates[..], 0);
        for at in 0..candidates.len() {
            let candidate = candidates[at];
            candidates[kept] = candidate;
            kept += usize::from(candidate.lower <= bound);
        }
        self.candidates.truncate(kept);
    }
}
