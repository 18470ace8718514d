//! Rows of up to eight columns, one row per lane: each column is an accumulator of its own, so
//! several queries share one transposition and need no horizontal sums.

use crate::metric::fold::{Fold, join};
use crate::simd::*;

/// A query, and the columns of eight rows.
pub struct Narrow<'a, S: Simd>(pub &'a [f64], pub &'a [f64x8<S>; 8]);

/// The columns of eight rows of eight values.
#[inline(always)]
pub fn transposed<S: Simd>(simd: S, rows: &[f64]) -> [f64x8<S>; 8] {
    let mut vectors = [splat(simd, 0f64); 8];
    for row in 0..8 {
        vectors[row] = load(simd, &rows[8 * row..]);
    }
    for _ in 0..3 {
        let before = vectors;
        for at in 0..4 {
            (vectors[at], vectors[at + 4]) = before[2 * at].deinterleave(before[2 * at + 1]);
        }
    }
    vectors
}

impl<S: Simd> Fold<S> for Narrow<'_, S> {
    type Sums = f64x8<S>;

    #[inline(always)]
    fn fold<const LARGEST: bool>(
        self,
        simd: S,
        term: impl Fn(f64x8<S>, f64x8<S>, usize) -> f64x8<S>,
    ) -> f64x8<S> {
        let Self(query, columns) = self;
        let mut pairs = [splat(simd, 0f64); 4];
        for column in 0..8 {
            if let Some(&value) = query.get(column) {
                let term = term(splat(simd, value), columns[column], column);
                let pair = &mut pairs[column / 2];
                *pair = if column % 2 == 0 { term } else { join::<S, LARGEST>(*pair, term) };
            }
        }
        let [a, b, c, d] = pairs;
        join::<S, LARGEST>(join::<S, LARGEST>(a, b), join::<S, LARGEST>(c, d))
    }

    #[inline(always)]
    fn factors(simd: S, factors: &[f64], column: usize) -> f64x8<S> {
        splat(simd, factors[column])
    }
}
