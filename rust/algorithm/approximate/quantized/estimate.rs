//! From a row's code to an estimate of its score (Gao and Long, "RaBitQ", 2024).
//!
//! A row is its centre `c` plus a residual `r`, and a code `v` points in nearly the direction of
//! `r`. With the *factor* `f = r.r / r.v`, the product `f v.y` estimates `r.y` for any `y`. The
//! rotation is random, so the error is normal, has mean zero, and grows with `f` and the length of
//! `y`, whatever the rows and the queries are. For a query `q`:
//!
//! ```text
//! |q - c - r|^2  =  |q - c|^2  +  (r.r + 2 f v.c)  -  2 f v.q       y = q - c
//!    -q.(c + r)  =       -q.c  +         0         -    f v.q       y = q
//! ```
//!
//! The first term is the centre's score. The second is the row's *base*.

use crate::metric::Norm;
use crate::simd::*;

/// A normal tail beyond `z` falls as `exp(-z^2 / 2)`. That is set to the allowed misses over this.
/// Higher misses fewer neighbours, and leaves more rows to refine.
const MARGIN_SCALE: f64 = 0.2;

/// The dot products that a code's base and factor are made of.
pub struct CodeProducts {
    residual_square: f32,
    code_residual: f32,
    code_centre: f32,
}

impl CodeProducts {
    #[inline(always)]
    pub fn accumulators<S: Simd>(simd: S) -> [f32x16<S>; 3] {
        [splat(simd, 0f32); 3]
    }

    /// Adds 16 columns.
    #[inline(always)]
    pub fn accumulate<S: Simd>(
        sums: &mut [f32x16<S>; 3],
        code: f32x16<S>,
        residual: f32x16<S>,
        point: f32x16<S>,
    ) {
        sums[0] += residual * residual;
        sums[1] += code * residual;
        sums[2] += code * (point - residual);
    }

    #[inline(always)]
    pub fn total<S: Simd>([squares, residuals, centres]: [f32x16<S>; 3]) -> Self {
        Self {
            residual_square: squares.reduce_sum(),
            code_residual: residuals.reduce_sum(),
            code_centre: centres.reduce_sum(),
        }
    }

    pub fn factor(&self) -> f32 {
        self.residual_square / self.code_residual.max(f32::MIN_POSITIVE)
    }

    /// The base that goes with a factor, which may have been rounded.
    pub fn base(&self, norm: Norm, factor: f32) -> f32 {
        if norm == Norm::Dot { 0.0 } else { self.residual_square + 2.0 * factor * self.code_centre }
    }
}

/// The weight of `f v.q` in a score.
#[inline(always)]
pub fn weight(norm: Norm) -> f32 {
    if norm == Norm::Dot { 1.0 } else { 2.0 }
}

/// How many standard errors beyond the bound an estimate must be, for its row to be dropped. Only
/// neighbours near the bound are at risk, so this costs a small part of the misses that are allowed.
pub fn margin(recall: f64) -> f32 {
    (2.0 * libm::log(MARGIN_SCALE / (1.0 - recall))).sqrt().max(1.0) as f32
}
