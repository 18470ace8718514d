//! Differences in columns that wrap around. An infinite period is a column that does not.

use crate::simd::*;

/// How far apart two values are, the shorter way round.
pub fn gap(a: f64, b: f64, period: f64) -> f64 {
    let mut gap = (a - b).abs();
    if gap > period {
        gap = (a.rem_euclid(period) - b.rem_euclid(period)).abs();
    }
    gap.min(period - gap)
}

/// [`gap`] in each lane.
#[inline(always)]
pub fn gaps<S: Simd>(a: f64x8<S>, b: f64x8<S>, periods: f64x8<S>) -> f64x8<S> {
    let direct = (a - b).abs();
    // Not `min`, which CPUs disagree on for the NaN of two infinities.
    let mut gaps = (periods - direct).simd_lt(direct).select(periods - direct, direct);
    for lane in set_bits(direct.simd_gt(periods).to_bitmask()) {
        gaps[lane] = gap(a[lane], b[lane], periods[lane]);
    }
    gaps
}
