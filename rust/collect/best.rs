//! One query's best rows so far.

use super::sort::sort;
use super::{Goal, Neighbor};

/// Rows are appended as they come, and trimmed to `k` now and then: cheaper than a heap.
#[derive(Default)]
pub struct Best {
    pub found: Vec<Neighbor>,
    /// Rows counted and not kept.
    pub count: usize,
    /// Whether `found` is the whole answer, whatever rows are still to come.
    pub is_concluded: bool,
    /// The worst neighbour that could still enter the answer.
    limit: Neighbor,
    /// The length of `found` at which to trim next.
    trim_at: usize,
}

impl Best {
    pub fn reset(&mut self, goal: &Goal, query: usize) {
        self.found.clear();
        (self.count, self.is_concluded) = (0, false);
        self.limit = Neighbor { distance: goal.radius(query), row: u64::MAX };
        self.trim_at = goal.k.unwrap_or(usize::MAX);
    }

    /// The greatest distance that can still be returned.
    #[inline(always)]
    pub fn limit(&self) -> f64 {
        self.limit.distance
    }

    #[inline(always)]
    pub fn wants(&self, neighbor: Neighbor) -> bool {
        neighbor.rank() <= self.limit.rank()
    }

    /// Takes `found` as the whole answer, and wants no more.
    pub fn conclude(&mut self, found: Vec<Neighbor>) {
        (self.found, self.is_concluded) = (found, true);
        (self.limit, self.trim_at) = (Neighbor { distance: f64::NEG_INFINITY, row: 0 }, usize::MAX);
    }

    /// Trims, if enough rows have come to make it worthwhile.
    #[inline(always)]
    pub fn trim_if_due(&mut self, goal: &Goal) {
        if self.found.len() >= self.trim_at {
            self.trim(goal);
        }
    }

    /// Keeps only the answer so far, and brings the limit down to its last row.
    pub fn trim(&mut self, goal: &Goal) {
        let k = goal.k.unwrap_or(usize::MAX);
        if goal.distinct.is_some() {
            self.finish(goal);
        }
        if self.found.len() >= k {
            let last = *self.found.select_nth_unstable_by(k - 1, Neighbor::order).1;
            if goal.ties {
                self.limit.distance = last.distance;
                self.found.retain(|neighbor| neighbor.distance <= last.distance);
            } else {
                self.limit = last;
                self.found.truncate(k);
            }
        }
        self.trim_at = self.found.len() + (self.found.len() / 2).max(2);
    }

    /// The answer, in order.
    pub fn finish(&mut self, goal: &Goal) -> &mut [Neighbor] {
        sort(&mut self.found);
        goal.select(&mut self.found);
        &mut self.found
    }
}
