//! A random rotation, after which the columns of any vector look like independent normal values.
//!
//! One stage flips signs at random, and replaces column `i` of each half by their sum and their
//! difference, side by side. It is a stage of the Walsh-Hadamard transform, in a form that needs no
//! power of two. After `log2(dim)` stages every column depends on every other; twice as many make
//! even a vector with one non-zero value look normal.

use std::f32::consts::FRAC_1_SQRT_2;

use crate::collect::Store;
use crate::error::Result;
use crate::memory::Aligned;
use crate::metric::squared_length;
use crate::simd::*;
use crate::storage::{Archive, Buffer};

#[derive(Clone)]
pub struct Rotation {
    /// Columns of a rotated point: a multiple of 32.
    pub dim: usize,
    /// Signs, over the root of two. Each stage takes `dim` of them, 16 further on than the last.
    factors: Buffer<f32>,
}

/// The columns after padding, the stages, and the factors that they take.
fn shape(columns: usize) -> (usize, usize, usize) {
    let dim = columns.next_multiple_of(32);
    let stages = 2 * dim.next_power_of_two().ilog2() as usize;
    (dim, stages, dim + 16 * stages)
}

impl Rotation {
    pub fn new(columns: usize, random: &mut fastrand::Rng) -> Result<Self> {
        let (dim, _, len) = shape(columns);
        let mut factors = Aligned::zeroed(len)?;
        factors.fill_with(|| if random.bool() { FRAC_1_SQRT_2 } else { -FRAC_1_SQRT_2 });
        Ok(Self { dim, factors: Buffer::new(factors) })
    }

    pub fn save(&self, archive: &mut Archive) {
        archive.put("rotation", self.factors.clone());
    }

    pub fn load(archive: &Archive, columns: usize) -> Result<Self> {
        let (dim, _, len) = shape(columns);
        Ok(Self { dim, factors: archive.sized("rotation", len)? })
    }

    /// Writes the rotated point to `out`. That and `spare` have `dim` values.
    #[inline(always)]
    pub fn apply<S: Simd>(&self, simd: S, point: &[f64], out: &mut [f32], spare: &mut [f32]) {
        let (values, padding) = out.split_at_mut(point.len());
        values.iter_mut().zip(point).for_each(|(out, &value)| *out = value as f32);
        padding.fill(0.0);
        let factors = &*self.factors;
        for stage in (0..shape(self.dim).1).step_by(2) {
            butterflies(simd, out, &factors[16 * stage..], spare);
            butterflies(simd, spare, &factors[16 * (stage + 1)..], out);
        }
    }

    /// Writes the rotated points of some of the store's rows, one after another.
    #[simd]
    pub fn apply_to_rows<S: Backend>(
        &self,
        simd: S,
        store: &Store,
        rows: &[u32],
        out: &mut [f32],
    ) -> Result {
        let space = store.fitted_space();
        let (mut point, mut spare) = (Aligned::zeroed(space.width())?, Aligned::zeroed(self.dim)?);
        for (at, out) in out.chunks_exact_mut(self.dim).take(rows.len()).enumerate() {
            store.rows.prefetch(rows.get(at + 1).copied().into_iter());
            space.embed(simd, &store.rows, &rows[at..=at], &mut point);
            self.apply(simd, &point, out, &mut spare);
        }
        Ok(())
    }
}

/// Rotates points one at a time for an exact filter, which must know how far off they then are.
pub struct Rotator<'a> {
    /// Without one, points stay as they are.
    rotation: Option<&'a Rotation>,
    stages: Aligned<f32>,
    rotated: Aligned<f64>,
}

impl<'a> Rotator<'a> {
    pub fn new(rotation: Option<&'a Rotation>) -> Result<Self> {
        let (mut stages, mut rotated) = Default::default();
        if let Some(Rotation { dim, .. }) = rotation {
            (stages, rotated) = (Aligned::zeroed(2 * dim)?, Aligned::zeroed(*dim)?);
        }
        Ok(Self { rotation, stages, rotated })
    }

    /// The rotated point, and at least the length of its rounding error.
    #[inline(always)]
    pub fn apply<'p, S: Simd>(&'p mut self, simd: S, point: &'p [f64]) -> (&'p [f64], f64) {
        let Some(rotation) = self.rotation else { return (point, 0.0) };
        let (dim, stages, _) = shape(rotation.dim);
        let (out, spare) = self.stages.split_at_mut(dim);
        rotation.apply(simd, point, out, spare);
        self.rotated.iter_mut().zip(&*out).for_each(|(rotated, &value)| *rotated = value.into());
        // A stage rounds its factors, its products and its sums, each by at most half an epsilon.
        let share = 2.0 * f64::from(f32::EPSILON) * (stages + 1) as f64;
        (&self.rotated, share * squared_length(simd, point).sqrt())
    }
}

#[inline(always)]
fn butterflies<S: Simd>(simd: S, values: &[f32], factors: &[f32], out: &mut [f32]) {
    let (values, factors) = (values.as_chunks::<16>().0, factors.as_chunks::<16>().0);
    let half = values.len() / 2;
    let halves = values.iter().zip(factors).zip(values[half..].iter().zip(&factors[half..]));
    for (((a, a_factors), (b, b_factors)), out) in halves.zip(out.chunks_exact_mut(32)) {
        let (a, b) = (load(simd, a) * load(simd, a_factors), load(simd, b) * load(simd, b_factors));
        let (low, high) = (a + b).interleave(a - b);
        low.store_slice(&mut out[..16]);
        high.store_slice(&mut out[16..]);
    }
}
