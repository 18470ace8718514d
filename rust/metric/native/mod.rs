//! The reference routines of the metrics that have filters.
//!
//! All arithmetic is `f64` without fused multiply-add, summed in the order that `fold` fixes.

mod dense;
mod finish;
mod narrow;
mod periodic;
mod sparse;
mod terms;

use self::finish::SAFE_SUM;
use super::{Block, Geometry, Norm, Routine, Scratch, Shape, Sphere, counts};
use crate::error::{Result, ensure};
use crate::simd::*;

/// A bound on the relative error of a sum over `dim` columns, `pow` included.
pub(super) fn reference_error(dim: usize) -> f64 {
    1e-12 + dim as f64 * f64::EPSILON
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Euclidean,
    SquaredEuclidean,
    Manhattan,
    Chebyshev,
    Minkowski(f64),
    Cosine,
    InnerProduct,
    Hamming,
    HammingCount,
    Haversine,
}

pub struct Native {
    kind: Kind,
    dim: usize,
    /// Per column, a factor for the difference and one for its power. Both empty, or both padded.
    scale: Vec<f64>,
    weights: Vec<f64>,
    /// The power that the Minkowski family sums, and 1 for the other kinds.
    power: f64,
    /// A smaller sum of powers may have lost terms to underflow.
    least_sum: f64,
    geometry: Geometry,
}

impl Native {
    /// `scale` and `weights` are for the Minkowski family, and may be empty.
    pub fn new(kind: Kind, dim: usize, scale: &[f64], weights: &[f64]) -> Result<Self> {
        let (mut geometry, order) = match kind {
            Kind::Euclidean => (Geometry::new(Norm::L2, Shape::Plain), Some(2.0)),
            Kind::SquaredEuclidean => (Geometry::new(Norm::L2, Shape::Squared), Some(2.0)),
            Kind::Manhattan => (Geometry::new(Norm::L1, Shape::Plain), Some(1.0)),
            Kind::Chebyshev => (Geometry::new(Norm::Max, Shape::Plain), Some(1.0)),
            Kind::Minkowski(p) => (Geometry::minkowski(p, dim), Some(p)),
            Kind::Cosine => (Geometry::new(Norm::L2, Shape::Direction), None),
            Kind::InnerProduct => (Geometry::new(Norm::Dot, Shape::Plain), None),
            Kind::HammingCount => (Geometry::new(Norm::Mismatch, Shape::Plain), None),
            Kind::Hamming => {
                (Geometry { unit: dim as f64, ..Geometry::new(Norm::Mismatch, Shape::Plain) }, None)
            }
            Kind::Haversine => (Geometry::new(Norm::L2, Shape::Globe), None),
        };
        ensure!(kind != Kind::Haversine || dim == 2, "haversine needs 2 columns, not {dim}");
        ensure!(order.is_none_or(|p| p > 0.0 && p.is_finite()), "p must be positive and finite");
        let (power, mut least_sum) = (order.unwrap_or(1.0), 1.0 / SAFE_SUM);
        if scale.is_empty() && weights.is_empty() {
            let (scale, weights) = (Vec::new(), Vec::new());
            return Ok(Self { kind, dim, scale, weights, power, least_sum, geometry });
        }
        ensure!(order.is_some(), "only the Minkowski family takes factors per column");
        let padded = |factors: &[f64]| {
            let valid = factors.iter().all(|factor| (0.0..f64::INFINITY).contains(factor));
            ensure!(
                valid && [0, dim].contains(&factors.len()),
                "expected {dim} factors, none negative"
            );
            let mut factors = factors.to_vec();
            factors.resize(dim.next_multiple_of(8), 1.0);
            Ok(factors)
        };
        if !scale.is_empty() {
            // A power below 1 magnifies what a scaled difference loses to underflow.
            least_sum = least_sum.max(libm::pow(f64::MIN_POSITIVE, power));
        }
        least_sum *= weights.iter().fold(1.0, |largest, &weight| weight.max(largest));
        let (mut scale, weights) = (padded(scale)?, padded(weights)?);
        for (scale, &weight) in scale.iter_mut().zip(&weights) {
            if weight == 0.0 {
                *scale = 0.0; // or its power could overflow, and make the term NaN
            }
            let root = libm::pow(weight, 1.0 / power);
            let stretch = *scale * root;
            // Filters leave out a column whose factor is out of range, and so have no upper limits.
            let in_range = root.is_normal() && (2.0 * stretch).is_normal();
            if *scale > 0.0 && !in_range {
                geometry.distortion = f64::INFINITY;
            }
            geometry.stretch.push(if in_range { stretch } else { 0.0 });
        }
        Ok(Self { kind, dim, scale, weights, power, least_sum, geometry })
    }

    /// Gives [`Kind::Haversine`] other units than radians.
    pub fn on_sphere(mut self, sphere: Sphere) -> Result<Self> {
        ensure!(
            self.kind == Kind::Haversine || sphere == Sphere::UNIT,
            "only haversine has a sphere"
        );
        ensure!((1e-100..1e100).contains(&sphere.radius), "radius must be from 1e-100 to 1e100");
        self.geometry.sphere = sphere;
        Ok(self)
    }

    /// Makes the columns wrap around whose `periods` are above zero.
    pub fn in_box(mut self, periods: &[f64]) -> Result<Self> {
        let valid = periods.iter().all(|period| (0.0..f64::INFINITY).contains(period));
        ensure!(valid && periods.len() == self.dim, "expected {} periods, none negative", self.dim);
        if periods.iter().all(|&period| period == 0.0) {
            return Ok(self);
        }
        // Periods are applied together with the factors.
        if self.scale.is_empty() {
            self = Self::new(self.kind, self.dim, &vec![1.0; self.dim], &[])?;
        }
        let period = |at| periods.get(at).copied().filter(|&period| period > 0.0);
        let padded = (0..self.scale.len()).map(|at| period(at).unwrap_or(f64::INFINITY));
        self.geometry.periods = padded.collect();
        Ok(self)
    }

    /// A bound on the relative error of a distance.
    pub fn error(&self) -> f64 {
        reference_error(self.dim)
    }
}

impl Routine for Native {
    fn score(&self, level: Level, block: &Block, out: &mut [f64], scratch: &mut Scratch) -> Result {
        let (queries, rows) = (block.queries.rows, block.rows.rows);
        if self.geometry.norm == Norm::Mismatch && queries.is_bits() && rows.is_bits() {
            dispatch!(level, _simd => counts::count_pairs(block, out, |a, b| a ^ b));
            out.iter_mut().for_each(|count| *count /= self.geometry.unit);
            Ok(())
        } else if queries.is_sparse() && rows.is_sparse() && self.kind != Kind::Haversine {
            dispatch!(level, simd => self.score_sparse(simd, block, out, scratch))
        } else {
            dispatch!(level, simd => self.score_dense(simd, block, out, scratch))
        }
    }

    fn geometry(&self) -> Option<&Geometry> {
        Some(&self.geometry)
    }
}
