//! The scan: every query meets every slot, through the fastest filter that prunes for it.
//!
//! Filters form a chain from coarse to fine. Whether one prunes depends on the query as well as on
//! the rows, so it is found out during the search: a query that scores too many rows in vain moves
//! on to the next filter for the rest of its scan.

mod chain;

use std::ops::Range;
use std::sync::Arc;

use super::{Algorithm, even_block, save_codes, threads_for};
use crate::collect::{Answers, Batch, Goal, Search, Sink, Store};
use crate::costs::{BLOCK_PAIRS_PER_SCORE, CROWDED_SHARE, PAIRS_PER_SCORE, WORTH_PACKING};
use crate::error::Result;
use crate::filter::{Dots, Filter, Pass, Prefix, Unfiltered};
use crate::lazy::Lazy;
use crate::pool::blocks;
use crate::storage::Archive;

/// Slots before the first look at how a filter prunes. Each later stretch doubles the total.
const FIRST_STRETCH: usize = 512;
/// Rows of fewer values than this, and the queries of one batch, stay in the L2 cache.
const CACHED_VALUES: usize = 1 << 19;
/// Cycles in one task, about. Longer tasks reuse their memory more, and share out less evenly.
const TASK_CYCLES: f64 = 2e7;
/// Threads divide the rows, not the queries, if each would have fewer queries than this...
const FEW_QUERIES_PER_THREAD: usize = 12;
/// ...and each part has so many slots, and a query takes so many cycles, to repay the merge.
const LEAST_PART_SLOTS: usize = 1024;
const LEAST_DIVIDED_CYCLES: f64 = 2e4;

pub struct Scan {
    filters: Vec<Arc<dyn Filter>>,
    /// The first filter, if a prefix may go before it, and the size of that prefix.
    prefixable: Option<(Arc<Dots>, usize)>,
    /// `None` inside if it was tried, and would not pay.
    prefix: Lazy<Option<Prefix>>,
}

/// A filter, and the queries of a batch that are on it.
struct Stage<'a> {
    filter: &'a dyn Filter,
    active: Vec<u32>,
    pass: Option<Box<dyn Pass + 'a>>,
}

impl Scan {
    pub fn direct() -> Self {
        Self::of(vec![Arc::new(Unfiltered)])
    }

    fn of(filters: Vec<Arc<dyn Filter>>) -> Self {
        Self { filters, prefixable: None, prefix: Lazy::default() }
    }

    /// The filters, from coarse to fine.
    fn chain(&self, goal: &Goal) -> impl Iterator<Item = &dyn Filter> {
        let prefix = self
            .prefix
            .get()
            .and_then(Option::as_ref)
            .filter(|prefix| goal.k.unwrap_or(0) <= prefix.most_k)
            .map(|prefix| prefix as &dyn Filter);
        // A sum needs every distance that is not negligible, which no finer filter can spare it.
        let (filters, last) = match goal.sums {
            None => (&self.filters[..], None),
            Some(_) => (&self.filters[..1], Some(&Unfiltered as &dyn Filter)),
        };
        prefix.into_iter().chain(filters.iter().map(|filter| &**filter)).chain(last)
    }

    fn cycles_per_query(&self, search: &Search) -> f64 {
        let neighbors = search.goal.k.unwrap_or(16).min(search.store.rows.len());
        self.chain(&search.goal).next().map_or(0.0, |filter| filter.cost(search.store))
            * search.store.order.len() as f64
            + (neighbors * (100 + search.store.rows.weight())) as f64
    }

    /// The queries in a batch: enough to repay fetching the rows, and no more than stay in the L2
    /// cache.
    fn batch_size(&self, search: &Search) -> usize {
        let in_cache = search.store.order.len() * search.store.rows.weight() < CACHED_VALUES;
        let wanted =
            if in_cache { 96 } else { (CACHED_VALUES / search.store.rows.weight()).clamp(48, 768) };
        let wanted = wanted.max(search.store.metric.routine.block_shape(&search.store.rows).0);
        wanted.min(Batch::most_queries(search, 16))
    }

    /// How many parts the rows are divided into, each for one thread. A few queries wait for
    /// memory, not arithmetic, so threads share out the rows instead of the queries.
    fn parts(&self, search: &Search) -> usize {
        let (queries, cycles) = (search.queries.len(), self.cycles_per_query(search));
        let parts = threads_for(search.job, cycles * (queries + 2) as f64)
            .min(search.store.order.len() / LEAST_PART_SLOTS);
        let few = queries < FEW_QUERIES_PER_THREAD * parts && queries <= self.batch_size(search);
        if few && cycles > LEAST_DIVIDED_CYCLES { parts } else { 1 }
    }

    /// Takes a batch through `slots`, a stretch at a time. After each stretch, the queries that
    /// wasted too much work in it move on to the next filter.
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
            let bearable = match batch.search.store.is_bounded() {
                true => (FIRST_STRETCH + stretch.len() / BLOCK_PAIRS_PER_SCORE) as f64,
                false => bearable(stretch.len(), slots.len(), PAIRS_PER_SCORE),
            };
            let scanned = stretch.end - slots.start;
            let crowd = (scanned / CROWDED_SHARE).max(bearable as usize);
            // Finest first, so that a query that moves on does not meet this stretch again.
            for stage in (0..stages.len()).rev() {
                let (Stage { filter, active, pass }, finer) =
                    stages[stage..].split_first_mut().expect("in range");
                active.retain(|&q| !batch.is_concluded(q as usize));
                if active.is_empty() {
                    continue;
                }
                let pass = match pass {
                    Some(pass) => pass,
                    None => pass.insert(filter.begin(batch)?),
                };
                pass.scan(stretch.clone(), active, batch)?;
                batch.visited += stretch.len() * active.len();
                if let Some(Stage { active: next, .. }) = finer.first_mut() {
                    for &q in active.iter() {
                        batch.settle_if_crowded(q as usize, crowd)?;
                    }
                    let failing: Vec<_> = active
                        .iter()
                        .copied()
                        .filter(|&q| batch.take_wasted(q as usize) as f64 > bearable)
                        .collect();
                    let is_warm = scanned > filter.warm_up();
                    if is_warm && failing.len() + next.len() >= WORTH_PACKING {
                        active.retain(|q| !failing.contains(q));
                        next.extend(failing);
                    }
                }
            }
        }
        Ok(())
    }
}

/// How many rows may be scored in vain in a `stretch` of a scan of `len`, before a finer filter
/// pays. The geometric mean catches early a waste that grows with the rows, and lets a fixed one
/// pass.
fn bearable(stretch: usize, len: usize, pairs_per_score: f64) -> f64 {
    (stretch as f64 * len as f64).sqrt() / pairs_per_score
}

impl Algorithm for Scan {
    fn adapt(&self, search: &Search, queries: usize) -> Result {
        self.pay_for_prefix(search, queries)
    }

    fn block(&self, search: &Search, queries: usize) -> usize {
        if self.parts(search) > 1 {
            return queries.max(1);
        }
        // Cheap batches go several to a task, which then reuses its memory.
        let (cycles, batch) = (self.cycles_per_query(search), self.batch_size(search));
        let batches = (TASK_CYCLES / (cycles * batch as f64)).clamp(1.0, 64.0) as usize;
        even_block(search.job, queries, cycles, batch * batches)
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
            return answer(0, sink);
        }
        let Search { job, goal, .. } = search;
        let record = |part| Answers::record(job, queries.clone(), |sink| answer(part, sink));
        let mut parts = job.map(0..parts, record)?.into_iter();
        let mut merged = parts.next().expect("there are several parts");
        for mut part in parts {
            let merge = |sink: &mut dyn Sink| part.replay(&mut merged.merging(goal, sink));
            let both = Answers::record(job, queries.clone(), merge)?;
            [part, std::mem::replace(&mut merged, both)]
                .into_iter()
                .for_each(|answers| answers.release(job));
        }
        merged.replay(sink).map(|()| merged.release(job))
    }

    fn save(&self, store: &Store, archive: &mut Archive) {
        save_codes(store, &*self.filters[0], archive);
    }

    fn filter_name(&self, search: &Search) -> &'static str {
        self.chain(&search.goal).next().unwrap_or(&Unfiltered).name()
    }

    fn pair_cost(&self, store: &Store) -> f64 {
        self.filters[0].cost(store)
    }
}
