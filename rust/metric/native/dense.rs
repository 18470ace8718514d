//! Dense rows: a vector holds one pair's eight accumulators.

use super::Native;
use super::finish::SAFE_SQUARES;
use super::narrow::{Narrow, transposed};
use crate::error::Result;
use crate::metric::fold::{Fold, join, squared_length};
use crate::metric::{Block, Kind, Scratch, largest};
use crate::simd::*;
use crate::storage::with_values;

/// Queries that meet eight rows at once where there are 32 registers, so that loads are shared.
const TOGETHER: usize = 3;

/// Up to eight rows, each followed by anything up to a whole vector.
#[derive(Clone, Copy)]
struct Eight<'a, T> {
    values: &'a [T],
    starts: [usize; 8],
    count: usize,
    dim: usize,
}

impl<'a, T: Copy + Into<f64>> Eight<'a, T> {
    /// The picked rows of a matrix, unless one is too near its end.
    #[inline(always)]
    fn of(values: &'a [T], dim: usize, picks: &[u32]) -> Option<Self> {
        let (mut starts, mut last) = ([0; 8], 0);
        for lane in 0..8 {
            starts[lane] = picks[lane.min(picks.len() - 1)] as usize * dim;
            last = starts[lane].max(last);
        }
        let eight = Self { values, starts, count: picks.len(), dim };
        (last + dim.next_multiple_of(8) <= values.len()).then_some(eight)
    }
}

/// `Q` queries, padded with zeros, and rows whose horizontal sums share one transposition. Rows must
/// be padded with zeros too if `Q` is more than one.
struct Tile<'a, T, const Q: usize>(&'a [f64], Eight<'a, T>);

impl<S: Simd, T: Copy + Into<f64>, const Q: usize> Fold<S> for Tile<'_, T, Q> {
    type Sums = [f64x8<S>; Q];

    #[inline(always)]
    fn fold<const LARGEST: bool>(
        self,
        simd: S,
        term: impl Fn(f64x8<S>, f64x8<S>, usize) -> f64x8<S>,
    ) -> Self::Sums {
        let Self(queries, Eight { values, starts, count, dim }) = self;
        let (zero, width) = (splat(simd, 0f64), dim.next_multiple_of(8));
        assert!(queries.len() >= Q * width);
        let places = f64x8::simd_from(simd, [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]);
        let mut sums = [[zero; 8]; Q];
        // Four pairs at once stay in any backend's registers, and hide the wait for each addition.
        let lanes = if Q == 1 { 4 } else { 8 };
        for group in 0..8 / lanes {
            let mut left = splat(simd, dim as f64);
            for vector in 0..if group * lanes < count { width / 8 } else { 0 } {
                let (column, inside, mut own) = (8 * vector, places.simd_lt(left), [zero; Q]);
                left -= 8.0;
                for q in 0..Q {
                    let at = q * width + column;
                    // SAFETY: the assertion covers the last vector of the last query.
                    own[q] = load(simd, unsafe { queries.get_unchecked(at..at + 8) });
                }
                for lane in group * lanes..(group + 1) * lanes {
                    let at = starts[lane] + column;
                    // SAFETY: `Eight::of` checked the last vector of every row.
                    let row = widen(simd, unsafe { values.get_unchecked(at..at + 8) });
                    let row = if Q == 1 { inside.select(row, zero) } else { row };
                    for q in 0..Q {
                        sums[q][lane] =
                            join::<S, LARGEST>(sums[q][lane], term(own[q], row, column));
                    }
                }
            }
        }
        let mut totals = [zero; Q];
        for q in 0..Q {
            for len in [4, 2, 1] {
                for at in 0..len {
                    let (even, odd) = sums[q][2 * at].deinterleave(sums[q][2 * at + 1]);
                    sums[q][at] = join::<S, LARGEST>(even, odd);
                }
            }
            totals[q] = sums[q][0];
        }
        totals
    }

    #[inline(always)]
    fn factors(simd: S, factors: &[f64], column: usize) -> f64x8<S> {
        load(simd, &factors[column..])
    }
}

impl Native {
    #[simd]
    pub(super) fn score_dense<S: Backend>(
        &self,
        simd: S,
        block: &Block,
        out: &mut [f64],
        scratch: &mut Scratch,
    ) -> Result {
        let (queries, rows) = (block.queries, block.rows);
        let (width, len, stride) =
            (self.dim.next_multiple_of(8), queries.picks.len(), rows.picks.len());
        let loaded = scratch.queries.scratch(len * width)?;
        let squares = scratch.registers.scratch(len)?;
        queries.rows.load(queries.picks, width, loaded);
        self.measure(simd, loaded, squares);
        for (number, picks) in rows.picks.chunks(8).enumerate() {
            let out = &mut out[8 * number..];
            // One query does not repay a copy of the rows.
            if len == 1 {
                if let Some(later) = rows.picks.chunks(8).nth(number + 2) {
                    rows.rows.prefetch(later.iter().copied());
                }
                let query = (&*loaded, squares[0]);
                let done = match rows.rows.dense_values() {
                    Some(values) => {
                        with_values!(values, values => self.in_place(simd, query, values, picks, out))
                    }
                    None => None,
                };
                if done.is_some() {
                    continue;
                }
            }
            let (copies, mut row_squares) = (scratch.rows.scratch(8 * width)?, splat(simd, 1f64));
            rows.rows.load(picks, width, copies);
            self.measure(simd, copies, &mut row_squares.as_mut_slice()[..picks.len()]);
            let eight = Eight::of(copies, width, &[0, 1, 2, 3, 4, 5, 6, 7][..picks.len()]);
            let (eight, mut q) = (eight.expect("the copies are padded"), 0);
            if width == 8 && len > 1 {
                let columns = transposed(simd, copies);
                for (q, query) in loaded.chunks_exact(8).enumerate() {
                    let sums = self.sums(simd, Narrow(&query[..self.dim], &columns));
                    self.store(
                        sums,
                        row_squares * squares[q],
                        query,
                        &eight,
                        &mut out[q * stride..],
                    );
                }
                continue;
            }
            macro_rules! tiles {
                ($queries:expr) => {
                    while len - q >= $queries {
                        let tile = Tile::<_, { $queries }>(&loaded[q * width..], eight);
                        for sums in self.sums(simd, tile) {
                            let (query, out) = (&loaded[q * width..], &mut out[q * stride..]);
                            self.store(sums, row_squares * squares[q], query, &eight, out);
                            q += 1;
                        }
                    }
                };
            }
            if S::WIDE {
                tiles!(TOGETHER);
            }
            tiles!(1);
        }
        Ok(())
    }

    /// Scores rows where they lie, if that can be done, for a query with its squared length.
    #[inline(never)]
    #[simd]
    fn in_place<S: Backend, T: Copy + Into<f64>>(
        &self,
        simd: S,
        (query, square): (&[f64], f64),
        values: &[T],
        picks: &[u32],
        out: &mut [f64],
    ) -> Option<()> {
        let (eight, mut squares) = (Eight::of(values, self.dim, picks)?, splat(simd, 1f64));
        if self.kind == Kind::Cosine {
            [squares] = Tile(query, eight).fold::<false>(
                simd,
                #[inline(always)]
                |_, row, _| row * row,
            );
            let safe = squares.simd_ge(SAFE_SQUARES.start) & squares.simd_lt(SAFE_SQUARES.end);
            (!safe.to_bitmask() & low_bits(picks.len()) == 0).then_some(())?;
        }
        let [sums] = self.sums(simd, Tile(query, eight));
        self.store(sums, squares * square, query, &eight, out);
        Some(())
    }

    /// For cosine, writes each row's squared length, once it is scaled into the safe range.
    #[inline(always)]
    fn measure<S: Backend>(&self, simd: S, rows: &mut [f64], squares: &mut [f64]) {
        if self.kind != Kind::Cosine {
            return;
        }
        for (row, square) in rows.chunks_exact_mut(self.dim.next_multiple_of(8)).zip(squares) {
            *square = squared_length(simd, row);
            if !SAFE_SQUARES.contains(square) {
                let factor = math::normaliser(largest(simd, row));
                row.iter_mut().for_each(|value| *value *= factor);
                *square = squared_length(simd, row);
            }
        }
    }

    /// Writes one query's distances to the start of `out`.
    #[inline(always)]
    fn store<S: Backend, T: Copy + Into<f64>>(
        &self,
        sums: f64x8<S>,
        squares: f64x8<S>,
        query: &[f64],
        rows: &Eight<T>,
        out: &mut [f64],
    ) {
        let alone = |lane: usize| self.alone(query, &rows.values[rows.starts[lane]..][..self.dim]);
        let distances = self.finish(sums, squares, rows.count, alone);
        if rows.count == 8 {
            distances.store_slice(&mut out[..8]);
        } else {
            let lanes: [f64; 8] = *distances;
            out[..rows.count].copy_from_slice(&lanes[..rows.count]);
        }
    }

    /// The distance of a pair whose sum is of no use.
    fn alone<T: Copy + Into<f64>>(&self, query: &[f64], row: &[T]) -> f64 {
        if self.kind == Kind::Haversine {
            return self.geometry.sphere.arc([query[0], query[1]], [row[0].into(), row[1].into()]);
        }
        let pairs = query.iter().zip(row).enumerate().map(|(at, (&a, &b))| (at, a, b.into()));
        let differ = pairs.clone().fold(false, |differ, (_, a, b)| differ | (a != b));
        if differ { self.rescaled(pairs) } else { 0.0 }
    }
}
