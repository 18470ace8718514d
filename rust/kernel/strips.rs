//! Rows laid out in the order that the tile reads them.
//!
//! A strip holds as many rows as a vector has lanes, word by word. A row's place is its *slot*.
//!
//! ```text
//! strip 0: | word 0 of slots 0..16 | word 1 of slots 0..16 | ... |
//! strip 1: | word 0 of slots 16..32 | word 1 of slots 16..32 | ... |
//! ```

use std::ops::Range;

use crate::error::Result;
use crate::memory::{self, Aligned};
use crate::simd::{Simd, Word, load};

/// Runs of slots start on a multiple of this, which suits every word size.
pub const STRIP: usize = 16;

pub struct Strips<W> {
    words: usize,
    values: Aligned<W>,
}

impl<W: Word> Strips<W> {
    /// Zeros for `slots` rows of `words` words.
    pub fn new(slots: usize, words: usize) -> Result<Self> {
        let values = Aligned::zeroed(slots.next_multiple_of(STRIP).saturating_mul(words))?;
        Ok(Self { words, values })
    }

    #[inline(always)]
    pub fn words(&self) -> usize {
        self.words
    }

    /// The strips from the one that starts at `slot`.
    #[inline(always)]
    pub fn from(&self, slot: usize) -> &[W] {
        &self.values[slot * self.words..]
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
        self.values[Self::position(self.words, slot, word)]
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
        self.values.chunks_mut(slots * self.words)
    }

    pub fn all_mut(&mut self) -> &mut [W] {
        &mut self.values
    }
}
