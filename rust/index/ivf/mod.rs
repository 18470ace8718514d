//! Approximate search in k-means partitions. The effort is the most partitions to scan.
//!
//! A batch is turned inside out: each partition is scanned once, for all the queries that chose it,
//! so the byte tile runs as it does in a full scan. Within its partitions an answer is exact.

mod centroids;
mod chooser;
mod cluster;

use std::ops::Range;

use centroids::Centroids;
use chooser::Wanted;
use cluster::{Clusters, NONE, cluster};

use super::{Algorithm, Structure, adopt_order, even_block};
use crate::collect::{Batch, Chosen, Search, Sink, Store};
use crate::error::{Result, ensure};
use crate::filter::{Dots, Filter, Pass, Precision};
use crate::groups::Groups;
use crate::kernel::STRIP;
use crate::memory;
use crate::metric::Norm;
use crate::pool::Job;

/// How much a partition's variance counts against it: a wide one has fewer rows near its centre.
const VARIANCE_WEIGHT: f64 = 0.4;

/// Visits of a query to a partition between checks for cancellation.
const CHECK_EVERY: usize = 4096;

pub struct Ivf {
    centroids: Centroids,
    /// Each starts on a strip; the slots between them repeat a row.
    partitions: Vec<Range<usize>>,
    /// Per slot: for the second copy of a row, its first partition; otherwise `NONE`.
    firsts: Vec<u32>,
    filter: Dots,
}

impl Ivf {
    pub fn new(job: &Job, store: &mut Store, seed: u64, saved: Option<Structure>) -> Result<Self> {
        let norm = store.geometry().map(|geometry| geometry.norm);
        ensure!(
            matches!(norm, Some(Norm::L2 | Norm::Dot)) && !store.rows.is_sparse(),
            "partitions need dense rows and a Euclidean or dot-product metric"
        );
        store.fit_space::<f32>(job, true)?;
        let clusters = match saved {
            Some(saved) => restore(store, saved)?,
            None => cluster(job, store, seed)?,
        };
        let base = if norm == Some(Norm::Dot) {
            |_, _| 0.0
        } else {
            |square, variance| square + VARIANCE_WEIGHT * variance
        };
        let centroids = Centroids::of(job, store, &clusters, base)?;
        let mut members: Clusters = clusters
            .iter()
            .map(|rows| rows.iter().map(|&(row, _)| (row, NONE)).collect())
            .collect();
        for (first, rows) in clusters.iter().enumerate() {
            for &(row, second) in rows.iter().filter(|(_, second)| *second != NONE) {
                members[second as usize].push((row, first as u32));
            }
        }
        let (mut partitions, mut slots) = (Vec::new(), Vec::new());
        for rows in members {
            partitions.push(slots.len()..slots.len() + rows.len());
            slots.extend(&rows);
            slots.resize(slots.len().next_multiple_of(STRIP), rows[0]);
        }
        let firsts;
        (store.order, firsts) = slots.into_iter().unzip();
        let filter =
            Dots::build(job, store, store.order.len(), Precision::row_bytes(store.level()))?;
        Ok(Self { centroids, partitions, firsts, filter })
    }

    /// Scans each partition for the queries that `visits` pairs with it.
    fn scan(&self, visits: &[(u32, u32)], pass: &mut dyn Pass, batch: &mut Batch) -> Result {
        if batch.len() == 1 {
            return visits.iter().try_for_each(|&(number, _)| {
                pass.scan(self.partitions[number as usize].clone(), &[0], batch)
            });
        }
        let (visitors, mut work) = (Groups::new(self.partitions.len(), visits.iter().copied())?, 0);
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

fn restore(store: &mut Store, saved: Structure) -> Result<Clusters> {
    adopt_order(store, saved.order)?;
    let total: usize = saved.sizes.iter().map(|&size| size as usize).sum();
    let fits =
        total == store.order.len() && total == saved.values.len() && !saved.sizes.contains(&0);
    let known = saved.values.iter().all(|&second| second < saved.sizes.len() as f64);
    ensure!(fits && known, "the saved partitions do not fit the rows");
    let seconds =
        saved.values.iter().map(|&second| if second < 0.0 { NONE } else { second as u32 });
    let mut rows = store.order.iter().copied().zip(seconds);
    Ok(saved.sizes.iter().map(|&size| rows.by_ref().take(size as usize).collect()).collect())
}

impl Algorithm for Ivf {
    fn block(&self, search: &Search) -> usize {
        let probes = search
            .efforts
            .iter()
            .fold(1, |most, &effort| most.max(effort as usize))
            .min(self.partitions.len());
        let rows = self.partitions.len()
            + probes * search.store.order.len() / self.partitions.len().max(1);
        let most = Batch::most_queries(search, 1).min((1 << 21) / probes.max(1) + 1);
        even_block(search, 4.0 * self.filter.cost(search.store) * rows as f64, most)
    }

    fn search(&self, search: &Search, queries: Range<usize>, sink: &mut dyn Sink) -> Result {
        let mut batch = Batch::new(search);
        let (level, space) = (search.store.level(), search.store.fitted_space());
        let mut codes = self.filter.room_for(queries.len())?;
        batch.start_in_steps(queries.clone().map(|query| query as u32), 8, &mut |points| {
            codes.extend(level, points.chunks_exact(space.width()));
        })?;
        // Products have no zero that a ratio of scores could be measured from.
        let wanted = if space.geometry.norm == Norm::Dot { Wanted::Best } else { Wanted::Near };
        let (mut visits, mut chosen) =
            (Vec::new(), Chosen::new(&self.firsts, batch.len(), self.partitions.len())?);
        self.centroids.choose(
            search.job,
            &codes,
            &|q| wanted(search.effort(queries.start + q)),
            &mut |q, choices| {
                for choice in choices {
                    visits.push((choice.number, q as u32));
                    chosen.insert(q, choice.number);
                }
            },
        )?;
        batch.chosen = Some(chosen);
        let mut pass = self.filter.pass(level, codes);
        self.scan(&visits, &mut *pass, &mut batch)?;
        for q in 0..batch.len() {
            // A query whose partitions hold fewer than k rows for it starts again, with all of them.
            if batch.bounds[q] == f64::INFINITY
                && batch.settle(q).map(|()| batch.limit(q))? == f64::INFINITY
            {
                batch.restart(q);
                let all: Vec<_> =
                    (0..self.partitions.len() as u32).map(|number| (number, q as u32)).collect();
                batch
                    .chosen
                    .iter_mut()
                    .for_each(|chosen| all.iter().for_each(|visit| chosen.insert(q, visit.0)));
                self.scan(&all, &mut *pass, &mut batch)?;
                search.job.check()?;
            }
        }
        batch.finish(true, sink)
    }

    fn structure(&self, store: &Store) -> Structure {
        let (mut structure, mut seconds) = (Structure::default(), vec![-1.0; store.rows.len()]);
        for (number, slots) in self.partitions.iter().enumerate() {
            let own = self.firsts[slots.clone()].partition_point(|&first| first == NONE);
            let (own, copies) = store.order[slots.clone()].split_at(own);
            structure.order.extend(own);
            structure.sizes.push(own.len() as u32);
            copies.iter().for_each(|&row| seconds[row as usize] = number as f64);
        }
        Structure {
            values: structure.order.iter().map(|&row| seconds[row as usize]).collect(),
            ..structure
        }
    }

    /// Beyond half the rows, the full scan's long runs make up the difference. Rows are likelier to
    /// be in large partitions, and so are queries. Few take more than half of what they might.
    fn most_effort(&self, store: &Store) -> usize {
        let squares: usize = self.partitions.iter().map(|slots| slots.len().pow(2)).sum();
        let rows = self
            .partitions
            .iter()
            .flat_map(|slots| &self.firsts[slots.clone()])
            .filter(|&&first| first == NONE);
        let affordable = (rows.count() / 2).saturating_sub(2 * self.partitions.len());
        let most = affordable / (squares / store.order.len().max(1) + STRIP);
        if store.fitted_space().geometry.norm == Norm::Dot { most } else { 2 * most }
    }
}
