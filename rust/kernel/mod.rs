//! The register tile: a few queries against a few strips of rows, one row per lane.
//!
//! The plain loop takes one pair at a time, with a vector across its columns:
//!
//! ```text
//! for each query, for each row:
//!     for each vector of columns: sums = step(sums, load(row), load(query))
//!     result = the sum of the lanes of sums
//! ```
//!
//! That loads two vectors for each step, has each step wait for the last, and ends each pair with a
//! horizontal sum. The tile turns it round, as the inner kernel of a matrix product does:
//!
//! 1. A vector holds the same *word* of 16 rows (8 in `f64`), which is how [`Strips`] stores them,
//!    and the query's word is repeated in every lane. A lane's sum is then already its row's
//!    result.
//! 2. `Q` queries meet `R` strips at once, and all `Q x R` sums stay in registers. So `Q + R` loads
//!    serve `Q x R` steps, none of which waits for another. With 32 registers, 6 by 4 fits.
//! 3. A word is a float, or 32 bits of a code: four bytes, two shorts or 32 single bits. So one
//!    step of the byte dot product makes 64 multiplications.

mod steps;
mod strips;

pub use steps::*;
pub use strips::{STRIP, Strips};

use crate::memory::{LINE, prefetch_line};
use crate::simd::*;

/// One step of a sum over the words of a row. Most kernels are empty structs.
pub trait Kernel: Copy {
    type Word: Word;

    /// `sums` after one more word of some rows, and of a query that is repeated in every lane.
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

/// The sums of `Q` queries with the first `R` strips of `strips`. Each query's sums begin at its
/// value in `starts`.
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

/// [`tile`], which meanwhile prefetches one strip's worth of memory from `ahead`.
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
    debug_assert!(strips.as_ptr().addr().is_multiple_of(LINE), "a strip starts on a cache line");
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
