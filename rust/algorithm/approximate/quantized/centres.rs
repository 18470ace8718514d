//! The partitions' centres, and their scores for some points.
//!
//! A centre is *defined* by its bytes, so rounding moves it a little but causes no error.

use std::ops::Range;

use super::rounding::{BytePoints, ByteScale};
use crate::error::Result;
use crate::kernel::{Kernel, STRIP, Strips, tile, with_byte_dot};
use crate::memory;
use crate::metric::Norm;
use crate::simd::*;
use crate::storage::{Archive, Buffer};

/// The largest magnitude of a byte, and what makes it unsigned. Every backend can multiply seven bits.
const MOST: f32 = 63.0;
const BIAS: u8 = 64;
/// Centres that are scored at once.
const TILE: usize = 4 * STRIP;

pub struct Centres {
    level: Level,
    dim: usize,
    /// Centre by centre, signed.
    bytes: Buffer<u8>,
    scales: Buffer<f32>,
    /// The bytes as the tile reads them.
    strips: Strips<i32>,
    /// Per centre, its scale and its squared length.
    terms: Strips<f32>,
    pub largest_square: f32,
}

impl Centres {
    /// Rounds `means`, each of `dim` values.
    pub fn new(level: Level, dim: usize, means: &[f32]) -> Result<Self> {
        let mut bytes = memory::zeroed(means.len())?;
        let scales = means.chunks_exact(dim).zip(bytes.chunks_exact_mut(dim));
        let scales: Vec<_> = scales
            .map(|(mean, bytes)| dispatch!(level, simd => ByteScale::new(simd, mean, MOST, bytes)))
            .map(|rounded| rounded.scale)
            .collect();
        Self::of(level, dim, bytes.into(), scales.into())
    }

    fn of(level: Level, dim: usize, bytes: Buffer<u8>, scales: Buffer<f32>) -> Result<Self> {
        let padded = scales.len().next_multiple_of(TILE);
        let (mut strips, mut terms) = (Strips::new(padded, dim / 4)?, Strips::new(padded, 2)?);
        let mut largest_square = 0f32;
        for (at, (bytes, &scale)) in bytes.chunks_exact(dim).zip(&*scales).enumerate() {
            let biased =
                |word: &[u8; 4]| i32::from_ne_bytes(word.map(|byte| byte.wrapping_add(BIAS)));
            Strips::put(strips.all_mut(), at, bytes.as_chunks().0.iter().map(biased));
            let square: i32 = bytes.iter().map(|&byte| i32::from(byte as i8).pow(2)).sum();
            let square = square as f32 * scale * scale;
            Strips::put(terms.all_mut(), at, [scale, square].into_iter());
            largest_square = largest_square.max(square);
        }
        Ok(Self { level, dim, bytes, scales, strips, terms, largest_square })
    }

    pub fn save(&self, archive: &mut Archive) {
        archive.put("centres", self.bytes.clone());
        archive.put("scales", self.scales.clone());
    }

    pub fn load(archive: &Archive, level: Level, dim: usize) -> Result<Self> {
        let scales = archive.get("scales")?;
        Self::of(level, dim, archive.sized("centres", scales.len() * dim)?, scales)
    }

    pub fn len(&self) -> usize {
        self.scales.len()
    }

    /// The scores that one point gets: one for each centre, and padding.
    pub fn stride(&self) -> usize {
        self.len().next_multiple_of(TILE)
    }

    #[inline(always)]
    pub fn square(&self, centre: usize) -> f32 {
        self.terms.get(centre, 1)
    }

    /// Writes what is left of `point` when a centre is taken from it.
    #[inline(always)]
    pub fn subtract(&self, centre: usize, point: &[f32], residual: &mut [f32]) {
        let (bytes, scale) = (&self.bytes[centre * self.dim..][..self.dim], self.scales[centre]);
        for ((residual, value), &byte) in residual.iter_mut().zip(point).zip(bytes) {
            *residual = value - f32::from(byte as i8) * scale;
        }
    }

    /// Writes the scores of some of the points: squared distances or, for `Dot`, negated products.
    pub fn score(&self, norm: Norm, points: &BytePoints, mut which: Range<usize>, out: &mut [f32]) {
        let first = which.start;
        with_byte_dot!(self.level, kernel => dispatch!(self.level, simd => while !which.is_empty() {
            let out = &mut out[(which.start - first) * self.stride()..];
            which.start += self.score_some(simd, kernel, norm, points, which.clone(), out);
        }));
    }

    /// Scores as many points as one tile takes, and returns how many that is.
    #[inline(always)]
    fn score_some<S: Backend, K: Kernel<Word = i32>>(
        &self,
        simd: S,
        kernel: K,
        norm: Norm,
        points: &BytePoints,
        which: Range<usize>,
        out: &mut [f32],
    ) -> usize {
        match which.len() {
            6.. if S::WIDE => {
                self.tiles::<S, K, 6, 4>(simd, kernel, norm, points, which.start, out)
            }
            5.. if !S::WIDE => {
                self.tiles::<S, K, 5, 1>(simd, kernel, norm, points, which.start, out)
            }
            _ => self.tiles::<S, K, 1, 4>(simd, kernel, norm, points, which.start, out),
        }
    }

    #[inline(always)]
    fn tiles<S: Backend, K: Kernel<Word = i32>, const Q: usize, const R: usize>(
        &self,
        simd: S,
        kernel: K,
        norm: Norm,
        points: &BytePoints,
        first: usize,
        out: &mut [f32],
    ) -> usize {
        let (stride, bias) = (self.stride(), i32::from(BIAS) - self.level.row_byte_offset());
        let (of_products, of_squares) = if norm == Norm::Dot { (1.0, 0.0) } else { (2.0, 1.0) };
        let rounded: [_; Q] = std::array::from_fn(|place| points.rounded[first + place]);
        let codes = std::array::from_fn(|place| points.code(first + place));
        let starts = rounded.map(|rounded| rounded.sum * -bias);
        for centre in (0..stride).step_by(R * STRIP) {
            let sums = tile::<S, K, Q, R>(simd, kernel, self.strips.from(centre), &codes, &starts);
            let mut scores = [[splat(simd, 0f32); R]; Q];
            for strip in 0..R {
                let [scales, squares] = self.terms.vectors(simd, centre + strip * STRIP);
                for place in 0..Q {
                    let ByteScale { scale, square, .. } = rounded[place];
                    let products = sums[place][strip].to_float::<f32x16<S>>() * scales;
                    scores[place][strip] =
                        (squares + square) * of_squares - products * (scale * of_products);
                }
            }
            for place in 0..Q {
                let out = &mut out[place * stride + centre..][..R * STRIP];
                for strip in 0..R {
                    scores[place][strip].store_slice(&mut out[strip * STRIP..][..STRIP]);
                }
            }
        }
        Q
    }
}
