//! The fixed order of summation.
//!
//! Column `j` is added into accumulator `j mod 8`, and the accumulators are summed as
//! `((0 + 1) + (2 + 3)) + ((4 + 5) + (6 + 7))`. Eight pairs are folded at once, so that their
//! horizontal sums share one transposition.

use crate::simd::*;

/// Up to eight pairs of rows.
#[derive(Clone, Copy)]
pub struct Eight<'a> {
    pub count: usize,
    /// Columns in each row, a multiple of eight.
    pub width: usize,
    /// The queries and the rows: eight of each, and the step from one to the next.
    pub sides: [(&'a [f64], usize); 2],
}

impl Eight<'_> {
    #[inline(always)]
    pub fn pair(&self, lane: usize) -> [&[f64]; 2] {
        self.sides.map(|(values, step)| &values[lane * step..][..self.width])
    }
}

/// The sum, or the `LARGEST`, of each pair's terms. A term also gets its first column.
#[inline(always)]
pub fn fold<S: Backend, const LARGEST: bool>(
    simd: S,
    pairs: Eight,
    term: impl Fn(f64x8<S>, f64x8<S>, usize) -> f64x8<S>,
) -> f64x8<S> {
    #[inline(always)]
    fn join<S: Simd, const LARGEST: bool>(a: f64x8<S>, b: f64x8<S>) -> f64x8<S> {
        if LARGEST { a.max(b) } else { a + b }
    }
    let Eight { count, width, sides: [a, b] } = pairs;
    assert!(width % 8 == 0 && a.0.len() >= 7 * a.1 + width && b.0.len() >= 7 * b.1 + width);
    let mut sums = [splat(simd, 0f64); 8];
    // Four pairs at once stay in any backend's registers, and hide the wait for each addition.
    for first in [0, 4] {
        for vector in 0..if first < count { width / 8 } else { 0 } {
            for lane in first..first + 4 {
                let (in_a, in_b) = (lane * a.1 + 8 * vector, lane * b.1 + 8 * vector);
                // SAFETY: the assertion covers the last vector of the last lane.
                let (a, b) = unsafe {
                    (a.0.get_unchecked(in_a..in_a + 8), b.0.get_unchecked(in_b..in_b + 8))
                };
                sums[lane] =
                    join::<S, LARGEST>(sums[lane], term(load(simd, a), load(simd, b), 8 * vector));
            }
        }
    }
    for len in [4, 2, 1] {
        for at in 0..len {
            let (even, odd) = sums[2 * at].deinterleave(sums[2 * at + 1]);
            sums[at] = join::<S, LARGEST>(even, odd);
        }
    }
    sums[0]
}

/// The accumulators' sum, in the order that [`fold`] uses.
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

#[inline(always)]
pub fn store<S: Simd>(distances: f64x8<S>, out: &mut [f64]) {
    if out.len() == 8 {
        distances.store_slice(out);
    } else {
        out.copy_from_slice(&distances.as_slice()[..out.len()]);
    }
}
