//! Choosing neighbours among distances that are already known: the answers of an index's segments
//! or shards, or a precomputed matrix.

use std::ops::Range;

use super::best::{Best, Goal, Neighbor};
use super::eligible::{Ragged, delimits};
use super::output::{Sink, Source};
use crate::error::{Result, ensure};
use crate::memory;

/// Query `i` owns `offsets[i]..offsets[i + 1]` of the other two.
pub struct Scored<'a> {
    pub offsets: &'a [i64],
    pub distances: &'a [f64],
    /// `None` numbers each query's distances from zero.
    pub rows: Option<&'a [i64]>,
}

pub struct Merge<'a> {
    parts: Vec<Scored<'a>>,
    goal: Goal<'a>,
    exclude: Option<Ragged<'a>>,
    queries: usize,
}

impl<'a> Merge<'a> {
    pub fn new(
        parts: Vec<Scored<'a>>,
        queries: usize,
        goal: Goal<'a>,
        exclude: Option<Ragged<'a>>,
    ) -> Result<Self> {
        for Scored { offsets, distances, rows } in &parts {
            let paired = rows.is_none_or(|rows| rows.len() == distances.len());
            ensure!(
                paired && delimits(offsets, queries, distances.len()),
                "expected one list of distances per query"
            );
        }
        Ok(Self { parts, goal, exclude, queries })
    }
}

impl Source for Merge<'_> {
    fn queries(&self) -> usize {
        self.queries
    }

    fn block(&self) -> usize {
        let total: usize = self.parts.iter().map(|part| part.distances.len()).sum();
        ((1 << 17) * self.queries / (total + self.queries + 1)).max(1)
    }

    fn answer(&self, queries: Range<usize>, sink: &mut dyn Sink) -> Result {
        let mut best = Best::default();
        for query in queries {
            best.reset(&self.goal, query);
            let excluded = self.exclude.map_or(&[][..], |lists| lists.of(query));
            for part in &self.parts {
                let span = part.offsets[query] as usize..part.offsets[query + 1] as usize;
                for (at, &distance) in part.distances[span.clone()].iter().enumerate() {
                    if distance <= best.limit() {
                        let row = part.rows.map_or(at as i64, |rows| rows[span.start + at]);
                        let neighbor = Neighbor { distance: distance + 0.0, row: row as u64 };
                        if best.wants(neighbor) && excluded.binary_search(&row).is_err() {
                            memory::reserve(&mut best.found, 1)?;
                            best.found.push(neighbor);
                            best.trim_if_due();
                        }
                    }
                }
            }
            sink.put(query, best.finish(), 0)?;
        }
        Ok(())
    }
}
