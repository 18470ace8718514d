//! Metrics. Each has one reference routine, which gives every distance that a user sees.

mod bounded;
mod by_column;
mod compiled;
mod counts;
mod fold;
pub mod formula;
mod geometry;
pub mod gower;
mod incomplete;
mod levenshtein;
mod native;
mod space;
mod warping;

pub use bounded::Bounded;
pub use compiled::{BlockFunction, Compiled};
pub use counts::Counts;
pub use fold::squared_length;
pub use geometry::{Geometry, Norm, Shape, Sphere};
pub use incomplete::Incomplete;
pub use levenshtein::Levenshtein;
pub use native::{Kind, Native};
pub use space::{BoundMap, Space, largest, magnitude, total};
pub use warping::TimeWarping;

use std::ops::Range;

use crate::error::{Result, ensure};
use crate::memory::{self, Aligned};
use crate::pool::Job;
use crate::simd::*;
use crate::storage::Rows;

/// Blocks are sized by their rows, so sparse queries with more entries than this are taken in parts.
const MOST_ENTRIES: usize = 1 << 16;

/// Some rows of a matrix, by number.
#[derive(Clone, Copy)]
pub struct Picked<'a> {
    pub rows: &'a Rows,
    pub picks: &'a [u32],
}

/// A copy of some sequences, end to end.
pub struct Gathered {
    pub values: Vec<f64>,
    /// Where each starts in `values`, and where the last ends.
    pub offsets: Vec<i64>,
}

impl Gathered {
    #[inline(always)]
    pub fn new(Picked { rows, picks }: Picked) -> Result<Self> {
        let (mut values, mut offsets) = (Vec::new(), Vec::with_capacity(picks.len() + 1));
        memory::reserve(&mut values, picks.iter().map(|&row| rows.entries(row)).sum())?;
        offsets.push(0);
        for &row in picks {
            rows.append_to(row, &mut values);
            offsets.push(values.len() as i64);
        }
        Ok(Self { values, offsets })
    }

    #[inline(always)]
    fn get(&self, place: usize) -> &[f64] {
        &self.values[self.offsets[place] as usize..self.offsets[place + 1] as usize]
    }

    fn iter(&self) -> impl Iterator<Item = &[f64]> {
        (0..self.offsets.len() - 1).map(|place| self.get(place))
    }
}

/// Every pair of some queries and some rows.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub queries: Picked<'a>,
    pub rows: Picked<'a>,
    /// Per query, a distance beyond which infinity is as good an answer. May be empty.
    pub cutoffs: &'a [f64],
    pub job: &'a Job<'a>,
}

impl<'a> Block<'a> {
    pub fn new(
        job: &'a Job<'a>,
        queries: (&'a Rows, &'a [u32]),
        rows: (&'a Rows, &'a [u32]),
    ) -> Self {
        let picked = |(rows, picks)| Picked { rows, picks };
        Self { queries: picked(queries), rows: picked(rows), cutoffs: &[], job }
    }

    /// The cutoff of the query at this place.
    #[inline(always)]
    fn cutoff(&self, q: usize) -> f64 {
        self.cutoffs.get(q).copied().unwrap_or(f64::INFINITY)
    }

    /// The pairs of the queries at these places.
    fn of_queries(&self, places: Range<usize>) -> Self {
        let queries = Picked { picks: &self.queries.picks[places.clone()], ..self.queries };
        Self { queries, cutoffs: self.cutoffs.get(places).unwrap_or(&[]), ..*self }
    }
}

/// Working memory that a thread lends to routines.
#[derive(Default)]
pub struct Scratch {
    pub queries: Aligned<f64>,
    pub rows: Aligned<f64>,
    pub registers: Aligned<f64>,
    by_column: by_column::ByColumn,
}

/// A reference routine. A pair's distance must not depend on the rest of the block.
pub trait Routine: Send + Sync {
    /// Writes the block's distances to `out`, query by query.
    fn score(&self, level: Level, block: &Block, out: &mut [f64], scratch: &mut Scratch) -> Result;

    /// The queries and rows in a block of a good size.
    fn block_shape(&self, rows: &Rows) -> (usize, usize) {
        // Sparse queries are sorted by column for each block, which takes more rows to repay.
        let (weight, most) = (rows.weight(), if rows.is_sparse() { 2 } else { 1 });
        // With a power of two rows, every query's distances would compete for one set of the cache.
        (((1 << 16) / weight).clamp(6, 66 * most), ((1 << 16) / weight).clamp(16, 504 * most))
    }

    /// How the distance follows a norm, if it does. This is what opens the filters to a metric.
    fn geometry(&self) -> Option<&Geometry> {
        None
    }

    /// The metric that never exceeds this one, if searches run on that one's points.
    fn lower_bound(&self) -> Option<&Metric> {
        None
    }

    /// The distance as a formula over bit counts, if it is one.
    fn counts(&self) -> Option<&Counts> {
        None
    }
}

/// A reference routine, with what every search needs to know of it.
pub struct Metric {
    pub name: String,
    pub routine: Box<dyn Routine>,
    /// The relative error to allow for in the triangle inequality.
    pub tolerance: f64,
    pub level: Level,
}

impl Metric {
    /// The metric between the points that algorithms index.
    pub fn indexed(&self) -> &Self {
        self.routine.lower_bound().unwrap_or(self)
    }

    /// Scores a block, and refuses NaN.
    pub fn score(&self, block: &Block, out: &mut [f64], scratch: &mut Scratch) -> Result {
        if out.is_empty() {
            return Ok(());
        }
        let Picked { rows: queries, picks } = block.queries;
        let entries = || picks.iter().map(|&query| queries.entries(query)).sum::<usize>();
        if picks.len() == 1 || !queries.is_sparse() || entries() <= MOST_ENTRIES {
            self.routine.score(self.level, block, out, scratch)?;
            return self.check_distances(block, out);
        }
        let half = picks.len().div_ceil(2);
        for (picks, out) in picks.chunks(half).zip(out.chunks_mut(half * block.rows.picks.len())) {
            block.job.check()?;
            let half = Block::new(block.job, (queries, picks), (block.rows.rows, block.rows.picks));
            self.score(&half, out, scratch)?;
        }
        Ok(())
    }

    /// Refuses NaN among a block's distances, and clears the sign of zeros so that they tie.
    pub fn check_distances(&self, block: &Block, distances: &mut [f64]) -> Result {
        let any_nan = dispatch!(self.level, _simd => {
            let mut any_nan = false;
            for distance in &mut *distances {
                *distance += 0.0;
                any_nan |= distance.is_nan();
            }
            any_nan
        });
        let describe = || {
            let at = distances.iter().position(|distance| distance.is_nan()).unwrap_or(0);
            let Block { queries, rows, .. } = block;
            let query = queries.rows.describe(queries.picks[at / rows.picks.len()]);
            format!("{query} and {}", rows.rows.describe(rows.picks[at % rows.picks.len()]))
        };
        ensure!(!any_nan, "metric '{}' gave NaN for the rows {}", self.name, describe());
        Ok(())
    }
}
