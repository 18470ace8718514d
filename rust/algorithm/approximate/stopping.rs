//! When a query has visited enough partitions.
//!
//! A fixed number would suit only queries like those that it was measured on. So after each round
//! a query weighs the *evidence* that the remaining partitions hold few of its neighbours:
//!
//! - the gap between the next partition's score and its k-th best row so far. A query that is far
//!   from all rows, or whose near rows are masked or removed, sees a small gap and goes on;
//! - its *lead*, the same gap to an average partition. Each such partition is unlikely to hold a
//!   neighbour, but there are many, so a query with a small lead goes on;
//! - how early it found the rows that it now holds. A query that keeps finding better ones goes on.
//!   This is all that protects one whose neighbours lie anywhere, as those of a rare keyword do;
//! - the share of the partitions that it has visited.
//!
//! It stops once the evidence passes a threshold, which `calibration` measures for every recall.

use bytemuck::{Pod, Zeroable};

use super::ranking::Ranking;

/// The weights of the other kinds of evidence, as logarithms, where the gap has weight one. They were
/// fitted so that very different queries need about the same threshold for the same recall.
const LEAD_WEIGHT: f32 = 0.36;
const EARLINESS_WEIGHT: f32 = 0.52;
const SHARE_WEIGHT: f32 = 0.02;
/// A smaller lead counts as this one.
const LEAST_LEAD: f32 = 0.05;

/// Thresholds are kept for shares of missed neighbours that halve every eight steps.
const STEPS_PER_HALVING: f64 = 8.0;
const STEPS: usize = 64;
/// The part of the misses that stopping may cause. The rest is left to the codes.
const SHARE_OF_MISSES: f64 = 0.92;
/// A low threshold stops a query before it has met any of its scattered neighbours, so its misses
/// grow about as the square of the probes'. Beyond this share, probes get only the root of more.
const STEEP_MISSES: f64 = 0.05;

/// Where a query stands after a round. Scores are in the units of its ranking.
pub struct Standing {
    /// The score of its k-th best row; infinite while it has fewer.
    pub kth: f32,
    /// How many of its `k` best rows it found in this round.
    pub entered: usize,
    pub scores: Scores,
}

/// What scores are, which decides how a gap between two is measured.
#[derive(Clone, Copy)]
pub enum Scores {
    /// Gaps are relative to the scores' own size.
    SquaredDistances,
    /// Likewise. The gaps are half those of their squares, so they get twice the weight.
    Distances,
    /// Negated inner products, which have no natural zero. Gaps are in this unit.
    Products { unit: f32 },
}

/// How sure a query is that it may stop. Either number may be NaN, which passes no threshold.
#[derive(Clone, Copy)]
pub struct Evidence {
    /// The first kind alone: zero if the next partition scores as the k-th row does.
    pub gap: f32,
    pub total: f32,
}

/// What a query remembers from round to round.
#[derive(Clone, Copy, Default)]
pub struct History {
    /// About how many partitions it had visited, on average, when it found its `k` best rows.
    found_at: f32,
}

impl History {
    /// The evidence for stopping after `visited` out of `count` partitions.
    #[inline]
    pub fn evidence(
        &mut self,
        standing: &Standing,
        k: usize,
        ranking: &Ranking,
        (visited, count): (usize, usize),
    ) -> Evidence {
        let Standing { kth, entered, scores } = *standing;
        let visited = visited as f32;
        let renewed = if kth.is_finite() { entered.min(k) as f32 / k as f32 } else { 1.0 };
        self.found_at = (self.found_at + renewed * (visited - self.found_at)).max(1.0);
        let gap_to = |score: f32| match scores {
            Scores::Products { unit } => (score - kth) / unit,
            _ => (score - kth) / ((score.abs() + kth.abs()) / 2.0),
        };
        let gap = gap_to(ranking.next_score());
        let total = if matches!(scores, Scores::Distances) { 2.0 * gap } else { gap }
            + LEAD_WEIGHT * libm::logf(gap_to(ranking.mean_score).max(LEAST_LEAD))
            + EARLINESS_WEIGHT * libm::logf(visited / self.found_at)
            + SHARE_WEIGHT * libm::logf(visited / count as f32);
        Evidence { gap, total }
    }
}

/// The evidence that a query must have more than, for each recall.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Thresholds([f32; STEPS]);

impl Thresholds {
    /// Stops at once; the start of a series of [`Thresholds::raise`].
    pub const LOWEST: Self = Self([f32::NEG_INFINITY; STEPS]);
    /// Never stops.
    pub const HIGHEST: Self = Self([f32::INFINITY; STEPS]);

    pub fn for_recall(&self, recall: f64) -> f32 {
        let misses = (1.0 - recall).min((STEEP_MISSES * (1.0 - recall)).sqrt());
        let step = -STEPS_PER_HALVING * libm::log2(SHARE_OF_MISSES * misses);
        self.0.get(step.ceil() as usize).copied().unwrap_or(f32::INFINITY)
    }

    /// Makes sure of every recall for a sample of queries. For each true neighbour of each, `needs`
    /// has the least threshold under which it is found. They may lose only `allowance` times the
    /// share that the recall lets them.
    pub fn raise(&mut self, needs: &[Vec<f32>], allowance: f64) {
        let mut neighbors: Vec<_> = (needs.iter().enumerate())
            .flat_map(|(query, needs)| needs.iter().map(move |&need| (need, query)))
            .collect();
        neighbors.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
        // Lowering the threshold past each neighbour in turn loses that one.
        let (mut lost, mut lost_squares) = (vec![0.0; needs.len()], 0.0);
        let mut steps = (0..STEPS).rev().peekable();
        for (before, &(need, query)) in neighbors.iter().enumerate() {
            lost_squares += 2.0 * lost[query] + 1.0;
            lost[query] += 1.0;
            // With a standard error more, in case the sample is an easy one.
            let misses = (before + 1) as f64;
            let variance: f64 = lost_squares - misses * misses / needs.len() as f64;
            let share = (misses + variance.max(0.0).sqrt()) / neighbors.len() as f64 / allowance;
            while let Some(step) =
                steps.next_if(|&step| share > libm::exp2(-(step as f64) / STEPS_PER_HALVING))
            {
                self.0[step] = self.0[step].max(need);
            }
        }
    }
}
