//! Distances with the order of operations written out in scalars, and what the tests build from.

use crate::algorithm::Method;
use crate::collect::Lists;
use crate::index::{Records, Snapshot, Update};
use crate::metric::{Kind, Metric, Routine};
use crate::plan::Recipe;
use crate::pool::Job;
use crate::simd::Level;
use crate::storage::{Ids, Rows};

pub fn sum(a: &[f64], b: &[f64], term: impl Fn(f64, f64) -> f64) -> f64 {
    let mut s = [0.0; 8];
    (0..a.len()).for_each(|column| s[column % 8] += term(a[column], b[column]));
    ((s[0] + s[1]) + (s[2] + s[3])) + ((s[4] + s[5]) + (s[6] + s[7]))
}

pub fn distance(kind: Kind, a: &[f64], b: &[f64]) -> f64 {
    let dot = |a, b| sum(a, b, |a, b| a * b);
    match kind {
        Kind::Euclidean => sum(a, b, |a, b| (a - b) * (a - b)).sqrt(),
        Kind::Manhattan => sum(a, b, |a, b| (a - b).abs()),
        Kind::Chebyshev => a.iter().zip(b).fold(0.0, |gap, (a, b)| (a - b).abs().max(gap)),
        Kind::Cosine if dot(a, a) * dot(b, b) == 0.0 => 1.0,
        Kind::Cosine => (1.0 - dot(a, b) / (dot(a, a) * dot(b, b)).sqrt()).clamp(0.0, 2.0),
        Kind::InnerProduct => 0.0 - dot(a, b),
        _ => sum(a, b, |a, b| f64::from(a != b)),
    }
}

/// Each query's distances and ids, which are in order, as a search returns them.
pub fn lists(each: impl Iterator<Item = Vec<(f64, i64)>>) -> Lists {
    let mut lists = Lists { offsets: vec![0], distances: Vec::new(), ids: Vec::new() };
    for neighbors in each {
        lists.distances.extend(neighbors.iter().map(|neighbor| neighbor.0));
        lists.ids.extend(neighbors.iter().map(|neighbor| neighbor.1));
        lists.offsets.push(lists.ids.len() as i64);
    }
    lists
}

/// Each query's `k` nearest rows, from all of its distances.
pub fn nearest(
    rows: &[f64],
    queries: &[f64],
    dim: usize,
    k: usize,
    distance: impl Fn(&[f64], &[f64]) -> f64,
) -> Lists {
    lists(queries.chunks(dim).map(|query| {
        let mut all: Vec<_> = rows.chunks(dim).map(|row| distance(query, row)).zip(0..).collect();
        all.sort_by(|a, b| a.0.total_cmp(&b.0));
        all.truncate(k);
        all
    }))
}

pub fn job() -> Job<'static> {
    Job::new(2, &|_| Ok(()))
}

/// `count` rows of `dim` columns around `clusters` centres. `noise` gives each value's offset.
pub fn clustered(
    [count, dim, clusters]: [usize; 3],
    mut noise: impl FnMut(&mut fastrand::Rng) -> f64,
) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(0);
    let centres: Vec<_> = (0..clusters * dim).map(|_| f64::from(random.u8(..4))).collect();
    let mut values = Vec::with_capacity(count * dim);
    for _ in 0..count {
        let centre = &centres[random.usize(..clusters) * dim..][..dim];
        values.extend(centre.iter().map(|value| value + noise(&mut random)));
    }
    values
}

/// An index of some batches of rows, with each built as it is added.
pub fn index(
    level: Level,
    routine: impl Routine + 'static,
    method: Method,
    batches: &[Rows],
) -> Snapshot {
    let metric =
        Metric { name: "test".into(), routine: Box::new(routine), tolerance: 1e-12, level };
    let (metric, method) = (metric.into(), Some(method));
    let recipe =
        Recipe { metric, label: "test".into(), triangle: true, method, seed: 0, calibration: None };
    let (mut index, mut issued) = (Snapshot::empty(recipe), 0);
    for rows in batches {
        let ids = Ids::Consecutive(issued..issued + rows.len() as u64);
        let added =
            Records { rows: rows.clone(), transformed: None, ids, keys: None, groups: None };
        let update = Update { added: Some(added), eager: true, ..Update::default() };
        index = index.updated(&job(), update).unwrap();
        issued += rows.len() as u64;
    }
    index
}
