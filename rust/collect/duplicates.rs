//! Buckets of identical rows. Only a group's first row is indexed and scored.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashSet, HashTable};

use crate::buckets::Buckets;
use crate::error::{Error, Result};
use crate::memory;
use crate::pool::{Job, blocks};
use crate::storage::{Rows, sample};

/// A sample of `4 sqrt(n)` rows shows eight repeats when a typical row has one duplicate.
const SAMPLE_PER_ROOT: usize = 4;
const TELLING_REPEATS: usize = 8;

pub struct Duplicates {
    /// By the row that leads each, ascending.
    groups: Buckets,
    largest: usize,
}

impl Duplicates {
    /// Whether a sample shows enough repeats to pay for hashing every row.
    pub fn abound(rows: &Rows) -> bool {
        let picks = sample(rows.len(), SAMPLE_PER_ROOT * rows.len().isqrt());
        let distinct: HashSet<_> = picks.iter().map(|&row| rows.contents(row as u32)).collect();
        picks.len() - distinct.len() >= TELLING_REPEATS
    }

    pub fn find(job: &Job, rows: &Rows) -> Result<Self> {
        let len = rows.len();
        let hasher = DefaultHashBuilder::default();
        let mut hashes: Vec<u32> = memory::zeroed(len)?;
        let run = (1 << 20) / rows.weight() + 1;
        job.for_each(hashes.chunks_mut(run).zip(blocks(0..len, run)), |(hashes, run)| {
            for (hash, row) in hashes.iter_mut().zip(run) {
                *hash = hasher.hash_one(rows.contents(row as u32)) as u32;
            }
            Ok(())
        })?;
        // The table reads both ends of a hash.
        let spread = |&(hash, _): &(u32, u32)| u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut firsts = HashTable::new();

        let mut leaders = hashes;
        for run in blocks(0..len, run.min(1 << 16)) {
            job.check()?;
            firsts.try_reserve(run.len(), spread).map_err(|_| Error::Memory(8 * len))?;
            for row in run {
                let own = (leaders[row], row as u32);
                let same = |other: &(u32, u32)| {
                    other.0 == own.0 && rows.contents(other.1) == rows.contents(own.1)
                };
                leaders[row] = firsts.entry(spread(&own), same, spread).or_insert(own).get().1;
            }
        }
        let groups = Buckets::new(len, leaders.iter().copied().zip(0..))?;
        Ok(Self { largest: groups.iter().map(<[u32]>::len).fold(0, usize::max), groups })
    }

    /// The rows equal to `row`, itself included; none unless it is the first of them.
    #[inline(always)]
    pub fn led_by(&self, row: u32) -> &[u32] {
        self.groups.get(row)
    }

    /// The groups with only the rows allowed, if `queries` could spend longer skipping the others.
    pub fn restricted(&self, allows: impl Fn(u32) -> bool, queries: usize) -> Result<Option<Self>> {
        let len = self.groups.iter().len();
        if self.largest.saturating_mul(queries) <= len {
            return Ok(None);
        }
        // Asked once for each row: an answer that changed would leave the groups unfilled.
        let mut pairs = Vec::new();
        memory::reserve(&mut pairs, len)?;
        for (members, leader) in self.groups.iter().zip(0..) {
            pairs.extend(members.iter().filter(|&&row| allows(row)).map(|&row| (leader, row)));
        }
        Ok(Some(Self { groups: Buckets::new(len, pairs.iter().copied())?, largest: self.largest }))
    }
}
