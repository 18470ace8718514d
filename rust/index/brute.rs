//! The scan: every query meets every slot, through the fastest filter that prunes for it.
//!
//! Filters form a chain from coarse to fine. Whether one prunes depends on the query as well as on
//! the rows, so it is found out during the search: a query that scores too many rows in vain moves
//! on to the next filter for the rest of its scan.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::{Algorithm, Structure, even_block, threads_for};
use crate::collect::{Batch, Eligible, Goal, Mask, Search, Sink, Store, merge_parts};
use crate::error::Result;
use crate::filter::{
    Bits, ByteGrid, Dots, Exact, Filter, Floats, Inverted, PROBED_K, Pass, Precision, Prefix,
};
use crate::metric::Norm;
use crate::pool::{Job, blocks};
use crate::rows::sample;
use crate::simd::math::median;

/// Up to this many columns, floats are as fast as bytes and prune better.
const FEW_COLUMNS: usize = 8;
/// Beyond this many columns, sums of bytes could overflow and those of `f32` lose too much.
const MANY_COLUMNS: usize = 1 << 20;
/// Slots before the first look at how a filter prunes. Each later stretch doubles the total.
const FIRST_STRETCH: usize = 512;
/// Scoring one row takes about as long as this many pairs do in a finer filter.
const PAIRS_PER_SCORE: f64 = 32.0;
/// Scoring one row takes about as long as this many pairs do in bytes, which is what shorts add.
const BYTE_PAIRS_PER_SCORE: f64 = 128.0;
/// Slots on which bytes are tried.
const TRIAL_SLOTS: usize = 2048;
/// A finer filter packs rows as it goes, which fewer queries than this do not repay.
const WORTH_PACKING: usize = 6;
/// Finding a prefix's components takes as long as projecting this many rows, and fewer gain little.
const LEAST_FOR_PREFIX: usize = 12_000;
/// Projecting a row onto one component takes as long as the prefix saves this many queries on it.
const QUERIES_PER_COMPONENT: usize = 30;

pub struct Brute {
    filters: Vec<Arc<dyn Filter>>,
    /// The first filter, while a prefix may yet go before it, and the size of that prefix.
    prefixable: Option<(Arc<Dots>, usize)>,
    /// Set once enough queries have come to repay the attempt.
    prefix: OnceLock<Option<Prefix>>,
    served: AtomicUsize,
}

/// A filter, and the queries of a batch that are on it.
struct Stage<'a> {
    filter: &'a dyn Filter,
    active: Vec<u32>,
    pass: Option<Box<dyn Pass + 'a>>,
}

impl Brute {
    pub fn new(job: &Job, store: &mut Store) -> Result<Self> {
        if store.rows.is_sparse() {
            let filter: Arc<dyn Filter> =
                match store.geometry().filter(|geometry| Inverted::serves(geometry)) {
                    Some(geometry) => Arc::new(Inverted::build(job, store, geometry)?),
                    None => Arc::new(Exact),
                };
            return Ok(Self::of(vec![filter]));
        }
        // Sorted rows can each be nearer than the last, so that none is pruned. Runs keep locality.
        fastrand::Rng::with_seed(0).shuffle(store.order.as_chunks_mut::<64>().0);
        if Bits::serves(store) {
            return Ok(Self::of(vec![Arc::new(Bits::build(job, store)?)]));
        }
        if store.rows.dim() <= MANY_COLUMNS {
            store.fit_space::<f32>(job, true)?;
        }
        let Some(space) = &store.space else { return Ok(Self::direct()) };
        let (norm, narrow) = (space.geometry.norm, space.dim <= FEW_COLUMNS);
        let mut prefixable = None;
        let mut filters: Vec<Arc<dyn Filter>> = vec![match norm {
            Norm::Mismatch => Arc::new(ByteGrid::build(job, store, space)?),
            _ if narrow => Arc::new(Floats::<f32>::stored(job, store, space)?),
            Norm::L2 | Norm::Dot => {
                let dots = Arc::new(finest_needed(job, store)?);
                let suits = norm == Norm::L2
                    && space.geometry.distortion == 1.0
                    && dots.precision != Precision::Shorts;
                prefixable =
                    Prefix::size_for(space.dim).filter(|_| suits).map(|size| (dots.clone(), size));
                dots
            }
            Norm::L1 | Norm::Max => Arc::new(ByteGrid::build(job, store, space)?),
        }];
        if norm != Norm::Mismatch && space.geometry.distortion == 1.0 {
            if !narrow {
                filters.push(Arc::new(Floats::<f32>::streaming()));
            }
            filters.push(Arc::new(Floats::<f64>::streaming()));
        } else {
            filters.push(Arc::new(Exact));
        }
        Ok(Self { prefixable, ..Self::of(filters) })
    }

    pub fn direct() -> Self {
        Self::of(vec![Arc::new(Exact)])
    }

    fn of(filters: Vec<Arc<dyn Filter>>) -> Self {
        Self { filters, prefixable: None, prefix: OnceLock::new(), served: 0.into() }
    }

    /// The filters, from coarse to fine.
    fn chain(&self, goal: &Goal) -> impl Iterator<Item = &dyn Filter> {
        let prefix = self
            .prefix
            .get()
            .and_then(Option::as_ref)
            .filter(|prefix| goal.k.unwrap_or(0) <= prefix.most_k)
            .map(|prefix| prefix as &dyn Filter);
        prefix.into_iter().chain(self.filters.iter().map(|filter| &**filter))
    }

    /// Some stored rows, each with the bound that a search for its neighbours ends on.
    fn probes(&self, job: &Job, store: &Store) -> Result<Vec<(u32, f64)>> {
        probe(job, store, 24, |batch| {
            self.scan(0..store.order.len(), batch)?;
            Ok(batch.queries.iter().copied().zip(batch.bounds.iter().copied()).collect())
        })
    }

    fn cycles_per_query(&self, search: &Search) -> f64 {
        let neighbors = search.goal.k.unwrap_or(16).min(search.store.rows.len());
        self.chain(&search.goal).next().map_or(0.0, |filter| filter.cost(search.store))
            * search.store.order.len() as f64
            + (neighbors * (100 + search.store.rows.weight())) as f64
    }

    /// Enough queries to repay fetching the rows from memory, and no more than stay in the L2 cache.
    fn batch_size(&self, search: &Search) -> usize {
        let in_cache = search.store.order.len() * search.store.rows.weight() < 1 << 19;
        let wanted =
            if in_cache { 96 } else { ((1 << 19) / search.store.rows.weight()).clamp(48, 768) };
        let wanted = wanted.max(search.store.metric.routine.block_shape(&search.store.rows).0);
        wanted.min(Batch::most_queries(search, 16))
    }

    /// A few queries wait for memory, not arithmetic, so threads share out the rows instead.
    fn parts(&self, search: &Search) -> usize {
        let (queries, cycles) = (search.queries.len(), self.cycles_per_query(search));
        let parts = threads_for(search.job, cycles * (queries + 2) as f64)
            .min(search.store.order.len() / 1024);
        let few = queries < 12 * parts && queries <= self.batch_size(search);
        if few && cycles > 2e4 { parts } else { 1 }
    }

    fn scan(&self, slots: Range<usize>, batch: &mut Batch) -> Result {
        let stage = |filter| Stage { filter, active: Vec::new(), pass: None };
        let mut stages: Vec<_> = self.chain(&batch.search.goal).map(stage).collect();
        stages[0].active.extend(0..batch.len() as u32);
        let mut start = slots.start;
        while start < slots.end {
            let stretch = if stages.len() == 1 {
                slots.len()
            } else {
                (start - slots.start).max(FIRST_STRETCH)
            };
            let stretch = start..slots.end.min(start + stretch);
            start = stretch.end;
            let bearable = bearable(stretch.len(), slots.len(), PAIRS_PER_SCORE);
            for stage in (0..stages.len()).rev() {
                let (Stage { filter, active, pass }, finer) =
                    stages[stage..].split_first_mut().expect("in range");
                if active.is_empty() {
                    continue;
                }
                let pass = match pass {
                    Some(pass) => pass,
                    None => pass.insert(filter.begin(batch)?),
                };
                pass.scan(stretch.clone(), active, batch)?;
                if let Some(Stage { active: next, .. }) = finer.first_mut() {
                    let failing: Vec<_> = active
                        .iter()
                        .copied()
                        .filter(|&q| batch.take_wasted(q as usize) as f64 > bearable)
                        .collect();
                    if failing.len() + next.len() >= WORTH_PACKING {
                        active.retain(|q| !failing.contains(q));
                        next.extend(failing);
                    }
                }
            }
        }
        Ok(())
    }
}

/// Runs `work` on a batch of stored rows that look for their neighbours.
fn probe<T>(
    job: &Job,
    store: &Store,
    count: usize,
    work: impl FnOnce(&mut Batch) -> Result<T>,
) -> Result<T> {
    let eligible = Eligible::new(store, Mask::default(), None, 0)?;
    let (queries, goal) = (&store.rows, Goal::nearest(PROBED_K + 1));
    let search = Search { job, store, queries, goal, eligible, efforts: &[], visited: 0.into() };
    let mut batch = Batch::new(&search);
    batch.start(sample(store.order.len(), count).into_iter().map(|slot| store.order[slot]))?;
    work(&mut batch)
}

/// Bytes, unless a trial shows that they leave more to be scored than shorts would cost.
fn finest_needed(job: &Job, store: &Store) -> Result<Dots> {
    let (len, bytes) = (store.order.len(), Precision::row_bytes(store.level()));
    let tried = len.min(TRIAL_SLOTS);
    let trial = Dots::build(job, store, tried, bytes)?;
    let wasted = probe(job, store, 6, |batch| {
        let all: Vec<_> = (0..batch.len() as u32).collect();
        trial.begin(batch)?.scan(0..tried, &all, batch)?;
        let each = (0..batch.len()).map(|q| batch.settle(q).map(|()| batch.take_wasted(q) as f64));
        each.collect::<Result<_>>().map(median)
    })?;
    if wasted > bearable(tried, len, BYTE_PAIRS_PER_SCORE) {
        Dots::build(job, store, len, Precision::Shorts)
    } else if tried < len {
        Dots::build(job, store, len, bytes)
    } else {
        Ok(trial)
    }
}

/// The rows that may be scored in vain in a `stretch` of a scan of `len`, before a finer filter
/// pays. Waste that grows with the rows is caught early; a fixed amount is let pass.
fn bearable(stretch: usize, len: usize, pairs_per_score: f64) -> f64 {
    (stretch as f64 * len as f64).sqrt() / pairs_per_score
}

impl Algorithm for Brute {
    /// Tries a prefix once it would have saved the queries so far as much as it costs to build.
    fn adapt(&self, search: &Search) -> Result {
        let (Search { job, store, queries, .. }, len) = (search, search.store.order.len());
        if let Some((bytes, size)) = self
            .prefixable
            .as_ref()
            .filter(|_| self.prefix.get().is_none() && len >= LEAST_FOR_PREFIX)
        {
            let served = self.served.fetch_add(queries.len(), Relaxed) + queries.len();
            if served * len >= QUERIES_PER_COMPONENT * size * (len + LEAST_FOR_PREFIX) {
                // Not `get_or_init`: a fork, or Ctrl-C, must not find another thread inside it.
                let _ = self.prefix.set(Prefix::build(
                    job,
                    store,
                    bytes,
                    *size,
                    &self.probes(job, store)?,
                )?);
            }
        }
        Ok(())
    }

    fn block(&self, search: &Search) -> usize {
        if self.parts(search) > 1 {
            return search.queries.len().max(1);
        }
        // Cheap batches go several to a task, which then reuses its memory.
        let (cycles, batch) = (self.cycles_per_query(search), self.batch_size(search));
        let batches = (2e7 / (cycles * batch as f64)).clamp(1.0, 64.0) as usize;
        even_block(search, cycles, batch * batches)
    }

    fn search(&self, search: &Search, queries: Range<usize>, sink: &mut dyn Sink) -> Result {
        let (len, parts) = (search.store.order.len(), self.parts(search));
        let boundary = |part: usize| (len * part / parts).next_multiple_of(64).min(len);
        let answer = |part: usize, sink: &mut dyn Sink| {
            let mut batch = Batch::new(search);
            for queries in blocks(queries.clone(), self.batch_size(search)) {
                batch.start(queries.map(|query| query as u32))?;
                self.scan(boundary(part)..boundary(part + 1), &mut batch)?;
                batch.finish(part == 0, sink)?;
            }
            Ok(())
        };
        if parts == 1 {
            answer(0, sink)
        } else {
            merge_parts(search.job, &search.goal, queries.clone(), parts, answer, sink)
        }
    }

    fn structure(&self, _: &Store) -> Structure {
        Structure::default()
    }
}
