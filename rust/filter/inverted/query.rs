//! A query's columns, and the test that its overlaps go through.

use std::ops::Range;

use super::{Column, Inverted};
use crate::metric::{Geometry, Norm, Shape};
use crate::simd::math;
use crate::storage::Rows;

/// Covers underflow in `f32`, where the largest stored value is near one.
const FLOOR: f64 = 1e-30;

pub struct Query {
    /// The postings still to come in each of its columns, and its own value there.
    pub sparse: Vec<(Range<usize>, f32)>,
    /// For each of its dense columns, where that starts in `Inverted::dense`, and its own value.
    pub dense: Vec<(usize, f32)>,
    length: f64,
    /// Scores are off by at most this share of both lengths.
    error: f64,
    /// The share of a length that a lower limit counts.
    pub share: f64,
    /// A distance times this is a norm, or the root of one if `rooted`.
    unit: f64,
    rooted: bool,
}

impl Query {
    /// The highest score, `share * length_r - 2 overlap`, of a row that may be within `bound`.
    #[inline(always)]
    pub fn threshold(&self, bound: f64) -> f32 {
        let norm = if self.rooted { (bound * self.unit).powi(2) } else { bound * self.unit };
        let limit = norm - self.share * self.length + FLOOR;
        (limit + limit.abs() * 1e-6) as f32
    }

    #[inline(always)]
    pub fn limits(&self, slot: usize, score: f32, length: f32) -> (usize, f64, f64) {
        let lower = f64::from(score) + self.share * self.length - FLOOR;
        let upper = lower + 2.0 * (self.error * (self.length + f64::from(length)) + FLOOR);
        let distance =
            |norm: f64| if self.rooted { norm.max(0.0).sqrt() } else { norm } / self.unit;
        (slot, distance(lower), distance(upper))
    }
}

impl Inverted {
    /// `None` for a query whose scale is beyond the filter.
    pub(super) fn query(
        &self,
        queries: &Rows,
        query: u32,
        entries: &mut Vec<(u64, f64)>,
    ) -> Option<Query> {
        let Geometry { norm, shape, .. } = self.geometry;
        let query_scale = match norm {
            Norm::Dot => math::normaliser(queries.magnitude(query as usize..query as usize + 1)),
            _ => self.scale,
        };
        let length = self.scaled(queries, query, query_scale, entries);
        let error = (entries.len() + 16) as f64 * f64::from(f32::EPSILON);
        let (unit, share) = match (norm, shape) {
            (Norm::Dot, _) => (2.0 * self.scale * query_scale, -error),
            (_, Shape::Direction) => (2.0, 1.0 - error),
            (_, Shape::Squared) => (self.scale * self.scale, 1.0 - error),
            _ => (self.scale, 1.0 - error),
        };
        let rooted = norm == Norm::L2 && shape == Shape::Plain;
        let mut query =
            Query { sparse: Vec::new(), dense: Vec::new(), length, error, share, unit, rooted };
        for &(column, value) in entries.iter() {
            match self.columns.get(&column) {
                Some(Column { dense: Some(start), .. }) => query.dense.push((*start, value as f32)),
                Some(column) => query.sparse.push((column.postings.clone(), value as f32)),
                None => {}
            }
        }
        (length < 1e30 && (1e-250..1e250).contains(&unit)).then_some(query)
    }
}
