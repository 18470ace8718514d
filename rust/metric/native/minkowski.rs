//! Sums of powers of differences.

use super::{Kind, Native};
use crate::metric::fold::{Eight, fold, total};
use crate::simd::*;

/// Sums of powers outside this range, or its inverse, may have lost terms to overflow or underflow.
const SAFE_SUM: f64 = 1e280;

impl Native {
    #[inline(always)]
    pub(super) fn minkowski<S: Backend, const WEIGHTED: bool>(
        &self,
        simd: S,
        pairs: Eight,
    ) -> f64x8<S> {
        // Differences come before factors, so that equal differences stay equal.
        macro_rules! reduce {
            ($largest:literal, |$gap:ident| $term:expr) => {
                fold::<S, $largest>(
                    simd,
                    pairs,
                    #[inline(always)]
                    |a, b, column| {
                        let $gap = if WEIGHTED {
                            (a - b) * load(simd, &self.scale[column..])
                        } else {
                            a - b
                        };
                        if WEIGHTED { $term * load(simd, &self.weights[column..]) } else { $term }
                    },
                )
            };
        }
        let (p, sums) = match self.kind {
            Kind::Manhattan => return reduce!(false, |gap| gap.abs()),
            Kind::Chebyshev => return reduce!(true, |gap| gap.abs()),
            Kind::SquaredEuclidean => return reduce!(false, |gap| gap * gap),
            Kind::Minkowski(p) => (p, reduce!(false, |gap| power(simd, gap.abs(), p))),
            _ => (2.0, reduce!(false, |gap| gap * gap)),
        };
        let mut distances = root(sums, p, pairs.count);
        let unsafe_lanes = !(sums.simd_gt(1.0 / SAFE_SUM) & sums.simd_lt(SAFE_SUM)).to_bitmask();
        for lane in set_bits(unsafe_lanes & low_bits(pairs.count)) {
            let [a, b] = pairs.pair(lane);
            if a != b {
                distances[lane] = self.rescaled(a, b, p);
            }
        }
        distances
    }

    /// A Minkowski distance whose powers overflow or underflow, in units of the largest difference.
    #[cold]
    fn rescaled(&self, a: &[f64], b: &[f64], p: f64) -> f64 {
        let factor = |column: usize| *self.geometry.stretch.get(column).unwrap_or(&1.0);
        let gaps = || (0..a.len()).map(|column| ((a[column] - b[column]) * factor(column)).abs());
        let largest = gaps().fold(0.0, f64::max);
        if largest == 0.0 || largest == f64::INFINITY {
            return largest;
        }
        // A power of two keeps Euclidean distances exactly proportional to the data.
        let unit = if p == 2.0 { 0.5 / math::normaliser(largest) } else { largest };
        let mut sums = [0.0; 8];
        for (column, gap) in gaps().map(|gap| gap / unit).enumerate() {
            sums[column % 8] += if p == 2.0 { gap * gap } else { libm::pow(gap, p) };
        }
        unit * if p == 2.0 { total(sums).sqrt() } else { libm::pow(total(sums), 1.0 / p) }
    }
}

/// Whole powers are multiplied out, which is faster and keeps sums of small integers exact.
#[simd]
fn power<S: Backend>(simd: S, base: f64x8<S>, p: f64) -> f64x8<S> {
    if p != f64::from(p as u8) {
        return math::pow(base, splat(simd, p));
    }
    let mut result = base;
    for bit in (0..(p as u8).ilog2()).rev() {
        result *= result;
        if (p as u8) >> bit & 1 == 1 {
            result *= base;
        }
    }
    result
}

#[inline(always)]
fn root<S: Simd>(mut sums: f64x8<S>, p: f64, count: usize) -> f64x8<S> {
    if p == 2.0 {
        return sums.sqrt();
    }
    for sum in &mut sums.as_mut_slice()[..count] {
        *sum = if p == 3.0 { libm::cbrt(*sum) } else { libm::pow(*sum, 1.0 / p) };
    }
    sums
}
