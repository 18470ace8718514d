//! Each form of the Euclidean filter, on rows that call for it and on every backend.

use super::oracle::{clustered, distance, index, job, lists, nearest};
use crate::algorithm::{Method, Searcher};
use crate::collect::{Answers, Effort, Goal, Search};
use crate::metric::{Kind, Native};
use crate::simd::Level;
use crate::storage::{Rows, Values};

/// Wide enough for a rotation and for a prefix, and no whole number of words.
const DIM: usize = 259;
const QUERIES: usize = 8;
const K: usize = 5;

/// Searches for the first rows among the others, before and after saving. The scan must go through
/// `filter`, give the oracle's answer and score few rows. Returns whether it rotated the rows.
fn check(kind: Kind, values: &[f64], filter: &str) -> bool {
    let (queries, rows) = values.split_at(QUERIES * DIM);
    let expected = nearest(rows, queries, DIM, K, |a, b| distance(kind, a, b));
    let [rows, queries] = [rows, queries]
        .map(|values| Rows::dense(Values::F64(values.to_vec().into()), DIM).unwrap());
    let (job, mut is_rotated) = (job(), false);
    for level in Level::available() {
        let empty = index(level, Native::new(kind, DIM, &[], &[]).unwrap(), Method::Scan, &[]);
        let store = || empty.recipe().store(&rows, None).unwrap();
        let built = Searcher::exact(&job, store(), Method::Scan, String::new()).unwrap();
        let saved = built.save();
        is_rotated = saved.has("codes.rotation");
        for Searcher { store, algorithm, .. } in
            [built, Searcher::load(&job, store(), &saved).unwrap()]
        {
            let effort = Effort::default();
            let search = Search::new(&job, &store, &queries, Goal::nearest(K), &effort);
            // As if enough queries were coming to repay a prefix.
            algorithm.adapt(&search, 1 << 20).unwrap();
            assert_eq!(algorithm.filter_name(&search), filter, "{level:?}");
            let answers = Answers::record(&job, 0..QUERIES, |sink| {
                algorithm.search(&search, 0..QUERIES, sink)
            })
            .unwrap();
            let found = answers.lists().map(|list| {
                list.iter().map(|neighbor| (neighbor.distance, neighbor.row as i64)).collect()
            });
            assert_eq!(lists(found), expected, "{kind:?} {level:?}");
            assert!(effort.scored.into_inner() < QUERIES * rows.len() / 10, "{kind:?} {level:?}");
        }
    }
    is_rotated
}

#[test]
fn even_columns_are_rounded_as_they_are() {
    let values = clustered([2000, DIM, 120], |random| random.f64());
    assert!(!check(Kind::Euclidean, &values, "bytes"));
}

#[test]
fn heavy_tails_are_rotated() {
    let values = clustered([2000, DIM, 120], |random| random.f64().powf(-0.5));
    for kind in [Kind::Euclidean, Kind::Cosine, Kind::InnerProduct] {
        assert!(check(kind, &values, "bytes"), "{kind:?}");
    }
}

#[test]
fn tight_clusters_get_shorts() {
    let values = clustered([1000, DIM, 4], |random| 0.1 * random.f64());
    check(Kind::Euclidean, &values, "shorts");
}

#[test]
fn rows_near_a_subspace_get_a_prefix() {
    let mut random = fastrand::Rng::with_seed(0);
    let mut axes: Vec<[f64; 6]> =
        (0..DIM).map(|_| std::array::from_fn(|_| random.f64() - 0.5)).collect();
    // Two large columns call for a rotation as well.
    (axes[0][0], axes[1][1]) = (20.0, 20.0);
    let mut values = Vec::new();
    for _ in 0..12_100 {
        let weights: [f64; 6] = std::array::from_fn(|_| random.f64());
        values.extend(axes.iter().map(|axes| (0..6).map(|at| axes[at] * weights[at]).sum::<f64>()));
    }
    assert!(check(Kind::Euclidean, &values, "prefix"));
}
