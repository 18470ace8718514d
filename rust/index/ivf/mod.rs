//! Approximate search in k-means partitions. The effort is the number of partitions to scan.
//!
//! A batch is turned inside out: each partition is scanned once, for all the queries that chose it,
//! so the byte tile runs as it does in a full scan. Within its partitions an answer is exact.

mod centroids;

use std::ops::Range;

use centroids::Centroids;

use super::{Algorithm, BATCH_BYTES, Plan, Structure, adopt_order, is_held_out};
use crate::collect::{Batch, Search, Sink, Store};
use crate::error::{Result, ensure};
use crate::filter::{ByteDots, Filter, Pass};
use crate::kernel::STRIP;
use crate::memory::{self, Aligned};
use crate::metric::Norm;
use crate::pool::Job;
use crate::simd::dispatch;

/// Partitions per square root of the rows. More are scanned sooner, and take longer to choose among.
const PARTITIONS_PER_ROOT: usize = 4;
/// Rows per partition in each round of k-means. Early rounds move far, and need few.
const ROUNDS: [usize; 5] = [12, 16, 24, 40, 64];
/// How much a partition's variance counts against it: a wide one has fewer rows near its centre.
const VARIANCE_WEIGHT: f64 = 0.4;

pub struct Ivf {
    centroids: Centroids,
    /// Each starts on a strip; the slots between them repeat a row.
    partitions: Vec<Range<usize>>,
    filter: ByteDots,
}

impl Ivf {
    pub fn new(job: &Job, store: &mut Store, seed: u64, saved: Option<Structure>) -> Result<Self> {
        let norm = store.geometry().map(|geometry| geometry.norm);
        ensure!(
            matches!(norm, Some(Norm::L2 | Norm::Dot)) && !store.rows.is_sparse(),
            "partitions need dense rows and a Euclidean or dot-product metric"
        );
        store.fit_space::<f32>(job, true)?;
        let groups = match saved {
            Some(saved) => restore(store, saved)?,
            None => cluster(job, store, seed)?,
        };
        // Held-out rows must be as strange to the centres as queries are. A partition of nothing
        // else still needs a centre.
        let trained = |rows: &Vec<u32>| {
            let kept: Vec<_> =
                rows.iter().copied().filter(|&row| !is_held_out(row, store.rows.len())).collect();
            if kept.is_empty() { rows.clone() } else { kept }
        };
        let base = if norm == Some(Norm::Dot) {
            |_, _| 0.0
        } else {
            |square, variance| square + VARIANCE_WEIGHT * variance
        };
        let centroids =
            Centroids::of(job, store, &groups.iter().map(trained).collect::<Vec<_>>(), base)?;
        let mut partitions = Vec::new();
        store.order.clear();
        for rows in groups {
            let start = store.order.len();
            partitions.push(start..start + rows.len());
            store.order.extend(&rows);
            store.order.resize(store.order.len().next_multiple_of(STRIP), rows[0]);
        }
        Ok(Self {
            centroids,
            partitions,
            filter: ByteDots::build(job, store, store.fitted_space())?,
        })
    }

    /// Scans each partition for the queries that `visits` pairs with it.
    fn scan(&self, visits: &[(u32, u32)], pass: &mut dyn Pass, batch: &mut Batch) -> Result {
        if batch.len() == 1 {
            return visits.iter().try_for_each(|&(number, _)| {
                pass.scan(self.partitions[number as usize].clone(), &[0], batch)
            });
        }
        let (mut ends, mut queries) =
            (vec![0; self.partitions.len() + 1], memory::zeroed(visits.len())?);
        visits.iter().for_each(|&(number, _)| ends[number as usize + 1] += 1);
        (1..ends.len()).for_each(|at| ends[at] += ends[at - 1]);
        for &(number, q) in visits {
            queries[ends[number as usize]] = q;
            ends[number as usize] += 1;
        }
        let mut start = 0;
        for (slots, end) in self.partitions.iter().zip(ends) {
            if end > start {
                pass.scan(slots.clone(), &queries[start..end], batch)?;
                if end / 4096 > start / 4096 {
                    batch.search.job.check()?;
                }
            }
            start = end;
        }
        Ok(())
    }
}

/// Lloyd's k-means on growing samples. Returns the rows of each partition that has any.
fn cluster(job: &Job, store: &Store, seed: u64) -> Result<Vec<Vec<u32>>> {
    let mut pool = store.order.clone();
    pool.retain(|&row| !is_held_out(row, store.rows.len()));
    fastrand::Rng::with_seed(seed).shuffle(&mut pool);
    let count = (PARTITIONS_PER_ROOT * pool.len().isqrt()).min(pool.len() / 32);
    if count < 2 {
        return Ok(store.order.chunks(store.order.len().max(1)).map(Vec::from).collect());
    }
    let mut groups: Vec<_> = pool[..count].chunks(1).map(Vec::from).collect();
    let total = (ROUNDS.iter().sum::<usize>() * count + store.order.len()) as f64;
    let mut assign = |rows: &[u32]| {
        let centroids = Centroids::of(job, store, &groups, |square, _| square)?;
        let (space, mut homes) = (store.fitted_space(), memory::zeroed(rows.len())?);
        let run = ((1 << 16) / space.width() + 1).next_multiple_of(30).min(960);
        job.for_each(rows.chunks(run).zip(homes.chunks_mut(run)), |(rows, homes)| {
            let mut points = Aligned::zeroed(rows.len() * space.width())?;
            dispatch!(store.level(), simd => space.embed(simd, &store.rows, rows, &mut points));
            job.advance(rows.len() as f64 / total);
            centroids.choose(job, points.chunks_exact(space.width()), &|_| 1, &mut |at, best| {
                homes[at] = best[0]
            })
        })?;
        groups.iter_mut().for_each(Vec::clear);
        rows.iter().zip(homes).for_each(|(&row, home): (_, u32)| groups[home as usize].push(row));
        groups.retain(|rows| !rows.is_empty());
        Result::Ok(())
    };
    for per_partition in ROUNDS {
        // From the other end than the seeds, which would each keep their own partition in place.
        let mut rows = pool[pool.len().saturating_sub(per_partition * count)..].to_vec();
        rows.sort_unstable();
        assign(&rows)?;
    }
    assign(&store.order)?;
    Ok(groups)
}

fn restore(store: &mut Store, saved: Structure) -> Result<Vec<Vec<u32>>> {
    adopt_order(store, saved.order)?;
    let total: usize = saved.sizes.iter().map(|&size| size as usize).sum();
    ensure!(
        total == store.order.len() && !saved.sizes.contains(&0),
        "the saved partitions do not fit the rows"
    );
    let mut rows = store.order.iter().copied();
    Ok(saved.sizes.iter().map(|&size| rows.by_ref().take(size as usize).collect()).collect())
}

impl Algorithm for Ivf {
    fn plan(&self, search: &Search) -> Plan {
        let probes = search
            .efforts
            .iter()
            .fold(1, |most, &effort| most.max(effort as usize))
            .min(self.partitions.len());
        let rows = self.partitions.len()
            + probes * search.store.order.len() / self.partitions.len().max(1);
        let most = Batch::most_queries(search, BATCH_BYTES).min((1 << 21) / probes.max(1) + 1);
        Plan::blocks(search, 4.0 * self.filter.cost(search.store) * rows as f64, most)
    }

    fn search(
        &self,
        search: &Search,
        queries: Range<usize>,
        _: usize,
        _: usize,
        sink: &mut dyn Sink,
    ) -> Result {
        let mut batch = Batch::new(search);
        batch.start(queries.clone().map(|query| query as u32))?;
        // The best partition goes first, as it gives a bound that spares the others most offers.
        let (mut first, mut others, mut ends) = (Vec::new(), Vec::new(), vec![0]);
        self.centroids.choose(
            search.job,
            batch.points(),
            &|q| search.effort(queries.start + q),
            &mut |q, best| {
                first.extend(best.first().map(|&number| (number, q as u32)));
                others.extend(best.iter().skip(1).map(|&number| (number, q as u32)));
                ends.push(others.len());
            },
        )?;
        let mut pass = self.filter.begin(&batch)?;
        self.scan(&first, &mut *pass, &mut batch)?;
        self.scan(&others, &mut *pass, &mut batch)?;
        // A query whose partitions hold fewer than k rows for it goes through all the rest.
        for (own, chosen) in first.iter().zip(ends.windows(2)) {
            let q = own.1 as usize;
            if batch.bounds[q] == f64::INFINITY
                && batch.settle(q).map(|()| batch.limit(q))? == f64::INFINITY
            {
                let mut rest = self.partitions.clone();
                others[chosen[0]..chosen[1]]
                    .iter()
                    .chain([own])
                    .for_each(|visit| rest[visit.0 as usize] = 0..0);
                rest.into_iter().try_for_each(|slots| pass.scan(slots, &[own.1], &mut batch))?;
                search.job.check()?;
            }
        }
        batch.finish(true, sink)
    }

    fn structure(&self, store: &Store) -> Structure {
        Structure {
            order: self
                .partitions
                .iter()
                .flat_map(|slots| &store.order[slots.clone()])
                .copied()
                .collect(),
            sizes: self.partitions.iter().map(|slots| slots.len() as u32).collect(),
            ..Structure::default()
        }
    }

    /// Beyond half the rows, the full scan's long runs make up the difference. Rows are likelier to
    /// be in large partitions, and so are queries.
    fn most_effort(&self, store: &Store) -> usize {
        let len = store.order.len().max(1);
        let typical =
            self.partitions.iter().map(|slots| slots.len().pow(2)).sum::<usize>() / len + STRIP;
        (len / 2).saturating_sub(2 * self.partitions.len()) / typical
    }
}
