//! Address space that is held in reserve for small allocations.
//!
//! Large allocations are fallible. The many small ones are not, and under a limit such as
//! `RLIMIT_AS` any of them may be the one that fails, which aborts the process. So the allocator
//! holds one untouched block, and gives it up when a request fails. The work goes on to its next
//! check, which cannot get the block back, and so ends it with an error.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use crate::error::{Error, Result};

/// More than a job allocates in small pieces between two checks. It is too large for glibc to keep
/// when it is freed, and too small to become one thread's arena.
const BLOCK: Layout = Layout::new::<[u8; 48 << 20]>();

static HEADROOM: AtomicPtr<u8> = AtomicPtr::new(null_mut());

/// Allocates the block, unless it is held already. Fails if there is no room for it.
#[inline]
pub fn ensure_headroom() -> Result {
    if HEADROOM.load(Relaxed).is_null() {
        // SAFETY: the layout is not empty.
        let block = unsafe { System.alloc(BLOCK) };
        if block.is_null() {
            return Err(Error::Memory(BLOCK.size()));
        }
        replace(block);
    }
    Ok(())
}

/// Holds `block`, which may be null, and frees the one held before.
fn replace(block: *mut u8) {
    let old = HEADROOM.swap(block, AcqRel);
    if !old.is_null() {
        // SAFETY: it was allocated with this layout, and the swap made it ours alone.
        unsafe { System.dealloc(old, BLOCK) };
    }
}

/// Calls `allocate`, and once more without the headroom if that could help.
#[inline]
fn retrying(bytes: usize, allocate: impl Fn() -> *mut u8) -> *mut u8 {
    let memory = allocate();
    if !memory.is_null() || bytes > BLOCK.size() / 8 {
        return memory;
    }
    replace(null_mut());
    allocate()
}

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

// SAFETY: each method passes its arguments on to the system's allocator, and a call that fails
// changes nothing, so it can be repeated.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller meets the same contract.
        retrying(layout.size(), || unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller meets the same contract.
        retrying(layout.size(), || unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the caller meets the same contract.
        retrying(bytes, || unsafe { System.realloc(memory, layout, bytes) })
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller meets the same contract.
        unsafe { System.dealloc(memory, layout) }
    }
}
