//! Sparse rows: a vector holds one accumulator of eight queries.
//!
//! A stored row meets all queries in one pass over their columns, in order. The columns that
//! neither side stores would add zero, so the sums have the bits of the dense ones.

use super::finish::SAFE_SQUARES;
use super::{Kind, Native};
use crate::error::Result;
use crate::metric::by_column::ByColumn;
use crate::metric::fold::{Fold, join, total};
use crate::metric::{Block, Picked, Scratch};
use crate::simd::*;
use crate::storage::Rows;

/// Every pair of a block.
struct Sweep<'a> {
    queries: &'a ByColumn,
    rows: Picked<'a>,
    /// What each row's values are multiplied by in products.
    scales: &'a [f64],
    /// The number of queries, padded to whole vectors.
    lanes: usize,
    /// Eight lines of `lanes`, and one for the queries' values in a column. Zero between uses.
    lines: &'a mut [f64],
    /// One line for each row.
    sums: &'a mut [f64],
}

/// Moves the accumulators' totals to `sums`.
#[inline(always)]
fn drain<S: Simd, const LARGEST: bool>(simd: S, lines: &mut [f64], sums: &mut [f64]) {
    let (zero, lanes) = (splat(simd, 0f64), sums.len());
    for (vector, sums) in sums.chunks_exact_mut(8).enumerate() {
        let mut parts = [zero; 8];
        for (line, part) in parts.iter_mut().enumerate() {
            let own = &mut lines[line * lanes + 8 * vector..][..8];
            *part = load(simd, own);
            zero.store_slice(own);
        }
        for len in [4, 2, 1] {
            for at in 0..len {
                parts[at] = join::<S, LARGEST>(parts[2 * at], parts[2 * at + 1]);
            }
        }
        parts[0].store_slice(sums);
    }
}

impl<S: Simd> Fold<S> for Sweep<'_> {
    type Sums = ();

    #[inline(always)]
    fn fold<const LARGEST: bool>(
        self,
        simd: S,
        term: impl Fn(f64x8<S>, f64x8<S>, usize) -> f64x8<S>,
    ) {
        let Self { queries, rows, lanes, lines, sums, .. } = self;
        let (lines, values) = lines.split_at_mut(8 * lanes);
        // Per entry of a query: its accumulator, and its term for a row without that column.
        let mut lone = Vec::with_capacity(queries.entries.len());
        for entry in &queries.entries {
            let column = entry.column as usize;
            let term = term(splat(simd, entry.value), splat(simd, 0f64), column);
            lone.push((column % 8 * lanes + entry.q, term[0]));
        }
        let add = |lines: &mut [f64], lone: &[(usize, f64)]| {
            for &(at, term) in lone {
                let sum = &mut lines[at];
                *sum = if !LARGEST {
                    *sum + term
                } else if term > *sum {
                    term
                } else {
                    *sum
                };
            }
        };

        let mut entries = Vec::new();
        for (&row, sums) in rows.picks.iter().zip(sums.chunks_exact_mut(lanes)) {
            entries.clear();
            rows.rows.for_entries(row, |column, value| {
                entries.push((column, value, queries.first_from(column)));
            });
            let mut next = 0;
            for &(column, value, first) in &entries {
                add(lines, &lone[next..first]);
                let shared = queries.entries[first..].iter().take_while(|own| own.column == column);
                next = first + shared.clone().count();
                shared.clone().for_each(|entry| values[entry.q] = entry.value);
                let line = lines[column as usize % 8 * lanes..][..lanes].chunks_exact_mut(8);
                for (sums, values) in line.zip(values.chunks_exact(8)) {
                    let term = term(load(simd, values), splat(simd, value), column as usize);
                    join::<S, LARGEST>(load(simd, sums), term).store_slice(sums);
                }
                shared.for_each(|entry| values[entry.q] = 0.0);
            }
            add(lines, &lone[next..]);
            drain::<S, LARGEST>(simd, lines, sums);
        }
    }

    #[inline(always)]
    fn factors(simd: S, factors: &[f64], column: usize) -> f64x8<S> {
        splat(simd, factors[column])
    }

    /// Only shared columns add to a product.
    #[inline(always)]
    fn products(self, simd: S) {
        let Self { queries, rows, scales, lanes, lines, sums } = self;
        for ((&row, scale), sums) in rows.picks.iter().zip(scales).zip(sums.chunks_exact_mut(lanes))
        {
            rows.rows.for_entries(row, |column, value| {
                for entry in queries.get(column) {
                    lines[column as usize % 8 * lanes + entry.q] += entry.value * (value * scale);
                }
            });
            drain::<S, false>(simd, lines, sums);
        }
    }
}

impl Native {
    #[simd]
    pub(super) fn score_sparse<S: Backend>(
        &self,
        simd: S,
        block: &Block,
        out: &mut [f64],
        scratch: &mut Scratch,
    ) -> Result {
        let (queries, rows, by_column) = (block.queries, block.rows, &mut scratch.by_column);
        let (lanes, stride) = (queries.picks.len().next_multiple_of(8), rows.picks.len());
        let ((query_scales, mut query_squares), (scales, squares)) =
            (self.scales_and_squares(queries), self.scales_and_squares(rows));
        query_squares.resize(lanes, 1.0);
        by_column.set(queries);
        by_column.entries.iter_mut().for_each(|entry| entry.value *= query_scales[entry.q]);
        let lines = scratch.registers.scratch(9 * lanes)?;
        lines.fill(0.0);
        let sums = scratch.rows.scratch(stride * lanes)?;
        self.sums(simd, Sweep { queries: by_column, rows, scales: &scales, lanes, lines, sums });
        for (at, (sums, &row)) in sums.chunks_exact_mut(lanes).zip(rows.picks).enumerate() {
            for (first, picks) in queries.picks.chunks(8).enumerate().map(|(n, p)| (8 * n, p)) {
                let sums = &mut sums[first..][..8];
                let squares = load(simd, &query_squares[first..]) * squares[at];
                let alone = |lane: usize| self.apart((queries.rows, picks[lane]), (rows.rows, row));
                self.finish(load(simd, sums), squares, picks.len(), alone).store_slice(sums);
            }
        }
        // Eight rows at a time, so that the transposition writes whole cache lines.
        for (number, sums) in sums.chunks(8 * lanes).enumerate() {
            for (q, out) in out.chunks_exact_mut(stride).enumerate() {
                for (out, sums) in out[8 * number..].iter_mut().zip(sums.chunks_exact(lanes)) {
                    *out = sums[q];
                }
            }
        }
        Ok(())
    }

    /// For cosine, what scales each row into the safe range, and its squared length after that.
    fn scales_and_squares(&self, Picked { rows, picks }: Picked) -> (Vec<f64>, Vec<f64>) {
        let scaled = |row: u32, scale: f64| {
            let mut sums = [0.0; 8];
            rows.for_entries(row, |column, value| {
                sums[column as usize % 8] += (value * scale) * (value * scale);
            });
            (scale, total(sums))
        };
        let of = |&row: &u32| match (self.kind == Kind::Cosine).then(|| scaled(row, 1.0)) {
            Some((_, square)) if !SAFE_SQUARES.contains(&square) => {
                scaled(row, math::normaliser(rows.magnitude(row as usize..row as usize + 1)))
            }
            plain => plain.unwrap_or((1.0, 1.0)),
        };
        picks.iter().map(of).unzip()
    }

    /// The distance of a pair whose sum is of no use.
    fn apart(&self, (queries, query): (&Rows, u32), (rows, row): (&Rows, u32)) -> f64 {
        let mut pairs = std::collections::BTreeMap::new();
        if queries.contents(query) != rows.contents(row) || !queries.has_type_of(rows) {
            queries.for_entries(query, |column, value| _ = pairs.insert(column, (value, 0.0)));
            rows.for_entries(row, |column, value| pairs.entry(column).or_default().1 = value);
        }
        self.rescaled(pairs.iter().map(|(&column, &(a, b))| (column as usize, a, b)))
    }
}
