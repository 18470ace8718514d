//! Dense rows: a vector holds one pair's eight accumulators.

use super::Native;
use super::finish::SAFE_SQUARES;
use crate::error::Result;
use crate::metric::fold::{Fold, join, squared_length};
use crate::metric::{Block, Kind, Scratch, largest};
use crate::simd::*;

/// Queries that meet eight rows at once where there are 32 registers, so that loads are shared.
const TOGETHER: usize = 3;

/// `Q` queries and up to eight rows, whose horizontal sums share one transposition.
#[derive(Clone, Copy)]
struct Tile<'a, const Q: usize> {
    /// Columns in each query and row, a multiple of eight.
    width: usize,
    queries: &'a [f64],
    /// Room for eight, of which `count` matter.
    rows: &'a [f64],
    count: usize,
}

impl<S: Simd, const Q: usize> Fold<S> for Tile<'_, Q> {
    type Sums = [f64x8<S>; Q];

    #[inline(always)]
    fn fold<const LARGEST: bool>(
        self,
        simd: S,
        term: impl Fn(f64x8<S>, f64x8<S>, usize) -> f64x8<S>,
    ) -> Self::Sums {
        let Self { width, queries, rows, count } = self;
        assert!(width % 8 == 0 && queries.len() >= Q * width && rows.len() >= 8 * width);
        let zero = splat(simd, 0f64);
        let mut sums = [[zero; 8]; Q];
        // Four pairs at once stay in any backend's registers, and hide the wait for each addition.
        let lanes = if Q == 1 { 4 } else { 8 };
        for group in 0..8 / lanes {
            for vector in 0..if group * lanes < count { width / 8 } else { 0 } {
                let mut own = [zero; Q];
                for q in 0..Q {
                    let at = q * width + 8 * vector;
                    // SAFETY: the assertion covers the last vector of the last query.
                    own[q] = load(simd, unsafe { queries.get_unchecked(at..at + 8) });
                }
                for lane in group * lanes..(group + 1) * lanes {
                    let at = lane * width + 8 * vector;
                    // SAFETY: the assertion covers the last vector of the last row.
                    let row = load(simd, unsafe { rows.get_unchecked(at..at + 8) });
                    for q in 0..Q {
                        let term = term(own[q], row, 8 * vector);
                        sums[q][lane] = join::<S, LARGEST>(sums[q][lane], term);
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
        let eight = scratch.rows.scratch(8 * width)?;
        for (number, picks) in rows.picks.chunks(8).enumerate() {
            if len == 1 {
                rows.rows.prefetch(rows.picks.iter().copied().skip(8 * (number + 2)).take(8));
            }
            let (mut row_squares, count) = (splat(simd, 1f64), picks.len());
            rows.rows.load(picks, width, eight);
            self.measure(simd, eight, &mut row_squares.as_mut_slice()[..count]);
            let mut q = 0;
            macro_rules! tiles {
                ($queries:expr) => {
                    while q + $queries <= len {
                        let queries = &loaded[q * width..];
                        let tile = Tile::<{ $queries }> { width, queries, rows: eight, count };
                        for sums in self.sums(simd, tile) {
                            let pair = |lane: usize| {
                                [&loaded[q * width..][..width], &eight[lane * width..][..width]]
                            };
                            let distances = self.finish(
                                sums,
                                row_squares * squares[q],
                                count,
                                #[inline(always)]
                                |lane| self.alone(pair(lane)),
                            );
                            store(distances, &mut out[q * stride + 8 * number..][..count]);
                            q += 1;
                        }
                    }
                };
            }
            if S::WIDE && width > 8 {
                tiles!(TOGETHER);
            }
            tiles!(1);
        }
        Ok(())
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

    /// The distance of a pair whose sum is of no use.
    #[inline(always)]
    fn alone(&self, [a, b]: [&[f64]; 2]) -> f64 {
        match self.kind {
            Kind::Haversine => haversine(a, b),
            _ if a == b => 0.0,
            _ => self.rescaled(a.iter().zip(b).map(|(a, b)| a - b).enumerate()),
        }
    }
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
