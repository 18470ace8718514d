//! Allocation that fails with an error, where the default would abort or get the process killed.

mod headroom;

use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, Zeroable};
pub use headroom::ensure_headroom;
use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System};

use crate::error::{Error, Result};

/// Bytes in a cache line, and in a vector.
pub const LINE: usize = 64;
/// Smaller requests are not worth asking the system about.
pub const LARGE: usize = 256 << 20;

/// Fails unless `bytes` more fit in physical memory. With overcommit, an allocation that does not
/// fit succeeds, and the process is killed when it writes.
pub fn ensure_room(bytes: usize) -> Result {
    if bytes < LARGE {
        return Ok(());
    }
    let memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    let Ok(mut system) = System::new_with_specifics(memory) else {
        return Ok(()); // this system does not say
    };
    // The process's own control group, and those above it, as under SLURM or systemd.
    let own = sysinfo::Pid::from_u32(std::process::id());
    let nothing = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, nothing);
    let group = system.process(own).and_then(sysinfo::Process::cgroup_limits);
    let in_group = group.map(|group| group.total_memory.saturating_sub(group.rss));
    let room = system.available_memory().min(in_group.unwrap_or(u64::MAX));
    if bytes as u64 > room { Err(Error::Memory(bytes)) } else { Ok(()) }
}

/// `len` zeros.
pub fn zeroed<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    let bytes = len.saturating_mul(size_of::<T>());
    ensure_room(bytes)?;
    let mut values = bytemuck::try_zeroed_vec(len).map_err(|()| Error::Memory(bytes))?;
    advise_huge_pages(&mut values);
    Ok(values)
}

/// Pads with zeros to `len` values. The system moves a large allocation without copying it.
pub fn extend_zeroed<T: Zeroable + Clone>(values: &mut Vec<T>, len: usize) -> Result {
    if values.is_empty() {
        return zeroed(len).map(|zeros| *values = zeros);
    }
    // It asks for room for the whole length, not just the growth, so that a result that grows
    // without end fails before the machine does.
    ensure_room(len * size_of::<T>())?;
    values
        .try_reserve_exact(len - values.len())
        .map_err(|_| Error::Memory(len * size_of::<T>()))?;
    values.resize(len, T::zeroed());
    Ok(())
}

/// Collects an iterator of known length.
pub fn collect<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut values = Vec::new();
    reserve(&mut values, items.len())?;
    values.extend(items);
    Ok(values)
}

/// Makes room for `extra` more values.
#[inline]
pub fn reserve<T>(values: &mut Vec<T>, extra: usize) -> Result {
    let bytes = values.len().saturating_add(extra).saturating_mul(size_of::<T>());
    values.try_reserve(extra).map_err(|_| Error::Memory(bytes))
}

/// Asks for huge pages, which take a third of the time to touch first, and spare the TLB
/// afterwards.
#[cfg(target_os = "linux")]
fn advise_huge_pages<T>(values: &mut [T]) {
    const HUGE_PAGE: usize = 2 << 20;
    let bytes = size_of_val(values);
    if bytes >= 2 * HUGE_PAGE {
        let start = values.as_mut_ptr().cast::<u8>();
        let skip = start.align_offset(HUGE_PAGE);
        // SAFETY: the range lies inside `values`, and this advice leaves its contents alone.
        unsafe { libc::madvise(start.add(skip).cast(), bytes - skip, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn advise_huge_pages<T>(_: &mut [T]) {}

/// Asks for the start of `values` to be brought into the cache. The CPU follows on by itself.
#[inline(always)]
pub fn prefetch<T>(values: &[T]) {
    prefetch_from(values.as_ptr(), values.len());
}

/// [`prefetch`] for `len` values at any address.
#[inline(always)]
pub fn prefetch_from<T>(start: *const T, len: usize) {
    let (start, bytes) = (start.cast::<u8>(), (len * size_of::<T>()).min(32 * LINE));
    let mut at = 0;
    while at < bytes {
        prefetch_line(start.wrapping_add(at));
        at += LINE;
    }
    prefetch_line(start.wrapping_add(bytes.saturating_sub(1)));
}

/// Asks for one cache line. Any address will do.
#[inline(always)]
pub fn prefetch_line<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch reads nothing.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) _address, options(nostack, preserves_flags));
    }
}

/// Values that start on a cache line, so that no vector load straddles two.
#[derive(Default)]
pub struct Aligned<T> {
    values: Vec<T>,
    start: usize,
}

impl<T: Pod> Aligned<T> {
    pub fn zeroed(len: usize) -> Result<Self> {
        let mut values: Vec<T> = zeroed(len.saturating_add(LINE / size_of::<T>()))?;
        let start = values.as_ptr().align_offset(LINE);
        values.truncate(start + len);
        Ok(Self { values, start })
    }

    /// Scratch space of `len` values with unspecified contents.
    #[inline]
    pub fn scratch(&mut self, len: usize) -> Result<&mut [T]> {
        if self.len() < len {
            *self = Self::zeroed(len)?;
        }
        Ok(&mut self[..len])
    }
}

impl<T> Deref for Aligned<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.values[self.start..]
    }
}

impl<T> DerefMut for Aligned<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.values[self.start..]
    }
}
