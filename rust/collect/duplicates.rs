//! Sets of identical rows. Only a set's first row, its *leader*, is indexed and scored.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashMap, HashSet, HashTable};

use crate::buckets::Buckets;
use crate::error::{Error, Result};
use crate::memory;
use crate::pool::{Job, blocks};
use crate::storage::{Rows, sample};

/// A sample of `4 sqrt(n)` rows shows eight repeats when a typical row has one duplicate.
const SAMPLE_PER_ROOT: usize = 4;
const LEAST_REPEATS: usize = 8;

pub struct Duplicates {
    /// For each leader of two rows or more, its number in `sets`.
    numbers: HashMap<u32, u32>,
    sets: Buckets,
    largest: usize,
    /// Whether the sets hold only rows that the search's mask allows.
    pub is_masked: bool,
}

impl Duplicates {
    /// Whether a sample of the picked rows shows enough repeats to pay for hashing them all.
    pub fn are_common(rows: &Rows, picks: &[u32]) -> bool {
        let sampled = sample(picks.len(), SAMPLE_PER_ROOT * picks.len().isqrt());
        let distinct: HashSet<_> = sampled.iter().map(|&at| rows.contents(picks[at])).collect();
        sampled.len() - distinct.len() >= LEAST_REPEATS
    }

    /// Finds the sets among `picks`, which must be ascending, and leaves only leaders there.
    pub fn extract(job: &Job, rows: &Rows, picks: &mut Vec<u32>) -> Result<Self> {
        let leaders = leaders(job, rows, picks)?;
        let mut numbers = HashMap::new();
        for (&leader, _) in leaders.iter().zip(&*picks).filter(|(leader, row)| leader != row) {
            let next = numbers.len() as u32;
            numbers.try_reserve(1).map_err(|_| Error::Memory(8 * picks.len()))?;
            numbers.entry(leader).or_insert(next);
        }
        let members = leaders.iter().zip(&*picks);
        let members = members.filter_map(|(leader, &row)| Some((*numbers.get(leader)?, row)));
        let sets = Buckets::new(numbers.len(), members)?;
        let mut leaders = leaders.into_iter();
        picks.retain(|&row| leaders.next() == Some(row));
        picks.shrink_to_fit();
        let largest = sets.iter().map(<[u32]>::len).fold(0, usize::max);
        Ok(Self { numbers, sets, largest, is_masked: false })
    }

    /// The rows equal to a leader, itself included, if it has duplicates.
    #[inline(always)]
    pub fn led_by(&self, row: u32) -> Option<&[u32]> {
        self.numbers.get(&row).map(|&number| self.sets.get(number))
    }

    /// A copy of the sets with only the rows that a mask allows. `None` if making it would take
    /// longer than so many `queries` could spend on skipping the other rows.
    pub fn masked(&self, allows: impl Fn(u32) -> bool, queries: usize) -> Result<Option<Self>> {
        let len = self.sets.members().len();
        if self.largest.saturating_mul(queries) <= len {
            return Ok(None);
        }
        // Asked once for each row: the caller's mask may change meanwhile.
        let mut members = Vec::new();
        memory::reserve(&mut members, len)?;
        for (set, number) in self.sets.iter().zip(0..) {
            members.extend(set.iter().filter(|&&row| allows(row)).map(|&row| (number, row)));
        }
        let sets = Buckets::new(self.numbers.len(), members.iter().copied())?;
        Ok(Some(Self {
            numbers: self.numbers.clone(),
            sets,
            largest: self.largest,
            is_masked: true,
        }))
    }
}

/// For each picked row, the first that equals it.
fn leaders(job: &Job, rows: &Rows, picks: &[u32]) -> Result<Vec<u32>> {
    let hasher = DefaultHashBuilder::default();
    let mut hashes: Vec<u32> = memory::zeroed(picks.len())?;
    let run = (1 << 20) / rows.weight() + 1;
    job.for_each(hashes.chunks_mut(run).zip(picks.chunks(run)), |(hashes, picks)| {
        for (hash, &row) in hashes.iter_mut().zip(picks) {
            *hash = hasher.hash_one(rows.contents(row)) as u32;
        }
        Ok(())
    })?;
    // The table reads both ends of a 64-bit hash, so an odd multiplier spreads these 32 bits out.
    let spread = |&(hash, _): &(u32, u32)| u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let (mut firsts, mut leaders) = (HashTable::new(), hashes);
    for run in blocks(0..picks.len(), run.min(1 << 16)) {
        job.check()?;
        firsts.try_reserve(run.len(), spread).map_err(|_| Error::Memory(8 * picks.len()))?;
        for at in run {
            let (hash, row) = (leaders[at], picks[at]);
            let same = |other: &(u32, u32)| {
                other.0 == hash && rows.contents(other.1) == rows.contents(row)
            };
            leaders[at] =
                firsts.entry(spread(&(hash, row)), same, spread).or_insert((hash, row)).get().1;
        }
    }
    Ok(leaders)
}
