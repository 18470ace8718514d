//! Whole searches on every backend, against the order of operations written out in scalars.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::oracle::{distance, index, job, nearest, sum};
use crate::algorithm::Method;
use crate::collect::{Goal, Lists, gather_lists};
use crate::index::{Queries, Request};
use crate::metric::formula::{Formula, Node};
use crate::metric::{Kind, Native, Routine};
use crate::simd::Level;
use crate::storage::{Rows, Values};

const KINDS: [Kind; 6] = [
    Kind::Euclidean,
    Kind::Manhattan,
    Kind::Chebyshev,
    Kind::Cosine,
    Kind::InnerProduct,
    Kind::HammingCount,
];

fn search(
    level: Level,
    routine: impl Routine + 'static,
    method: Method,
    [rows, queries]: &[Rows; 2],
    k: usize,
) -> Lists {
    let (job, index) = (job(), index(level, routine, method, std::slice::from_ref(rows)));
    let request = Request::new(Queries::Ready(queries), Goal::nearest(k));
    gather_lists(&job, &index.search(&job, request, None).unwrap()).unwrap()
}

fn dense(values: &[f64], dim: usize, narrow: bool) -> Rows {
    let narrowed = || values.iter().map(|&value| value as f32).collect::<Vec<_>>();
    let values =
        if narrow { Values::F32(narrowed().into()) } else { Values::F64(values.to_vec().into()) };
    Rows::dense(values, dim).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn dense_rows(seed: u64, narrow: bool, kind in 0..KINDS.len(), len in 1..500usize, dim in 1..40usize, k in 1..20usize, levels in 2..2000i32, shift in 0..6i32) {
        let (mut random, kind) = (fastrand::Rng::with_seed(seed), KINDS[kind]);
        let levels = if seed % 3 == 0 { 3 } else { levels };
        let mut value = || f64::from(random.i32(0..levels) as f32 / 3.0 + (10f32.powi(shift) - 1.0));
        let [rows, queries] = [len, 13].map(|len| (0..len * dim).map(|_| value()).collect::<Vec<_>>());
        let expected = nearest(&rows, &queries, dim, k, |a, b| distance(kind, a, b));
        let methods: &[Method] = match kind {
            Kind::InnerProduct => &[Method::Scan, Method::Ivf],
            Kind::HammingCount => &[Method::Scan, Method::BallTree],
            Kind::Manhattan | Kind::Chebyshev => &[Method::Scan, Method::BallTree, Method::KdTree],
            _ => &[Method::Scan, Method::BallTree, Method::KdTree, Method::Ivf, Method::Lsh],
        };
        let data = [dense(&rows, dim, narrow), dense(&queries, dim, narrow)];
        for level in Level::available() {
            for &method in methods {
                let native = Native::new(kind, dim, &[], &[]).unwrap();
                prop_assert_eq!(&search(level, native, method, &data, k), &expected, "{:?} {:?}", level, method);
            }
        }
    }

    #[test]
    fn bits(seed: u64, len in 1..900usize, bytes in 1..40usize, k in 1..20usize) {
        let mut random = fastrand::Rng::with_seed(seed);
        let codes = [len, 8].map(|len| (0..len * bytes).map(|_| random.u8(..)).collect::<Vec<_>>());
        let [rows, queries] = codes.each_ref().map(|codes| codes.iter().map(|&byte| f64::from(byte)).collect::<Vec<_>>());
        let expected = nearest(&rows, &queries, bytes, k, |a, b| sum(a, b, |a, b| (a as u8 ^ b as u8).count_ones().into()));
        let data = codes.map(|codes| Rows::bits(codes.into(), 8 * bytes).unwrap());
        for level in Level::available() {
            let native = Native::new(Kind::HammingCount, 8 * bytes, &[], &[]).unwrap();
            prop_assert_eq!(&search(level, native, Method::Scan, &data, k), &expected);
        }
    }

    #[test]
    fn a_formula_with_a_sum_inside_a_sum(seed: u64, len in 1..200usize, dim in 1..40usize) {
        let mut random = fastrand::Rng::with_seed(seed);
        let [rows, queries] = [len, 19].map(|len| (0..len * dim).map(|_| random.f64()).collect::<Vec<_>>());
        let expected = nearest(&rows, &queries, dim, 5, |a, b| {
            let total: f64 = a.iter().sum();
            a.iter().zip(b).map(|(a, b)| (a / total - b).abs()).sum()
        });
        let columns: Vec<_> = (0..dim).map(|column| column as f64).collect();
        let steps: [(_, &[usize]); 7] = [("query", &[]), ("row", &[]), ("sum", &[0]), ("divide", &[0, 2]), ("subtract", &[3, 1]), ("absolute", &[4]), ("sum", &[5])];
        let data = [dense(&rows, dim, false), dense(&queries, dim, false)];
        for level in Level::available() {
            let node = |(name, args): (_, &[usize])| Node::new(name, args, if args.is_empty() { columns.clone() } else { Vec::new() }).unwrap();
            let formula = Formula::new(steps.map(node).into(), dim).unwrap();
            prop_assert_eq!(&search(level, formula, Method::Scan, &data, 5), &expected);
        }
    }
}

#[test]
fn a_malformed_formula_is_refused() {
    let node = |name, args: &[usize], values: &[f64]| Node::new(name, args, values.to_vec());
    assert!(node("add", &[0], &[]).is_err() && node("gamma", &[0], &[]).is_err());
    let formulas = [
        vec![],
        vec![node("sqrt", &[0], &[])],
        vec![node("row", &[], &[3.0])],
        vec![node("row", &[], &[0.0, 1.0])],
        vec![
            node("row", &[], &[0.0, 1.0]),
            node("query", &[], &[0.0, 1.0, 2.0]),
            node("add", &[0, 1], &[]),
            node("sum", &[2], &[]),
        ],
    ];
    for nodes in formulas {
        assert!(Formula::new(nodes.into_iter().map(Result::unwrap).collect(), 3).is_err());
    }
}
