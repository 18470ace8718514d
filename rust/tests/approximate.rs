//! The approximate searchers, through a request: their recall, and one answer on every backend.

use std::sync::Mutex;

use super::oracle::{clustered, distance, index, job};
use crate::algorithm::Method;
use crate::collect::{Goal, gather_lists};
use crate::index::{Queries, Request};
use crate::metric::{Kind, Native};
use crate::simd::Level;
use crate::storage::{Rows, Values};

const ROWS: usize = 20_000;
const QUERIES: usize = 50;
const K: usize = 10;
const RECALL: f64 = 0.9;

/// Searches rows of whole numbers, which `stored` converts, with and without a mask.
fn check(method: Method, kind: Kind, dim: usize, stored: fn(&[f64]) -> Values) {
    let mut values = clustered([QUERIES + ROWS, dim, 500], |random| random.f64());
    values.iter_mut().for_each(|value| *value = (25.0 * *value).round() - 50.0);
    let (queries, rows) = values.split_at(QUERIES * dim);
    let distances: Vec<Vec<_>> = queries
        .chunks(dim)
        .map(|query| rows.chunks(dim).map(|row| distance(kind, query, row)).collect())
        .collect();
    let [rows, queries] = [rows, queries].map(|values| Rows::dense(stored(values), dim).unwrap());
    let most: Vec<_> = (0..ROWS).map(|id| u8::from(id % 5 != 0)).collect();

    let answers = Level::available().into_iter().map(|level| {
        let native = Native::new(kind, dim, &[], &[]).unwrap();
        let (job, index) = (job(), index(level, native, method, std::slice::from_ref(&rows)));
        [None, Some(&most[..])].map(|allow| {
            let exact = Request::new(Queries::Ready(&queries), Goal::nearest(K));
            let (request, trace) = (Request { allow, recall: RECALL, ..exact }, Mutex::default());
            let found =
                gather_lists(&job, &index.search(&job, request, Some(&trace)).unwrap()).unwrap();
            let step = trace.into_inner().unwrap().remove(0);
            assert_eq!(step.algorithm, method.name(), "{level:?}");
            assert_eq!(found.ids.len(), QUERIES * K);

            let is_allowed = |id: usize| allow.is_none_or(|allow| allow[id] != 0);
            let mut hits = 0;
            for (query, distances) in distances.iter().enumerate() {
                let mut all: Vec<_> =
                    (0..ROWS).filter(|&id| is_allowed(id)).map(|id| distances[id]).collect();
                let kth = *all.select_nth_unstable_by(K - 1, f64::total_cmp).1;
                for at in query * K..(query + 1) * K {
                    let id = found.ids[at] as usize;
                    assert!(is_allowed(id) && found.distances[at] == distances[id], "{level:?}");
                    hits += usize::from(distances[id] <= kth);
                }
            }
            assert!(hits as f64 >= RECALL * (QUERIES * K) as f64, "{hits} hits on {level:?}");
            found
        })
    });
    let answers: Vec<_> = answers.collect();
    assert!(answers.iter().all(|answer| *answer == answers[0]));
}

fn floats(values: &[f64]) -> Values {
    Values::F32(values.iter().map(|&value| value as f32).collect::<Vec<_>>().into())
}

fn bytes(values: &[f64]) -> Values {
    Values::I8(values.iter().map(|&value| value as i8).collect::<Vec<_>>().into())
}

#[test]
fn quantized_partitions() {
    check(Method::Ivf, Kind::Euclidean, 70, floats);
}

#[test]
fn quantized_partitions_of_bytes_by_product() {
    check(Method::Ivf, Kind::InnerProduct, 70, bytes);
}

#[test]
fn partitions_around_medoids() {
    check(Method::Ivf, Kind::Manhattan, 70, bytes);
}

#[test]
fn signs_without_partitions() {
    check(Method::Lsh, Kind::Cosine, 250, floats);
}
