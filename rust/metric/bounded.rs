//! A metric with a lower bound: a cheaper metric that never exceeds it.
//!
//! Algorithms and filters see the bound's points and its geometry, so they discard rows as they
//! would for the bound itself. They take no upper limits from it. The rows that remain are scored
//! on their [`Originals`], which travel with the points.

use std::sync::Arc;

use super::{Block, Geometry, Metric, Picked, Routine, Scratch};
use crate::error::{Error, Result};
use crate::simd::Level;
use crate::storage::{Originals, Rows};

/// Rows in a block. Fewer keep cutoffs fresh, and more repay what a routine does for each block.
const MOST_ROWS: usize = 128;

pub struct Bounded {
    pub metric: Arc<Metric>,
    pub bound: Arc<Metric>,
    /// The relative error by which the bound may exceed the metric.
    pub tolerance: f64,
}

impl Bounded {
    /// The most that a lower bound can be where its metric gives `distance`.
    #[inline]
    pub fn most(distance: f64, tolerance: f64) -> f64 {
        distance + tolerance * distance.abs().min(f64::MAX)
    }
}

fn originals(Picked { rows, picks }: Picked) -> Result<Picked> {
    let missing = || Error::Invalid("expected the points of a lower bound".into());
    let Originals { rows, .. } = rows.originals().ok_or_else(missing)?;
    Ok(Picked { rows, picks })
}

impl Routine for Bounded {
    fn score(&self, _: Level, block: &Block, out: &mut [f64], scratch: &mut Scratch) -> Result {
        let (Block { queries, rows, .. }, stride) = (*block, block.rows.picks.len());
        let of_originals = Block { queries: originals(queries)?, rows: originals(rows)?, ..*block };
        if !block.cutoffs.iter().any(|cutoff| cutoff.is_finite()) {
            return self.metric.score(&of_originals, out, scratch);
        }
        // The places in `out` of the pairs that the bound does not rule out.
        self.bound.score(&Block { cutoffs: &[], ..*block }, out, scratch)?;
        let mut remaining = Vec::new();
        for (q, (&query, bounds)) in queries.picks.iter().zip(out.chunks(stride)).enumerate() {
            let (limit, takes_all) =
                (Self::most(block.cutoff(q), self.tolerance), queries.rows.is_unbounded(query));
            let remains = |&at: &usize| {
                bounds[at] <= limit || takes_all || rows.rows.is_unbounded(rows.picks[at])
            };
            remaining.extend((0..stride).filter(remains).map(|at| q * stride + at));
        }
        // A block is faster per pair than its queries are one by one.
        if remaining.len() == out.len()
            || (queries.picks.len() > 1 && 2 * remaining.len() > out.len())
        {
            return self.metric.score(&of_originals, out, scratch);
        }
        out.fill(f64::INFINITY);
        let (mut picks, mut distances) = (Vec::new(), Vec::new());
        for places in remaining.chunk_by(|a, b| a / stride == b / stride) {
            let q = places[0] / stride;
            picks.clear();
            picks.extend(places.iter().map(|place| rows.picks[place - q * stride]));
            distances.resize(picks.len(), 0.0);
            let some = Block {
                rows: Picked { picks: &picks, ..of_originals.rows },
                ..of_originals.of_queries(q..q + 1)
            };
            self.metric.score(&some, &mut distances, scratch)?;
            places.iter().zip(&distances).for_each(|(&place, &distance)| out[place] = distance);
        }
        Ok(())
    }

    fn block_shape(&self, points: &Rows) -> (usize, usize) {
        let rows = points.originals().map_or(points, |originals| &originals.rows);
        let (most_queries, most_rows) = self.metric.routine.block_shape(rows);
        (most_queries, most_rows.min(MOST_ROWS))
    }

    fn geometry(&self) -> Option<&Geometry> {
        self.bound.routine.geometry()
    }

    fn lower_bound(&self) -> Option<&Metric> {
        Some(&self.bound)
    }
}
