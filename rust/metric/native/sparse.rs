//! The same routines on sparse rows, with the same bits.

use super::{Native, SAFE_SQUARES};
use crate::metric::fold::{store, total};
use crate::metric::pairs::ByColumn;
use crate::metric::{Block, Picked, Scratch};
use crate::simd::*;

impl Native {
    #[simd]
    pub(super) fn score_sparse<S: Backend>(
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
                store(self.distances(simd, pairs.eight(), squares), out);
            }
        }
    }

    /// Sparse dot products by shared columns alone, the queries side by side: the others add zero.
    /// False, with nothing written, if a row has to be rescaled.
    #[simd]
    pub(super) fn multiply_sparse<S: Backend>(
        &self,
        simd: S,
        block: &Block,
        out: &mut [f64],
    ) -> bool {
        let (queries, rows) = (block.queries, block.rows);
        let square_of = |side: Picked, row: u32| {
            let mut sums = [0.0; 8];
            side.rows.for_entries(row, |column, value| sums[column as usize % 8] += value * value);
            Some(total(sums))
                .filter(|square| SAFE_SQUARES.contains(square) || side.rows.is_blank(row))
        };
        let squares = |side: Picked| {
            side.picks.iter().map(|&row| square_of(side, row)).collect::<Option<Vec<_>>>()
        };
        let Some((mut query_squares, row_squares)) = squares(queries).zip(squares(rows)) else {
            return false;
        };
        let (by_column, lanes) = (ByColumn::of(queries), queries.picks.len().next_multiple_of(8));
        query_squares.resize(lanes, 1.0);
        let mut sums = vec![0.0; 8 * lanes];
        for (at, (&row, square)) in rows.picks.iter().zip(row_squares).enumerate() {
            rows.rows.for_entries(row, |column, value| {
                for &(_, q, own) in by_column.get(column) {
                    sums[q / 8 * 64 + column as usize % 8 * 8 + q % 8] += own * value;
                }
            });
            for (first, sums) in (0..lanes).step_by(8).zip(sums.chunks_exact_mut(64)) {
                let mut accumulators = [splat(simd, 0f64); 8];
                for (accumulator, sums) in accumulators.iter_mut().zip(sums.chunks_exact(8)) {
                    *accumulator = load(simd, sums);
                }
                sums.fill(0.0);
                let distances = self
                    .of_products(total(accumulators), load(simd, &query_squares[first..]) * square);
                for (q, distance) in (first..queries.picks.len()).zip(*distances) {
                    out[q * rows.picks.len() + at] = distance;
                }
            }
        }
        true
    }
}
