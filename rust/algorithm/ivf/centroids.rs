//! The partitions' centres as bytes, and their scores for a query.

use fearless_simd::f32x8;

use super::chooser::{Scores, TILE};
use super::cluster::Clusters;
use crate::algorithm::is_held_out;
use crate::collect::Store;
use crate::error::Result;
use crate::filter::{Codes, Precision, Rounded};
use crate::kernel::{Kernel, STRIP, Strips, tile, with_byte_dot};
use crate::memory::{self, Aligned};
use crate::metric::squared_length;
use crate::pool::{Job, blocks};
use crate::simd::*;

/// The largest code that every backend can multiply, so that all choose the same partitions.
const MOST: i32 = 63;

pub struct Centroids {
    level: Level,
    padded: usize,
    codes: Strips<i32>,
    /// Per centre: its scale, and its score for a query at the origin.
    terms: Strips<f32>,
    /// Centre by centre, unrounded.
    means: Vec<f32>,
}

impl Centroids {
    /// The mean of each cluster. `base` gets its squared length and the cluster's variance.
    pub fn of(
        job: &Job,
        store: &Store,
        clusters: &Clusters,
        base: fn(f64, f64) -> f64,
    ) -> Result<Self> {
        let (space, level) = (store.fitted_space(), store.level());
        let (width, words, padded) =
            (space.width(), space.dim.div_ceil(4), clusters.len().next_multiple_of(TILE));
        let (mut codes, mut terms) = (Strips::new(padded, words)?, Strips::new(padded, 2)?);
        let mut means = memory::zeroed(padded * width)?;
        let strips =
            means.chunks_mut(STRIP * width).zip(codes.runs_mut(STRIP).zip(terms.runs_mut(STRIP)));
        job.for_each(blocks(0..padded, STRIP).zip(strips), |(numbers, (means, (codes, terms)))| {
            let (mut points, mut mean) = (Aligned::zeroed(STRIP * width)?, memory::zeroed::<f64>(width)?);
            let mut code = memory::zeroed(width / 4)?;
            dispatch!(level, simd => for (slot, number) in numbers.enumerate() {
                let rows = clusters.get(number).map_or(Vec::new(), |rows| trained(rows, store));
                let (share, mut mean_square) = (1.0 / rows.len() as f64, 0.0);
                mean.fill(0.0);
                for picks in rows.chunks(STRIP) {
                    space.embed(simd, &store.rows, picks, &mut points);
                    for point in points.chunks_exact(width).take(picks.len()) {
                        mean.iter_mut().zip(point).for_each(|(mean, value)| *mean += value * share);
                        mean_square += squared_length(simd, point) * share;
                    }
                }
                means[slot * width..].iter_mut().zip(&mean).for_each(|(out, &value)| *out = value as f32);
                let rounded = Rounded::new(simd, &mean, Precision::Bytes { most: MOST, bias: level.row_codes().1 }, &mut code);
                let square = rounded.squared_length();
                let base = if rows.is_empty() { f64::INFINITY } else { base(square, mean_square - square) };
                Strips::put(codes, slot, code[..words].iter().copied());
                Strips::put(terms, slot, [rounded.scale as f32, base as f32].into_iter());
            });
            Ok(())
        })?;
        Ok(Self { level, padded, codes, terms, means })
    }

    /// The squared distance between two centres.
    pub fn apart(&self, a: u32, b: u32) -> f32 {
        let width = self.means.len() / self.padded;
        let [a, b] =
            [a, b].map(|number| self.means[number as usize * width..][..width].chunks_exact(8));
        dispatch!(self.level, simd => {
            let mut sums = f32x8::splat(simd, 0.0);
            for (a, b) in a.zip(b) {
                let gaps = f32x8::from_slice(simd, a) - f32x8::from_slice(simd, b);
                sums += gaps * gaps;
            }
            sums.reduce_sum()
        })
    }

    /// Calls `visit` with each query's number and scores.
    pub fn for_each(
        &self,
        job: &Job,
        queries: &Codes,
        visit: &mut dyn FnMut(usize, Scores),
    ) -> Result {
        let mut scores = Aligned::zeroed(6 * self.padded)?;
        with_byte_dot!(self.level, kernel => dispatch!(self.level, simd => {
            let mut first = 0;
            while first < queries.rounded.len() {
                let count = self.score_some(simd, kernel, queries, first, &mut scores);
                for (q, values) in (first..first + count).zip(scores.chunks_exact(self.padded)) {
                    let own_square = queries.rounded[q].squared_length() as f32;
                    visit(q, Scores { level: self.level, values, own_square });
                }
                first += count;
                if first % 60 == 0 {
                    job.check()?;
                }
            }
            Ok(())
        }))
    }

    /// Scores one tile's worth of queries, and returns how many that is.
    #[inline(always)]
    fn score_some<S: Backend, K: Kernel<Word = i32>>(
        &self,
        simd: S,
        kernel: K,
        queries: &Codes,
        first: usize,
        scores: &mut [f32],
    ) -> usize {
        match queries.rounded.len() - first {
            6.. if S::WIDE => self.score::<S, K, 6, 4>(simd, kernel, queries, first, scores),
            5.. if !S::WIDE => self.score::<S, K, 5, 1>(simd, kernel, queries, first, scores),
            _ => self.score::<S, K, 1, 4>(simd, kernel, queries, first, scores),
        }
    }

    #[inline(always)]
    fn score<S: Backend, K: Kernel<Word = i32>, const Q: usize, const R: usize>(
        &self,
        simd: S,
        kernel: K,
        queries: &Codes,
        first: usize,
        scores: &mut [f32],
    ) -> usize {
        let own: [_; Q] =
            std::array::from_fn(|place| queries.get(first + place, self.level.row_codes().1));
        let (codes, starts) = (own.map(|own| own.0), own.map(|own| own.1));
        let factors: [f32; Q] =
            std::array::from_fn(|place| -2.0 * queries.rounded[first + place].scale as f32);
        let mut lines = scores.chunks_exact_mut(self.padded);
        let lines: [_; Q] = std::array::from_fn(|_| lines.next().unwrap_or_default());
        for slot in (0..self.padded).step_by(R * STRIP) {
            let sums = tile::<S, K, Q, R>(simd, kernel, self.codes.from(slot), &codes, &starts);
            let mut tile_scores = [[splat(simd, 0f32); R]; Q];
            for strip in 0..R {
                let [scale, base] = self.terms.vectors(simd, slot + strip * STRIP);
                for place in 0..Q {
                    tile_scores[place][strip] =
                        sums[place][strip].to_float::<f32x16<S>>() * scale * factors[place] + base;
                }
            }
            for place in 0..Q {
                let line = &mut lines[place][slot..][..R * STRIP];
                for strip in 0..R {
                    tile_scores[place][strip].store_slice(&mut line[strip * STRIP..][..STRIP]);
                }
            }
        }
        Q
    }
}

/// The rows that a cluster's centre is made of. Held-out rows must be as strange to the centres as
/// queries are, but a cluster of nothing else still needs one.
fn trained(cluster: &[(u32, u32)], store: &Store) -> Vec<u32> {
    let rows = || cluster.iter().map(|&(row, _)| row);
    let kept: Vec<_> = rows().filter(|&row| !is_held_out(row, store.rows.len())).collect();
    if kept.is_empty() { rows().collect() } else { kept }
}
