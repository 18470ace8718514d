//! Approximate search in k-means partitions. The effort is the most partitions to scan.

mod centroids;
mod chooser;
mod cluster;
mod visit;

use std::ops::Range;

use centroids::Centroids;
use chooser::LEAST_SHARE;
use cluster::{Clusters, NONE, cluster};

use super::{Algorithm, Structure, adopt_order, even_block};
use crate::collect::{Search, Sink, Store};
use crate::error::{Result, ensure};
use crate::filter::{Dots, Filter, Precision};
use crate::kernel::STRIP;
use crate::metric::Norm;
use crate::pool::Job;

/// How much a partition's variance counts against it: a wide one has fewer rows near its centre.
const VARIANCE_WEIGHT: f64 = 0.4;

/// Pairs of a query and a partition that all threads may hold. More let queries be sorted better.
const MOST_VISITS: usize = 1 << 23;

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
        let (len, probes) = (self.partitions.len(), self.most_probes(search));
        let rows = len + probes * search.store.order.len() / len.max(1);
        let most = (MOST_VISITS / search.job.threads() / (probes + 8)).max(1);
        even_block(search, 2.0 * self.filter.cost(search.store) * rows as f64, most)
    }

    fn search(&self, search: &Search, queries: Range<usize>, sink: &mut dyn Sink) -> Result {
        self.answer(search, queries, sink)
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

    /// At this effort every query scans every partition, if there are enough to choose among.
    fn most_effort(&self, _: &Store) -> usize {
        if self.partitions.len() > 2 { LEAST_SHARE * self.partitions.len() } else { 0 }
    }
}
