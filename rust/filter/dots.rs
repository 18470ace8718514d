//! The exact byte filter for Euclidean norms and dot products.
//!
//! Each point `x` is rounded to bytes with its own scale, giving `x'`, and the length `e` of what
//! was lost is kept. Byte dot products are exact and four times as fast as float ones, and
//!
//! ```text
//! | |q - r| - |q' - r'| | <= e_q + e_r          | q.r - q'.r' | <= |q'| e_r + e_q |r|
//! ```
//!
//! So a row may be within a Euclidean `bound` only if `|q' - r'| <= reach + e_r`, where `reach` is
//! `bound + e_q`. Squaring that, with `dot` for the dot product of the bytes, gives
//!
//! ```text
//! (|r'|^2 - e_r^2)  -  2 reach e_r  -  2 scale_q scale_r dot  <=  reach^2 - |q'|^2
//! ```
//!
//! The first term is the row's *base*, which is stored. The left side is the sieve's score, three
//! float operations on a vector of sums, and the right side is its threshold. The test for dot
//! products takes the same form.
//!
//! A point's scale follows its largest value, so a few large values make the rest coarse. Wide
//! points with such tails are rotated first, which changes no distance and evens out their columns.
//! Where bytes are still too coarse, 16-bit codes take their place.

use super::codes::{Codes, MARGIN, Precision, Rounded};
use super::rotation::{Rotation, Rotator};
use super::sieve::Sieve;
use super::{Filter, Pass, for_points, slots_per_task};
use crate::collect::{Batch, Store};
use crate::costs::{LEAST_ROTATED_COLUMNS, LEAST_ROTATED_PEAK};
use crate::error::Result;
use crate::kernel::{Kernel, STRIP, ShortDot, Strips, with_byte_dot};
use crate::memory;
use crate::metric::{Norm, largest, squared_length};
use crate::pool::Job;
use crate::simd::*;
use crate::storage::{Archive, sample};

/// Bounds are cut to this, which every norm of clamped points is below, to avoid overflow.
const WIDEST_BOUND: f64 = 1e18;

/// Rows that show whether a rotation pays.
const PEAK_SAMPLE: usize = 15;

/// The words of `Dots::terms`.
const SCALE: usize = 0;
const ERROR: usize = 1;
const BASE: usize = 2;
/// The sum of the squared codes, as the bits of an `i32`.
const SQUARES: usize = 3;
const TERMS: usize = 4;

/// The rows' codes, and for each row the terms of the test.
pub struct Dots {
    pub codes: Strips<i32>,
    terms: Strips<f32>,
    pub precision: Precision,
    /// What points go through before they are rounded, if anything.
    rotation: Option<Rotation>,
    /// Columns of a point that is rounded.
    dim: usize,
    norm: Norm,
}

impl Dots {
    /// For the first `len` slots of the store.
    pub fn build(job: &Job, store: &Store, len: usize, precision: Precision) -> Result<Self> {
        let (space, order) = (store.fitted_space(), &store.order[..len]);
        let rotation = (precision != Precision::Shorts && has_heavy_tails(store)?)
            .then(|| Rotation::new(space.dim, &mut fastrand::Rng::with_seed(0)))
            .transpose()?;
        let dim = rotation.as_ref().map_or(space.dim, |rotation| rotation.dim);
        let fill = |rows: &[u32], writer: &mut Writer| {
            let mut rotator = Rotator::new(rotation.as_ref())?;
            dispatch!(store.level(), simd => for_points(simd, store, space, rows, STRIP, #[inline(always)] |slot, point| {
                let (point, error) = rotator.apply(simd, point);
                writer.put(simd, slot, point, error);
            }))
        };
        let dots = Self::encode(job, order, dim, space.geometry.norm, precision, fill)?;
        Ok(Self { rotation, ..dots })
    }

    pub fn load(store: &Store, saved: &Archive) -> Result<Self> {
        let (space, len) = (store.fitted_space(), store.order.len());
        let (name, precision) = if saved.has("shorts") {
            ("shorts", Precision::Shorts)
        } else {
            ("bytes", Precision::ROW_BYTES)
        };
        let rotation =
            saved.has("rotation").then(|| Rotation::load(saved, space.dim)).transpose()?;
        let dim = rotation.as_ref().map_or(space.dim, |rotation| rotation.dim);
        let codes = Strips::load(saved, name, len, precision.words(dim))?;
        let terms = Strips::load(saved, "terms", len, TERMS)?;
        Ok(Self { codes, terms, precision, rotation, dim, norm: space.geometry.norm })
    }

    /// Room for the codes of so many queries.
    pub fn room_for(&self, level: Level, queries: usize) -> Result<Codes> {
        Codes::with_room(level, queries, self.dim, self.precision)
    }

    pub fn codes_of(&self, batch: &Batch) -> Result<Codes> {
        let mut codes = self.room_for(batch.search.store.level(), batch.len())?;
        let mut rotator = Rotator::new(self.rotation.as_ref())?;
        dispatch!(batch.search.store.level(), simd => for point in batch.points() {
            let (point, error) = rotator.apply(simd, point);
            codes.push(simd, point, error);
        });
        Ok(codes)
    }

    pub fn pass(&self, level: Level, queries: Codes) -> Box<dyn Pass + '_> {
        match self.precision {
            Precision::Shorts => Box::new(DotSieve::new(ShortDot, self, queries)),
            _ => with_byte_dot!(level, kernel => Box::new(DotSieve::new(kernel, self, queries))),
        }
    }

    /// Has `fill` write points of `dim` columns for each run of rows in `order`.
    pub fn encode(
        job: &Job,
        order: &[u32],
        dim: usize,
        norm: Norm,
        precision: Precision,
        fill: impl Fn(&[u32], &mut Writer) -> Result + Sync,
    ) -> Result<Self> {
        let (words, run) = (precision.words(dim), slots_per_task(dim));
        let (mut codes, mut terms) =
            (Strips::kept(job, order.len(), words)?, Strips::kept(job, order.len(), TERMS)?);
        let tasks = order.chunks(run).zip(codes.runs_mut(run).zip(terms.runs_mut(run)));
        job.for_each(tasks, |(rows, (codes, terms))| {
            let code = memory::zeroed(words + PADDING)?;
            fill(rows, &mut Writer { codes, terms, code, precision, norm })
        })?;
        Ok(Self { codes, terms, precision, rotation: None, dim, norm })
    }
}

/// Whether the store's points are wide, and a typical one has a value far larger than its others.
fn has_heavy_tails(store: &Store) -> Result<bool> {
    let space = store.fitted_space();
    if space.dim < LEAST_ROTATED_COLUMNS || store.order.is_empty() {
        return Ok(false);
    }
    let slots = sample(store.order.len(), PEAK_SAMPLE);
    let rows: Vec<_> = slots.into_iter().map(|slot| store.order[slot]).collect();
    let mut peaked = 0;
    dispatch!(store.level(), simd => for_points(simd, store, space, &rows, 1, #[inline(always)] |_, point| {
        let typical = (squared_length(simd, point) / space.dim as f64).sqrt();
        peaked += usize::from(largest(simd, point) > LEAST_ROTATED_PEAK * typical);
    }))?;
    Ok(2 * peaked > rows.len())
}

/// The most words by which a padded point's code is longer.
const PADDING: usize = 3;

/// Fills a run of strips.
pub struct Writer<'a> {
    codes: &'a mut [i32],
    terms: &'a mut [f32],
    code: Vec<i32>,
    precision: Precision,
    norm: Norm,
}

impl Writer<'_> {
    /// Stores a point that is itself off by up to `error`.
    #[inline(always)]
    pub fn put<S: Backend>(&mut self, simd: S, slot: usize, point: &[f64], error: f64) {
        let row = Rounded::new(simd, point, self.precision, &mut self.code);
        let (square, error) = (row.squared_length(), f64::from((row.error + error) as f32));
        let base = match self.norm {
            Norm::Dot => -(square.sqrt() + error) * (1.0 + MARGIN),
            _ => (square - error * error) - MARGIN * (square + error * error),
        };
        let terms =
            [row.scale as f32, error as f32, base as f32, f32::from_bits(row.squares as u32)];
        Strips::put(self.terms, slot, terms.into_iter());
        Strips::put(self.codes, slot, self.code[..self.code.len() - PADDING].iter().copied());
    }
}

impl Filter for Dots {
    fn save(&self, archive: &mut Archive) {
        self.codes.save(archive, self.name());
        self.terms.save(archive, "terms");
        self.rotation.iter().for_each(|rotation| rotation.save(archive));
    }

    fn name(&self) -> &'static str {
        if self.precision == Precision::Shorts { "shorts" } else { "bytes" }
    }

    fn begin<'a>(&'a self, batch: &Batch) -> Result<Box<dyn Pass + 'a>> {
        Ok(self.pass(batch.search.store.level(), self.codes_of(batch)?))
    }

    fn cost(&self, _: &Store) -> f64 {
        (self.codes.words() + 4) as f64 / 32.0
    }
}

pub struct DotSieve<'a, K> {
    rows: &'a Dots,
    pub queries: Codes,
    kernel: K,
}

impl<'a, K> DotSieve<'a, K> {
    pub fn new(kernel: K, rows: &'a Dots, queries: Codes) -> Self {
        Self { rows, queries, kernel }
    }
}

impl<K: Kernel<Word = i32>> Sieve for DotSieve<'_, K> {
    type Kernel = K;
    type Score = f32;
    /// The factors of the row's error and of its scaled sum.
    type Factors = (f32, f32);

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
        self.queries.get(q)
    }

    #[inline(always)]
    fn threshold(&self, q: usize, bound: f64) -> ((f32, f32), f32) {
        let query = &self.queries.rounded[q];
        let square = query.squared_length();
        let (of_error, of_sum, limit) = if self.rows.norm == Norm::Dot {
            // Divided through by the query's error, which leaves the row's length as the base.
            let inverse = 1.0 / query.error;
            (
                -square.sqrt() * (1.0 + MARGIN) * inverse,
                -query.scale * inverse,
                (bound + MARGIN * bound.abs()) * inverse,
            )
        } else {
            let reach = bound.min(WIDEST_BOUND) + query.error;
            (
                -2.0 * reach,
                -2.0 * query.scale,
                (reach * reach - square) + MARGIN * (reach * reach + square),
            )
        };
        ((of_error as f32, of_sum as f32), limit as f32)
    }

    #[inline(always)]
    fn scores<S: Backend>(
        &self,
        sums: i32x16<S>,
        slot: usize,
        &(of_error, of_sum): &(f32, f32),
    ) -> f32x16<S> {
        let [scale, error, base] = self.rows.terms.vectors(sums.simd, slot);
        (sums.to_float::<f32x16<S>>() * scale).mul_add(of_sum, error.mul_add(of_error, base))
    }

    #[inline(always)]
    fn limits<S: Backend>(&self, _: S, sum: i32, slot: usize, q: usize) -> (f64, f64) {
        let (query, term) = (&self.queries.rounded[q], |word| self.rows.terms.get(slot, word));
        let (scale, error) = (f64::from(term(SCALE)), f64::from(term(ERROR)));
        let product = query.scale * scale * f64::from(sum);
        let (norm, margin) = if self.rows.norm == Norm::Dot {
            (-product, query.squared_length().sqrt() * error - query.error * f64::from(term(BASE)))
        } else {
            let square = scale * scale * f64::from(term(SQUARES).to_bits());
            ((query.squared_length() + square - 2.0 * product).abs().sqrt(), query.error + error)
        };
        (norm - margin, norm + margin)
    }
}
