//! Taking queries through their partitions.
//!
//! A batch is turned inside out: each partition is scanned once, for all the queries that chose it,
//! so the byte tile runs as it does in a full scan. Within its partitions an answer is exact.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::chooser::{Choice, Chooser, Wanted};
use super::cluster::NONE;
use super::{Ivf, MOST_VISITS};
use crate::buckets::Buckets;
use crate::collect::{Batch, Chosen, Search, Sink};
use crate::error::Result;
use crate::filter::{Codes, Pass};
use crate::kernel::STRIP;
use crate::memory;
use crate::metric::Norm;
use crate::pool::blocks;

/// Visits of a query to a partition between checks for cancellation.
const CHECK_EVERY: usize = 4096;

/// Queries whose partitions are chosen together: whole tiles, whose codes stay in the L2 cache.
const ROUTED: usize = 240;

/// The partitions of consecutive queries, the best first.
struct Routes {
    first: usize,
    starts: Vec<usize>,
    numbers: Vec<u32>,
}

impl Routes {
    fn of(&self, query: u32) -> &[u32] {
        let at = query as usize - self.first;
        &self.numbers[self.starts[at]..self.starts[at + 1]]
    }
}

impl Ivf {
    /// About the most partitions that a search's queries scan, on average.
    pub(super) fn most_probes(&self, search: &Search) -> usize {
        let (len, effort) = (self.partitions.len(), search.efforts.iter().max());
        let effort = effort.map_or(len, |&effort| effort as usize);
        // Whatever the effort, a large k or a mask may take many more.
        let for_k = search.goal.k.unwrap_or(0) / (search.store.order.len() / (4 * len + 1) + 1);
        let for_mask = if search.eligible.is_masked() { len / 8 } else { 0 };
        effort.max(for_k).max(for_mask).min(len).max(1)
    }

    pub(super) fn answer(
        &self,
        search: &Search,
        queries: Range<usize>,
        sink: &mut dyn Sink,
    ) -> Result {
        // In a batch, a visit takes several times the memory that it does in a route.
        let most = MOST_VISITS / 4 / search.job.threads() / self.most_probes(search) + 1;
        let batches = queries.len().div_ceil(Batch::most_queries(search, 1).min(most));
        let (mut batch, size) = (Batch::new(search), queries.len().div_ceil(batches.max(1)));
        let mut routes = Routes { first: queries.start, starts: vec![0], numbers: Vec::new() };
        let numbered = |queries: Range<usize>| queries.start as u32..queries.end as u32;
        if batches <= 1 {
            let codes = self.start(&mut batch, numbered(queries))?;
            self.route(&batch, &codes, &mut routes)?;
            return self.visit(&mut batch, codes, &routes, sink);
        }
        for some in blocks(queries.clone(), ROUTED) {
            let codes = self.start(&mut batch, numbered(some))?;
            self.route(&batch, &codes, &mut routes)?;
        }
        // Queries with one best partition share most of the others, and many of their neighbours.
        let homes = numbered(queries)
            .map(|query| (routes.of(query).first().map_or(0, |&home| home), query));
        let sorted = Buckets::new(self.partitions.len().max(1), homes)?;
        for some in sorted.members().chunks(size) {
            let codes = self.start(&mut batch, some.iter().copied())?;
            self.visit(&mut batch, codes, &routes, sink)?;
        }
        Ok(())
    }

    fn start(
        &self,
        batch: &mut Batch,
        queries: impl ExactSizeIterator<Item = u32>,
    ) -> Result<Codes> {
        let (store, mut codes) = (batch.search.store, self.filter.room_for(queries.len())?);
        batch.start_in_steps(queries, 8, &mut |points| {
            codes.extend(store.level(), points.chunks_exact(store.fitted_space().width()));
        })?;
        Ok(codes)
    }

    fn route(&self, batch: &Batch, codes: &Codes, routes: &mut Routes) -> Result {
        let search = batch.search;
        // Products have no zero that a ratio of scores could be measured from.
        let is_dot = search.store.fitted_space().geometry.norm == Norm::Dot;
        let wanted = if is_dot { Wanted::Best } else { Wanted::Near };
        let mut chooser = Chooser::default();
        self.centroids.for_each(search.job, codes, &mut |q, scores| {
            let query = batch.queries[q];
            let mut choices = chooser.best(scores, wanted(search.effort(query as usize)));
            // If they hold fewer than k rows for it, a query takes as many more as it needs, and no
            // more: calibration relies on an effort's partitions including those of any less.
            let mut count = choices.len();
            while self.needed(search, query, choices).is_none() && count < self.partitions.len() {
                count = 2 * count + 1;
                choices = chooser.ranked(scores, count);
                choices = &choices[..self.needed(search, query, choices).unwrap_or(choices.len())];
            }
            routes.numbers.extend(choices.iter().map(|choice| choice.number));
            routes.starts.push(routes.numbers.len());
        })
    }

    /// How many of these partitions it takes for their own rows to give a query k, if they do.
    fn needed(&self, search: &Search, query: u32, choices: &[Choice]) -> Option<usize> {
        let (k, mut found) = (search.goal.k.unwrap_or(usize::MAX), 0);
        let last = choices.iter().position(|choice| {
            let slots = self.partitions[choice.number as usize].clone();
            slots.take_while(|&slot| self.firsts[slot] == NONE).any(|slot| {
                found += search.eligible.count(query, search.store.order[slot]);
                found >= k
            })
        });
        last.map(|last| last + 1)
    }

    fn visit<'a>(
        &'a self,
        batch: &mut Batch<'a>,
        codes: Codes,
        routes: &Routes,
        sink: &mut dyn Sink,
    ) -> Result {
        let mut chosen = Chosen::new(&self.firsts, batch.len(), self.partitions.len())?;
        // Starting at the best partition gives a tight bound early. That repays a round of its own
        // only where sorting has brought together many queries with the same one.
        let is_sorted = routes.starts.len() > batch.len() + 1;
        let mut rounds = [Vec::new(), Vec::new()];
        for (&query, q) in batch.queries.iter().zip(0..) {
            for (place, &number) in routes.of(query).iter().enumerate() {
                chosen.insert(q as usize, number);
                rounds[usize::from(place > 0 || !is_sorted)].push((number, q));
            }
        }
        batch.chosen = Some(chosen);
        let slots = rounds
            .iter()
            .flatten()
            .map(|&(number, _)| self.partitions[number as usize].len() + STRIP);
        batch
            .search
            .visited
            .fetch_add(slots.sum::<usize>() + batch.len() * self.partitions.len(), Relaxed);
        let mut pass = self.filter.pass(batch.search.store.level(), codes);
        for visits in &rounds {
            self.scan(visits, &mut *pass, batch)?;
        }
        batch.finish(true, sink)
    }

    /// Scans each partition for the queries that `visits` pairs with it.
    fn scan(&self, visits: &[(u32, u32)], pass: &mut dyn Pass, batch: &mut Batch) -> Result {
        if batch.len() == 1 || visits.is_empty() {
            return visits.iter().try_for_each(|&(number, _)| {
                pass.scan(self.partitions[number as usize].clone(), &[0], batch)
            });
        }
        let (visitors, mut work) =
            (Buckets::new(self.partitions.len(), visits.iter().copied())?, 0);
        for (slots, queries) in self.partitions.iter().zip(visitors.iter()) {
            if queries.is_empty() {
                continue;
            }
            memory::prefetch(&batch.search.store.order[slots.clone()]);
            memory::prefetch(&self.firsts[slots.clone()]);
            self.filter.prefetch_terms(slots.clone());
            pass.scan(slots.clone(), queries, batch)?;
            work += queries.len();
            if work > CHECK_EVERY {
                work = 0;
                batch.search.job.check()?;
            }
        }
        Ok(())
    }
}
