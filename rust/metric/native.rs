//! The reference routines of the metrics that have filters.
//!
//! All arithmetic is `f64` without fused multiply-add. Column `j` is added into accumulator
//! `j mod 8`, and the accumulators are summed as `((0 + 1) + (2 + 3)) + ((4 + 5) + (6 + 7))`.
//! Eight pairs are scored at once, so that their horizontal sums share one transposition.

use super::{Block, Geometry, Norm, Routine, Scratch, Shape, counts};
use crate::error::{Result, ensure};
use crate::simd::*;

/// Sums of powers outside this range, or its inverse, may have lost terms to overflow or underflow.
const SAFE_SUM: f64 = 1e280;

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

/// One side of eight pairs: rows of one length, a multiple of eight.
pub(super) type Eight<'a> = [&'a [f64]; 8];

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
        for (query, square) in loaded.chunks_exact_mut(width).zip(&mut *squares) {
            *square = self.prepare(simd, query);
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
            let eight =
                std::array::from_fn(|lane| &tile[lane.min(picks.len() - 1) * width..][..width]);
            for (q, query) in loaded.chunks_exact(width).enumerate() {
                let distances =
                    self.distances(simd, [query; 8], eight, row_squares * squares[q], picks.len());
                store(distances, &mut out[q * rows.picks.len() + number * 8..][..picks.len()]);
            }
        }
        Ok(())
    }

    #[simd]
    fn score_sparse<S: Backend>(
        &self,
        simd: S,
        block: &Block,
        out: &mut [f64],
        scratch: &mut Scratch,
    ) {
        let (queries, rows, pairs) = (block.queries, block.rows, &mut scratch.pairs);
        for (&query, out) in queries.picks.iter().zip(out.chunks_mut(rows.picks.len())) {
            pairs.set_query(queries.rows, query);
            for (picks, out) in rows.picks.chunks(8).zip(out.chunks_mut(8)) {
                let mut squares = splat(simd, 1f64);
                for (lane, (query, row)) in pairs.align(rows.rows, picks).enumerate() {
                    squares[lane] = self.prepare(simd, row) * self.prepare(simd, query);
                }
                let (queries, rows) = pairs.sides();
                store(self.distances(simd, queries, rows, squares, picks.len()), out);
            }
        }
    }

    /// For cosine, brings a row into a range where products of squares are safe, and returns its
    /// squared length.
    #[inline(always)]
    fn prepare<S: Backend>(&self, simd: S, row: &mut [f64]) -> f64 {
        if self.kind != Kind::Cosine {
            return 1.0;
        }
        let square = squared_length(simd, row);
        if (1e-140..1e140).contains(&square) {
            return square;
        }
        let factor = math::normaliser(row.iter().fold(0.0, |largest, x| x.abs().max(largest)));
        row.iter_mut().for_each(|x| *x *= factor);
        squared_length(simd, row)
    }

    /// The distances of the first `count` pairs. `squares` are products of squared lengths.
    #[inline(always)]
    fn distances<S: Backend>(
        &self,
        simd: S,
        a: Eight,
        b: Eight,
        squares: f64x8<S>,
        count: usize,
    ) -> f64x8<S> {
        let (zero, one) = (splat(simd, 0f64), splat(simd, 1f64));
        match self.kind {
            Kind::Cosine | Kind::InnerProduct => {
                let products = fold::<S, false>(
                    simd,
                    a,
                    b,
                    #[inline(always)]
                    |a, b, _| a * b,
                );
                if self.kind == Kind::InnerProduct {
                    return -products;
                }
                let distances = (one - products / squares.sqrt()).max(0.0).min(2.0);
                squares.simd_eq(0.0).select(one, distances)
            }
            Kind::Hamming | Kind::HammingCount => {
                let unequal = fold::<S, false>(
                    simd,
                    a,
                    b,
                    #[inline(always)]
                    |a, b, _| a.simd_eq(b).select(zero, one),
                );
                unequal / self.geometry.unit
            }
            Kind::Haversine => {
                let mut arcs = zero;
                (0..count).for_each(|lane| arcs[lane] = haversine(a[lane], b[lane]));
                arcs
            }
            _ if self.scale.is_empty() => self.minkowski::<S, false>(simd, a, b, count),
            _ => self.minkowski::<S, true>(simd, a, b, count),
        }
    }

    #[inline(always)]
    fn minkowski<S: Backend, const WEIGHTED: bool>(
        &self,
        simd: S,
        a: Eight,
        b: Eight,
        count: usize,
    ) -> f64x8<S> {
        // Differences come before factors, so that equal differences stay equal.
        macro_rules! reduce {
            ($largest:literal, |$gap:ident| $term:expr) => {
                fold::<S, $largest>(
                    simd,
                    a,
                    b,
                    #[inline(always)]
                    |a, b, column| {
                        let $gap = if WEIGHTED {
                            (a - b) * load(simd, &self.scale[column..])
                        } else {
                            a - b
                        };
                        if WEIGHTED { $term * load(simd, &self.weights[column..]) } else { $term }
                    },
                )
            };
        }
        let (p, sums) = match self.kind {
            Kind::Manhattan => return reduce!(false, |gap| gap.abs()),
            Kind::Chebyshev => return reduce!(true, |gap| gap.abs()),
            Kind::SquaredEuclidean => return reduce!(false, |gap| gap * gap),
            Kind::Minkowski(p) => (p, reduce!(false, |gap| power(simd, gap.abs(), p))),
            _ => (2.0, reduce!(false, |gap| gap * gap)),
        };
        let mut distances = root(sums, p, count);
        let unsafe_lanes = !(sums.simd_gt(1.0 / SAFE_SUM) & sums.simd_lt(SAFE_SUM)).to_bitmask();
        for lane in set_bits(unsafe_lanes & low_bits(count)) {
            if a[lane] != b[lane] {
                distances[lane] = self.rescaled(a[lane], b[lane], p);
            }
        }
        distances
    }

    /// A Minkowski distance whose powers overflow or underflow, in units of the largest difference.
    #[cold]
    fn rescaled(&self, a: &[f64], b: &[f64], p: f64) -> f64 {
        let factor = |column: usize| *self.geometry.stretch.get(column).unwrap_or(&1.0);
        let gaps = || (0..a.len()).map(|column| ((a[column] - b[column]) * factor(column)).abs());
        let largest = gaps().fold(0.0, f64::max);
        if largest == 0.0 || largest == f64::INFINITY {
            return largest;
        }
        // A power of two keeps Euclidean distances exactly proportional to the data.
        let unit = if p == 2.0 { 0.5 / math::normaliser(largest) } else { largest };
        let mut sums = [0.0; 8];
        for (column, gap) in gaps().map(|gap| gap / unit).enumerate() {
            sums[column % 8] += if p == 2.0 { gap * gap } else { libm::pow(gap, p) };
        }
        unit * if p == 2.0 { total(sums).sqrt() } else { libm::pow(total(sums), 1.0 / p) }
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
            dispatch!(level, simd => self.score_sparse(simd, block, out, scratch));
        } else {
            dispatch!(level, simd => self.score_dense(simd, block, out, scratch))?;
        }
        Ok(())
    }

    fn geometry(&self) -> Option<&Geometry> {
        Some(&self.geometry)
    }
}

/// The sum, or the `LARGEST`, of each pair's terms. A term also gets its first column.
#[inline(always)]
fn fold<S: Backend, const LARGEST: bool>(
    simd: S,
    a: Eight,
    b: Eight,
    term: impl Fn(f64x8<S>, f64x8<S>, usize) -> f64x8<S>,
) -> f64x8<S> {
    #[inline(always)]
    fn join<S: Simd, const LARGEST: bool>(a: f64x8<S>, b: f64x8<S>) -> f64x8<S> {
        if LARGEST { a.max(b) } else { a + b }
    }
    let width = a[0].len();
    let mut sums = [splat(simd, 0f64); 8];
    // As many pairs at once as stay in registers.
    let together = if S::WIDE { 8 } else { 4 };
    for first in (0..8).step_by(together) {
        for column in (0..width / 8).map(|vector| vector * 8) {
            for lane in first..first + together {
                let (a, b) = (&a[lane][..width], &b[lane][..width]);
                let term = term(load(simd, &a[column..]), load(simd, &b[column..]), column);
                sums[lane] = join::<S, LARGEST>(sums[lane], term);
            }
        }
    }
    for len in [4, 2, 1] {
        for at in 0..len {
            let (even, odd) = sums[2 * at].deinterleave(sums[2 * at + 1]);
            sums[at] = join::<S, LARGEST>(even, odd);
        }
    }
    sums[0]
}

/// The accumulators' sum, in the order that [`fold`] uses.
#[inline(always)]
fn total([a, b, c, d, e, f, g, h]: [f64; 8]) -> f64 {
    ((a + b) + (c + d)) + ((e + f) + (g + h))
}

#[inline(always)]
pub fn squared_length<S: Simd>(simd: S, row: &[f64]) -> f64 {
    let mut sums = splat(simd, 0f64);
    for values in row.chunks_exact(8) {
        sums += load(simd, values) * load(simd, values);
    }
    total(*sums)
}

/// Whole powers are multiplied out, which is faster and keeps sums of small integers exact.
#[simd]
fn power<S: Backend>(simd: S, base: f64x8<S>, p: f64) -> f64x8<S> {
    if p != f64::from(p as u8) {
        return math::pow(base, splat(simd, p));
    }
    let mut result = base;
    for bit in (0..(p as u8).ilog2()).rev() {
        result *= result;
        if (p as u8) >> bit & 1 == 1 {
            result *= base;
        }
    }
    result
}

#[inline(always)]
fn root<S: Simd>(mut sums: f64x8<S>, p: f64, count: usize) -> f64x8<S> {
    if p == 2.0 {
        return sums.sqrt();
    }
    for sum in &mut sums.as_mut_slice()[..count] {
        *sum = if p == 3.0 { libm::cbrt(*sum) } else { libm::pow(*sum, 1.0 / p) };
    }
    sums
}

fn haversine(a: &[f64], b: &[f64]) -> f64 {
    let (north, east) = (libm::sin((a[0] - b[0]) / 2.0), libm::sin((a[1] - b[1]) / 2.0));
    let half_chord_squared = north * north + libm::cos(a[0]) * libm::cos(b[0]) * (east * east);
    2.0 * libm::asin(half_chord_squared.clamp(0.0, 1.0).sqrt())
}

#[inline(always)]
fn store<S: Simd>(distances: f64x8<S>, out: &mut [f64]) {
    if out.len() == 8 {
        distances.store_slice(out);
    } else {
        out.copy_from_slice(&distances.as_slice()[..out.len()]);
    }
}
