//! Which neighbours a query wants, and their one order: by distance, then by row number.

use std::cmp::Ordering;

use hashbrown::HashSet;

use super::Sums;
use crate::simd::math::sort_key;
use crate::storage::{Label, Labels};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Neighbor {
    pub distance: f64,
    /// Its place in a segment or, once it has left the segment, its id.
    pub row: u64,
}

impl Neighbor {
    /// The order as one integer, which sorts without branches. Distances are never NaN or -0.
    #[inline(always)]
    pub fn rank(&self) -> i128 {
        i128::from(sort_key(self.distance)) << 64 | i128::from(self.row)
    }

    #[inline(always)]
    pub fn order(&self, other: &Self) -> Ordering {
        self.rank().cmp(&other.rank())
    }
}

/// The key of each [`Neighbor::row`].
pub trait Keys: Sync {
    fn key(&self, row: u64) -> Label<'_>;

    fn are_same(&self, row: u64, other: u64) -> bool {
        self.key(row) == self.key(other)
    }
}

impl Keys for Labels {
    #[inline]
    fn key(&self, place: u64) -> Label<'_> {
        self.get(place as u32)
    }
}

/// Which neighbours each query wants.
#[derive(Clone, Copy, Default)]
pub struct Goal<'a> {
    /// At most this many, if given.
    pub k: Option<usize>,
    /// Also those tied with the k-th.
    pub ties: bool,
    /// No radius, one for all queries, or one for each query from `first` on.
    pub radii: &'a [f64],
    pub first: usize,
    /// Whether to count the neighbours instead of listing them.
    pub counting: bool,
    /// Only the nearest row of each of these keys.
    pub distinct: Option<&'a dyn Keys>,
    /// No rows at all: their terms go into these sums.
    pub sums: Option<&'a Sums<'a>>,
}

impl Goal<'_> {
    pub fn nearest(k: usize) -> Self {
        Self { k: Some(k), ..Self::default() }
    }

    #[inline]
    pub fn radius(&self, query: usize) -> f64 {
        let radius = self.radii.get(query - self.first).or(self.radii.first());
        // Adding zero turns -0 into 0.
        *radius.unwrap_or(&f64::INFINITY) + 0.0
    }

    /// Cuts neighbours that are in order down to the answer.
    #[inline]
    pub fn select(&self, sorted: &mut Vec<Neighbor>) {
        if let Some(keys) = self.distinct {
            let mut seen = HashSet::with_capacity(sorted.len().min(64));
            sorted.retain(|neighbor| seen.insert(keys.key(neighbor.row)));
        }
        if let Some(k) = self.k.filter(|&k| k < sorted.len()) {
            let is_tied = |next: &&Neighbor| self.ties && next.distance == sorted[k - 1].distance;
            sorted.truncate(k + sorted[k..].iter().take_while(is_tied).count());
        }
    }
}
