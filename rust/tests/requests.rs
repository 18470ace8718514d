//! Every part of a request, on rows of every stored type, after updates.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::oracle::{distance, index, job, lists};
use crate::algorithm::Method;
use crate::collect::{Goal, Ragged, fill_counts, gather_lists};
use crate::index::{Queries, Removal, Request, Update};
use crate::metric::{Kind, Native};
use crate::simd::Level;
use crate::storage::{Bf16, Columns, F16, Rows, Values};

const KINDS: [Kind; 4] = [Kind::Euclidean, Kind::Manhattan, Kind::Cosine, Kind::InnerProduct];
/// The numbers 0 to 3 as half-precision floats.
const HALVES: [u16; 4] = [0, 0x3c00, 0x4000, 0x4200];
const QUERIES: usize = 11;

/// Whole numbers from 0 to 3, as one of the six stored types.
fn stored(values: &[f64], type_number: usize) -> Values {
    fn each<T>(values: &[f64], convert: impl Fn(f64) -> T) -> Vec<T> {
        values.iter().copied().map(convert).collect()
    }
    match type_number {
        0 => Values::U8(each(values, |value| value as u8).into()),
        1 => Values::I8(each(values, |value| value as i8).into()),
        2 => Values::F16(each(values, |value| F16(HALVES[value as usize])).into()),
        3 => {
            Values::Bf16(each(values, |value| Bf16(((value as f32).to_bits() >> 16) as u16)).into())
        }
        4 => Values::F32(each(values, |value| value as f32).into()),
        _ => Values::F64(values.to_vec().into()),
    }
}

fn sparse(values: &[f64], dim: usize) -> Rows {
    let (mut starts, mut columns, mut entries) = (vec![0], Vec::new(), Vec::new());
    for row in values.chunks(dim) {
        for (&value, column) in row.iter().zip(0..).filter(|entry| *entry.0 != 0.0) {
            columns.push(column);
            entries.push(value);
        }
        starts.push(entries.len() as i64);
    }
    let (starts, columns) = (Columns::I64(starts.into()), Columns::I32(columns.into()));
    Rows::sparse(starts, columns, Values::F64(entries.into()), dim).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 80, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..ProptestConfig::default() })]

    /// The values are few, so many distances tie, and each radius is some row's distance.
    #[test]
    fn masks_radii_and_ties(
        seed: u64,
        kind in 0..KINDS.len(),
        type_number in proptest::option::weighted(0.7, 0..6usize),
        len in 40..700usize,
        dim in 1..24usize,
        k in proptest::option::of(1..20usize),
        ties: bool,
        share in proptest::option::of(0.0..1.0f64),
    ) {
        let (mut random, kind) = (fastrand::Rng::with_seed(seed), KINDS[kind]);
        let mut value = || f64::from(random.u8(..6).saturating_sub(2));
        let [rows, queries] = [len, QUERIES].map(|len| (0..len * dim).map(|_| value()).collect::<Vec<_>>());
        let removed: Vec<_> = (0..len as i64).filter(|_| random.u8(..10) == 0).collect();
        let allow = share.map(|share| (0..len).map(|_| u8::from(random.f64() < share)).collect::<Vec<_>>());
        let excluded: Vec<_> = (0..2 * QUERIES).map(|_| random.i64(0..len as i64)).collect();
        let offsets: Vec<_> = (0..=QUERIES as i64).map(|query| 2 * query).collect();
        let radii: Vec<_> = queries.chunks(dim).map(|query| distance(kind, query, &rows[random.usize(..len) * dim..][..dim])).collect();

        let expected = |k: Option<usize>| lists(queries.chunks(dim).enumerate().map(|(number, query)| {
            let mut all: Vec<_> = rows.chunks(dim).map(|row| distance(kind, query, row)).zip(0..).collect();
            all.retain(|&(distance, id)| {
                distance <= radii[number]
                    && !removed.contains(&id)
                    && !excluded[2 * number..][..2].contains(&id)
                    && allow.as_ref().is_none_or(|allow| allow[id as usize] != 0)
            });
            all.sort_by(|a, b| a.0.total_cmp(&b.0));
            if let Some(k) = k.filter(|&k| k < all.len()) {
                let last = all[k - 1].0;
                all.truncate(if ties { all.partition_point(|next| next.0 <= last) } else { k });
            }
            all
        }));
        let (nearest, within) = (expected(k), expected(None).offsets);
        let counts: Vec<_> = within.windows(2).map(|ends| ends[1] - ends[0]).collect();

        // Without a stored type, the rows are sparse.
        let convert = |values: &[f64]| match type_number {
            Some(number) => Rows::dense(stored(values, number), dim).unwrap(),
            None => sparse(values, dim),
        };
        let (first, second) = rows.split_at((len - len / 10) * dim);
        let (batches, queries, job) = ([convert(first), convert(second)], convert(&queries), job());
        let methods: &[Method] = match (type_number, kind) {
            (None, _) | (_, Kind::InnerProduct) => &[Method::Scan],
            _ => &[Method::Scan, Method::KdTree, Method::BallTree],
        };
        for level in Level::available() {
            for &method in methods {
                let index = index(level, Native::new(kind, dim, &[], &[]).unwrap(), method, &batches);
                let index = index.updated(&job, Update { removal: Removal::Ids(&removed), ..Update::default() }).unwrap();
                let search = |goal| {
                    let exclude = Some(Ragged::new(&offsets, &excluded, QUERIES).unwrap());
                    let request = Request { allow: allow.as_deref(), exclude, ..Request::new(Queries::Ready(&queries), goal) };
                    index.search(&job, request, None).unwrap()
                };
                let goal = Goal { radii: &radii, ..Goal::default() };
                let found = gather_lists(&job, &search(Goal { k, ties, ..goal })).unwrap();
                prop_assert_eq!(&found, &nearest, "{:?} {:?}", level, method);
                let mut counted = vec![0; QUERIES];
                fill_counts(&search(Goal { counting: true, ..goal }), &mut counted).unwrap();
                prop_assert_eq!(&counted, &counts, "{:?} {:?}", level, method);
            }
        }
    }
}
