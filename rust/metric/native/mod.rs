//! The reference routines of the metrics that have filters.
//!
//! All arithmetic is `f64` without fused multiply-add, summed in the order that `fold` fixes.

mod dense;
mod finish;
mod narrow;
mod sparse;
mod terms;

use super::{Block, Geometry, Norm, Routine, Scratch, Shape, counts};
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
        if scale.is_empty() && weights.is_empty() {
            return Ok(Self { kind, dim, scale: Vec::new(), weights: Vec::new(), geometry });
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
        let (scale, weights) = (padded(scale)?, padded(weights)?);
        let root = |weight| libm::pow(weight, 1.0 / order.unwrap_or(1.0));
        geometry.stretch = scale.iter().zip(&weights).map(|(&s, &w)| s * root(w)).collect();
        Ok(Self { kind, dim, scale, weights, geometry })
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
