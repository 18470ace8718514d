//! Choosing neighbours among distances that are already known: the answers of a cluster's shards,
//! or a precomputed matrix.

use std::ops::Range;

use super::best::Best;
use super::{Goal, IdLists, Neighbor, Output, Ragged, Sink, Source, Task};
use crate::error::{Result, ensure};
use crate::memory;
use crate::pool::{Job, blocks};

/// Distances in one thread's task.
const TASK_DISTANCES: usize = 1 << 17;

/// Known distances from each query to some rows.
pub struct Scored<'a> {
    distances: Ragged<'a, f64>,
    /// One for each distance. `None` numbers each query's distances from zero.
    ids: Option<&'a [i64]>,
}

impl<'a> Scored<'a> {
    pub fn new(distances: Ragged<'a, f64>, ids: Option<&'a [i64]>) -> Result<Self> {
        ensure!(
            ids.is_none_or(|ids| ids.len() == distances.total()),
            "expected an id per distance"
        );
        Ok(Self { distances, ids })
    }
}

pub struct Merge<'a> {
    pub job: &'a Job<'a>,
    pub parts: Vec<Scored<'a>>,
    pub goal: Goal<'a>,
    pub exclude: Option<Ragged<'a, i64>>,
    pub queries: usize,
}

impl Merge<'_> {
    fn select(&self, queries: Range<usize>, sink: &mut dyn Sink) -> Result {
        let (mut best, mut exclude) = (Best::default(), IdLists::default());
        for (number, query) in queries.enumerate() {
            best.reset(&self.goal, query);
            exclude.push(self.exclude.map_or(&[], |lists| lists.of(query)), None)?;
            for Scored { distances, ids } in &self.parts {
                for (at, &distance) in distances.of(query).iter().enumerate() {
                    if distance > best.limit() {
                        continue;
                    }
                    let id = ids.map_or(at as i64, |ids| ids[distances.start(query) + at]);
                    let neighbor = Neighbor { distance: distance + 0.0, row: id as u64 };
                    if best.wants(neighbor) && exclude.of(number).binary_search(&id).is_err() {
                        memory::reserve(&mut best.found, 1)?;
                        best.found.push(neighbor);
                        best.trim_if_due(&self.goal);
                    }
                }
            }
            sink.put(query, best.finish(&self.goal), 0)?;
        }
        Ok(())
    }
}

impl Source for Merge<'_> {
    fn queries(&self) -> usize {
        self.queries
    }

    fn wave(&self) -> usize {
        self.queries.max(1)
    }

    fn answer(&self, wave: Range<usize>, output: &dyn Output) -> Result {
        let total: usize = self.parts.iter().map(|part| part.distances.total()).sum();
        let block = (TASK_DISTANCES * self.queries / (total + self.queries + 1)).max(1);
        self.job.for_each(blocks(wave, block), |queries| {
            let answer = |sink: &mut dyn Sink| self.select(queries.clone(), sink);
            output.collect(Task {
                queries: queries.clone(),
                original: &|query| query,
                answer: &answer,
            })
        })
    }
}
