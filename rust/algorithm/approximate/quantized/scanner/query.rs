//! A query as the codes see it: rounded to bytes, and with an account of what that loses.
//!
//! Rounding moves a query `q` by some `d`, and its squared distance from a row `x` by about
//! `2 d.(q - x)`. That is small for the rows near it. A *remote* query, far outside the centres, has
//! none near it; but the part `2 d.q` is the same for all rows and can be taken off, which leaves
//! `2 d.x`. An inner product always changes by `d.x`.

use super::super::centres::Centres;
use super::super::rounding::ByteScale;
use super::super::signs::{self, Line, TableScale};
use super::super::{estimate, nibbles};
use crate::error::Result;
use crate::memory::Aligned;
use crate::metric::Norm;
use crate::simd::*;

/// A query is remote if its squared length is this many times that of the furthest centre.
const REMOTE_SQUARES: f32 = 4.0;
/// The error of a score in `f32`, as a share of the query's squared length.
const FLOAT_ERROR: f32 = 4.0 * f32::EPSILON;
/// The part `d.r` grows with a row's residual, as a code's error does. A fine code's is about a tenth
/// of `y.r`, so `d` counts as a `y` of ten times its length. This is the square of that.
const ROUNDING_WEIGHT: f32 = 100.0;

#[derive(Default)]
pub struct CodedQuery {
    dim: usize,
    pub rounded: ByteScale,
    /// For the coarse codes.
    tables: Aligned<u8>,
    pub table_scale: TableScale,
    /// For the fine codes.
    halves: Aligned<i32>,
    /// What turns a score of the rounded query into one of the query itself.
    pub correction: f32,
    is_product: bool,
    is_remote: bool,
    /// The standard error that `d` causes in a score per unit of `q - x` or `x`.
    error_per_unit: f32,
    /// The part of that error that no length multiplies, with that of `f32` itself.
    least_error: f32,
}

/// What a query knows of the rows around a centre, in each lane.
pub struct Centre<S: Simd> {
    pub score: f32x16<S>,
    /// The length of `y`, which a code's error grows with: see `estimate`.
    pub length: f32x16<S>,
    /// The standard error in a score from rounding the query.
    pub error: f32x16<S>,
}

impl CodedQuery {
    /// Takes up the query with these bytes, whose squared length before rounding was `square`.
    #[inline(always)]
    pub fn set<S: Backend>(
        &mut self,
        simd: S,
        (code, rounded): (&[i32], ByteScale),
        square: f32,
        norm: Norm,
        centres: &Centres,
    ) -> Result {
        let dim = 4 * code.len();
        (self.dim, self.rounded) = (dim, rounded);
        self.table_scale = signs::make_tables(
            simd,
            code,
            rounded.scale,
            self.tables.scratch(4 * dim)?.as_chunks_mut().0,
        );
        nibbles::split(code, self.halves.scratch(2 * nibbles::half_words(dim))?);
        self.is_product = norm == Norm::Dot;
        self.is_remote = self.is_product || square > REMOTE_SQUARES * centres.largest_square;
        self.error_per_unit = estimate::weight(norm) * (rounded.lost_square / dim as f32).sqrt();
        (self.correction, self.least_error) = match (self.is_product, self.is_remote) {
            (true, _) => (0.0, 0.0),
            (false, true) => (square - rounded.square, FLOAT_ERROR * square),
            (false, false) => (0.0, rounded.lost_square + FLOAT_ERROR * square),
        };
        Ok(())
    }

    #[inline(always)]
    pub fn tables(&self) -> &[[Line; 2]] {
        self.tables[..4 * self.dim].as_chunks().0.as_chunks().0
    }

    #[inline(always)]
    pub fn halves(&self) -> &[i32] {
        &self.halves[..2 * nibbles::half_words(self.dim)]
    }

    /// From the rounded query's `scores` with some centres, and their squared lengths.
    #[inline(always)]
    pub fn centres<S: Simd>(&self, scores: f32x16<S>, squares: f32x16<S>) -> Centre<S> {
        let score = scores + self.correction;
        let y_square =
            if self.is_product { splat(scores.simd, self.rounded.square) } else { score.max(0.0) };
        let reach = (if self.is_remote { squares } else { y_square }).sqrt();
        let length = (y_square + ROUNDING_WEIGHT * self.rounded.lost_square).sqrt();
        Centre { score, length, error: reach * self.error_per_unit + self.least_error }
    }
}
