//! Rows that a filter could not rule out, waiting to be scored.
//!
//! The k-th smallest *upper* limit bounds the k-th distance, so a scan can tighten its bound
//! without touching the original rows. Most rows that get in are ruled out again before the end.

use crate::simd::*;

/// For a larger `k`, keeping upper limits in order costs more than scoring rows early.
const MOST_UPPERS: usize = 2048;

#[derive(Clone, Copy)]
pub struct Candidate {
    pub lower: f64,
    pub row: u32,
}

/// Aligned, so that a load can take its value straight from the last store.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Eight([f64; 8]);

#[derive(Default)]
pub struct Shortlist {
    pub candidates: Vec<Candidate>,
    /// The `k` smallest upper limits in order, padded in front so that the k-th comes last.
    uppers: Vec<Eight>,
    /// Places at the end of `uppers` that are still infinite.
    vacant: usize,
}

impl Shortlist {
    pub fn reset(&mut self, k: Option<usize>) {
        let k = k.filter(|&k| k <= MOST_UPPERS).unwrap_or(0);
        self.candidates.clear();
        self.candidates.reserve(64);
        self.uppers.clear();
        self.vacant = k;
        self.uppers.resize(k.div_ceil(8), Eight([f64::INFINITY; 8]));
        if let Some(Eight(first)) = self.uppers.first_mut() {
            first[..k.next_multiple_of(8) - k].fill(f64::NEG_INFINITY);
        }
    }

    #[inline(always)]
    pub fn kth_upper(&self) -> f64 {
        self.uppers.last().map_or(f64::INFINITY, |last| last.0[7])
    }

    /// Inserts without a branch on the data: each place takes its own value, its predecessor's, or
    /// the new one, whichever is in the middle.
    #[inline(always)]
    pub fn push<S: Backend>(&mut self, simd: S, candidate: Candidate, upper: f64) {
        self.candidates.push(candidate);
        let mut places = 0..self.uppers.len();
        if places.end > 16 {
            self.vacant = self.vacant.saturating_sub(1);
            places.end -= self.vacant / 8;
            places.start = self.uppers[..places.end].partition_point(|eight| eight.0[7] <= upper);
        }
        let mut before = splat(simd, f64::NEG_INFINITY);
        for Eight(eight) in &mut self.uppers[places] {
            let own = load(simd, eight);
            own.min(before.slide::<7>(own).max(upper)).store_slice(eight);
            before = own;
        }
    }

    /// Drops the candidates that `bound` rules out.
    #[inline(always)]
    pub fn prune(&mut self, bound: f64) {
        let mut kept = 0;
        for at in 0..self.candidates.len() {
            let candidate = self.candidates[at];
            self.candidates[kept] = candidate;
            kept += usize::from(candidate.lower <= bound);
        }
        self.candidates.truncate(kept);
    }
}
