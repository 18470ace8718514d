//! For each slot, its row's fine code and what is needed to read it.

use bytemuck::{Pod, Zeroable};

use crate::error::Result;
use crate::memory;
use crate::storage::{Archive, Buffer};

/// Words after the last record, so that it too can be read in whole vectors.
pub const PADDING: usize = 16;
const HEADER_WORDS: usize = size_of::<Header>() / 4;

/// The start of a record. The code follows.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    pub base: f32,
    pub factor: f32,
    /// The row's partitions: twice the same if it has one. The code is relative to the first's centre.
    pub homes: [u16; 2],
}

/// Words in the record of a row of `dim` columns.
pub fn words(dim: usize) -> usize {
    HEADER_WORDS + dim / 8
}

/// A record's header and code.
pub fn split_mut(record: &mut [i32]) -> (&mut Header, &mut [u8]) {
    let (header, code) = record.split_at_mut(HEADER_WORDS);
    (&mut bytemuck::cast_slice_mut(header)[0], bytemuck::cast_slice_mut(code))
}

pub struct FineCodes {
    pub dim: usize,
    pub values: Buffer<i32>,
}

impl FineCodes {
    pub fn save(&self, archive: &mut Archive) {
        archive.put("records", self.values.clone());
    }

    pub fn load(archive: &Archive, dim: usize, slots: usize) -> Result<Self> {
        Ok(Self { dim, values: archive.sized("records", slots * words(dim) + PADDING)? })
    }

    #[inline(always)]
    pub fn view(&self) -> FineCodesRef<'_> {
        FineCodesRef { words: words(self.dim), values: &self.values }
    }
}

/// Records, borrowed for reading.
#[derive(Clone, Copy)]
pub struct FineCodesRef<'a> {
    pub words: usize,
    pub values: &'a [i32],
}

impl<'a> FineCodesRef<'a> {
    #[inline(always)]
    pub fn record(self, slot: usize) -> &'a [i32] {
        &self.values[slot * self.words..][..self.words]
    }

    #[inline(always)]
    pub fn header(self, slot: usize) -> Header {
        bytemuck::cast_slice(&self.record(slot)[..HEADER_WORDS])[0]
    }

    /// A slot's code, and whatever follows it.
    #[inline(always)]
    pub fn code(self, slot: usize) -> &'a [i32] {
        &self.values[slot * self.words + HEADER_WORDS..]
    }

    #[inline(always)]
    pub fn prefetch(self, slot: usize) {
        memory::prefetch_from(self.values.as_ptr().wrapping_add(slot * self.words), self.words);
    }
}
