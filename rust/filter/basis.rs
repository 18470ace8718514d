//! An orthonormal basis for the leading principal components of a sample.
//!
//! It is found by subspace iteration: random vectors are multiplied by the sample's scatter matrix
//! and made orthonormal, a few times over.

use crate::error::Result;
use crate::kernel::{Products, STRIP, Strips, tile};
use crate::memory;
use crate::metric::squared_length;
use crate::pool::Job;
use crate::simd::*;

/// Rounds of subspace iteration. A rough subspace prunes almost as well as the best.
const ROUNDS: usize = 3;
/// Covers the rounding of the basis and of a projection, as a share of the squared length.
const ERROR: f64 = 1e-9;

/// The right-hand side of matrix products, laid out for the tile: a column is a slot.
struct Matrix {
    columns: Strips<f64>,
    /// The number of columns, padded to a multiple of two strips.
    len: usize,
}

impl Matrix {
    fn new(inner: usize, len: usize, at: impl Fn(usize, usize) -> f64) -> Result<Self> {
        let padded = len.next_multiple_of(2 * STRIP);
        let mut columns = Strips::new(padded, inner)?;
        for column in 0..len {
            Strips::put(columns.all_mut(), column, (0..inner).map(|row| at(row, column)));
        }
        Ok(Self { columns, len: padded })
    }

    /// `left` times this, in rows of `self.len`.
    fn multiply(&self, level: Level, left: &[f64]) -> Result<Vec<f64>> {
        let inner = self.columns.words();
        let mut out = memory::zeroed(left.len() / inner * self.len)?;
        dispatch!(level, simd => for (rows, out) in left.chunks(6 * inner).zip(out.chunks_mut(6 * self.len)) {
            self.multiply_six(simd, rows, out);
        });
        Ok(out)
    }

    #[inline(always)]
    fn multiply_six<S: Backend>(&self, simd: S, rows: &[f64], out: &mut [f64]) {
        let inner = self.columns.words();
        let rows = std::array::from_fn(|at| &rows[(at * inner).min(rows.len() - inner)..][..inner]);
        macro_rules! tiles {
            ($strips:literal) => {
                for first in (0..self.len).step_by(8 * $strips) {
                    let sums = tile::<S, Products<f64>, 6, $strips>(
                        simd,
                        Products::default(),
                        self.columns.from(first),
                        &rows,
                        &[0.0; 6],
                    );
                    for (out, sums) in out.chunks_exact_mut(self.len).zip(sums) {
                        for (out, sum) in out[first..].chunks_exact_mut(8).zip(sums) {
                            sum.store_slice(out);
                        }
                    }
                }
            };
        }
        if S::WIDE { tiles!(4) } else { tiles!(1) }
    }
}

pub struct Basis {
    level: Level,
    matrix: Matrix,
    /// The number of components. One more column holds the length of the rest.
    components: usize,
}

impl Basis {
    /// From centred points of `width` columns. `size` is a multiple of 32, and below the width.
    pub fn fit(job: &Job, level: Level, sample: &[f64], width: usize, size: usize) -> Result<Self> {
        let (count, components) = (sample.len() / width, size - 1);
        let mut random = fastrand::Rng::with_seed(0);
        let mut noise = |len: usize| memory::collect((0..len).map(|_| random.f64() - 0.5));
        let points = Matrix::new(count, width, |point, column| sample[point * width + column])?;
        let columns = Matrix::new(width, count, |column, point| sample[point * width + column])?;
        let trimmed = |rows: Vec<f64>, from: usize, to: usize| -> Vec<f64> {
            rows.chunks(from).flat_map(|row| &row[..to]).copied().collect()
        };
        let mut vectors = noise(components * width)?;
        for _ in 0..ROUNDS {
            let weights = trimmed(columns.multiply(level, &vectors)?, columns.len, count);
            vectors = trimmed(points.multiply(level, &weights)?, points.len, width);
            dispatch!(level, simd => orthonormalise(simd, &mut vectors, width));
            job.check()?;
        }
        // Mixing the components evens out their sizes, which suits codes with one scale per row.
        let found =
            Matrix::new(components, width, |vector, column| vectors[vector * width + column])?;
        let mut vectors =
            trimmed(found.multiply(level, &noise(components * components)?)?, found.len, width);
        dispatch!(level, simd => orthonormalise(simd, &mut vectors, width));
        let matrix =
            Matrix::new(width, components, |column, vector| vectors[vector * width + column])?;
        Ok(Self { level, matrix, components })
    }

    pub fn size(&self) -> usize {
        self.matrix.len
    }

    /// Calls `visit` with each point's components, then the length of the rest, and a bound on the
    /// error of all that. No two results are further apart than their points.
    #[inline(always)]
    pub fn project<S: Backend>(
        &self,
        simd: S,
        points: &[f64],
        mut visit: impl FnMut(&[f64], f64),
    ) -> Result {
        let mut heads = self.matrix.multiply(self.level, points)?;
        for (head, point) in heads
            .chunks_exact_mut(self.size())
            .zip(points.chunks_exact(self.matrix.columns.words()))
        {
            let square = squared_length(simd, point);
            head[self.components] = (square - squared_length(simd, head)).max(0.0).sqrt();
            // The subtraction cancels, and a root turns an error of the square into its vector root.
            visit(head, 2.0 * (ERROR * square).sqrt());
        }
        Ok(())
    }
}

/// Gram-Schmidt, twice over for accuracy. A vector that the others span becomes zero.
#[inline(always)]
fn orthonormalise<S: Backend>(simd: S, vectors: &mut [f64], width: usize) {
    for first in (0..vectors.len()).step_by(width) {
        let (earlier, vector) = vectors[..first + width].split_at_mut(first);
        // The least share of its squared length that the vector must keep, in each of the two
        // rounds.
        for least in [1e-24, 0.25] {
            let before = squared_length(simd, vector);
            for other in earlier.chunks_exact(width) {
                let mut sums = splat(simd, 0f64);
                for (a, b) in vector.chunks_exact(8).zip(other.chunks_exact(8)) {
                    sums = load(simd, a).mul_add(load(simd, b), sums);
                }
                let overlap = sums.reduce_sum();
                vector.iter_mut().zip(other).for_each(|(vector, other)| *vector -= overlap * other);
            }
            let after = squared_length(simd, vector);
            let factor =
                if after > least * before && after > 1e-200 { 1.0 / after.sqrt() } else { 0.0 };
            vector.iter_mut().for_each(|value| *value *= factor);
        }
    }
}
