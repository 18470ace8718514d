//! From sums to distances.

use libm::{frexp, pow, scalbn};

use super::{Kind, Native, periodic};
use crate::metric::fold::total;
use crate::simd::*;

/// Squared lengths whose products are safe.
pub const SAFE_SQUARES: std::ops::Range<f64> = 1e-140..1e140;
/// Sums of powers above this, or below its inverse, may have lost terms to overflow or underflow.
pub const SAFE_SUM: f64 = 1e280;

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
        let mut useless = !(sums.simd_gt(self.least_sum) & sums.simd_lt(SAFE_SUM)).to_bitmask();
        match self.kind {
            Kind::Manhattan | Kind::Chebyshev | Kind::SquaredEuclidean => {
                // Without factors, these overflow or underflow only when the distance does.
                if self.scale.is_empty() {
                    return sums;
                }
            }
            Kind::InnerProduct => return -sums,
            Kind::Hamming | Kind::HammingCount => return sums / self.geometry.unit,
            Kind::Cosine => {
                let distances = (one - sums / squares.sqrt()).max(0.0).min(2.0);
                return squares.simd_eq(0.0).select(one, distances);
            }
            Kind::Euclidean => sums = sums.sqrt(),
            Kind::Minkowski(p) => {
                let root = |sum| if p == 3.0 { libm::cbrt(sum) } else { pow(sum, 1.0 / p) };
                sums = replaced(sums, low_bits(count), |_, sum| root(sum));
            }
            Kind::Haversine => useless = u64::MAX,
        }
        match useless & low_bits(count) {
            0 => sums,
            lanes => replaced(sums, lanes, |lane, _| alone(lane)),
        }
    }

    /// A Minkowski distance whose powers overflow or underflow, worked out in units of the largest
    /// difference. `pairs` are columns, ascending, and the two values there.
    #[cold]
    pub(super) fn rescaled(&self, pairs: impl Iterator<Item = (usize, f64, f64)> + Clone) -> f64 {
        let pairs = pairs.map(|(column, a, b)| match self.geometry.periods.get(column) {
            Some(&period) if period.is_finite() => (column, periodic::gap(a, b, period), 0.0),
            _ => (column, a, b),
        });
        let counts = |&(column, a, b): &(usize, f64, f64)| {
            a != b && self.scale.get(column).is_none_or(|&scale| scale > 0.0)
        };
        let gaps = pairs.filter(counts).map(|(column, a, b)| (column, self.gap(column, a, b)));
        let Some(unit) = gaps.clone().map(|(_, (_, exponent))| exponent).max() else { return 0.0 };
        let gaps = gaps.map(|(column, (gap, exponent))| (column, scalbn(gap, exponent - unit)));
        let largest = gaps.clone().fold(0.0, |largest, (_, gap)| gap.max(largest));
        let sum = |term: &dyn Fn(f64) -> f64| {
            let mut sums = [0.0; 8];
            gaps.clone().for_each(|(column, gap)| sums[column % 8] += term(gap));
            total(sums)
        };
        let distance = match self.kind {
            Kind::Chebyshev => largest,
            Kind::Manhattan => sum(&|gap| gap),
            Kind::Minkowski(p) => largest * pow(sum(&|gap| pow(gap / largest, p)), 1.0 / p),
            Kind::SquaredEuclidean => return scalbn(sum(&|gap| gap * gap), 2 * unit),
            _ => sum(&|gap| gap * gap).sqrt(),
        };
        scalbn(distance, unit)
    }

    /// The magnitude of a difference times its column's factors, as a fraction and a power of two,
    /// which cannot overflow or underflow.
    fn gap(&self, column: usize, a: f64, b: f64) -> (f64, i32) {
        let halved = (a - b).is_infinite();
        let (mut gap, mut exponent) = frexp(if halved { a / 2.0 - b / 2.0 } else { a - b });
        exponent += i32::from(halved);
        if let (Some(&scale), Some(&weight)) = (self.scale.get(column), self.weights.get(column)) {
            let ((scale, of_scale), (root, of_root)) = (frexp(scale), root(weight, self.power));
            gap *= scale * root;
            exponent += of_scale + of_root;
        }
        (gap.abs(), exponent)
    }
}

/// A vector with some lanes replaced. It works on a copy, so that the original can stay in a register.
#[inline(always)]
fn replaced<S: Simd>(vector: f64x8<S>, lanes: u64, new: impl Fn(usize, f64) -> f64) -> f64x8<S> {
    let mut values: [f64; 8] = *vector;
    for lane in set_bits(lanes) {
        values[lane] = new(lane, values[lane]);
    }
    load(vector.simd, &values)
}

/// The `p`-th root of a positive number, as a fraction and a power of two.
fn root(value: f64, p: f64) -> (f64, i32) {
    let root = if p == 1.0 { value } else { pow(value, 1.0 / p) };
    if root.is_normal() || p == 1.0 {
        return frexp(root);
    }
    let exponent = (libm::log2(value) / p).clamp(-1e6, 1e6);
    (libm::exp2(exponent - exponent.ceil()), exponent.ceil() as i32)
}
