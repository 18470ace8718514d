//! Points rounded to small integers, each with a scale of its own.

use crate::error::Result;
use crate::kernel::STRIP;
use crate::memory::Aligned;
use crate::metric::{largest, squared_length};
use crate::simd::*;

/// Tests on codes run in `f32`. This share of each term covers their rounding many times over.
pub const MARGIN: f64 = 1.0 / (1 << 19) as f64;
/// Every error is at least this, which keeps a test's terms clear of underflow.
const LEAST_ERROR: f64 = 1e-15;
/// The scale of a point of zeros, or nearly so. Its square does not underflow in `f32`.
const LEAST_SCALE: f64 = 1e-18;
/// Two vectors of this length have a dot product that fits 32 bits, even after rounding.
const LONGEST: f64 = 45_000.0;

/// The integers that a code is made of.
#[derive(Clone, Copy, PartialEq)]
pub enum Precision {
    /// Of magnitude `most` or less, and stored plus `bias`.
    Bytes { most: i32, bias: i32 },
    /// 16 bits: half as fast, and tens of times as fine.
    Shorts,
}

impl Precision {
    /// Rows have the same codes on every CPU, so that a file can hold them.
    pub const ROW_BYTES: Self = Self::Bytes { most: 127, bias: 128 };

    /// Words in the code of `dim` columns.
    pub fn words(self, dim: usize) -> usize {
        dim.div_ceil(if self == Self::Shorts { 2 } else { 4 })
    }

    #[inline(always)]
    pub fn bias(self) -> i32 {
        if let Self::Bytes { bias, .. } = self { bias } else { 0 }
    }
}

/// What is known of a rounded point.
#[derive(Clone, Copy)]
pub struct Rounded {
    /// Exact in `f32`.
    pub scale: f64,
    /// At least the length of what was lost.
    pub error: f64,
    /// The sum of the codes, and of their squares.
    sum: i32,
    pub squares: i32,
}

impl Rounded {
    /// Rounds a point to whole multiples of a scale, and writes those to `code`.
    #[inline(always)]
    pub fn new<S: Backend>(simd: S, point: &[f64], precision: Precision, code: &mut [i32]) -> Self {
        let scale = match precision {
            Precision::Bytes { most, .. } => {
                // Sums of products must fit 32 bits, so very wide rows get coarser codes.
                let fitting = (f64::from(i32::MAX) / point.len() as f64).sqrt().floor();
                largest(simd, point) / f64::from(most).min(fitting)
            }
            Precision::Shorts => {
                (largest(simd, point) / 32_767.0).max(squared_length(simd, point).sqrt() / LONGEST)
            }
        };
        let scale = f64::from(scale.max(LEAST_SCALE) as f32);
        let (mut lost, mut sum, mut squares) =
            (splat(simd, 0f64), splat(simd, 0f64), splat(simd, 0f64));
        let rounder = math::ROUNDER + f64::from(precision.bias());
        let parts = point.chunks_exact(8).zip(code.chunks_exact_mut(precision.words(8)));
        for (values, words) in parts {
            let values = load(simd, values);
            let biased = values.mul_add(1.0 / scale, rounder);
            let whole = biased - rounder;
            let rest = whole.mul_add(-scale, values);
            (lost, sum, squares) =
                (rest.mul_add(rest, lost), sum + whole, whole.mul_add(whole, squares));
            match precision {
                Precision::Shorts => words[..4].copy_from_slice(&math::low_shorts(biased)),
                _ => words[..2].copy_from_slice(&math::low_bytes(biased)),
            }
        }
        let squares = squares.reduce_sum();
        // The second term covers cancellation in the expansion of the squared norm, in `f64`.
        let error = lost.reduce_sum().sqrt() * (1.0 + MARGIN)
            + scale * squares.sqrt() * MARGIN
            + LEAST_ERROR;
        Self { scale, error, sum: sum.reduce_sum() as i32, squares: squares as i32 }
    }

    #[inline(always)]
    pub fn squared_length(&self) -> f64 {
        self.scale * self.scale * f64::from(self.squares)
    }
}

/// The codes of a batch's queries.
pub struct Codes {
    precision: Precision,
    /// What the kernel sees added to each byte of a row: the stored bias, less what it takes off.
    row_bias: i32,
    words: usize,
    codes: Aligned<i32>,
    pub rounded: Vec<Rounded>,
}

impl Codes {
    /// Room for queries of `dim` columns, to be multiplied with rows of this precision.
    pub fn with_room(level: Level, queries: usize, dim: usize, rows: Precision) -> Result<Self> {
        let (precision, row_bias) = match rows {
            Precision::Shorts => (rows, 0),
            Precision::Bytes { bias, .. } => (
                Precision::Bytes { most: level.most_query_byte(), bias: 0 },
                bias - level.row_byte_offset(),
            ),
        };
        let words = precision.words(dim);
        let codes = Aligned::zeroed(queries * words.next_multiple_of(STRIP))?;
        Ok(Self { precision, row_bias, words, codes, rounded: Vec::with_capacity(queries) })
    }

    /// Adds a point that is itself off by up to `error`.
    #[inline(always)]
    pub fn push<S: Backend>(&mut self, simd: S, point: &[f64], error: f64) {
        let code = &mut self.codes[self.rounded.len() * self.words.next_multiple_of(STRIP)..];
        let rounded = Rounded::new(simd, point, self.precision, code);
        self.rounded.push(Rounded { error: rounded.error + error, ..rounded });
    }

    /// A query's code, with zeros up to whole vectors.
    #[inline(always)]
    pub fn padded(&self, q: usize) -> &[i32] {
        let stride = self.words.next_multiple_of(STRIP);
        &self.codes[q * stride..][..stride]
    }

    /// A query's code, and the start of its sums, which cancels what `row_bias` adds to them.
    #[inline(always)]
    pub fn get(&self, q: usize) -> (&[i32], i32) {
        (&self.padded(q)[..self.words], self.rounded[q].sum.wrapping_mul(-self.row_bias))
    }
}
