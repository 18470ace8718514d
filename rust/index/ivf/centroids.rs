//! The partitions' centres as bytes, and the choice of partitions for a query.

use crate::collect::Store;
use crate::error::Result;
use crate::filter::{Codes, Rounded};
use crate::kernel::{Kernel, STRIP, Strips, tile, with_byte_dot};
use crate::memory::{self, Aligned};
use crate::metric::squared_length;
use crate::pool::{Job, blocks};
use crate::simd::*;

/// Centres are padded to whole tiles.
const TILE: usize = 4 * STRIP;
/// The largest code that every backend can multiply, so that all choose the same partitions.
const MOST: i32 = 63;

pub struct Centroids {
    level: Level,
    padded: usize,
    codes: Strips<i32>,
    /// Per centre: its scale, and its score for a query at the origin.
    terms: Strips<f32>,
}

impl Centroids {
    /// The mean of each group of rows. `base` gets a mean's squared length and its group's variance.
    pub fn of(
        job: &Job,
        store: &Store,
        groups: &[Vec<u32>],
        base: fn(f64, f64) -> f64,
    ) -> Result<Self> {
        let (space, level) = (store.fitted_space(), store.level());
        let (width, words, padded) =
            (space.width(), space.dim.div_ceil(4), groups.len().next_multiple_of(TILE));
        let (mut codes, mut terms) = (Strips::new(padded, words)?, Strips::new(padded, 2)?);
        let strips = blocks(0..padded, STRIP).zip(codes.runs_mut(STRIP).zip(terms.runs_mut(STRIP)));
        job.for_each(strips, |(numbers, (codes, terms))| {
            let (mut points, mut mean) = (Aligned::zeroed(4 * width)?, memory::zeroed::<f64>(width)?);
            let mut code = memory::zeroed(width / 4)?;
            dispatch!(level, simd => for (slot, number) in numbers.enumerate() {
                let rows = groups.get(number).map_or(&[][..], |rows| rows);
                let (share, mut mean_square) = (1.0 / rows.len() as f64, 0.0);
                mean.fill(0.0);
                for picks in rows.chunks(4) {
                    space.embed(simd, &store.rows, picks, &mut points);
                    for point in points.chunks_exact(width).take(picks.len()) {
                        mean.iter_mut().zip(point).for_each(|(mean, value)| *mean += value * share);
                        mean_square += squared_length(simd, point) * share;
                    }
                }
                let rounded = Rounded::new(simd, &mean, (MOST, level.row_codes().1), &mut code);
                let square = rounded.squared_length();
                let base = if rows.is_empty() { f64::INFINITY } else { base(square, mean_square - square) };
                Strips::put(codes, slot, code[..words].iter().copied());
                Strips::put(terms, slot, [rounded.scale as f32, base as f32].into_iter());
            });
            Ok(())
        })?;
        Ok(Self { level, padded, codes, terms })
    }

    /// Calls `visit` with each point's number and its `wanted` best centres, the very best first.
    pub fn choose<'a>(
        &self,
        job: &Job,
        points: impl ExactSizeIterator<Item = &'a [f64]>,
        wanted: &dyn Fn(usize) -> usize,
        visit: &mut dyn FnMut(usize, &[u32]),
    ) -> Result {
        let queries = Codes::new(self.level, self.codes.words(), points)?;
        let (mut scores, mut chooser) = (Aligned::zeroed(6 * self.padded)?, Chooser::default());
        with_byte_dot!(self.level, K => dispatch!(self.level, simd => {
            let mut first = 0;
            while first < queries.rounded.len() {
                let count = self.score_some::<_, K>(simd, &queries, first, &mut scores);
                for (q, scores) in (first..first + count).zip(scores.chunks_exact(self.padded)) {
                    visit(q, chooser.best(simd, scores, wanted(q)));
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
        queries: &Codes,
        first: usize,
        scores: &mut [f32],
    ) -> usize {
        match queries.rounded.len() - first {
            6.. if S::WIDE => self.score::<S, K, 6, 4>(simd, queries, first, scores),
            5.. if !S::WIDE => self.score::<S, K, 5, 1>(simd, queries, first, scores),
            _ => self.score::<S, K, 1, 4>(simd, queries, first, scores),
        }
    }

    #[inline(always)]
    fn score<S: Backend, K: Kernel<Word = i32>, const Q: usize, const R: usize>(
        &self,
        simd: S,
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
            let sums = tile::<S, K, Q, R>(simd, self.codes.from(slot), &codes, &starts);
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

#[derive(Default)]
struct Chooser {
    minima: Vec<f32>,
    /// A score's place in the order, and then its centre's number.
    keys: Vec<i64>,
    numbers: Vec<u32>,
}

impl Chooser {
    /// Among the minima of twice as many groups as are wanted, the middle one is a threshold that
    /// few more than the wanted scores pass. That leaves little to select from.
    #[inline(never)]
    #[simd]
    fn best<S: Backend>(&mut self, simd: S, scores: &[f32], wanted: usize) -> &[u32] {
        let wanted = wanted.clamp(1, scores.len());
        self.minima.clear();
        self.minima.resize((2 * wanted).next_multiple_of(STRIP).min(scores.len()), f32::MAX);
        let step = self.minima.len() / STRIP;
        for (group, minima) in self.minima.chunks_exact_mut(STRIP).enumerate() {
            let mut least = load(simd, minima);
            for scores in scores.chunks_exact(STRIP).skip(group).step_by(step) {
                least = least.min(load(simd, scores));
            }
            least.store_slice(minima);
        }
        let threshold = *self.minima.select_nth_unstable_by(wanted - 1, f32::total_cmp).1;
        self.keys.clear();
        for (tile, scores) in scores.chunks_exact(TILE).enumerate() {
            let mut passed = 0;
            for strip in 0..TILE / STRIP {
                passed |= load(simd, &scores[strip * STRIP..]).simd_le(threshold).to_bitmask()
                    << (strip * STRIP);
            }
            for at in set_bits(passed) {
                self.keys.push(
                    math::sort_key(scores[at].into()) >> 29 << 29 | (tile * TILE + at) as i64,
                );
            }
        }
        if self.keys.len() > wanted {
            self.keys.select_nth_unstable(wanted);
            self.keys.truncate(wanted);
        }
        if let Some(best) = (0..self.keys.len()).min_by_key(|&at| self.keys[at]) {
            self.keys.swap(0, best);
        }
        self.numbers.clear();
        self.numbers.extend(self.keys.iter().map(|&key| (key & ((1 << 29) - 1)) as u32));
        &self.numbers
    }
}
