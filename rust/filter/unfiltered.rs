//! No filter at all: the reference routine on every pair, block by block.

use std::ops::Range;

use super::{Filter, Pass};
use crate::collect::{Batch, Search, Store};
use crate::error::Result;
use crate::metric::Block;
use crate::pool::blocks;
use crate::simd::dispatch;

pub struct Unfiltered;

#[derive(Default)]
struct UnfilteredPass {
    rows: Vec<u32>,
    queries: Vec<u32>,
    cutoffs: Vec<f64>,
    distances: Vec<f64>,
}

impl Filter for Unfiltered {
    fn name(&self) -> &'static str {
        "none"
    }

    fn begin<'a>(&'a self, _: &Batch) -> Result<Box<dyn Pass + 'a>> {
        Ok(Box::new(UnfilteredPass::default()))
    }

    /// A plugin's cost is unknown, and more likely high than low.
    fn cost(&self, store: &Store) -> f64 {
        (8 + 2 * store.rows.weight()) as f64
    }
}

impl Pass for UnfilteredPass {
    fn scan(&mut self, slots: Range<usize>, active: &[u32], batch: &mut Batch) -> Result {
        let Search { job, store, queries, eligible, .. } = batch.search;
        let (most_queries, most_rows) = store.metric.routine.block_shape(&store.rows);
        for slots in blocks(slots, most_rows) {
            self.rows.clear();
            self.rows.extend_from_slice(&store.order[slots]);
            if eligible.is_restricted() {
                self.rows.retain(|&row| eligible.allows_any(row));
            }
            for active in active.chunks(most_queries).filter(|_| !self.rows.is_empty()) {
                self.queries.clear();
                self.queries.extend(active.iter().map(|&q| batch.queries[q as usize]));
                self.cutoffs.clear();
                self.cutoffs.extend(active.iter().map(|&q| batch.limit(q as usize)));
                self.distances.resize(active.len() * self.rows.len(), 0.0);
                let block = Block::new(job, (queries, &self.queries), (&store.rows, &self.rows));
                let block = Block { cutoffs: &self.cutoffs, ..block };
                store.metric.score(&block, &mut self.distances, &mut batch.scratch)?;
                batch.scored += self.distances.len();
                for (&q, distances) in active.iter().zip(self.distances.chunks(self.rows.len())) {
                    dispatch!(store.level(), simd => batch.offer_distances(simd, q as usize, &self.rows, distances))?;
                }
                job.check()?;
            }
        }
        Ok(())
    }
}
