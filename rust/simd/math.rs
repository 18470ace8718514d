//! `ln`, `exp` and `pow` over vectors, with the same bits on every CPU.
//!
//! They use only operations that IEEE 754 fixes exactly, and no fused multiply-add.

use std::f64::consts::{LN_2, LOG2_E, SQRT_2};

use fearless_simd::u64x8;

use super::*;

/// `LN_2` in two parts. The first is short enough for an exact product with any exponent.
const LN_2_HIGH: f64 = f64::from_bits(LN_2.to_bits() & !0xffff_ffff);
const LN_2_LOW: f64 = (LN_2 - LN_2_HIGH) + 2.319_046_813_846_299_6e-17;
/// Adding this rounds a small number to an integer, and leaves it in the lowest bits.
pub const ROUNDER: f64 = (3u64 << 51) as f64;

/// 2/3, 2/5, 2/7 and so on.
const ATANH: [f64; 10] = {
    let (mut terms, mut at) = ([0.0; 10], 0);
    while at < terms.len() {
        terms[at] = 2.0 / (2 * at + 3) as f64;
        at += 1;
    }
    terms
};
/// 1/2!, 1/3!, 1/4! and so on.
const EXP: [f64; 12] = {
    let (mut terms, mut at) = ([0.5; 12], 1);
    while at < terms.len() {
        terms[at] = terms[at - 1] / (at + 2) as f64;
        at += 1;
    }
    terms
};

/// A polynomial with an even number of `terms`, the constant first. Horner's rule runs in `x * x`,
/// which halves the chain of operations that wait for each other.
#[inline(always)]
pub fn polynomial<S: Simd, const N: usize>(x: f64x8<S>, terms: [f64; N]) -> f64x8<S> {
    let mut sum = x * terms[N - 1] + terms[N - 2];
    for pair in 1..N / 2 {
        sum = sum * (x * x) + (x * terms[N - 2 * pair - 1] + terms[N - 2 * pair - 2]);
    }
    sum
}

/// The natural logarithm, to about one unit in the last place.
#[inline(always)]
pub fn ln<S: Simd>(x: f64x8<S>) -> f64x8<S> {
    let simd = x.simd;
    let subnormal = x.simd_lt(f64::MIN_POSITIVE);
    let bits: u64x8<S> = subnormal.select(x * (1u64 << 54) as f64, x).bitcast();
    // x = m 2^e, with m between 1/sqrt(2) and sqrt(2).
    let biased = (bits + (1f64.to_bits() - (SQRT_2 / 2.0).to_bits())) >> 52;
    let m: f64x8<S> = (bits - (biased << 52) + 1f64.to_bits()).bitcast();
    let e = (biased + ROUNDER.to_bits()).bitcast::<f64x8<S>>() - (ROUNDER + 1023.0);
    let e = subnormal.select(e - 54.0, e);
    // ln m = 2 atanh(s) = 2s + s (2s^2/3 + 2s^4/5 + ...), and 2s = f - sf.
    let f = m - 1.0;
    let s = f / (m + 1.0);
    let square = s * s;
    let series = polynomial(square, ATANH);
    let result = e * LN_2_HIGH + (f - (s * (f - series * square) - e * LN_2_LOW));
    let edge = x.simd_eq(0.0).select(splat(simd, f64::NEG_INFINITY), splat(simd, f64::NAN));
    x.simd_gt(0.0).select(x.simd_lt(f64::INFINITY).select(result, x), edge)
}

/// The exponential, to about one unit in the last place.
#[inline(always)]
pub fn exp<S: Simd>(x: f64x8<S>) -> f64x8<S> {
    let bounded = x.max(-800.0).min(800.0);
    let n = (bounded * LOG2_E + ROUNDER) - ROUNDER;
    let r = (bounded - n * LN_2_HIGH) - n * LN_2_LOW;
    let series = r * r * polynomial(r, EXP) + r + 1.0;
    // 2^n in two halves, so that overflow and underflow happen in the last multiplication.
    let half = (n * 0.5 + ROUNDER) - ROUNDER;
    x.is_nan().select(x, series * two_to(half) * two_to(n - half))
}

#[inline(always)]
fn two_to<S: Simd>(exponent: f64x8<S>) -> f64x8<S> {
    ((exponent + (ROUNDER + 1023.0)).bitcast::<u64x8<S>>() << 52).bitcast()
}

/// `base` to the power `exponent`, with a relative error of about `1e-16 |ln result|`.
#[inline(always)]
pub fn pow<S: Simd>(base: f64x8<S>, exponent: f64x8<S>) -> f64x8<S> {
    let mut result = exp(ln(base) * exponent);
    // A negative base, or zero to the power zero.
    for lane in set_bits(result.is_nan().to_bitmask()) {
        result[lane] = libm::pow(base[lane], exponent[lane]);
    }
    result
}

/// The power of two that brings `magnitude` to between a half and one, as far as one exists.
pub fn normaliser(magnitude: f64) -> f64 {
    libm::scalbn(1.0, -libm::frexp(magnitude).1.clamp(-1020, 1020))
}

/// The lowest byte of each lane, as two words. After adding [`ROUNDER`], that is the integer.
#[inline(always)]
pub fn low_bytes<S: Simd>(values: f64x8<S>) -> [i32; 2] {
    bytemuck::cast(values.to_array().map(|value| value.to_bits() as u8))
}

/// The lowest 16 bits of each lane, as four words.
#[inline(always)]
pub fn low_shorts<S: Simd>(values: f64x8<S>) -> [i32; 4] {
    bytemuck::cast(values.to_array().map(|value| value.to_bits() as u16))
}

/// An integer that sorts as `value` does.
#[inline(always)]
pub fn sort_key(value: f64) -> i64 {
    let bits = value.to_bits() as i64;
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

/// The median, or one if there are no values.
pub fn median(mut values: Vec<f64>) -> f64 {
    let middle = values.len() / 2;
    if values.is_empty() { 1.0 } else { *values.select_nth_unstable_by(middle, f64::total_cmp).1 }
}
