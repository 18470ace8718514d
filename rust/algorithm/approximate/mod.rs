//! Approximate search: rows in partitions, of which a query visits as many as its recall needs.
//!
//! There are two kinds of [`Partitions`]: `quantized` for Euclidean distances and inner products, and
//! `medoids` for every other metric. All else is shared. `walk` takes queries through partitions,
//! `stopping` ends each query's walk, and `calibration` sets the thresholds for that when the index
//! is built. No search changes anything.

mod calibration;
mod medoids;
mod probes;
mod quantized;
mod ranking;
mod stopping;
mod walk;

use std::ops::Range;

use calibration::{Calibration, Subject};
use medoids::Medoids;
use quantized::Quantized;
use walk::{Scanner, Visit, Walk};

use super::{Algorithm, Method, Searcher, Training, even_block};
use crate::collect::{Batch, Goal, Neighbor, Search, Sink, Store};
use crate::costs::{LEAST_TO_APPROXIMATE, MOST_APPROXIMATE_COST, best_rows};
use crate::error::Result;
use crate::pool::{Job, blocks};
use crate::storage::Archive;

/// A query looks for at least this many rows. With fewer, one lucky find would end its search.
const LEAST_K: usize = 10;
/// The most queries in one thread's task.
const MOST_IN_TASK: usize = 768;
/// The fewest rows in a partition, on average.
const LEAST_PARTITION: usize = 32;
/// Partitions are trained again once a typical row shares its own with this many times as many
/// rows as it did, whether from growth or because new rows crowd into a few.
const MOST_CROWDING: f64 = 2.5;

/// Rows divided among partitions.
trait Partitions: Send + Sync {
    /// How many rows each partition holds.
    fn sizes(&self) -> &[u32];
    fn scanner<'a>(&'a self, search: &Search) -> Box<dyn Scanner + 'a>;
    /// For each of `rows`, the rows of its partition, or none if it has no slot.
    fn companions(&self, store: &Store, rows: &[u32]) -> Vec<Vec<u32>>;
    /// For each of `rows`, a number that grows with its distance from the centre of its partition.
    fn remoteness(&self, job: &Job, store: &Store, rows: &[u32]) -> Result<Vec<f64>>;
    fn save(&self, store: &Store, archive: &mut Archive);
    /// How many queries should walk together.
    fn batch_size(&self) -> usize;
    fn filter_name(&self) -> &'static str;
    /// About how many cycles the exact scan would spend on a pair.
    fn pair_cost(&self, store: &Store) -> f64;
    /// About how many cycles it takes to rank the partitions and to visit so many rows.
    fn query_cost(&self, store: &Store, visited: f64) -> f64;
}

/// What the partitions of an earlier searcher hand on to a new store.
struct Inheritance<'a> {
    store: &'a Store,
    archive: &'a Archive,
    /// For each of the new store's rows, its place in the earlier one's, or [`Training::ADDED`].
    places: &'a [u32],
}

pub struct Approximate {
    partitions: Box<dyn Partitions>,
    calibration: Calibration,
    /// [`crowding`] when the partitions were trained.
    trained_crowding: f64,
}

impl Approximate {
    /// `None` where the scan would be as fast.
    pub fn build(
        job: &Job,
        store: &mut Store,
        method: Method,
        training: Training,
    ) -> Result<Option<Self>> {
        if store.order.len() < LEAST_TO_APPROXIMATE {
            return Ok(None);
        }
        let (order, mut random) = (store.order.clone(), fastrand::Rng::with_seed(training.seed));
        if let Some((earlier, places)) = training.earlier {
            if let Some(joined) = Self::join(job, store, training, earlier, places)? {
                return Ok(Some(joined));
            }
            store.order.clone_from(&order);
        }
        // Users' queries took no part in training, so the rows that stand in for them must not.
        let mut rows = order;
        random.shuffle(&mut rows);
        let trained = &rows[Calibration::probe_count(rows.len())..];
        let partitions: Box<dyn Partitions> = if Quantized::serves(store) {
            Box::new(Quantized::train(job, store, trained, method, &mut random)?)
        } else {
            Box::new(Medoids::train(job, store, trained)?)
        };
        let mut calibration = Calibration::new();
        calibration.run(Subject { job, store, partitions: &*partitions }, &rows, training)?;
        let scan = best_rows(&store.rows) + store.order.len() as f64 * partitions.pair_cost(store);
        let pays = calibration.cycles <= MOST_APPROXIMATE_COST * scan;
        let trained_crowding = crowding(partitions.sizes());
        Ok(pays.then_some(Self { partitions, calibration, trained_crowding }))
    }

    /// Takes over an earlier searcher's partitions, unless the added rows crowd them too much.
    fn join(
        job: &Job,
        store: &mut Store,
        training: Training,
        earlier: &Searcher,
        places: &[u32],
    ) -> Result<Option<Self>> {
        let mut added = store.order.clone();
        added.retain(|&row| places[row as usize] == Training::ADDED);
        if store.order.len() as f64 > MOST_CROWDING * (store.order.len() - added.len()) as f64 {
            return Ok(None);
        }
        let archive = earlier.save();
        let inheritance = Inheritance { store: &earlier.store, archive: &archive, places };
        let partitions: Box<dyn Partitions> = if Quantized::serves(store) {
            Box::new(Quantized::join(job, store, &inheritance)?)
        } else {
            Box::new(Medoids::join(job, store, &inheritance)?)
        };
        let mut joined = Self::with_saved(partitions, &archive)?;
        let has_dropped = store.covered().len() < earlier.store.covered().len();
        if added.is_empty() && (has_dropped || training.queries.is_none()) {
            return Ok(Some(joined));
        }
        if crowding(joined.partitions.sizes()) > MOST_CROWDING * joined.trained_crowding {
            return Ok(None);
        }
        // The partitions may suit new topics less well, so those raise the thresholds if need be.
        fastrand::Rng::with_seed(training.seed).shuffle(&mut added);
        joined.calibration.run(
            Subject { job, store, partitions: &*joined.partitions },
            &added,
            training,
        )?;
        Ok(Some(joined))
    }

    pub fn load(job: &Job, store: &mut Store, archive: &Archive) -> Result<Self> {
        let partitions: Box<dyn Partitions> = if Quantized::serves(store) {
            Box::new(Quantized::load(job, store, archive)?)
        } else {
            Box::new(Medoids::load(job, store, archive)?)
        };
        Self::with_saved(partitions, archive)
    }

    fn with_saved(partitions: Box<dyn Partitions>, archive: &Archive) -> Result<Self> {
        let trained_crowding = archive.number("crowding")?;
        Ok(Self { partitions, calibration: Calibration::load(archive)?, trained_crowding })
    }
}

/// The size of a typical row's partition.
fn crowding(sizes: &[u32]) -> f64 {
    let sizes = || sizes.iter().map(|&size| f64::from(size));
    sizes().map(|size| size * size).sum::<f64>() / sizes().sum::<f64>()
}

/// Answers queries that each stop once their evidence is above `threshold`.
fn answer(
    partitions: &dyn Partitions,
    threshold: f32,
    search: &Search,
    queries: Range<usize>,
    sink: &mut dyn Sink,
) -> Result {
    // The thresholds hold for a query that has found `LEAST_K` rows or more, so it looks for
    // those whatever its radius, and its answer is cut down afterwards.
    let goal = search.goal;
    let k = goal.k.map(|k| k.max(LEAST_K));
    let wider = Search { goal: Goal { k, radii: &[], ..goal }, ..*search };
    let mut kept = Vec::new();
    let mut cut_down = |query: usize, neighbors: &mut [Neighbor], count: usize| {
        kept.clear();
        kept.extend(neighbors.iter().filter(|neighbor| neighbor.distance <= goal.radius(query)));
        goal.select(&mut kept);
        sink.put(query, &mut kept, count)
    };
    let (mut batch, mut walk) = (Batch::new(&wider), Walk::new(partitions, &wider));
    for queries in blocks(queries, partitions.batch_size().min(Batch::most_queries(&wider, 16))) {
        walk.run(&mut batch, queries, |batch, q, evidence| {
            Ok(evidence.total > threshold || batch.is_concluded(q))
        })?;
        batch.finish(true, &mut cut_down)?;
    }
    Ok(())
}

impl Algorithm for Approximate {
    fn block(&self, search: &Search, queries: usize) -> usize {
        even_block(search.job, queries, self.calibration.cycles, MOST_IN_TASK)
    }

    fn search(&self, search: &Search, queries: Range<usize>, sink: &mut dyn Sink) -> Result {
        let threshold =
            self.calibration.threshold(search.goal.k.unwrap_or(usize::MAX), search.recall);
        answer(&*self.partitions, threshold, search, queries, sink)
    }

    fn save(&self, store: &Store, archive: &mut Archive) {
        self.partitions.save(store, archive);
        self.calibration.save(archive);
        archive.put_number("crowding", self.trained_crowding);
    }

    fn query_cost(&self) -> Option<f64> {
        Some(self.calibration.cycles)
    }

    fn filter_name(&self, _: &Search) -> &'static str {
        self.partitions.filter_name()
    }

    fn pair_cost(&self, store: &Store) -> f64 {
        self.partitions.pair_cost(store)
    }

    fn estimated_recall(&self, recall: f64) -> f64 {
        self.calibration.estimated_recall(recall)
    }
}

/// About `per_root` times the square root of the rows, unless that leaves partitions of few.
fn partition_count(rows: usize, per_root: f64) -> usize {
    ((per_root * (rows as f64).sqrt()) as usize)
        .min(rows / LEAST_PARTITION)
        .clamp(1, Visit::LIMIT - 1)
}
