//! Takes a batch of queries through their partitions, the most promising first.
//!
//! The queries advance together, in rounds that grow by a third, and after each round a query may
//! stop. Within a round, each partition is read once for all the queries that visit it. What a query
//! meets, and in what order, does not depend on the others.

use std::ops::Range;

use super::Partitions;
use super::ranking::Ranking;
use super::stopping::{Evidence, History, Standing};
use crate::collect::{Batch, Search};
use crate::error::Result;
use crate::simd::dispatch;

/// A query's visit to a partition. They sort by partition.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Visit(u32);

impl Visit {
    /// Partitions, and the queries of a batch, are numbered below this.
    pub const LIMIT: usize = 1 << 16;

    fn new(partition: usize, q: usize) -> Self {
        debug_assert!(partition < Self::LIMIT && q < Self::LIMIT);
        Self((partition * Self::LIMIT + q) as u32)
    }

    pub fn partition(self) -> usize {
        self.0 as usize / Self::LIMIT
    }

    pub fn query(self) -> usize {
        self.0 as usize % Self::LIMIT
    }
}

/// Some partitions' way of scanning their rows, with what it knows of a batch's queries.
pub trait Scanner {
    /// Takes up a batch that has just been started, and ranks the partitions for each query.
    fn start(&mut self, batch: &mut Batch, rankings: &mut [Ranking]) -> Result;
    /// Makes one round's visits, which are in order. The next round may begin with `upcoming`.
    fn scan(&mut self, batch: &mut Batch, visits: &[Visit], upcoming: usize) -> Result;
    /// Ends a query's round, by offering the batch whatever it still holds back.
    fn end_round(&mut self, batch: &mut Batch, q: usize) -> Result<Standing>;
}

/// A scanner, and the memory that its batches reuse.
pub struct Walk<'a> {
    scanner: Box<dyn Scanner + 'a>,
    partitions: usize,
    rankings: Vec<Ranking>,
    active: Vec<(usize, History)>,
    visits: Vec<Visit>,
}

impl<'a> Walk<'a> {
    pub(super) fn new(partitions: &'a dyn Partitions, search: &Search) -> Self {
        let (scanner, partitions) = (partitions.scanner(search), partitions.sizes().len());
        let visits = Vec::with_capacity(64);
        Self { scanner, partitions, rankings: Vec::new(), active: Vec::new(), visits }
    }

    /// Offers the batch rows for these queries. After each round, `stops` gets a query's place in
    /// the batch and its evidence.
    pub fn run(
        &mut self,
        batch: &mut Batch,
        queries: Range<usize>,
        mut stops: impl FnMut(&mut Batch, usize, Evidence) -> Result<bool>,
    ) -> Result {
        let Self { scanner, partitions, rankings, active, visits } = self;
        let (search, mut visited) = (batch.search, 0);
        let k = search.goal.k.unwrap_or(usize::MAX);
        rankings.resize_with(queries.len(), Ranking::default);
        batch.start(queries.clone().map(|query| query as u32))?;
        scanner.start(batch, rankings)?;
        active.clear();
        active.extend((0..queries.len()).map(|q| (q, History::default())));
        while !active.is_empty() && visited < *partitions {
            let round = (1 + visited / 3).min(*partitions - visited);
            visited += round;
            visits.clear();
            dispatch!(search.store.level(), simd => for _ in 0..round {
                for &(q, _) in &*active {
                    visits.push(Visit::new(rankings[q].pop(simd), q));
                }
            });
            visits.sort_unstable();
            scanner.scan(batch, visits, rankings[active[0].0].peek().unwrap_or(0))?;
            let mut kept = 0;
            for at in 0..active.len() {
                let (q, mut history) = active[at];
                let standing = scanner.end_round(batch, q)?;
                let evidence = history.evidence(&standing, k, &rankings[q], (visited, *partitions));
                active[kept] = (q, history);
                kept += usize::from(!stops(batch, q, evidence)?);
            }
            active.truncate(kept);
        }
        Ok(())
    }
}
