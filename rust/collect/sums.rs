//! Sums of a kernel over the rows, which hold no list of neighbours.
//!
//! Each term is divided by a bound on its query's largest, rounded to a whole number of `2^-80`, and
//! added as an integer. Integers add up the same in any order, and a row that a search prunes would
//! have added zero. So a sum has the same bits on every algorithm, CPU and number of threads.

use std::f64::consts::{FRAC_PI_2, LN_2};
use std::sync::Mutex;

use super::Eligible;
use crate::error::{Error, Result};
use crate::simd::math::{ROUNDER, exp};
use crate::simd::*;

/// Terms are split into a whole number of this and a whole number of its square, the *quantum*.
const STEP: f64 = 1.0 / (1u64 << 40) as f64;
const QUANTUM: f64 = STEP * STEP;
/// A term whose logarithm is below the negative of this rounds to zero.
const NEGLIGIBLE: f64 = 82.0 * LN_2;
/// Terms whose parts are added as floats, which is exact for so few.
const TOGETHER: usize = 1024;
/// A smaller sum may have lost digits to the rounding of its terms.
const LEAST_SUM: f64 = 1.0 / 4096.0;
/// The logarithm of less than the smallest weight over the largest, times any profile's least value.
const LEAST_LOG_SCALE: f64 = -1600.0;

/// 1, -1/3!, 1/5! and so on.
const SINE: [f64; 12] = {
    let (mut terms, mut at) = ([1.0; 12], 1);
    while at < terms.len() {
        terms[at] = -terms[at - 1] / (2 * at * (2 * at + 1)) as f64;
        at += 1;
    }
    terms
};

/// A function of `u`, the distance in bandwidths. It is 1 at zero, and the last four end at one.
#[derive(Clone, Copy, PartialEq)]
pub enum Profile {
    Gaussian,
    Exponential,
    Tophat,
    Epanechnikov,
    Linear,
    Cosine,
}

impl Profile {
    /// The profile of the kernel that scikit-learn gives this name.
    pub fn named(name: &str) -> Result<Self> {
        Ok(match name {
            "gaussian" => Self::Gaussian,
            "exponential" => Self::Exponential,
            "tophat" => Self::Tophat,
            "epanechnikov" => Self::Epanechnikov,
            "linear" => Self::Linear,
            "cosine" => Self::Cosine,
            _ => return Err(Error::Invalid(format!("there is no kernel '{name}'"))),
        })
    }

    /// The logarithm of a bound on it from `u` on.
    fn log_bound(self, u: f64) -> f64 {
        match self {
            Self::Gaussian => -0.5 * u * u,
            Self::Exponential => -u,
            _ if u < 1.0 => 0.0,
            _ => f64::NEG_INFINITY,
        }
    }

    /// It at `u` over its bound at `nearest`, times the exponential of `log_factor`.
    #[inline(always)]
    fn terms<S: Simd>(self, u: f64x8<S>, nearest: f64, log_factor: f64x8<S>) -> f64x8<S> {
        let (zero, one) = (splat(u.simd, 0f64), splat(u.simd, 1f64));
        // The floor spares CPUs the slow arithmetic of subnormal numbers.
        let floor = -2.0 * NEGLIGIBLE;
        let shape = match self {
            Self::Gaussian => {
                return exp((log_factor - (u - nearest) * (u + nearest) * 0.5).max(floor));
            }
            Self::Exponential => return exp((log_factor - (u - nearest)).max(floor)),
            Self::Tophat => one,
            Self::Epanechnikov => (one - u) * (one + u),
            Self::Linear => one - u,
            Self::Cosine => {
                // The sine of the rest of the way, which keeps its digits near the end.
                let angle = (one - u) * FRAC_PI_2;
                math::polynomial(angle * angle, SINE) * angle
            }
        };
        u.simd_lt(1.0).select(shape * exp(log_factor.max(floor)), zero)
    }
}

/// What is summed for each query.
#[derive(Clone, Copy)]
pub struct Summand<'a> {
    pub profile: Profile,
    pub bandwidth: f64,
    /// Per id, the logarithm of its weight over the largest.
    pub log_weights: Option<&'a [f64]>,
}

/// One query's sum.
pub struct Sum {
    /// How many bandwidths away the nearest row is.
    nearest: f64,
    /// Terms are also divided by the exponential of this, which is at most zero.
    log_scale: f64,
    /// In quanta.
    total: Mutex<i128>,
}

impl Summand<'_> {
    /// An empty sum for a query whose nearest row is at `distance`, unless every term is zero.
    pub fn begin(&self, distance: f64) -> Option<Sum> {
        let nearest = distance / self.bandwidth;
        let sum = Sum { nearest, log_scale: 0.0, total: Mutex::new(0) };
        self.profile.log_bound(nearest).is_finite().then_some(sum)
    }

    /// The distance beyond which terms round to zero.
    pub fn radius(&self, sum: &Sum) -> f64 {
        let (drop, nearest) = (NEGLIGIBLE - sum.log_scale, sum.nearest);
        let reach = match self.profile {
            Profile::Gaussian => libm::hypot(nearest, (2.0 * drop).sqrt()),
            Profile::Exponential => nearest + drop,
            _ => return self.bandwidth,
        };
        (reach * (1.0 + 1e-12) * self.bandwidth).next_up()
    }

    /// The logarithm of a sum over at most `rows` rows. If the bound on its terms was too loose for
    /// that, as when the nearest rows weigh little, it is an empty sum with a tighter one instead.
    pub fn finish(&self, sum: Sum, rows: usize) -> Result<f64, Sum> {
        let total = sum.total.into_inner().unwrap_or(0) as f64 * QUANTUM;
        if total >= LEAST_SUM {
            return Ok(self.profile.log_bound(sum.nearest) + (sum.log_scale + libm::log(total)));
        }
        let log_scale = sum.log_scale + libm::log(total + rows as f64 * QUANTUM);
        // Only a plugin that does not repeat its distances could lead further down.
        if log_scale < LEAST_LOG_SCALE {
            return Ok(f64::NEG_INFINITY);
        }
        Err(Sum { nearest: sum.nearest, log_scale, total: Mutex::new(0) })
    }
}

/// The sums of a search's queries, which take the place of their answers.
pub struct Sums<'a> {
    pub summand: Summand<'a>,
    pub each: &'a [Sum],
}

impl Sums<'_> {
    /// Adds the terms of those copies of some rows that a query may have.
    #[inline(never)]
    #[simd]
    pub fn add<S: Backend>(
        &self,
        simd: S,
        eligible: &Eligible,
        query: u32,
        rows: &[u32],
        distances: &[f64],
    ) {
        let (sum, log_weights) = (&self.each[query as usize], self.summand.log_weights);
        let mut total = 0;
        if log_weights.is_none() && !eligible.is_restricted() && eligible.duplicates.is_none() {
            for distances in distances.chunks(TOGETHER) {
                total += self.quanta(simd, sum, distances, &[]);
            }
        } else {
            let (mut waiting, mut logs, mut count) = ([0.0; 64], [0.0; 64], 0);
            for (row, &distance) in rows.iter().zip(distances) {
                for &copy in
                    eligible.copies(row).iter().filter(|&&copy| eligible.permits(query, copy))
                {
                    waiting[count] = distance;
                    logs[count] =
                        log_weights.map_or(0.0, |logs| logs[eligible.ids.get(copy) as usize]);
                    count = (count + 1) % waiting.len();
                    if count == 0 {
                        total += self.quanta(simd, sum, &waiting, &logs);
                    }
                }
            }
            total += self.quanta(simd, sum, &waiting[..count], &logs);
        }
        if let Ok(mut own) = sum.total.lock() {
            *own += total;
        }
    }

    /// The terms of up to [`TOGETHER`] distances. `log_weights` is empty, or padded to whole vectors.
    #[inline(never)]
    #[simd]
    fn quanta<S: Backend>(
        &self,
        simd: S,
        sum: &Sum,
        distances: &[f64],
        log_weights: &[f64],
    ) -> i128 {
        let Summand { profile, bandwidth, .. } = self.summand;
        let (vectors, rest) = distances.as_chunks::<8>();
        let mut last = [f64::INFINITY; 8];
        last[..rest.len()].copy_from_slice(rest);
        let (zero, log_weights) = (splat(simd, 0f64), log_weights.as_chunks::<8>().0);
        let (mut steps, mut quanta) = (zero, zero);
        for at in 0..distances.len().div_ceil(8) {
            let u = load(simd, vectors.get(at).unwrap_or(&last)) / bandwidth;
            let log_weights = log_weights.get(at).map_or(zero, |own| load(simd, own));
            let terms = profile.terms(u, sum.nearest, log_weights - sum.log_scale);
            let coarse = (terms + ROUNDER * STEP) - ROUNDER * STEP;
            steps += coarse;
            quanta += ((terms - coarse) + ROUNDER * QUANTUM) - ROUNDER * QUANTUM;
        }
        let (steps, quanta) = (steps.reduce_sum() / STEP, quanta.reduce_sum() / QUANTUM);
        (i128::from(steps as i64) << 40) + i128::from(quanta as i64)
    }
}
