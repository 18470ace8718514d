//! The best rows so far, in the one order: by distance, then by row number.

use std::cmp::Ordering;

use crate::simd::math::sort_key;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Neighbor {
    pub distance: f64,
    pub row: u64,
}

impl Neighbor {
    /// The order as one integer, which sorts without branches. Distances are never NaN or -0.
    #[inline(always)]
    fn key(&self) -> i128 {
        i128::from(sort_key(self.distance)) << 64 | i128::from(self.row)
    }

    #[inline(always)]
    fn order(&self, other: &Self) -> Ordering {
        self.key().cmp(&other.key())
    }
}

/// Which neighbours each query wants.
#[derive(Clone, Copy, Default)]
pub struct Goal<'a> {
    /// At most this many, if given.
    pub k: Option<usize>,
    /// Also those tied with the k-th.
    pub ties: bool,
    /// No radius, one for all queries, or one for each.
    pub radii: &'a [f64],
    /// Only their number.
    pub counting: bool,
}

impl Goal<'_> {
    pub fn nearest(k: usize) -> Self {
        Self { k: Some(k), ..Self::default() }
    }

    pub fn radius(&self, query: usize) -> f64 {
        *self.radii.get(query).or(self.radii.first()).unwrap_or(&f64::INFINITY) + 0.0
    }
}

/// Rows are appended as they come, and trimmed to `k` now and then: cheaper than a heap.
#[derive(Default)]
pub struct Best {
    pub found: Vec<Neighbor>,
    /// Rows counted and not kept.
    pub count: usize,
    /// The last place that can still be taken.
    limit: Neighbor,
    k: usize,
    ties: bool,
    trim_at: usize,
}

impl Best {
    pub fn reset(&mut self, goal: &Goal, query: usize) {
        self.found.clear();
        self.count = 0;
        self.limit = Neighbor { distance: goal.radius(query), row: u64::MAX };
        self.k = goal.k.unwrap_or(usize::MAX);
        (self.ties, self.trim_at) = (goal.ties, self.k);
    }

    /// The greatest distance that can still be returned.
    #[inline(always)]
    pub fn limit(&self) -> f64 {
        self.limit.distance
    }

    #[inline(always)]
    pub fn wants(&self, neighbor: Neighbor) -> bool {
        neighbor.key() <= self.limit.key()
    }

    /// Trims, if enough rows have come to make it worthwhile.
    #[inline(always)]
    pub fn trim_if_due(&mut self) {
        if self.found.len() >= self.trim_at {
            self.trim();
        }
    }

    fn trim(&mut self) {
        let last = *self.found.select_nth_unstable_by(self.k - 1, Neighbor::order).1;
        if self.ties {
            self.limit.distance = last.distance;
            self.found.retain(|neighbor| neighbor.distance <= last.distance);
        } else {
            self.limit = last;
            self.found.truncate(self.k);
        }
        self.trim_at = self.found.len() + (self.found.len() / 2).max(2);
    }

    /// A short list is sorted by counting what precedes each row, which has no branch to mispredict.
    fn sort(&mut self) {
        const SHORT: usize = 16;
        let len = self.found.len();
        if (4..=SHORT).contains(&len) {
            let (mut distances, mut sorted) =
                ([f64::INFINITY; SHORT], [Neighbor::default(); SHORT]);
            distances
                .iter_mut()
                .zip(&self.found)
                .for_each(|(distance, neighbor)| *distance = neighbor.distance);
            let mut taken = 0u32;
            for neighbor in &self.found {
                let rank =
                    distances.iter().filter(|&&other| other < neighbor.distance).count() % SHORT;
                (sorted[rank], taken) = (*neighbor, taken | 1 << rank);
            }
            // Otherwise two are tied.
            if taken.count_ones() as usize == len {
                return self.found.copy_from_slice(&sorted[..len]);
            }
        }
        self.found.sort_unstable_by(Neighbor::order);
    }

    /// The answer, in order.
    pub fn finish(&mut self) -> &[Neighbor] {
        self.sort();
        if let Some(last) = self.found.get(self.k - 1) {
            let tied = self.found[self.k..]
                .iter()
                .take_while(|next| self.ties && next.distance == last.distance);
            self.found.truncate(self.k + tied.count());
        }
        &self.found
    }
}
