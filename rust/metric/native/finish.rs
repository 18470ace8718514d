//! From sums to distances.

use super::{Kind, Native};
use crate::metric::fold::total;
use crate::simd::*;

/// Squared lengths whose products are safe.
pub const SAFE_SQUARES: std::ops::Range<f64> = 1e-140..1e140;
/// Sums of powers above this, or below its inverse, may have lost terms to overflow or underflow.
const SAFE_SUM: f64 = 1e280;

impl Native {
    /// The distances of the first `count` lanes. For cosine, `squares` are the products of squared
    /// lengths. `alone` gives the distance in a lane whose sum is of no use.
    #[inline(always)]
    pub(super) fn finish<S: Simd>(
        &self,
        mut sums: f64x8<S>,
        squares: f64x8<S>,
        count: usize,
        alone: impl Fn(usize) -> f64,
    ) -> f64x8<S> {
        let one = splat(sums.simd, 1f64);
        let mut useless = !(sums.simd_gt(1.0 / SAFE_SUM) & sums.simd_lt(SAFE_SUM)).to_bitmask();
        match self.kind {
            Kind::Manhattan | Kind::Chebyshev | Kind::SquaredEuclidean => return sums,
            Kind::InnerProduct => return -sums,
            Kind::Hamming | Kind::HammingCount => return sums / self.geometry.unit,
            Kind::Cosine => {
                let distances = (one - sums / squares.sqrt()).max(0.0).min(2.0);
                return squares.simd_eq(0.0).select(one, distances);
            }
            Kind::Euclidean => sums = sums.sqrt(),
            Kind::Minkowski(p) => {
                for sum in &mut sums.as_mut_slice()[..count] {
                    *sum = if p == 3.0 { libm::cbrt(*sum) } else { libm::pow(*sum, 1.0 / p) };
                }
            }
            Kind::Haversine => useless = u64::MAX,
        }
        for lane in set_bits(useless & low_bits(count)) {
            sums[lane] = alone(lane);
        }
        sums
    }

    /// A Minkowski distance whose powers overflow or underflow, worked out in units of the largest
    /// difference. `gaps` are columns, ascending, and the differences there.
    #[cold]
    pub(super) fn rescaled(&self, gaps: impl Iterator<Item = (usize, f64)> + Clone) -> f64 {
        let p = if let Kind::Minkowski(p) = self.kind { p } else { 2.0 };
        let factor = |column: usize| *self.geometry.stretch.get(column).unwrap_or(&1.0);
        let gaps = gaps.map(|(column, gap)| (column, (gap * factor(column)).abs()));
        let largest = gaps.clone().fold(0.0, |largest, (_, gap)| gap.max(largest));
        if largest == 0.0 || largest == f64::INFINITY {
            return largest;
        }
        // A power of two keeps Euclidean distances exactly proportional to the data.
        let unit = if p == 2.0 { 0.5 / math::normaliser(largest) } else { largest };
        let mut sums = [0.0; 8];
        for (column, gap) in gaps.map(|(column, gap)| (column, gap / unit)) {
            sums[column % 8] += if p == 2.0 { gap * gap } else { libm::pow(gap, p) };
        }
        unit * if p == 2.0 { total(sums).sqrt() } else { libm::pow(total(sums), 1.0 / p) }
    }
}
