//! Bounds for a query that wants only the nearest row of each key.
//!
//! A key is no further than the least upper limit among its rows. That rules out most of its other
//! rows, and the k-th nearest key rules out the rows of all further ones.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use super::Keys;
use crate::simd::math::sort_key;

/// The bound is brought up to date after one change for this many keys.
const KEYS_PER_CHANGE: usize = 4;

struct Key {
    hash: u64,
    /// Any row that has it.
    row: u32,
    upper: f64,
}

/// The nearest keys that one query has met. Forgetting a key is safe, as it only rules out less.
#[derive(Default)]
pub struct NearestKeys {
    keys: HashTable<Key>,
    hasher: DefaultHashBuilder,
    /// Upper limits that have fallen since the last call of [`NearestKeys::kth_upper`].
    changes: usize,
    uppers: Vec<i64>,
    /// A row of the key that was met last, and that key's upper limit. Rows of one key tend to come
    /// together, and this spares them the table.
    last: Option<(u32, f64)>,
}

impl NearestKeys {
    pub fn clear(&mut self) {
        self.keys.clear();
        (self.changes, self.last) = (0, None);
    }

    /// Notes a row's upper limit, and returns the least of any row with its key.
    #[inline(always)]
    pub fn meet(&mut self, keys: &dyn Keys, row: u32, upper: f64) -> f64 {
        match self.last {
            Some((last, least)) if keys.are_same(row.into(), last.into()) && least <= upper => {
                least
            }
            _ => self.look_up(keys, row, upper),
        }
    }

    fn look_up(&mut self, keys: &dyn Keys, row: u32, upper: f64) -> f64 {
        let label = keys.key(row.into());
        let hash = self.hasher.hash_one(label);
        let is_same = |key: &Key| key.hash == hash && keys.key(key.row.into()) == label;
        let new = Key { hash, row, upper: f64::INFINITY };
        let key = self.keys.entry(hash, is_same, |key| key.hash).or_insert(new).into_mut();
        self.changes += usize::from(upper <= key.upper);
        key.upper = key.upper.min(upper);
        self.last = Some((row, key.upper));
        key.upper
    }

    /// An upper limit for the k-th nearest key, if enough has changed to look for one.
    pub fn kth_upper(&mut self, k: usize) -> Option<f64> {
        if self.keys.len() < k || self.changes * KEYS_PER_CHANGE < k {
            return None;
        }
        self.changes = 0;
        self.uppers.clear();
        self.uppers.extend(self.keys.iter().map(|key| sort_key(key.upper)));
        let (last, mut kth) = (*self.uppers.select_nth_unstable(k - 1).1, None);
        self.keys.retain(|key| {
            kth = if sort_key(key.upper) == last { Some(key.upper) } else { kth };
            sort_key(key.upper) < last
        });
        kth
    }
}
