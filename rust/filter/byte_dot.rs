//! The exact byte filter for Euclidean norms and dot products.
//!
//! Each point `x` is rounded to bytes with its own scale, giving `x'`, and the length `e` of what
//! was lost is kept. Byte dot products are exact and four times as fast as float ones, and
//!
//! ```text
//! | |q - r| - |q' - r'| | <= e_q + e_r          | q.r - q'.r' | <= |q'| e_r + e_q |r|
//! ```
//!
//! Squared and rearranged, both tests become `base_r + a_q e_r + b_q scale_r dot <= limit_q`:
//! three float operations on a vector of sums.

use std::marker::PhantomData;
use std::ops::Range;

use super::sieve::Sieve;
use super::{Filter, Pass, for_points, slots_per_task};
use crate::collect::{Batch, Store};
use crate::error::Result;
use crate::kernel::{Kernel, STRIP, Strips, with_byte_dot};
use crate::memory::{self, Aligned};
use crate::metric::{Norm, Space, largest};
use crate::pool::Job;
use crate::simd::*;

/// The test runs in `f32`. This share of each of its terms covers their rounding many times over.
const MARGIN: f64 = 1.0 / (1 << 19) as f64;
/// Every error is at least this, which keeps the test's terms clear of underflow.
const LEAST_ERROR: f64 = 1e-15;
/// Bounds are cut to this, which every norm of clamped points is below, to avoid overflow.
const WIDEST_BOUND: f64 = 1e18;

/// What is known of a rounded point.
#[derive(Clone, Copy)]
pub struct Rounded {
    /// Exact in `f32`.
    pub scale: f64,
    pub error: f64,
    /// The sum of the codes, and of their squares.
    sum: i32,
    squares: i32,
}

impl Rounded {
    /// Rounds `point` to codes of magnitude `most` or less, and stores them plus `bias`.
    #[inline(always)]
    pub fn new<S: Backend>(
        simd: S,
        point: &[f64],
        (most, bias): (i32, i32),
        codes: &mut [i32],
    ) -> Self {
        // Sums of products must fit 32 bits, so very wide rows get coarser codes.
        let most = f64::from(most).min((f64::from(i32::MAX) / point.len() as f64).sqrt().floor());
        let scale = f64::from((largest(simd, point) / most).max(1e-18) as f32);
        let (mut lost, mut sum, mut squares) =
            (splat(simd, 0f64), splat(simd, 0f64), splat(simd, 0f64));
        let rounder = math::ROUNDER + f64::from(bias);
        for (values, codes) in point.chunks_exact(8).zip(codes.chunks_exact_mut(2)) {
            let values = load(simd, values);
            let biased = values.mul_add(1.0 / scale, rounder);
            let whole = biased - rounder;
            let rest = whole.mul_add(-scale, values);
            (lost, sum, squares) =
                (rest.mul_add(rest, lost), sum + whole, whole.mul_add(whole, squares));
            codes.copy_from_slice(&math::low_bytes(biased));
        }
        let squares = squares.reduce_sum();
        // The second term covers cancellation in the expansion of the squared norm, in `f64`.
        let error = lost.reduce_sum().sqrt() * (1.0 + MARGIN)
            + scale * squares.sqrt() * MARGIN
            + LEAST_ERROR;
        Self { scale, error, sum: sum.reduce_sum() as i32, squares: squares as i32 }
    }

    #[inline(always)]
    pub fn squared_length(&self) -> f64 {
        self.scale * self.scale * f64::from(self.squares)
    }
}

/// A batch's queries as bytes.
pub struct Codes {
    words: usize,
    codes: Aligned<i32>,
    pub rounded: Vec<Rounded>,
}

impl Codes {
    pub fn new<'a>(
        level: Level,
        words: usize,
        points: impl ExactSizeIterator<Item = &'a [f64]>,
    ) -> Result<Self> {
        let mut codes = Self::with_room(points.len(), words)?;
        codes.extend(level, points);
        Ok(codes)
    }

    pub fn extend<'a>(&mut self, level: Level, points: impl Iterator<Item = &'a [f64]>) {
        dispatch!(level, simd => for point in points {
            self.push(simd, point, 0.0);
        });
    }

    pub fn with_room(queries: usize, words: usize) -> Result<Self> {
        let codes = Aligned::zeroed(queries * words.next_multiple_of(STRIP))?;
        Ok(Self { words, codes, rounded: Vec::with_capacity(queries) })
    }

    /// Adds a point that is itself off by up to `error`.
    #[inline(always)]
    pub fn push<S: Backend>(&mut self, simd: S, point: &[f64], error: f64) {
        let code = &mut self.codes[self.rounded.len() * self.words.next_multiple_of(STRIP)..];
        let rounded = Rounded::new(simd, point, (127, 0), code);
        self.rounded.push(Rounded { error: rounded.error + error, ..rounded });
    }

    /// A query's code, with zeros up to whole vectors.
    #[inline(always)]
    pub fn padded(&self, q: usize) -> &[i32] {
        let stride = self.words.next_multiple_of(STRIP);
        &self.codes[q * stride..][..stride]
    }

    /// A query's code, and the start of its sums, which cancels the rows' `bias`.
    #[inline(always)]
    pub fn get(&self, q: usize, bias: i32) -> (&[i32], i32) {
        (&self.padded(q)[..self.words], self.rounded[q].sum.wrapping_mul(-bias))
    }
}

/// The words of `ByteDots::terms`.
const SCALE: usize = 0;
const ERROR: usize = 1;
const BASE: usize = 2;
/// The bits of an `i32`.
const SQUARES: usize = 3;

pub struct ByteDots {
    pub codes: Strips<i32>,
    terms: Strips<f32>,
    bias: i32,
    norm: Norm,
}

impl ByteDots {
    pub fn build(job: &Job, store: &Store, space: &Space) -> Result<Self> {
        Self::encode(job, store, space.dim, space.geometry.norm, |rows, writer| {
            dispatch!(store.level(), simd => for_points(simd, store, space, rows, STRIP, #[inline(always)] |slot, point| {
                writer.put(simd, slot, point, 0.0);
            }))
        })
    }

    /// Starts to fetch what is known of these slots besides their codes.
    pub fn prefetch_terms(&self, slots: Range<usize>) {
        self.terms.prefetch(slots);
    }

    pub fn pass(&self, level: Level, queries: Codes) -> Box<dyn Pass + '_> {
        with_byte_dot!(level, K => Box::new(DotSieve::<K>::new(self, queries)))
    }

    /// Has `fill` write points of `dim` columns for each run of the store's rows.
    pub fn encode(
        job: &Job,
        store: &Store,
        dim: usize,
        norm: Norm,
        fill: impl Fn(&[u32], &mut Writer) -> Result + Sync,
    ) -> Result<Self> {
        let (range, len, words) = (store.level().row_codes(), store.order.len(), dim.div_ceil(4));
        let (mut codes, mut terms) = (Strips::new(len, words)?, Strips::new(len, 4)?);
        let run = slots_per_task(dim);
        let tasks = store.order.chunks(run).zip(codes.runs_mut(run).zip(terms.runs_mut(run)));
        job.for_each(tasks, |(rows, (codes, terms))| {
            fill(rows, &mut Writer { codes, terms, code: memory::zeroed(words + 1)?, range, norm })
        })?;
        Ok(Self { codes, terms, bias: range.1, norm })
    }
}

/// Fills a run of strips.
pub struct Writer<'a> {
    codes: &'a mut [i32],
    terms: &'a mut [f32],
    /// A word longer than a code, for the padding of points.
    code: Vec<i32>,
    range: (i32, i32),
    norm: Norm,
}

impl Writer<'_> {
    /// Stores a point that is itself off by up to `error`.
    #[inline(always)]
    pub fn put<S: Backend>(&mut self, simd: S, slot: usize, point: &[f64], error: f64) {
        let row = Rounded::new(simd, point, self.range, &mut self.code);
        let (square, error) = (row.squared_length(), f64::from((row.error + error) as f32));
        let base = match self.norm {
            Norm::Dot => -(square.sqrt() + error) * (1.0 + MARGIN),
            _ => (square - error * error) - MARGIN * (square + error * error),
        };
        let terms =
            [row.scale as f32, error as f32, base as f32, f32::from_bits(row.squares as u32)];
        Strips::put(self.terms, slot, terms.into_iter());
        Strips::put(self.codes, slot, self.code[..self.code.len() - 1].iter().copied());
    }
}

impl Filter for ByteDots {
    fn begin<'a>(&'a self, batch: &Batch) -> Result<Box<dyn Pass + 'a>> {
        let level = batch.search.store.level();
        Ok(self.pass(level, Codes::new(level, self.codes.words(), batch.points())?))
    }

    fn cost(&self, _: &Store) -> f64 {
        (self.codes.words() + 4) as f64 / 32.0
    }
}

pub struct DotSieve<'a, K> {
    rows: &'a ByteDots,
    pub queries: Codes,
    kernel: PhantomData<K>,
}

impl<'a, K> DotSieve<'a, K> {
    pub fn new(rows: &'a ByteDots, queries: Codes) -> Self {
        Self { rows, queries, kernel: PhantomData }
    }
}

impl<K: Kernel<Word = i32>> Sieve for DotSieve<'_, K> {
    type Kernel = K;
    type Score = f32;
    /// The factors of the row's error and of its scaled sum.
    type Gate = (f32, f32);

    #[inline(always)]
    fn strips(&self) -> &Strips<i32> {
        &self.rows.codes
    }

    #[inline(always)]
    fn query(&self, q: usize) -> (&[i32], i32) {
        self.queries.get(q, self.rows.bias)
    }

    #[inline(always)]
    fn gate(&self, q: usize, bound: f64) -> ((f32, f32), f32) {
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
