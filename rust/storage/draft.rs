//! An array that is being written, and will be kept.

use std::io::Write;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use memmap2::MmapMut;

use super::Buffer;
use crate::error::Result;
use crate::memory::Aligned;
use crate::pool::{Job, blocks};

/// Smaller arrays stay in memory, and zeros are written to a file so many bytes at a time.
const LEAST_SPILLED: usize = 1 << 20;

/// It starts on a cache line.
pub enum Draft<T> {
    Memory(Aligned<T>),
    /// A file without a name, which goes when the mapping does.
    File(MmapMut),
}

impl<T: Pod + Send> Draft<T> {
    /// `len` zeros: in memory or, if the job has a folder, in a temporary file there.
    pub fn zeroed(job: &Job, len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(size_of::<T>());
        let Some(folder) = job.folder().filter(|_| bytes >= LEAST_SPILLED) else {
            return Aligned::zeroed(len).map(Self::Memory);
        };
        let (mut file, zeros) = (tempfile::tempfile_in(folder)?, vec![0; LEAST_SPILLED]);
        // A full disk is an error here. In a mapping with holes, it would kill the process.
        for block in blocks(0..bytes, LEAST_SPILLED) {
            job.check()?;
            file.write_all(&zeros[..block.len()])?;
        }
        // SAFETY: the file has no name, so nothing else can change it.
        Ok(Self::File(unsafe { MmapMut::map_mut(&file) }?))
    }
}

impl<T: Pod + Send> From<Draft<T>> for Buffer<T> {
    fn from(draft: Draft<T>) -> Self {
        Self::new(draft)
    }
}

impl<T: Pod> Deref for Draft<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        match self {
            Self::Memory(values) => values,
            Self::File(bytes) => bytemuck::cast_slice(bytes),
        }
    }
}

impl<T: Pod> DerefMut for Draft<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        match self {
            Self::Memory(values) => values,
            Self::File(bytes) => bytemuck::cast_slice_mut(bytes),
        }
    }
}
