//! Each partition's coarse codes, in whole strips, and the slot that each belongs to.

use super::signs::{self, Line};
use crate::buckets::Buckets;
use crate::error::{Result, intact};
use crate::kernel::STRIP;
use crate::memory::{self, LINE};
use crate::pool::Job;
use crate::storage::{Archive, Buffer, Draft};

pub struct Lists {
    dim: usize,
    /// Per partition: its rows, and those whose first partition it is, which come first.
    pub sizes: Buffer<u32>,
    firsts: Buffer<u32>,
    /// Each partition's first strip, and the end of the last.
    starts: Vec<usize>,
    strips: Buffer<u8>,
    /// Per lane of each strip.
    slots: Buffer<u32>,
}

fn starts_of(sizes: &[u32]) -> Vec<usize> {
    let ends = sizes.iter().scan(0, |end, &size| {
        *end += (size as usize).div_ceil(STRIP);
        Some(*end)
    });
    [0].into_iter().chain(ends).collect()
}

impl Lists {
    /// `entry` gives that of a slot in a partition: see [`signs::entry_bytes`].
    pub fn new<'a>(
        job: &Job,
        dim: usize,
        members: &Buckets,
        firsts: Vec<u32>,
        entry: impl Fn(usize, usize) -> &'a [u8] + Sync,
    ) -> Result<Self> {
        let sizes: Vec<_> = members.iter().map(|members| members.len() as u32).collect();
        let (starts, strip_bytes) = (starts_of(&sizes), signs::strip_lines(dim) * LINE);
        let count = starts[sizes.len()];
        let (mut strips, mut slots) =
            (Draft::zeroed(job, count * strip_bytes)?, Draft::zeroed(job, count * STRIP)?);
        let mut rest = (&mut strips[..], &mut slots[..]);
        let tasks = members.iter().enumerate().map(|(partition, members)| {
            let count = members.len().div_ceil(STRIP);
            let strips = rest.0.split_off_mut(..count * strip_bytes).unwrap_or_default();
            (partition, members, strips, rest.1.split_off_mut(..count * STRIP).unwrap_or_default())
        });
        job.for_each(tasks, |(partition, members, strips, slots)| {
            slots[..members.len()].copy_from_slice(members);
            for (members, strip) in members.chunks(STRIP).zip(strips.chunks_exact_mut(strip_bytes))
            {
                members.iter().for_each(|&slot| memory::prefetch(entry(partition, slot as usize)));
                for (lane, &slot) in members.iter().enumerate() {
                    signs::put(strip, lane, entry(partition, slot as usize));
                }
            }
            Ok(())
        })?;
        Ok(Self {
            dim,
            sizes: sizes.into(),
            firsts: firsts.into(),
            starts,
            strips: strips.into(),
            slots: slots.into(),
        })
    }

    pub fn save(&self, archive: &mut Archive) {
        archive.put("sizes", self.sizes.clone());
        archive.put("firsts", self.firsts.clone());
        archive.put("strips", self.strips.clone());
        archive.put("slots", self.slots.clone());
    }

    /// The lists of `count` partitions, for a store with `len` slots.
    pub fn load(archive: &Archive, dim: usize, count: usize, len: usize) -> Result<Self> {
        let sizes = archive.sized("sizes", count)?;
        let starts = starts_of(&sizes);
        let slots = archive.sized::<u32>("slots", starts[count] * STRIP)?;
        intact!(
            slots.iter().all(|&slot| (slot as usize) < len),
            "its partitions list rows that it does not have"
        );
        let strips = archive.sized("strips", starts[count] * signs::strip_lines(dim) * LINE)?;
        let firsts = archive.sized("firsts", count)?;
        intact!(
            firsts.iter().zip(&*sizes).all(|(firsts, size)| firsts <= size),
            "its partitions' sizes disagree"
        );
        Ok(Self { dim, sizes, firsts, starts, strips, slots })
    }

    #[inline(always)]
    pub fn slots(&self, partition: usize) -> &[u32] {
        &self.slots[self.starts[partition] * STRIP..][..self.sizes[partition] as usize]
    }

    /// Those whose first partition this is.
    #[inline(always)]
    pub fn first_slots(&self, partition: usize) -> &[u32] {
        &self.slots(partition)[..self.firsts[partition] as usize]
    }

    /// The number of a partition's first strip, and how many rows it has, with or without the
    /// copies of those whose second partition it is.
    #[inline(always)]
    pub fn extent(&self, partition: usize, with_copies: bool) -> (usize, usize) {
        let sizes = if with_copies { &self.sizes } else { &self.firsts };
        (self.starts[partition], sizes[partition] as usize)
    }

    /// The lines of all strips, and the slots in each.
    #[inline(always)]
    pub fn strips(&self) -> (&[Line], &[[u32; STRIP]]) {
        (self.strips.as_chunks().0, self.slots.as_chunks().0)
    }

    /// Writes the entry of the row at place `at` of a partition.
    pub fn entry(&self, partition: usize, at: usize, entry: &mut [u8]) {
        let lines = signs::strip_lines(self.dim);
        let strip = &self.strips().0[(self.starts[partition] + at / STRIP) * lines..][..lines];
        signs::get(strip.as_flattened(), at % STRIP, entry);
    }
}
