//! k-means, with a second partition for rows that the first alone would hide.

use super::centroids::Centroids;
use super::chooser::{Choice, Chooser, Wanted};
use crate::algorithm::is_held_out;
use crate::collect::Store;
use crate::error::Result;
use crate::filter::{Codes, Precision};
use crate::memory::{self, Aligned};
use crate::pool::Job;
use crate::simd::dispatch;

/// Partitions per square root of the rows. More are scanned sooner, and take longer to choose among.
const PARTITIONS_PER_ROOT: usize = 3;
/// Rows per partition in each round of k-means. Early rounds move far, and need few.
const ROUNDS: [usize; 4] = [12, 20, 32, 48];
/// Centres that a row's second partition is chosen among.
const RUNNERS_UP: usize = 8;
/// A second centre must be within this many times the squared distance of the first.
const FURTHEST_SECOND: f32 = 1.45;
/// Stands for no second partition.
pub const NONE: u32 = u32::MAX;

/// Per partition, its own rows, each with its second partition.
pub type Clusters = Vec<Vec<(u32, u32)>>;

/// Lloyd's algorithm on growing samples. No partition is empty.
pub fn cluster(job: &Job, store: &Store, seed: u64) -> Result<Clusters> {
    let mut pool = store.order.clone();
    pool.retain(|&row| !is_held_out(row, store.rows.len()));
    fastrand::Rng::with_seed(seed).shuffle(&mut pool);
    let count = (PARTITIONS_PER_ROOT * pool.len().isqrt()).min(pool.len() / 32);
    let alone = |rows: &[u32]| rows.iter().map(|&row| (row, NONE)).collect();
    if count < 2 {
        return Ok(store.order.chunks(store.order.len().max(1)).map(alone).collect());
    }
    let total = (ROUNDS.iter().sum::<usize>() * count + store.order.len()) as f64;
    let mut clusters: Clusters = pool[..count].chunks(1).map(alone).collect();
    for per_partition in ROUNDS {
        // From the other end than the seeds, which would each keep their own partition in place.
        let mut rows = pool[pool.len().saturating_sub(per_partition * count)..].to_vec();
        rows.sort_unstable();
        clusters = assign(job, store, &clusters, &rows, 1, total)?;
    }
    assign(job, store, &clusters, &store.order, RUNNERS_UP, total)
}

/// Puts rows with the nearest of the clusters' centres, and finds a second among the `wanted` best.
fn assign(
    job: &Job,
    store: &Store,
    clusters: &Clusters,
    rows: &[u32],
    wanted: usize,
    total: f64,
) -> Result<Clusters> {
    let centroids = Centroids::of(job, store, clusters, |square, _| square)?;
    let (space, mut homes) = (store.fitted_space(), memory::zeroed::<[u32; 2]>(rows.len())?);
    let run = ((1 << 15) / space.width() + 1).next_multiple_of(30).min(960);
    job.for_each(rows.chunks(run).zip(homes.chunks_mut(run)), |(rows, homes)| {
        let mut points = Aligned::zeroed(rows.len() * space.width())?;
        dispatch!(store.level(), simd => space.embed(simd, &store.rows, rows, &mut points));
        job.advance(rows.len() as f64 / total);
        let mut codes = Codes::with_room(rows.len(), space.dim, Precision::QUERY_BYTES)?;
        codes.extend(store.level(), points.chunks_exact(space.width()));
        let mut chooser = Chooser::default();
        centroids.for_each(job, &codes, &mut |at, scores| {
            let best = chooser.best(scores, Wanted::Best(wanted));
            homes[at] = [best[0].number, second(&centroids, best)];
        })
    })?;
    let mut clusters = vec![Vec::new(); clusters.len()];
    for (&row, &[first, second]) in rows.iter().zip(&homes) {
        clusters[first as usize].push((row, second));
    }
    let mut kept = 0..;
    let numbers: Vec<_> =
        clusters.iter().map(|rows| if rows.is_empty() { None } else { kept.next() }).collect();
    clusters.retain(|rows| !rows.is_empty());
    for (_, second) in clusters.iter_mut().flatten() {
        *second = numbers.get(*second as usize).copied().flatten().unwrap_or(NONE);
    }
    Ok(clusters)
}

/// The queries that miss a row's first centre come from the row's far side. So the second should be
/// near, and in another direction than the first (Sun and others, "SOAR", 2023).
fn second(centroids: &Centroids, best: &[Choice]) -> u32 {
    let first = best[0];
    let loss = |other: &Choice| {
        let along =
            (other.square + first.square - centroids.apart(first.number, other.number)) / 2.0;
        (other.square + along * along / first.square, other.number)
    };
    let near = best[1..]
        .iter()
        .filter(|other| first.square > 0.0 && other.square < FURTHEST_SECOND * first.square);
    near.map(loss)
        .min_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)))
        .map_or(NONE, |(_, number)| number)
}
