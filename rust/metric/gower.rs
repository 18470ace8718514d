//! Gower's distance: the weighted mean, over the columns of a mixed table, of one term each.
//!
//! | Column | Term |
//! |---|---|
//! | numbers | the difference over the column's range |
//! | categories | 0 if equal, else 1 |
//! | NaN in either row | the column's mean term, or the column is left out |
//!
//! No ordinary norm follows this, since a missing value is equally far from every other. So filters
//! get [`Norm::Mixed`], which is the same sum over points: numbers come already divided by their
//! ranges and multiplied by their shares of the weight, while categories and NaN stay as they are.

use super::{Block, Geometry, Norm, Routine, Scratch, Shape};
use crate::error::{Result, ensure};
use crate::simd::*;

/// How one column is compared.
#[derive(Clone, Copy, Debug)]
pub struct Column {
    pub is_category: bool,
    /// Half the range, since halves subtract without overflow.
    pub half_range: f64,
    pub weight: f64,
    /// The term where a value is missing.
    pub missing: f64,
}

/// One column of [`Norm::Mixed`], in the norm's units.
#[derive(Clone, Copy, Debug)]
pub struct Term<T> {
    pub is_category: bool,
    /// What unequal categories add.
    pub mismatch: T,
    /// What a missing value adds.
    pub missing: T,
}

impl<T: Real> Term<T> {
    /// What the column adds where points differ by `gap`, which is NaN for a missing value.
    #[inline(always)]
    pub fn of<S: Simd>(&self, simd: S, gap: T::Vector<S>) -> T::Vector<S> {
        let (gap, zero) = (gap.abs(), splat(simd, T::default()));
        let term = match self.is_category {
            true => gap.simd_eq(zero).select(zero, splat(simd, self.mismatch)),
            false => gap,
        };
        gap.simd_eq(gap).select(term, splat(simd, self.missing))
    }
}

impl Column {
    /// The column's term, if its weight is its share of the whole.
    pub fn term<T: Real>(&self) -> Term<T> {
        let [mismatch, missing] = [self.weight, self.weight * self.missing].map(T::round_from);
        Term { is_category: self.is_category, mismatch, missing }
    }

    /// A value's coordinate. Numbers are clamped to `reach`. If the stored points are `narrow`, a
    /// category that `f32` would round is none of theirs, and must not become one.
    #[inline(always)]
    pub fn coordinate(&self, value: f64, reach: f64, narrow: bool) -> f64 {
        match self.is_category {
            _ if self.weight == 0.0 => 0.0,
            _ if value.is_nan() => f64::NAN,
            true if narrow && f64::from(value as f32) != value => f64::INFINITY,
            true => value,
            false => {
                let ranges = (value * 0.5 / self.half_range).clamp(f64::MIN / 4.0, f64::MAX / 4.0);
                (ranges * self.weight).clamp(-reach, reach)
            }
        }
    }
}

pub struct Gower {
    /// The columns that have weight, by number: those of numbers, then those of categories. Each
    /// list is summed by itself, in order.
    groups: [Vec<(usize, Column)>; 2],
    /// The sum of the weights, or `None` to leave out the columns with missing values.
    whole: Option<f64>,
    geometry: Geometry,
}

impl Gower {
    pub fn new(mut columns: Vec<Column>, whole: Option<f64>) -> Result<Self> {
        let total: f64 = columns.iter().map(|column| column.weight).sum();
        let is_valid = |column: &Column| {
            column.half_range > 0.0 && column.weight >= 0.0 && (0.0..=2.0).contains(&column.missing)
        };
        ensure!(
            columns.iter().all(is_valid) && (1e-100..1e100).contains(&total),
            "expected ranges above 0, weights of 0 or more, and means from 0 to 1"
        );
        if whole.is_none() {
            columns.iter_mut().for_each(|column| column.missing = 0.0);
        }
        let groups = [false, true].map(|is_category| {
            let counts = |column: &Column| column.is_category == is_category && column.weight > 0.0;
            columns.iter().copied().enumerate().filter(|(_, column)| counts(column)).collect()
        });
        columns.iter_mut().for_each(|column| column.weight /= whole.unwrap_or(total));
        // The norm gives no upper bound if columns are left out, which divides by less than the
        // whole weight, or if a weight is so small that it can hide a clamped value.
        let is_tiny = |column: &Column| column.weight > 0.0 && column.weight < 1e-100;
        let is_tight = whole.is_some() && !columns.iter().any(is_tiny);
        let distortion = if is_tight { 1.0 } else { f64::INFINITY };
        let geometry = Geometry { columns, distortion, ..Geometry::new(Norm::Mixed, Shape::Plain) };
        Ok(Self { groups, whole, geometry })
    }

    /// The distances from a query to eight rows, given column by column.
    #[inline(always)]
    fn distances<S: Backend>(&self, simd: S, query: &[f64], rows: &[[f64; 8]]) -> f64x8<S> {
        let zero = splat(simd, 0f64);
        let (mut total, mut counted) = (zero, zero);
        for group in &self.groups {
            let (mut sum, mut weights) = (zero, zero);
            for &(at, Column { is_category, half_range, weight, missing }) in group {
                let values = load(simd, &rows[at]);
                let gap = (values * 0.5 - query[at] * 0.5).abs();
                let term = match is_category {
                    true => values.simd_eq(query[at]).select(zero, splat(simd, 1f64)),
                    false => gap / half_range,
                };
                let known = gap.simd_eq(gap);
                sum += known.select(term, splat(simd, missing)) * weight;
                weights += known.select(splat(simd, weight), zero);
            }
            (total, counted) = (total + sum, counted + weights);
        }
        match self.whole {
            Some(whole) => total / whole,
            None => counted.simd_eq(zero).select(splat(simd, f64::INFINITY), total / counted),
        }
    }
}

impl Routine for Gower {
    fn score(&self, level: Level, block: &Block, out: &mut [f64], scratch: &mut Scratch) -> Result {
        let (queries, rows, dim) = (block.queries, block.rows, self.geometry.columns.len());
        ensure!(rows.rows.dim() == dim, "expected rows of {dim} columns");
        let loaded_queries = scratch.queries.scratch(queries.picks.len() * dim)?;
        queries.rows.load(queries.picks, dim, loaded_queries);
        let (loaded, columns) = scratch.rows.scratch(16 * dim)?.split_at_mut(8 * dim);
        let columns = columns.as_chunks_mut::<8>().0;
        dispatch!(level, simd => for (number, picks) in rows.picks.chunks(8).enumerate() {
            rows.rows.load(picks, dim, loaded);
            for (lane, row) in loaded.chunks_exact(dim).enumerate() {
                columns.iter_mut().zip(row).for_each(|(column, &value)| column[lane] = value);
            }
            for (query, out) in loaded_queries.chunks_exact(dim).zip(out.chunks_mut(rows.picks.len())) {
                let (distances, out) = (self.distances(simd, query, columns), &mut out[8 * number..]);
                match out.first_chunk_mut::<8>() {
                    Some(out) => distances.store_slice(out),
                    None => out.copy_from_slice(&distances.as_slice()[..picks.len()]),
                }
            }
        });
        Ok(())
    }

    fn geometry(&self) -> Option<&Geometry> {
        Some(&self.geometry)
    }
}
