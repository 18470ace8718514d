//! The reference routines of the metrics that have filters.
//!
//! All arithmetic is `f64` without fused multiply-add, summed in the order that `fold` fixes.

mod minkowski;
mod sparse;

use super::fold::{Eight, fold, squared_length, store};
use super::{Block, Geometry, Norm, Routine, Scratch, Shape, counts};
use crate::error::{Result, ensure};
use crate::simd::*;

/// Squared lengths whose products are safe.
const SAFE_SQUARES: std::ops::Range<f64> = 1e-140..1e140;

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

    #[simd]
    fn score_dense<S: Backend>(
        &self,
        simd: S,
        block: &Block,
        out: &mut [f64],
        scratch: &mut Scratch,
    ) -> Result {
        let (queries, rows) = (block.queries, block.rows);
        let width = self.dim.next_multiple_of(8);
        let loaded = scratch.queries.scratch(queries.picks.len() * width)?;
        queries.rows.load(queries.picks, width, loaded);
        let squares = scratch.registers.scratch(queries.picks.len())?;
        if self.kind == Kind::Cosine {
            for (query, square) in loaded.chunks_exact_mut(width).zip(&mut *squares) {
                *square = self.prepare(simd, query);
            }
        }
        let tile = scratch.rows.scratch(8 * width)?;
        for (number, picks) in rows.picks.chunks(8).enumerate() {
            if queries.picks.len() == 1 {
                rows.rows.prefetch(rows.picks.iter().copied().skip(8 * (number + 2)).take(8));
            }
            rows.rows.load(picks, width, tile);
            let mut row_squares = splat(simd, 1f64);
            if self.kind == Kind::Cosine {
                for (lane, row) in tile.chunks_exact_mut(width).take(picks.len()).enumerate() {
                    row_squares[lane] = self.prepare(simd, row);
                }
            }
            for q in 0..queries.picks.len() {
                let query = &loaded[q * width..][..width];
                let pairs = Eight { count: picks.len(), width, sides: [(query, 0), (tile, width)] };
                let distances = self.distances(simd, pairs, row_squares * squares[q]);
                store(distances, &mut out[q * rows.picks.len() + number * 8..][..picks.len()]);
            }
        }
        Ok(())
    }

    /// For cosine, brings a row into a range where products of squares are safe, and returns its
    /// squared length.
    #[inline(always)]
    fn prepare<S: Backend>(&self, simd: S, row: &mut [f64]) -> f64 {
        if self.kind != Kind::Cosine {
            return 1.0;
        }
        let square = squared_length(simd, row);
        if SAFE_SQUARES.contains(&square) {
            return square;
        }
        let factor = math::normaliser(row.iter().fold(0.0, |largest, x| x.abs().max(largest)));
        row.iter_mut().for_each(|x| *x *= factor);
        squared_length(simd, row)
    }

    /// The distances of the pairs. `squares` are products of squared lengths.
    #[inline(always)]
    fn distances<S: Backend>(&self, simd: S, pairs: Eight, squares: f64x8<S>) -> f64x8<S> {
        let (zero, one) = (splat(simd, 0f64), splat(simd, 1f64));
        match self.kind {
            Kind::Cosine | Kind::InnerProduct => self.of_products(
                fold::<S, false>(
                    simd,
                    pairs,
                    #[inline(always)]
                    |a, b, _| a * b,
                ),
                squares,
            ),
            Kind::Hamming | Kind::HammingCount => {
                let unequal = fold::<S, false>(
                    simd,
                    pairs,
                    #[inline(always)]
                    |a, b, _| a.simd_eq(b).select(zero, one),
                );
                unequal / self.geometry.unit
            }
            Kind::Haversine => {
                let mut arcs = zero;
                (0..pairs.count).for_each(|lane| arcs[lane] = haversine(pairs.pair(lane)));
                arcs
            }
            _ if self.scale.is_empty() => self.minkowski::<S, false>(simd, pairs),
            _ => self.minkowski::<S, true>(simd, pairs),
        }
    }

    #[inline(always)]
    fn of_products<S: Simd>(&self, products: f64x8<S>, squares: f64x8<S>) -> f64x8<S> {
        if self.kind == Kind::InnerProduct {
            return -products;
        }
        let one = splat(products.simd, 1f64);
        squares.simd_eq(0.0).select(one, (one - products / squares.sqrt()).max(0.0).min(2.0))
    }
}

impl Routine for Native {
    fn score(&self, level: Level, block: &Block, out: &mut [f64], scratch: &mut Scratch) -> Result {
        let (queries, rows) = (block.queries.rows, block.rows.rows);
        if self.geometry.norm == Norm::Mismatch && queries.is_bits() && rows.is_bits() {
            dispatch!(level, _simd => counts::count_pairs(block, out, |a, b| a ^ b));
            out.iter_mut().for_each(|count| *count /= self.geometry.unit);
        } else if queries.is_sparse()
            && rows.is_sparse()
            && self.scale.is_empty()
            && self.kind != Kind::Haversine
        {
            let products = matches!(self.kind, Kind::Cosine | Kind::InnerProduct);
            if !(products && dispatch!(level, simd => self.multiply_sparse(simd, block, out))) {
                dispatch!(level, simd => self.score_sparse(simd, block, out, scratch));
            }
        } else {
            dispatch!(level, simd => self.score_dense(simd, block, out, scratch))?;
        }
        Ok(())
    }

    fn geometry(&self) -> Option<&Geometry> {
        Some(&self.geometry)
    }
}

fn haversine([a, b]: [&[f64]; 2]) -> f64 {
    let (north, east) = (libm::sin((a[0] - b[0]) / 2.0), libm::sin((a[1] - b[1]) / 2.0));
    let half_chord_squared = north * north + libm::cos(a[0]) * libm::cos(b[0]) * (east * east);
    2.0 * libm::asin(half_chord_squared.clamp(0.0, 1.0).sqrt())
}
