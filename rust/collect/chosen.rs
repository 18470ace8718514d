//! For an index that keeps some rows in two partitions: which copy a query takes.

use crate::error::Result;
use crate::memory;

/// The partitions that each query of a batch scans.
pub struct Chosen<'a> {
    /// Per slot: for the second copy of a row, its first partition; otherwise beyond all of them.
    firsts: &'a [u32],
    partitions: usize,
    bits: Vec<u64>,
}

impl<'a> Chosen<'a> {
    pub fn new(firsts: &'a [u32], queries: usize, partitions: usize) -> Result<Self> {
        Ok(Self { firsts, partitions, bits: memory::zeroed((queries * partitions).div_ceil(64))? })
    }

    pub fn insert(&mut self, q: usize, partition: u32) {
        let at = q * self.partitions + partition as usize;
        self.bits[at / 64] |= 1 << (at % 64);
    }

    #[inline(always)]
    pub fn prefetch(&self, q: usize) {
        memory::prefetch(
            &self.bits[q * self.partitions / 64..((q + 1) * self.partitions).div_ceil(64)],
        );
    }

    /// Whether the query meets this slot's row in its first partition as well.
    #[inline(always)]
    pub fn is_repeat(&self, q: usize, slot: usize) -> bool {
        let (first, start) = (self.firsts[slot] as usize, q * self.partitions);
        first < self.partitions
            && self.bits[(start + first) / 64] >> ((start + first) % 64) & 1 == 1
    }
}
