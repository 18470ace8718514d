//! The fine code: four bits for each column of a residual.
//!
//! Byte `i` has column `i` of the first half in its low nibble, and that of the second half in its
//! high one. So two masks line a code up with the two halves of a query.

use super::estimate::CodeProducts;
use super::rounding::{dot, to_bytes};
use crate::simd::*;

/// The standard error of an estimated product with a unit vector, in units of a row's factor.
pub const ERROR: f32 = 0.33;
/// A nibble stands for its value less this.
pub const MIDDLE: f32 = 7.5;
/// The distance between levels that rounds normal values best, in standard deviations (Max, 1960).
const STEP: f32 = 0.335;

/// Writes the nibbles of a residual.
#[inline(always)]
pub fn encode<S: Simd>(simd: S, residual: &[f32], point: &[f32], code: &mut [u8]) -> CodeProducts {
    let deviation = (dot(simd, residual, residual) / residual.len() as f32).sqrt();
    let (per_unit, half) = (1.0 / (STEP * deviation).max(1e-18), residual.len() / 2);
    let mut sums = CodeProducts::accumulators(simd);
    for (at, code) in code.as_chunks_mut().0.iter_mut().enumerate() {
        let mut bytes = splat(simd, 0f32);
        for (first, place_value) in [(16 * at, 1.0), (half + 16 * at, 16.0)] {
            let residual = load(simd, &residual[first..]);
            let (levels, _) = to_bytes((residual * per_unit + MIDDLE).max(0.0).min(15.0));
            CodeProducts::accumulate(
                &mut sums,
                levels - MIDDLE,
                residual,
                load(simd, &point[first..]),
            );
            bytes += levels * place_value;
        }
        *code = to_bytes(bytes).1;
    }
    CodeProducts::total(sums)
}

/// Words in each half of a query, padded with zeros to whole vectors.
pub fn half_words(dim: usize) -> usize {
    (dim / 8).next_multiple_of(16)
}

/// Writes the halves of a query's bytes to `halves`.
pub fn split(code: &[i32], halves: &mut [i32]) {
    for (words, half) in code.chunks(code.len() / 2).zip(halves.chunks_mut(halves.len() / 2)) {
        half[..words.len()].copy_from_slice(words);
        half[words.len()..].fill(0);
    }
}

/// The dot product of a query's halves with a code, spread over the lanes: see [`totals`]. Anything
/// may follow the code, up to a whole vector.
#[inline(always)]
pub fn product<S: Backend>(simd: S, code: &[i32], halves: &[i32]) -> i32x16<S> {
    let (first, second) = halves.split_at(halves.len() / 2);
    let (mut low, mut high) = (splat(simd, 0), splat(simd, 0));
    let queries = first.chunks_exact(16).zip(second.chunks_exact(16));
    for (code, (first, second)) in code[..first.len()].chunks_exact(16).zip(queries) {
        let code = load(simd, code);
        low = simd.dot(low, code & 0x0f0f_0f0f, load(simd, first));
        high = simd.dot(high, code >> 4 & 0x0f0f_0f0f, load(simd, second));
    }
    low + high
}

/// The sum of each vector's lanes. Every step adds neighbouring lanes, and so halves the vectors.
#[inline(always)]
pub fn totals<S: Simd>(mut vectors: [i32x16<S>; 16]) -> i32x16<S> {
    for count in [8, 4, 2, 1] {
        for at in 0..count {
            let (even, odd) = vectors[2 * at].deinterleave(vectors[2 * at + 1]);
            vectors[at] = even + odd;
        }
    }
    vectors[0]
}
