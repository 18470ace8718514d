//! Rows laid out in the order that the tile reads them.
//!
//! A strip holds as many rows as a vector has lanes, word by word. A row's place is its *slot*.
//!
//! ```text
//! strip 0: | word 0 of slots 0..16 | word 1 of slots 0..16 | ... |
//! strip 1: | word 0 of slots 16..32 | word 1 of slots 16..32 | ... |
//! ```

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::error::Result;
use crate::memory::{self, Aligned};
use crate::pool::Job;
use crate::simd::{Simd, Word, load};
use crate::storage::{Archive, Buffer, Draft};

/// Runs of slots start on a multiple of this, which suits every word size.
pub const STRIP: usize = 16;

pub struct Strips<W> {
    words: usize,
    owner: Owner<W>,
    /// The owner's values. Tile loops read them, and keep their sums in registers only if that takes
    /// no branch on the kind of owner.
    values: NonNull<[W]>,
}

// SAFETY: `values` is used only as a borrow of `owner`, which can be sent and shared.
unsafe impl<W: Word> Send for Strips<W> {}
// SAFETY: as for `Send`.
unsafe impl<W: Word> Sync for Strips<W> {}

enum Owner<W> {
    /// It can be written while no archive shares it.
    Built(Arc<Draft<W>>),
    Loaded(Buffer<W>),
}

impl<W: Word> Strips<W> {
    /// Zeros for `slots` rows of `words` words.
    pub fn new(slots: usize, words: usize) -> Result<Self> {
        Ok(Self::built(words, Draft::Memory(Aligned::zeroed(Self::len(slots, words))?)))
    }

    /// Like [`Strips::new`], for strips that an index will keep. They go to disk if it is built
    /// there.
    pub fn kept(job: &Job, slots: usize, words: usize) -> Result<Self> {
        Ok(Self::built(words, Draft::zeroed(job, Self::len(slots, words))?))
    }

    fn built(words: usize, mut draft: Draft<W>) -> Self {
        Self { words, values: NonNull::from(&mut *draft), owner: Owner::Built(draft.into()) }
    }

    fn len(slots: usize, words: usize) -> usize {
        slots.next_multiple_of(STRIP).saturating_mul(words)
    }

    pub fn save(&self, archive: &mut Archive, name: &str) {
        archive.put(
            name,
            match &self.owner {
                Owner::Built(draft) => Buffer::shared(draft.clone()),
                Owner::Loaded(buffer) => buffer.clone(),
            },
        );
    }

    pub fn load(archive: &Archive, name: &str, slots: usize, words: usize) -> Result<Self> {
        let buffer = archive.sized(name, Self::len(slots, words))?.aligned()?;
        Ok(Self { words, values: NonNull::from(&*buffer), owner: Owner::Loaded(buffer) })
    }

    #[inline(always)]
    fn all(&self) -> &[W] {
        // SAFETY: the owner lives as long as `self`, and never moves or resizes its values.
        unsafe { self.values.as_ref() }
    }

    #[inline(always)]
    pub fn words(&self) -> usize {
        self.words
    }

    /// The strips from the one that starts at `slot`.
    #[inline(always)]
    pub fn from(&self, slot: usize) -> &[W] {
        debug_assert!(slot.is_multiple_of(W::LANES), "slot {slot} is inside a strip");
        &self.all()[slot * self.words..]
    }

    /// The first `N` words of the strip that starts at `slot`.
    #[inline(always)]
    pub fn vectors<S: Simd, const N: usize>(&self, simd: S, slot: usize) -> [W::Vector<S>; N] {
        let strip = &self.from(slot)[..N * W::LANES];
        let mut vectors = [load(simd, strip); N];
        for word in 1..N {
            vectors[word] = load(simd, &strip[word * W::LANES..]);
        }
        vectors
    }

    #[inline(always)]
    pub fn prefetch(&self, slots: Range<usize>) {
        memory::prefetch(&self.from(slots.start)[..slots.len() * self.words]);
    }

    /// One word of one row.
    #[inline(always)]
    pub fn get(&self, slot: usize, word: usize) -> W {
        self.all()[Self::position(self.words, slot, word)]
    }

    #[inline(always)]
    pub fn position(words: usize, slot: usize, word: usize) -> usize {
        (slot / W::LANES * words + word) * W::LANES + slot % W::LANES
    }

    /// Writes `row` into its `slot` of some whole strips.
    #[inline(always)]
    pub fn put(strips: &mut [W], slot: usize, row: impl ExactSizeIterator<Item = W>) {
        let strip = &mut strips[slot / W::LANES * W::LANES * row.len()..];
        for (lanes, word) in strip.chunks_exact_mut(W::LANES).zip(row) {
            lanes[slot % W::LANES] = word;
        }
    }

    /// Runs of `slots` rows, which must be whole strips.
    pub fn runs_mut(&mut self, slots: usize) -> std::slice::ChunksMut<'_, W> {
        let len = slots * self.words;
        self.all_mut().chunks_mut(len)
    }

    pub fn all_mut(&mut self) -> &mut [W] {
        let is_unshared = match &mut self.owner {
            Owner::Built(draft) => Arc::get_mut(draft).is_some(),
            Owner::Loaded(_) => false,
        };
        assert!(is_unshared, "only new strips are written");
        // SAFETY: as in `all`. The pointer came from a mutable borrow, and no one else has the owner.
        unsafe { self.values.as_mut() }
    }
}
