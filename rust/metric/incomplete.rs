//! The Euclidean distance between rows with missing values, as filters see it.
//!
//! With `sum` over the squared differences in the `shared` columns that both rows have, the
//! distance is `sqrt(sum * dim / shared)`. For a query that has `known` columns, [`Norm::Shared`] is
//! `sqrt(sum * known / shared)`, which differs from that by a factor of the query's own. No row
//! shares more than `known` columns, so `sqrt(sum)` is a lower limit that takes no counting.

use std::sync::Arc;

use super::{Block, Geometry, Metric, Norm, Routine, Scratch, Shape};
use crate::error::Result;
use crate::simd::Level;
use crate::storage::Rows;

/// A routine that computes this distance, with the geometry that opens the filters to it.
pub struct Incomplete {
    metric: Arc<Metric>,
    geometry: Geometry,
}

impl Incomplete {
    /// `missing` is a value that means the same as NaN.
    pub fn new(metric: Arc<Metric>, squared: bool, missing: f64) -> Self {
        let shape = if squared { Shape::Squared } else { Shape::Plain };
        Self { metric, geometry: Geometry { missing, ..Geometry::new(Norm::Shared, shape) } }
    }
}

impl Routine for Incomplete {
    fn score(&self, level: Level, block: &Block, out: &mut [f64], scratch: &mut Scratch) -> Result {
        self.metric.routine.score(level, block, out, scratch)
    }

    fn block_shape(&self, rows: &Rows) -> (usize, usize) {
        self.metric.routine.block_shape(rows)
    }

    fn geometry(&self) -> Option<&Geometry> {
        Some(&self.geometry)
    }
}
