//! The exact byte filter for Manhattan, Chebyshev and Hamming distances.
//!
//! Rows and queries are rounded to one grid, of 256 levels in each column, so that the norm between
//! two codes is integer arithmetic on bytes. A point's *error* is the norm of what it lost to that
//! rounding. By the triangle inequality, the true norm is within both errors of the codes' norm.
//!
//! A value beyond the grid is clamped to it. That only shortens distances, so the grid can be fine
//! where most values are. The upper limit adds back the norm of what was cut off, the point's
//! *excess*. Manhattan sums its columns, so its lower limit gains the difference in excess too.
//!
//! For Hamming, a value that is a byte is its own code, and any other is hashed to one. Equal
//! values get equal codes, so unequal codes are a lower limit. The excess counts the hashed values.

use super::sieve::Sieve;
use super::{Filter, Pass, for_points, slots_per_task};
use crate::collect::{Batch, Store};
use crate::error::Result;
use crate::kernel::{ByteGap, ByteMismatch, ByteOverlap, Kernel, Strips};
use crate::memory;
use crate::metric::{Norm, Space};
use crate::pool::Job;
use crate::simd::*;
use crate::storage::Archive;
use crate::storage::sample;

/// The test runs in `f32`. This share of each of its terms covers their rounding.
const MARGIN: f64 = 1.0 / (1 << 20) as f64;
/// Rows that the grid is fitted to.
const SAMPLE: usize = 256;
/// Grids to try, each `sqrt(2)` times as fine as the last.
const TRIALS: usize = 16;
/// The widest range that a grid covers. Typical points reach about one, so more is an outlier's.
const WIDEST_SPAN: f64 = 64.0;

struct Grid {
    norm: Norm,
    /// Where each column's levels start.
    origin: Vec<f64>,
    step: f64,
}

/// What is known of a point on the grid, in steps.
#[derive(Clone, Copy)]
struct Placed {
    error: f64,
    excess: f64,
    /// For Manhattan, the sum of the codes; otherwise zero.
    total: f64,
}

impl Grid {
    /// The grid that loses least on a sample.
    fn fit<S: Backend>(simd: S, store: &Store, space: &Space) -> Result<Self> {
        let (norm, width) = (space.geometry.norm, space.width());
        let mut best = (f64::INFINITY, Self { norm, origin: memory::zeroed(width)?, step: 1.0 });
        if norm == Norm::Mismatch {
            return Ok(best.1);
        }
        let count = SAMPLE.min(store.order.len() / TRIALS + 8).min((1 << 22) / width + 2);
        let picks: Vec<_> =
            sample(store.order.len(), count).into_iter().map(|slot| store.order[slot]).collect();
        let (mut points, mut code) =
            (memory::zeroed(picks.len() * width)?, memory::zeroed(width / 4)?);
        space.embed(simd, &store.rows, &picks, &mut points);
        let range = |column: usize| {
            points[column..]
                .iter()
                .step_by(width)
                .fold((0.0, 0.0), |(low, high), &x| (x.min(low), x.max(high)))
        };
        let ranges: Vec<(f64, f64)> = (0..width).map(range).collect();
        let mut span =
            ranges.iter().fold(1e-3, |span, (low, high)| (high - low).max(span)).min(WIDEST_SPAN);
        for _ in 0..TRIALS {
            // Anchored at a column's least value where it can be: that is often its commonest.
            let origin =
                ranges.iter().map(|&(low, high)| (-span / 2.0).min(high - span).max(low)).collect();
            let grid = Self { norm, origin, step: span / 255.0 };
            let mut loss = 0.0;
            for point in points.chunks_exact(width) {
                let placed = grid.place(simd, point, &mut code);
                // The root keeps a few outliers from outweighing the typical points.
                loss += ((placed.error + placed.excess) * grid.step + 1e-6).sqrt();
            }
            if loss < best.0 {
                best = (loss, grid);
            }
            span /= std::f64::consts::SQRT_2;
        }
        Ok(best.1)
    }

    /// Writes a point's code.
    #[simd]
    fn place<S: Backend>(&self, simd: S, point: &[f64], codes: &mut [i32]) -> Placed {
        let (zero, one) = (splat(simd, 0f64), splat(simd, 1f64));
        let (mut error, mut excess, mut total) = (zero, zero, zero);
        for ((values, origin), codes) in
            point.chunks_exact(8).zip(self.origin.chunks_exact(8)).zip(codes.chunks_exact_mut(2))
        {
            let level = (load(simd, values) - load(simd, origin)) * (1.0 / self.step);
            let clamped = level.max(0.0).min(255.0);
            let mut biased = clamped + math::ROUNDER;
            let whole = biased - math::ROUNDER;
            let (lost, cut) = ((clamped - whole).abs(), (level - clamped).abs());
            match self.norm {
                Norm::L1 => (error, excess, total) = (error + lost, excess + cut, total + whole),
                Norm::Max => (error, excess) = (error.max(lost), excess.max(cut)),
                _ => {
                    // A multiplicative hash of the value's bits. Adding zero turns -0 into 0.
                    let bits = (level + 0.0).to_bits();
                    let hash =
                        f64x8::from_bits(((bits ^ bits >> 32) * 0x9e37_79b9_7f4a_7c15) >> 56);
                    biased = level.simd_eq(whole).select(biased, hash);
                    excess += level.simd_eq(whole).select(zero, one);
                }
            }
            codes.copy_from_slice(&math::low_bytes(biased));
        }
        let (error, excess) = match self.norm {
            Norm::Max => (error.reduce_max(), excess.reduce_max()),
            _ => (error.reduce_sum(), excess.reduce_sum()),
        };
        let total = total.reduce_sum();
        // The constant covers the rounding of levels, and of a test on sums without a total.
        let floor = if self.norm == Norm::L1 { point.len() } else { 256 + point.len() } as f64;
        Placed { error: error + MARGIN * (error + total + excess + floor), excess, total }
    }
}

/// The words of `ByteGrid::terms`.
const BASE: usize = 0;
const EXCESS: usize = 1;
const ERROR: usize = 2;
const TERMS: usize = 3;

pub struct ByteGrid {
    grid: Grid,
    codes: Strips<i32>,
    /// Per slot: the total less the error, the excess, and the error.
    terms: Strips<f32>,
}

impl ByteGrid {
    pub fn build(job: &Job, store: &Store, space: &Space) -> Result<Self> {
        let (len, words) = (store.order.len(), space.dim.div_ceil(4));
        if let Some(saved) = &store.codes {
            let mut origin = saved.sized::<f64>("grid", space.width() + 1)?.to_vec();
            let grid =
                Grid { norm: space.geometry.norm, step: origin.remove(space.width()), origin };
            let (codes, terms) = (
                Strips::load(saved, "levels", len, words)?,
                Strips::load(saved, "terms", len, TERMS)?,
            );
            return Ok(Self { grid, codes, terms });
        }
        let grid = dispatch!(store.level(), simd => Grid::fit(simd, store, space))?;
        let (mut codes, mut terms) =
            (Strips::kept(job, len, words)?, Strips::kept(job, len, TERMS)?);
        let run = slots_per_task(space.width());
        let tasks = store.order.chunks(run).zip(codes.runs_mut(run).zip(terms.runs_mut(run)));
        job.for_each(tasks, |(rows, (codes, terms))| {
            let mut code = memory::zeroed(space.width() / 4)?;
            dispatch!(store.level(), simd => for_points(simd, store, space, rows, i32::LANES, #[inline(always)] |slot, point| {
                let Placed { error, excess, total } = grid.place(simd, point, &mut code);
                Strips::put(codes, slot, code[..words].iter().copied());
                Strips::put(terms, slot, [total - error, excess, error].into_iter().map(|term| term as f32));
            }))
        })?;
        Ok(Self { grid, codes, terms })
    }

    fn sieve<'a, K: GridKernel + 'a>(
        &'a self,
        kernel: K,
        batch: &Batch,
    ) -> Result<Box<dyn Pass + 'a>> {
        let stride = self.grid.origin.len() / 4;
        let (mut codes, mut placed) = (memory::zeroed(batch.len() * stride)?, Vec::new());
        for (point, code) in batch.points().zip(codes.chunks_exact_mut(stride)) {
            placed.push(
                dispatch!(batch.search.store.level(), simd => self.grid.place(simd, point, code)),
            );
        }
        Ok(Box::new(GridSieve { rows: self, stride, codes, placed, kernel }))
    }
}

impl Filter for ByteGrid {
    fn save(&self, archive: &mut Archive) {
        let Grid { origin, step, .. } = &self.grid;
        archive.put("grid", [&origin[..], &[*step]].concat());
        self.codes.save(archive, "levels");
        self.terms.save(archive, "terms");
    }

    fn name(&self) -> &'static str {
        "grid"
    }

    fn begin<'a>(&'a self, batch: &Batch) -> Result<Box<dyn Pass + 'a>> {
        match self.grid.norm {
            Norm::L1 => self.sieve(ByteOverlap, batch),
            Norm::Max => self.sieve(ByteGap, batch),
            _ => self.sieve(ByteMismatch, batch),
        }
    }

    fn cost(&self, _: &Store) -> f64 {
        (self.codes.words() + 4) as f64 / 20.0
    }
}

/// A kernel whose sum gives the norm between two codes. [`GridKernel::norm`] converts one sum and
/// [`GridKernel::norms`] a vector of them; both points' totals are then still to be added.
trait GridKernel: Kernel<Word = i32> {
    /// Whether a difference in excess adds to the norm, as it does when columns are summed.
    const ADDS_EXCESS: bool = false;

    #[inline(always)]
    fn norms<S: Simd>(sums: i32x16<S>) -> i32x16<S> {
        sums
    }

    #[inline(always)]
    fn norm(sum: i32) -> i32 {
        sum
    }
}

impl GridKernel for ByteMismatch {}

impl GridKernel for ByteOverlap {
    const ADDS_EXCESS: bool = true;

    #[inline(always)]
    fn norms<S: Simd>(sums: i32x16<S>) -> i32x16<S> {
        -(sums + sums)
    }

    #[inline(always)]
    fn norm(sum: i32) -> i32 {
        -2 * sum
    }
}

impl GridKernel for ByteGap {
    #[inline(always)]
    fn norms<S: Simd>(mut sums: i32x16<S>) -> i32x16<S> {
        for shift in [16, 8] {
            sums = sums.bitcast::<u8x64<S>>().max((sums >> shift).bitcast::<u8x64<S>>()).bitcast();
        }
        sums & 0xff
    }

    #[inline(always)]
    fn norm(sum: i32) -> i32 {
        sum.to_ne_bytes().into_iter().fold(0, u8::max).into()
    }
}

struct GridSieve<'a, K> {
    rows: &'a ByteGrid,
    stride: usize,
    codes: Vec<i32>,
    placed: Vec<Placed>,
    kernel: K,
}

impl<K: GridKernel> Sieve for GridSieve<'_, K> {
    type Kernel = K;
    type Score = f32;
    /// The query's excess.
    type Factors = f32;

    #[inline(always)]
    fn kernel(&self) -> K {
        self.kernel
    }

    #[inline(always)]
    fn strips(&self) -> &Strips<i32> {
        &self.rows.codes
    }

    #[inline(always)]
    fn query(&self, q: usize) -> (&[i32], i32) {
        (&self.codes[q * self.stride..][..self.rows.codes.words()], 0)
    }

    #[inline(always)]
    fn threshold(&self, q: usize, bound: f64) -> (f32, f32) {
        let query = &self.placed[q];
        (
            query.excess as f32,
            (bound * (1.0 + MARGIN) / self.rows.grid.step + query.error - query.total) as f32,
        )
    }

    #[inline(always)]
    fn scores<S: Backend>(&self, sums: i32x16<S>, slot: usize, &query_excess: &f32) -> f32x16<S> {
        let [base, excess] = self.rows.terms.vectors(sums.simd, slot);
        let scores = K::norms(sums).to_float::<f32x16<S>>() + base;
        if K::ADDS_EXCESS { scores + (excess - query_excess).abs() } else { scores }
    }

    #[inline(always)]
    fn limits<S: Backend>(&self, _: S, sum: i32, slot: usize, q: usize) -> (f64, f64) {
        let (query, term) = (&self.placed[q], |word| f64::from(self.rows.terms.get(slot, word)));
        let least = f64::from(K::norm(sum)) + term(BASE) + query.total - query.error;
        let lower =
            if K::ADDS_EXCESS { least + (term(EXCESS) - query.excess).abs() } else { least };
        let upper = least + 2.0 * (term(ERROR) + query.error) + term(EXCESS) + query.excess;
        (lower * self.rows.grid.step, upper * self.rows.grid.step)
    }
}
