//! Groups of identical rows. Only a group's first row is indexed and scored.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashSet, HashTable};

use crate::error::{Error, Result};
use crate::memory;
use crate::pool::{Job, blocks};
use crate::rows::{Rows, sample};

/// A sample of `4 sqrt(n)` rows shows eight repeats when a typical row has one twin.
const SAMPLE_PER_ROOT: usize = 4;
const TELLING_REPEATS: usize = 8;

pub struct Twins {
    /// The group that `row` leads is `members[starts[row]..starts[row + 1]]`, ascending.
    starts: Vec<u32>,
    members: Vec<u32>,
    largest: usize,
}

impl Twins {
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
        let mut starts: Vec<u32> = memory::zeroed(len + 2)?;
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
                starts[leaders[row] as usize + 2] += 1;
            }
        }
        let largest = starts.iter().fold(0, |largest, &size| largest.max(size as usize));
        (1..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
        let mut members = memory::zeroed(len)?;
        for (row, &leader) in leaders.iter().enumerate() {
            members[starts[leader as usize + 1] as usize] = row as u32;
            starts[leader as usize + 1] += 1;
        }
        starts.pop();
        Ok(Self { starts, members, largest })
    }

    /// The rows equal to `row`, itself included; none unless it is the first of them.
    #[inline(always)]
    pub fn led_by(&self, row: u32) -> &[u32] {
        &self.members[self.starts[row as usize] as usize..self.starts[row as usize + 1] as usize]
    }

    /// The groups with only the rows allowed, if `queries` could spend longer skipping the others.
    pub fn restricted(&self, allows: impl Fn(u32) -> bool, queries: usize) -> Result<Option<Self>> {
        if self.largest.saturating_mul(queries) <= self.members.len() {
            return Ok(None);
        }
        let (mut starts, mut members) = (memory::zeroed(self.starts.len())?, Vec::new());
        memory::reserve(&mut members, self.members.len())?;
        for row in 0..self.members.len() {
            members.extend(self.led_by(row as u32).iter().filter(|&&member| allows(member)));
            starts[row + 1] = members.len() as u32;
        }
        Ok(Some(Self { starts, members, largest: self.largest }))
    }
}
