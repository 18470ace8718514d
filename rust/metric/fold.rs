//! The fixed order of summation.
//!
//! Column `j` is added into accumulator `j mod 8`, and the accumulators are summed as
//! `((0 + 1) + (2 + 3)) + ((4 + 5) + (6 + 7))`.

use crate::simd::*;

/// A way to sum a term over the columns of some pairs of rows, in that order.
pub trait Fold<S: Simd> {
    type Sums;

    /// The sum, or the `LARGEST`, of each pair's terms. A term gets the queries' values, the rows'
    /// values, and a column to pass to [`Fold::factors`]. It must be zero for two zeros.
    fn fold<const LARGEST: bool>(
        self,
        simd: S,
        term: impl Fn(f64x8<S>, f64x8<S>, usize) -> f64x8<S>,
    ) -> Self::Sums;

    /// From one factor per column, those of a term's lanes.
    fn factors(simd: S, factors: &[f64], column: usize) -> f64x8<S>;

    /// The dot products.
    #[inline(always)]
    fn products(self, simd: S) -> Self::Sums
    where
        Self: Sized,
    {
        self.fold::<false>(
            simd,
            #[inline(always)]
            |a, b, _| a * b,
        )
    }
}

#[inline(always)]
pub fn join<S: Simd, const LARGEST: bool>(a: f64x8<S>, b: f64x8<S>) -> f64x8<S> {
    if LARGEST { a.max(b) } else { a + b }
}

/// The accumulators' sum.
#[inline(always)]
pub fn total<T: std::ops::Add<Output = T>>([a, b, c, d, e, f, g, h]: [T; 8]) -> T {
    ((a + b) + (c + d)) + ((e + f) + (g + h))
}

#[inline(always)]
pub fn squared_length<S: Simd>(simd: S, row: &[f64]) -> f64 {
    let mut sums = splat(simd, 0f64);
    for values in row.chunks_exact(8) {
        sums += load(simd, values) * load(simd, values);
    }
    total(*sums)
}
