//! The choice of partitions, from a query's scores with all their centres.

use crate::kernel::STRIP;
use crate::simd::*;

/// Scores come in whole tiles.
pub const TILE: usize = 4 * STRIP;
/// However clear its best centre, a query takes one in this many of those that it might.
pub const LEAST_SHARE: usize = 32;

/// One query's score with each centre: a square, less the query's own.
#[derive(Clone, Copy)]
pub struct Scores<'a> {
    pub level: Level,
    pub values: &'a [f32],
    pub own_square: f32,
}

#[derive(Clone, Copy)]
pub enum Wanted {
    /// This many.
    Best(usize),
    /// Up to this many, and fewer the more clearly the best stands out. For one recall, that scans
    /// about a quarter fewer rows.
    Near(usize),
}

/// A centre that was chosen for a point.
#[derive(Clone, Copy)]
pub struct Choice {
    pub number: u32,
    /// Its score, plus the point's squared length: with a plain base, the squared distance.
    pub square: f32,
}

#[derive(Default)]
pub struct Chooser {
    minima: Vec<f32>,
    /// A score's place in the order, and then its centre's number.
    keys: Vec<i64>,
    chosen: Vec<Choice>,
}

impl Chooser {
    /// The centres that are wanted, the very best first.
    pub fn best(&mut self, scores: Scores, wanted: Wanted) -> &[Choice] {
        dispatch!(scores.level, simd => self.select(simd, scores, wanted));
        if let Some(best) = (0..self.keys.len()).min_by_key(|&at| self.keys[at]) {
            self.keys.swap(0, best);
        }
        self.choices(scores)
    }

    /// The `count` best centres, in order.
    pub fn ranked(&mut self, scores: Scores, count: usize) -> &[Choice] {
        dispatch!(scores.level, simd => self.select(simd, scores, Wanted::Best(count)));
        self.keys.sort_unstable();
        self.choices(scores)
    }

    fn choices(&mut self, Scores { values, own_square, .. }: Scores) -> &[Choice] {
        let numbers = self.keys.iter().map(|&key| (key & ((1 << 29) - 1)) as u32);
        self.chosen.clear();
        self.chosen.extend(
            numbers.map(|number| Choice { number, square: values[number as usize] + own_square }),
        );
        &self.chosen
    }

    #[inline(always)]
    fn select<S: Backend>(&mut self, simd: S, scores: Scores, wanted: Wanted) {
        let Scores { values: scores, own_square, .. } = scores;
        let (Wanted::Best(most) | Wanted::Near(most)) = wanted;
        let most = most.max(1);
        let (count, threshold) = match wanted {
            Wanted::Best(_) => (most, None),
            Wanted::Near(_) => near(simd, scores, most, own_square),
        };
        let count = count.min(scores.len());
        let threshold = match threshold {
            Some(threshold) => threshold,
            None => self.threshold(simd, scores, count),
        };
        self.keys.clear();
        for (tile, scores) in scores.chunks_exact(TILE).enumerate() {
            for at in set_bits(within(simd, scores, threshold)) {
                let place = math::sort_key(scores[at].into()) >> 29 << 29;
                self.keys.push(place | (tile * TILE + at) as i64);
            }
        }
        if self.keys.len() > count {
            self.keys.select_nth_unstable(count);
            self.keys.truncate(count);
        }
    }

    /// A threshold that few more than `count` scores pass: the middle one among the minima of twice
    /// as many groups.
    #[inline(always)]
    fn threshold<S: Backend>(&mut self, simd: S, scores: &[f32], count: usize) -> f32 {
        self.minima.clear();
        self.minima.resize((2 * count).next_multiple_of(STRIP).min(scores.len()), f32::MAX);
        let step = self.minima.len() / STRIP;
        for (group, minima) in self.minima.chunks_exact_mut(STRIP).enumerate() {
            let mut least = load(simd, minima);
            for scores in scores.chunks_exact(STRIP).skip(group).step_by(step) {
                least = least.min(load(simd, scores));
            }
            least.store_slice(minima);
        }
        *self.minima.select_nth_unstable_by(count - 1, f32::total_cmp).1
    }
}

/// The greatest `n` such that the n-th square is within `(most / n)^(1/8)` times the least, and a
/// threshold that so many scores pass, if one turns up.
#[inline(always)]
fn near<S: Backend>(simd: S, scores: &[f32], most: usize, own_square: f32) -> (usize, Option<f32>) {
    let mut least = splat(simd, f32::MAX);
    for scores in scores.chunks_exact(STRIP) {
        least = least.min(load(simd, scores));
    }
    let least = least.reduce_min() + own_square;
    let (mut low, mut high, mut found) = (most.div_ceil(LEAST_SHARE), most.min(scores.len()), None);
    while low < high {
        let middle = (low + high).div_ceil(2);
        let threshold = least * (most as f32 / middle as f32).sqrt().sqrt().sqrt() - own_square;
        let (threshold, mut count) = (threshold.min(f32::MAX), 0);
        for scores in scores.chunks_exact(TILE) {
            count += within(simd, scores, threshold).count_ones() as usize;
        }
        if count >= middle {
            (low, found) = (middle, Some(threshold));
        } else {
            high = middle - 1;
        }
    }
    (low, found)
}

/// Which of a tile's scores are at most `threshold`.
#[inline(always)]
fn within<S: Backend>(simd: S, scores: &[f32], threshold: f32) -> u64 {
    let mut passed = 0;
    for at in (0..TILE).step_by(STRIP) {
        passed |= load(simd, &scores[at..]).simd_le(threshold).to_bitmask() << at;
    }
    passed
}
