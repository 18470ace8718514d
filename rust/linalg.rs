//! A Cholesky factorisation that gives the same bits on every CPU, which LAPACK's does not.
//!
//! It is Gram-Schmidt on the columns of a covariance matrix. Each step takes the column with the
//! most variance left (the pivot), and subtracts from it what the earlier steps explain. That gives
//! a combination of columns that is uncorrelated with the earlier ones. If its variance is no more
//! than rounding errors would give, the direction is flat and explains nothing.
//!
//! Columns are swapped as they are taken, so step `k` has coefficients in the first `k + 1` places
//! and covariances in the rest. All loops scale one row and add it to another, so their results do
//! not depend on the width of the vectors.

use crate::error::{Result, ensure};
use crate::memory;
use crate::pool::Job;
use crate::simd::*;

/// The rounding errors that a matrix may hold, with one entry for each column.
pub struct Noise<'a> {
    /// The variance of the error that a column has by itself.
    pub independent: &'a [f64],
    /// A column's part in one error that all columns share.
    pub shared: &'a [f64],
}

/// One row for each step, with the columns in the matrix's order.
pub struct Cholesky {
    /// The combination of columns, in which the pivot has the coefficient 1.
    pub directions: Vec<f64>,
    /// Its covariance with each column, or zeros if it is flat.
    pub covariances: Vec<f64>,
    /// Its variance.
    pub variances: Vec<f64>,
    /// The variance up to which it is flat.
    pub floors: Vec<f64>,
}

/// Factorises a symmetric matrix.
pub fn cholesky(job: &Job, level: Level, matrix: &[f64], noise: &Noise) -> Result<Cholesky> {
    let dim = noise.independent.len();
    ensure!(matrix.len() == dim * dim && noise.shared.len() == dim, "expected a square matrix");
    let mut steps: Vec<f64> = memory::zeroed(dim * dim)?;
    let mut order: Vec<usize> = (0..dim).collect();
    let mut variances: Vec<f64> = (0..dim).map(|at| matrix[at * dim + at]).collect();
    let mut floors = vec![0.0; dim];
    for k in 0..dim {
        job.check()?;
        let pivot =
            (k..dim).fold(k, |best, at| if variances[at] > variances[best] { at } else { best });
        order.swap(k, pivot);
        variances.swap(k, pivot);
        let (earlier, step) = steps[..(k + 1) * dim].split_at_mut(k * dim);
        let (coefficients, covariances) = step.split_at_mut(k + 1);
        coefficients[k] = 1.0;
        for (covariance, column) in covariances.iter_mut().zip(&order[k + 1..]) {
            *covariance = matrix[order[k] * dim + column];
        }
        dispatch!(level, _simd => for (m, other) in earlier.chunks_exact_mut(dim).enumerate() {
            other.swap(k, pivot);
            if other[k] != 0.0 {
                let slope = other[k] / variances[m];
                subtract(coefficients, slope, &other[..=m]);
                subtract(covariances, slope, &other[k + 1..]);
            }
        });
        floors[k] = noise.variance(coefficients, &order);
        if variances[k] <= floors[k] {
            covariances.fill(0.0);
            continue;
        }
        let (own, later) = variances[k..].split_at_mut(1);
        for (variance, covariance) in later.iter_mut().zip(&*covariances) {
            *variance -= covariance / own[0] * covariance;
        }
    }
    let (mut directions, mut covariances) =
        (memory::zeroed(dim * dim)?, memory::zeroed(dim * dim)?);
    for (k, step) in steps.chunks_exact(dim.max(1)).enumerate() {
        for (at, (&value, column)) in step.iter().zip(&order).enumerate() {
            let out = if at <= k { &mut directions } else { &mut covariances };
            out[k * dim + column] = value;
        }
        if variances[k] > floors[k] {
            covariances[k * dim + order[k]] = variances[k];
        }
    }
    Ok(Cholesky { directions, covariances, variances, floors })
}

impl Noise<'_> {
    /// The variance of the error in a combination of `columns`.
    fn variance(&self, coefficients: &[f64], columns: &[usize]) -> f64 {
        let (mut independent, mut shared) = (0.0, 0.0);
        for (coefficient, &column) in coefficients.iter().zip(columns) {
            independent += coefficient * coefficient * self.independent[column];
            shared += coefficient * self.shared[column];
        }
        independent + shared * shared
    }
}

#[inline(always)]
fn subtract(values: &mut [f64], factor: f64, others: &[f64]) {
    for (value, other) in values.iter_mut().zip(others) {
        *value -= factor * other;
    }
}
