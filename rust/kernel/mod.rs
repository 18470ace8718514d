//! The register tile: a few queries against a few strips of rows, one row per lane.
//!
//! A plain loop over pairs loads two values for each operation and ends in a horizontal sum. The
//! tile keeps `Q x R` running sums in registers, so each load serves `Q` or `R` operations, and a
//! lane's sum is already its row's result.

mod steps;
mod strips;

pub use steps::*;
pub use strips::{STRIP, Strips};

use crate::memory::prefetch_line;
use crate::simd::*;

/// One step of a sum over the words of a row. Most values have no size.
pub trait Kernel: Copy {
    type Word: Word;

    fn step<S: Backend>(
        self,
        sums: Vector<Self, S>,
        rows: Vector<Self, S>,
        query: Vector<Self, S>,
    ) -> Vector<Self, S>;

    /// The kernel for one word, if they are not all treated alike.
    #[inline(always)]
    fn at(self, _word: usize) -> Self {
        self
    }
}

pub type Vector<K, S> = <<K as Kernel>::Word as Word>::Vector<S>;

/// Each query's sums, begun at its value in `starts`, with the first `R` strips of `strips`.
#[inline(always)]
pub fn tile<S: Backend, K: Kernel, const Q: usize, const R: usize>(
    simd: S,
    kernel: K,
    strips: &[K::Word],
    queries: &[&[K::Word]; Q],
    starts: &[K::Word; Q],
) -> [[Vector<K, S>; R]; Q] {
    tile_fetching::<S, K, Q, R>(simd, kernel, strips, queries, starts, None)
}

/// [`tile`], which meanwhile fetches one strip's worth of memory from `ahead`.
#[inline(always)]
pub fn tile_fetching<S: Backend, K: Kernel, const Q: usize, const R: usize>(
    simd: S,
    kernel: K,
    strips: &[K::Word],
    queries: &[&[K::Word]; Q],
    starts: &[K::Word; Q],
    ahead: Option<*const K::Word>,
) -> [[Vector<K, S>; R]; Q] {
    let (words, lanes) = (queries[0].len(), K::Word::LANES);
    assert!(strips.len() >= R * words * lanes && queries.iter().all(|query| query.len() == words));
    let mut sums = [[splat(simd, starts[0]); R]; Q];
    for q in 1..Q {
        sums[q] = [splat(simd, starts[q]); R];
    }
    for word in 0..words {
        if let Some(ahead) = ahead {
            prefetch_line(ahead.wrapping_add(word * lanes));
        }
        let mut rows = [sums[0][0]; R];
        for r in 0..R {
            let at = (r * words + word) * lanes;
            // SAFETY: `at + lanes <= R * words * lanes`, which the assertion covers.
            rows[r] = load(simd, unsafe { strips.get_unchecked(at..at + lanes) });
        }
        for q in 0..Q {
            // SAFETY: every query has `words` words, as asserted.
            let query = splat(simd, unsafe { *queries[q].get_unchecked(word) });
            for r in 0..R {
                sums[q][r] = kernel.at(word).step(sums[q][r], rows[r], query);
            }
        }
    }
    sums
}
