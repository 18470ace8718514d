//! Approximate search by random hyperplanes. The effort is the number of candidates to score.
//!
//! A row's code is the signs of its point after random rotations. Two codes differ in a share of
//! bits that follows the angle between the points, so the nearest codes are scored exactly.

use std::ops::Range;
use std::sync::Arc;

use super::{Algorithm, Index, Method, Options, Structure, even_block};
use crate::collect::{Batch, Goal, Neighbor, Search, Sink, Store};
use crate::error::{Result, ensure};
use crate::memory::{self, Aligned};
use crate::metric::{Kind, Metric, Native, Norm, squared_length};
use crate::pool::{Job, blocks};
use crate::simd::*;
use crate::storage::{Rows, sample};

/// Bits per column. More need fewer candidates, and take longer to scan.
const BITS_PER_COLUMN: f64 = 1.5;
const LEAST_BITS: usize = 128;
const MOST_BITS: usize = 1024;
/// Sign flips and Hadamard transforms in one rotation. Three mix as well as a dense random matrix.
const MIXES: usize = 3;
/// Cycles that finding a candidate takes, besides reading its row.
const CYCLES_PER_CANDIDATE: f64 = 900.0;

struct Hyperplanes {
    bits: usize,
    /// Columns after lifting and padding: a power of two.
    size: usize,
    signs: Vec<f64>,
    /// The radius of the sphere that points are lifted onto.
    radius: f64,
}

impl Hyperplanes {
    fn new(store: &Store, bits: usize, seed: u64) -> Result<Self> {
        let space = store.fitted_space();
        let size = (space.dim + 1).next_power_of_two().max(64);
        let mut random = fastrand::Rng::with_seed(seed);
        let signs =
            (0..bits.div_ceil(size) * MIXES * size).map(|_| if random.bool() { 1.0 } else { -1.0 });
        let (mut point, mut squares) = (Aligned::zeroed(space.width())?, Vec::new());
        dispatch!(store.level(), simd => for slot in sample(store.order.len(), 101) {
            space.embed(simd, &store.rows, &store.order[slot..=slot], &mut point);
            squares.push(squared_length(simd, &point));
        });
        Ok(Self {
            bits,
            size,
            signs: memory::collect(signs)?,
            radius: math::median(squares).sqrt().max(1e-6),
        })
    }

    /// The codes of a run of rows or queries.
    fn encode(&self, store: &Store, rows: &Rows, run: Range<usize>, codes: &mut [u8]) -> Result {
        let space = store.fitted_space();
        let (mut point, mut values) = (Aligned::zeroed(self.size)?, Aligned::zeroed(self.size)?);
        dispatch!(store.level(), simd => for (row, code) in run.zip(codes.chunks_exact_mut(self.bits / 8)) {
            point[space.dim] = 0.0;
            space.embed(simd, rows, &[row as u32], &mut point);
            // Angles ignore length. A stereographic lift onto a sphere turns length into angle, and
            // keeps the shape of every small neighbourhood.
            point[space.dim] = (squared_length(simd, &point) / self.radius - self.radius) / 2.0;
            for (code, signs) in code.chunks_mut(self.size / 8).zip(self.signs.chunks_exact(MIXES * self.size)) {
                values.copy_from_slice(&point);
                for signs in signs.chunks_exact(self.size) {
                    mix(simd, &mut values, signs);
                }
                for (byte, values) in code.iter_mut().zip(values.chunks_exact(8)) {
                    *byte = load(simd, values).simd_gt(0.0).to_bitmask() as u8;
                }
            }
        });
        Ok(())
    }
}

/// Flips signs, and takes the Walsh-Hadamard transform, up to a permutation.
#[inline(always)]
fn mix<S: Backend>(simd: S, values: &mut [f64], signs: &[f64]) {
    for (values, signs) in values.chunks_exact_mut(16).zip(signs.chunks_exact(16)) {
        let (mut a, mut b) = (
            load(simd, values) * load(simd, signs),
            load(simd, &values[8..]) * load(simd, &signs[8..]),
        );
        for _ in 0..4 {
            let (even, odd) = a.deinterleave(b);
            (a, b) = (even + odd, even - odd);
        }
        a.store_slice(&mut values[..8]);
        b.store_slice(&mut values[8..]);
    }
    for half in (4..values.len().ilog2()).map(|stage| 1 << stage) {
        for block in values.chunks_exact_mut(2 * half) {
            let (low, high) = block.split_at_mut(half);
            for (low, high) in low.chunks_exact_mut(8).zip(high.chunks_exact_mut(8)) {
                let (a, b) = (load(simd, low), load(simd, high));
                (a + b).store_slice(low);
                (a - b).store_slice(high);
            }
        }
    }
}

pub struct Lsh {
    planes: Hyperplanes,
    seed: u32,
    /// A scan of every row's code, by Hamming distance.
    codes: Index,
}

impl Lsh {
    /// The store must not group its rows: the scan of their codes does that.
    pub fn new(job: &Job, store: &mut Store, seed: u64, saved: Option<Structure>) -> Result<Self> {
        let euclidean = store.geometry().is_some_and(|geometry| geometry.norm == Norm::L2);
        ensure!(
            euclidean && !store.rows.is_sparse() && !store.is_grouped(),
            "hyperplanes need dense rows and a Euclidean metric"
        );
        store.fit_space::<f32>(job, true)?;
        let bits = ((BITS_PER_COLUMN * store.rows.dim() as f64) as usize)
            .next_multiple_of(64)
            .clamp(LEAST_BITS, MOST_BITS);
        let sizes = saved.map_or(vec![bits as u32, seed as u32], |saved| saved.sizes);
        ensure!(
            sizes.len() == 2 && sizes[0].is_multiple_of(64) && (64..=1 << 16).contains(&sizes[0]),
            "the saved codes have a wrong size"
        );
        let (bits, seed, len) = (sizes[0] as usize, sizes[1], store.rows.len());
        let planes = Hyperplanes::new(store, bits, seed.into())?;
        let (mut codes, run) = (memory::zeroed(len * bits / 8)?, (1 << 18) / planes.size + 1);
        job.for_each(blocks(0..len, run).zip(codes.chunks_mut(run * bits / 8)), |(run, codes)| {
            job.advance(run.len() as f64 / len as f64);
            planes.encode(store, &store.rows, run, codes)
        })?;
        let routine = Box::new(Native::new(Kind::HammingCount, bits, &[], &[])?);
        let hamming =
            Metric { name: "hamming_count".into(), routine, tolerance: 0.0, level: store.level() };
        let codes = Index::new(
            job,
            Rows::bits(Arc::new(codes), bits)?,
            hamming.into(),
            Method::Scan,
            None,
        )?;
        Ok(Self { planes, seed, codes })
    }

    fn cycles_per_row(&self) -> f64 {
        self.planes.bits as f64 / 640.0
    }
}

impl Algorithm for Lsh {
    fn block(&self, search: &Search) -> usize {
        let most = Batch::most_queries(search, 16).min(384);
        even_block(search, self.cycles_per_row() * search.store.rows.len() as f64, most)
    }

    fn search(&self, search: &Search, queries: Range<usize>, sink: &mut dyn Sink) -> Result {
        let Search { job, store, goal, eligible, .. } = search;
        let mut codes = memory::zeroed(queries.len() * self.planes.bits / 8)?;
        self.planes.encode(store, search.queries, queries.clone(), &mut codes)?;
        let codes = Rows::bits(Arc::new(codes), self.planes.bits)?;
        let wanted = |q: usize| {
            search.effort(queries.start + q).max(goal.k.unwrap_or(usize::MAX)).min(store.rows.len())
        };
        let (mask, exclude) = eligible.restrictions(queries.clone());
        let nearest = Goal::nearest((0..queries.len()).map(wanted).fold(1, usize::max));
        let candidates =
            self.codes.search(job, &codes, nearest, Options { mask, exclude, efforts: &[] })?;
        let mut batch = Batch::new(search);
        candidates.algorithm.search(
            &candidates.search,
            0..queries.len(),
            &mut |q: usize, near: &[Neighbor], _| {
                let rows = near.iter().take(wanted(q)).map(|neighbor| neighbor.row as u32);
                batch.start(std::iter::once((queries.start + q) as u32))?;
                batch.offer_rows(0, rows.filter(|row| store.blanks.binary_search(row).is_err()));
                batch.finish(true, sink)
            },
        )
    }

    fn structure(&self, _: &Store) -> Structure {
        Structure { sizes: vec![self.planes.bits as u32, self.seed], ..Structure::default() }
    }

    fn most_effort(&self, store: &Store) -> usize {
        let dim = store.rows.dim() as f64;
        let saved = ((dim + 16.0) / 128.0 - self.cycles_per_row()) * store.rows.len() as f64;
        (saved / (CYCLES_PER_CANDIDATE + dim)) as usize
    }
}
