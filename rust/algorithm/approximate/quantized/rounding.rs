//! Rotated points as signed bytes, which is how they are multiplied with centres and codes.
//!
//! Here and in the other codes, sums are of integers or in a fixed order, and no multiplication is
//! fused with an addition. So every CPU builds the same index and gives the same answers.

use crate::error::Result;
use crate::memory::Aligned;
use crate::simd::*;

/// Adding this rounds a small number to an integer, and leaves it in the lowest bits.
const ROUNDER: f32 = (3 << 22) as f32;

/// The nearest integers, and the lowest byte of each.
#[inline(always)]
pub fn to_bytes<S: Simd>(values: f32x16<S>) -> (f32x16<S>, [u8; 16]) {
    let shifted = values + ROUNDER;
    let bits: u32x16<S> = shifted.bitcast();
    let shorts = bits.narrow(bits);
    (shifted - ROUNDER, shorts.narrow(shorts).split().0.split().0.to_array())
}

/// The dot product of two vectors whose length is a multiple of 16.
#[inline(always)]
pub fn dot<S: Simd>(simd: S, a: &[f32], b: &[f32]) -> f32 {
    let mut sums = splat(simd, 0f32);
    for (a, b) in a.chunks_exact(16).zip(b.chunks_exact(16)) {
        sums += load(simd, a) * load(simd, b);
    }
    sums.reduce_sum()
}

/// What is known of a rounded point besides its bytes.
#[derive(Clone, Copy, Default)]
pub struct ByteScale {
    /// What the bytes are multiplied by.
    pub scale: f32,
    /// The sum of the bytes.
    pub sum: i32,
    /// The squared length of the rounded point, and of what rounding lost.
    pub square: f32,
    pub lost_square: f32,
}

impl ByteScale {
    /// Writes a point as bytes of magnitude `most` or less.
    #[inline(always)]
    pub fn new<S: Simd>(simd: S, point: &[f32], most: f32, bytes: &mut [u8]) -> Self {
        let mut largest = splat(simd, 1e-18f32);
        for values in point.chunks_exact(16) {
            largest = largest.max(load(simd, values).abs());
        }
        let scale = largest.reduce_max() / most;
        let [mut sum, mut square, mut lost_square] = [splat(simd, 0f32); 3];
        for (values, bytes) in point.chunks_exact(16).zip(bytes.as_chunks_mut().0) {
            let values = load(simd, values);
            let (whole, rounded) = to_bytes(values * (1.0 / scale));
            *bytes = rounded;
            let lost = values - whole * scale;
            sum += whole;
            square += whole * whole;
            lost_square += lost * lost;
        }
        Self {
            scale,
            sum: sum.reduce_sum() as i32,
            square: square.reduce_sum() * scale * scale,
            lost_square: lost_square.reduce_sum(),
        }
    }
}

/// Some rounded points: queries, or rows that look for their partitions.
#[derive(Default)]
pub struct BytePoints {
    /// Words in the code of one point.
    words: usize,
    codes: Aligned<i32>,
    pub rounded: Vec<ByteScale>,
}

impl BytePoints {
    /// Forgets all points, and makes room for `len` of `dim` columns.
    pub fn clear(&mut self, len: usize, dim: usize) -> Result {
        self.words = dim / 4;
        self.rounded.clear();
        self.rounded.reserve(len);
        self.codes.scratch(len * self.words).map(drop)
    }

    #[inline(always)]
    pub fn push<S: Simd>(&mut self, simd: S, point: &[f32]) {
        let code = &mut self.codes[self.rounded.len() * self.words..][..self.words];
        self.rounded.push(ByteScale::new(simd, point, 127.0, bytemuck::cast_slice_mut(code)));
    }

    pub fn len(&self) -> usize {
        self.rounded.len()
    }

    /// A point's bytes, four to a word.
    #[inline(always)]
    pub fn code(&self, at: usize) -> &[i32] {
        &self.codes[at * self.words..][..self.words]
    }
}
