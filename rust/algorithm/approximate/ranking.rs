//! One query's partitions, in order of score.
//!
//! Most queries take a few dozen out of thousands, and how many is not known in advance, so they are
//! not sorted. Each block of 256 keeps its best partition that has not been taken, and finds the
//! next with sixteen vector comparisons.

use crate::simd::*;

/// Partitions in a block. A key's lowest byte is its place there.
pub const BLOCK: usize = 256;
/// The key of a place without a partition, and the head of a block that is used up.
const NONE: u32 = u32::MAX;

#[derive(Default)]
pub struct Ranking {
    /// Integers that sort as the scores do. Within a block no two are equal.
    keys: Vec<u32>,
    /// Per block, the least key that has not been taken.
    heads: Vec<u32>,
    /// The mean of the scores that are finite.
    pub mean_score: f32,
}

impl Ranking {
    /// Starts again with `count` partitions. `scores` gives those of the 16 from any multiple of 16.
    #[inline(always)]
    pub fn reset<S: Simd>(&mut self, simd: S, count: usize, scores: impl Fn(usize) -> f32x16<S>) {
        self.keys.resize(count.next_multiple_of(BLOCK), NONE);
        let lanes = u32x16::from_fn(simd, |lane| lane as u32);
        let (mut sums, mut summed) = (splat(simd, 0f32), 0);
        for first in (0..count).step_by(16) {
            let scores = scores(first);
            let counts = scores.abs().simd_le(f32::MAX) & first_lanes(simd, count - first);
            sums = counts.select(sums + scores, sums);
            summed += counts.to_bitmask().count_ones();
            let bits: i32x16<S> = scores.min_precise(f32::MAX).bitcast();
            let ordered: u32x16<S> = (bits ^ (bits >> 31 | i32::MIN)).bitcast();
            let keys = ordered & !0xff | (lanes + (first % BLOCK) as u32);
            keys.store_slice(&mut self.keys[first..first + 16]);
        }
        self.mean_score = sums.reduce_sum() / summed as f32;
        self.keys[count..].fill(NONE);
        self.heads.clear();
        for block in self.keys.as_chunks().0 {
            self.heads.push(least_from(simd, block, 0));
        }
    }

    /// The score of the next partition, to four digits.
    #[inline(always)]
    pub fn next_score(&self) -> f32 {
        let ordered = self.heads.iter().fold(NONE, |least, &head| least.min(head)) as i32;
        f32::from_bits(((ordered ^ (!ordered >> 31 | i32::MIN)) & !0xff) as u32)
    }

    /// The next partition, if any is left.
    #[inline(always)]
    pub fn peek(&self) -> Option<usize> {
        let heads = self.heads.iter().zip(0..).map(|(&head, block)| u64::from(head) << 32 | block);
        let best = heads.fold(u64::MAX, u64::min);
        let (key, block) = ((best >> 32) as u32, best as u32 as usize);
        (key != NONE).then_some(block * BLOCK + key as usize % BLOCK)
    }

    /// Takes the next partition. There must be one.
    #[inline(always)]
    pub fn pop<S: Simd>(&mut self, simd: S) -> usize {
        let partition = self.peek().expect("no more are taken than there are");
        let (block, floor) = (partition / BLOCK, self.keys[partition] + 1);
        self.heads[block] = least_from(simd, &self.keys.as_chunks().0[block], floor);
        partition
    }
}

/// The least key that is at least `floor`, or `NONE`.
#[inline(always)]
fn least_from<S: Simd>(simd: S, keys: &[u32; BLOCK], floor: u32) -> u32 {
    // Keys below the floor wrap around, and become greater than all others.
    let mut least = [u32x16::splat(simd, NONE - floor); 4];
    for (at, keys) in keys.chunks_exact(16).enumerate() {
        least[at % 4] = least[at % 4].min(u32x16::from_slice(simd, keys) - floor);
    }
    least[0].min(least[1]).min(least[2].min(least[3])).reduce_min() + floor
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_come_once_each_in_order_of_score() {
        let mut random = fastrand::Rng::with_seed(0);
        let mut ranking = Ranking::default();
        for (level, count) in Level::available()
            .into_iter()
            .flat_map(|level| [700, 1, 256, 257].map(|count| (level, count)))
        {
            let scores: Vec<f32> = (0..count + 16).map(|_| random.i32(-40..40) as f32).collect();
            let mut taken = Vec::new();
            dispatch!(level, simd => {
                ranking.reset(simd, count, |first| load(simd, &scores[first..]));
                while let Some(next) = ranking.peek() {
                    assert!((ranking.next_score() - scores[next]).abs() < 0.01);
                    taken.push(ranking.pop(simd));
                }
            });
            assert!(taken.is_sorted_by_key(|&partition| scores[partition]));
            assert_eq!(ranking.mean_score, scores[..count].iter().sum::<f32>() / count as f32);
            taken.sort_unstable();
            assert_eq!(taken, Vec::from_iter(0..count));
        }
    }
}
