//! Partitions for any metric: each row goes with the nearest of some real rows, the *medoids*.
//!
//! Only distances are used, so the metric need not be a norm or obey the triangle inequality. The
//! store's slots are put in order of partition, and are scanned by the exact scan's own filter.

use std::sync::Arc;

use super::ranking::Ranking;
use super::stopping::{Scores, Standing};
use super::walk::{Scanner, Visit};
use super::{Inheritance, Partitions, crowding, partition_count};
use crate::algorithm::scan::Scan;
use crate::algorithm::{Algorithm, Training, adopt_order, save_codes};
use crate::buckets::Buckets;
use crate::collect::{Batch, Effort, Goal, Neighbor, Search, Store};
use crate::costs;
use crate::error::{Result, intact};
use crate::filter::{Filter, Pass};
use crate::kernel::STRIP;
use crate::memory;
use crate::metric::{Block, Scratch};
use crate::pool::Job;
use crate::simd::*;
use crate::storage::{Archive, Rows};

/// Partitions per square root of the rows. More are scanned sooner, and take longer to rank.
const PARTITIONS_PER_ROOT: f64 = 1.5;
/// Rows per partition in each round of training.
const ROUNDS: [usize; 2] = [24, 40];
/// Members of a partition that its medoid is chosen among.
const CANDIDATES: usize = 48;
/// Queries that walk together. A filter is fast only if several visit a partition in one round.
const BATCH: usize = 768;
/// Visits between checks for cancellation.
const CHECK_EVERY: usize = 64;
/// Rows that look for their partitions in one task.
const ROWS_PER_TASK: usize = 1024;

pub struct Medoids {
    /// Copies, which outlive the removal of their rows.
    medoids: Rows,
    sizes: Vec<u32>,
    /// Each partition's first slot, which begins a strip. The slots between partitions repeat a row.
    starts: Vec<usize>,
    filter: Arc<dyn Filter>,
}

impl Medoids {
    /// The k-medoids algorithm, on samples of the `shuffled` rows.
    pub fn train(job: &Job, store: &mut Store, shuffled: &[u32]) -> Result<Self> {
        let count = partition_count(shuffled.len(), PARTITIONS_PER_ROOT);
        let mut medoids = store.rows.pick(job, &shuffled[..count])?;
        for per_partition in ROUNDS {
            let sample = &shuffled[shuffled.len().saturating_sub(per_partition * count)..];
            let homes = homes(job, store, &medoids, sample)?;
            let members =
                Buckets::new(medoids.len(), homes.iter().copied().zip(sample.iter().copied()))?;
            let members: Vec<_> = members.iter().filter(|members| !members.is_empty()).collect();
            let central =
                job.map(members.into_iter(), |members| most_central(job, store, members))?;
            medoids = store.rows.pick(job, &central)?;
        }
        let homes = homes(job, store, &medoids, &store.order)?;
        Self::arrange(job, store, medoids, &homes)
    }

    /// Keeps the earlier rows where they are, and puts each added one with its nearest medoid.
    pub(super) fn join(job: &Job, store: &mut Store, earlier: &Inheritance) -> Result<Self> {
        let medoids = saved_medoids(store, earlier.archive)?;
        let (order, sizes) =
            (earlier.archive.get::<u32>("order")?, earlier.archive.get::<u32>("sizes")?);
        let mut earlier_homes = vec![Training::ADDED; earlier.store.rows.len()];
        let numbers =
            sizes.iter().zip(0..).flat_map(|(&size, number)| (0..size).map(move |_| number));
        order.iter().zip(numbers).for_each(|(&row, home)| earlier_homes[row as usize] = home);
        let known = |row: u32| {
            let home = earlier_homes.get(earlier.places[row as usize] as usize);
            home.copied().filter(|&home| home != Training::ADDED)
        };
        let added: Vec<_> =
            store.order.iter().copied().filter(|&row| known(row).is_none()).collect();
        let mut found = homes(job, store, &medoids, &added)?.into_iter();
        let homes: Vec<_> =
            store.order.iter().filter_map(|&row| known(row).or_else(|| found.next())).collect();
        Self::arrange(job, store, medoids, &homes)
    }

    pub fn load(job: &Job, store: &mut Store, archive: &Archive) -> Result<Self> {
        let medoids = saved_medoids(store, archive)?;
        let sizes = archive.sized::<u32>("sizes", medoids.len())?.to_vec();
        adopt_order(store, &archive.get("order")?)?;
        let total: usize = sizes.iter().map(|&size| size as usize).sum();
        intact!(
            total == store.order.len() && sizes.len() < Visit::LIMIT,
            "its partitions do not fit its rows"
        );
        Self::pad(job, store, medoids, sizes)
    }

    /// Puts the slots in order of their `homes`.
    fn arrange(job: &Job, store: &mut Store, medoids: Rows, homes: &[u32]) -> Result<Self> {
        let members =
            Buckets::new(medoids.len(), homes.iter().copied().zip(store.order.iter().copied()))?;
        store.order.copy_from_slice(members.members());
        Self::pad(job, store, medoids, members.iter().map(|members| members.len() as u32).collect())
    }

    /// Starts each partition on a strip, and builds the filter.
    fn pad(job: &Job, store: &mut Store, medoids: Rows, sizes: Vec<u32>) -> Result<Self> {
        let (mut rest, mut slots, mut starts) = (&store.order[..], Vec::new(), Vec::new());
        memory::reserve(&mut slots, rest.len() + sizes.len() * STRIP)?;
        for &size in &sizes {
            let members = rest.split_off(..size as usize).unwrap_or_default();
            starts.push(slots.len());
            slots.extend(members);
            slots.resize(slots.len().next_multiple_of(STRIP), *members.last().unwrap_or(&0));
        }
        store.order = slots;
        Ok(Self { medoids, sizes, starts, filter: Scan::first_filter(job, store)? })
    }

    fn slots(&self, partition: usize) -> std::ops::Range<usize> {
        self.starts[partition]..self.starts[partition] + self.sizes[partition] as usize
    }
}

fn save_medoids(medoids: &Rows, archive: &mut Archive) {
    let (all, dim) = (Vec::from_iter(0..medoids.len() as u32), medoids.dim());
    let mut values = Vec::new();
    if medoids.is_sequences() {
        let ends = all.iter().map(|&medoid| {
            medoids.append_to(medoid, &mut values);
            values.len() as i64
        });
        archive.put("medoid_starts", Vec::from_iter([0].into_iter().chain(ends)));
    } else {
        values.resize(all.len() * dim, 0.0);
        medoids.load(&all, dim, &mut values);
    }
    archive.put("medoids", values);
}

fn saved_medoids(store: &Store, archive: &Archive) -> Result<Rows> {
    let (rows, values) = (&store.rows, archive.get::<f64>("medoids")?);
    intact!(values.len() % rows.dim() == 0, "its medoids are not whole rows");
    let medoids = match rows.is_sequences() {
        true => rows.sequences_like(archive.get("medoid_starts")?, &values)?,
        false => rows.like(&values)?,
    };
    intact!(!medoids.is_empty(), "it has no medoids");
    Ok(medoids)
}

/// For each of `rows`, the number of its nearest medoid.
fn homes(job: &Job, store: &Store, medoids: &Rows, rows: &[u32]) -> Result<Vec<u32>> {
    nearest(job, store, medoids, rows, |medoid| medoid.row as u32)
}

/// For each of `rows`, what `keep` takes from its nearest medoid.
fn nearest<T: bytemuck::Pod + Send>(
    job: &Job,
    store: &Store,
    medoids: &Rows,
    rows: &[u32],
    keep: fn(Neighbor) -> T,
) -> Result<Vec<T>> {
    let mut among = Store::new(medoids.clone(), store.metric.clone(), None)?;
    among.condense(job, Some(false))?;
    let (scan, mut kept) = (Scan::new(job, &mut among, None)?, memory::zeroed(rows.len())?);
    job.for_each(
        rows.chunks(ROWS_PER_TASK).zip(kept.chunks_mut(ROWS_PER_TASK)),
        |(rows, kept)| {
            let (queries, effort) = (store.rows.pick(job, rows)?, Effort::default());
            let search = Search::new(job, &among, &queries, Goal::nearest(1), &effort);
            scan.search(&search, 0..rows.len(), &mut |at: usize, nearest: &mut [Neighbor], _| {
                kept[at] = keep(nearest[0]);
                Ok(())
            })
        },
    )?;
    Ok(kept)
}

/// The one of the first members that is nearest to the others, in sum.
fn most_central(job: &Job, store: &Store, members: &[u32]) -> Result<u32> {
    let members = &members[..members.len().min(CANDIDATES)];
    let mut distances = vec![0.0; members.len() * members.len()];
    let block = Block::new(job, (&store.rows, members), (&store.rows, members));
    store.metric.score(&block, &mut distances, &mut Scratch::default())?;
    let total = |at: usize| distances[at..].iter().step_by(members.len()).sum::<f64>();
    let best = (0..members.len()).min_by(|&a, &b| total(a).total_cmp(&total(b)));
    Ok(members[best.unwrap_or(0)])
}

impl Partitions for Medoids {
    fn sizes(&self) -> &[u32] {
        &self.sizes
    }

    fn scanner<'a>(&'a self, _: &Search) -> Box<dyn Scanner + 'a> {
        let numbers = (0..self.medoids.len() as u32).collect();
        Box::new(MedoidScanner {
            partitions: self,
            numbers,
            pass: None,
            held: Vec::new(),
            visitors: Vec::new(),
        })
    }

    fn companions(&self, store: &Store, rows: &[u32]) -> Vec<Vec<u32>> {
        let members = |partition| &store.order[self.slots(partition)];
        let of = |row| {
            (0..self.sizes.len()).map(members).find(|members| members.binary_search(row).is_ok())
        };
        rows.iter().map(|row| of(row).unwrap_or_default().to_vec()).collect()
    }

    fn remoteness(&self, job: &Job, store: &Store, rows: &[u32]) -> Result<Vec<f64>> {
        nearest(job, store, &self.medoids, rows, |medoid| medoid.distance)
    }

    fn save(&self, store: &Store, archive: &mut Archive) {
        save_codes(store, &*self.filter, archive);
        save_medoids(&self.medoids, archive);
        archive.put("sizes", self.sizes.clone());
        // Without the slots between partitions.
        let order = (0..self.sizes.len()).flat_map(|partition| &store.order[self.slots(partition)]);
        archive.put("order", order.copied().collect::<Vec<_>>());
    }

    fn batch_size(&self) -> usize {
        BATCH
    }

    fn filter_name(&self) -> &'static str {
        self.filter.name()
    }

    fn pair_cost(&self, store: &Store) -> f64 {
        self.filter.cost(store)
    }

    fn query_cost(&self, store: &Store, visited: f64) -> f64 {
        let visits = visited / crowding(&self.sizes);
        costs::medoid_query(
            &store.rows,
            self.medoids.len(),
            visits,
            visited * self.filter.cost(store),
        )
    }
}

struct MedoidScanner<'a> {
    partitions: &'a Medoids,
    /// Those of all medoids.
    numbers: Vec<u32>,
    pass: Option<Box<dyn Pass + 'a>>,
    /// Per query, its best rows after its last round.
    held: Vec<Vec<Neighbor>>,
    visitors: Vec<u32>,
}

impl Scanner for MedoidScanner<'_> {
    fn start(&mut self, batch: &mut Batch, rankings: &mut [Ranking]) -> Result {
        let Search { job, store, queries, .. } = batch.search;
        let (medoids, count) = (&self.partitions.medoids, self.numbers.len());
        let mut distances = memory::zeroed(batch.len() * count + STRIP)?;
        let block = Block::new(job, (queries, &batch.queries), (medoids, &self.numbers));
        store.metric.score(&block, &mut distances[..batch.len() * count], &mut batch.scratch)?;
        dispatch!(store.level(), simd => for (q, ranking) in rankings.iter_mut().enumerate() {
            ranking.reset(simd, count, #[inline(always)] |first| {
                let distances = &distances[q * count + first..][..STRIP];
                f32x16::from_fn(simd, |lane| distances[lane] as f32)
            });
        });
        self.held.resize_with(batch.len(), Vec::new);
        self.held.iter_mut().for_each(Vec::clear);
        self.pass = Some(self.partitions.filter.begin(batch)?);
        Ok(())
    }

    fn scan(&mut self, batch: &mut Batch, visits: &[Visit], _: usize) -> Result {
        let pass = self.pass.as_mut().expect("a walk starts its scanner");
        let mut unchecked = 0;
        for visits in visits.chunk_by(|a, b| a.partition() == b.partition()) {
            let slots = self.partitions.slots(visits[0].partition());
            self.visitors.clear();
            self.visitors.extend(visits.iter().map(|visit| visit.query() as u32));
            batch.visited += slots.len() * visits.len();
            pass.scan(slots, &self.visitors, batch)?;
            unchecked += visits.len();
            if unchecked >= CHECK_EVERY {
                unchecked = 0;
                batch.search.job.check()?;
            }
        }
        Ok(())
    }

    /// Goes by true distances, as a filter's limits differ from CPU to CPU.
    fn end_round(&mut self, batch: &mut Batch, q: usize) -> Result<Standing> {
        let k = batch.search.goal.k.unwrap_or(usize::MAX);
        let (nearest, held) = (batch.nearest_so_far(q)?, &mut self.held[q]);
        let is_new =
            |neighbor: &&Neighbor| held.binary_search_by(|old| old.order(neighbor)).is_err();
        let entered = nearest.iter().filter(is_new).count();
        held.clear();
        held.extend_from_slice(nearest);
        let kth = nearest.get(k - 1).map_or(f32::INFINITY, |kth| kth.distance as f32);
        Ok(Standing { kth, entered, scores: Scores::Distances })
    }
}
