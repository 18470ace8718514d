//! The rows that their coarse codes could not rule out for one query, waiting for their fine codes.
//!
//! Which rows survive cannot be predicted, so the list takes whole vectors and compresses them, and
//! never branches on a row.

use std::ops::Range;

use fearless_simd::mask32x16;

use crate::error::Result;
use crate::kernel::STRIP;
use crate::memory;
use crate::simd::*;

/// Sixteen survivors.
#[derive(Clone, Copy)]
pub struct Lanes<S: Simd> {
    /// The least that each one's score is likely to be.
    pub lowers: f32x16<S>,
    pub slots: u32x16<S>,
    /// How many partitions the query had scanned before the one that it met the row in.
    pub turns: u32x16<S>,
}

/// Each array has a vector to spare beyond `len`.
#[derive(Default)]
pub struct Survivors {
    len: usize,
    lowers: Vec<f32>,
    slots: Vec<u32>,
    turns: Vec<u32>,
}

/// A list with room for more. It is a type of its own so that a loop can keep it in registers.
pub struct Appender<'a> {
    len: usize,
    lowers: &'a mut [f32],
    slots: &'a mut [u32],
    turns: &'a mut [u32],
    total: &'a mut usize,
}

impl Appender<'_> {
    /// Appends those of the first `count` lanes that may be within the bound.
    #[inline(always)]
    pub fn push<S: Backend>(&mut self, lanes: Lanes<S>, count: usize, bound: f32) {
        let Lanes { lowers, slots, turns } = lanes;
        let kept = lowers.simd_le(bound) & first_lanes(lowers.simd, count);
        // Only the widest vectors compress in one instruction.
        if S::WIDE || kept.any_true() {
            lowers.compress(kept).store_slice(&mut self.lowers[self.len..][..STRIP]);
            slots.compress(kept).store_slice(&mut self.slots[self.len..][..STRIP]);
            turns.store_slice(&mut self.turns[self.len..][..STRIP]);
            self.len += kept.to_bitmask().count_ones() as usize;
        }
    }
}

impl Drop for Appender<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        *self.total = self.len;
    }
}

impl Survivors {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// Makes room for `more` rows of one partition.
    #[inline(always)]
    pub fn appender(&mut self, more: usize) -> Result<Appender<'_>> {
        let Self { len, lowers, slots, turns } = self;
        let room = *len + more + STRIP;
        if lowers.len() < room {
            memory::extend_zeroed(lowers, 2 * room)?;
            memory::extend_zeroed(slots, 2 * room)?;
            memory::extend_zeroed(turns, 2 * room)?;
        }
        let (slots, turns) = (&mut slots[..lowers.len()], &mut turns[..lowers.len()]);
        Ok(Appender { len: *len, lowers, slots, turns, total: len })
    }

    #[inline(always)]
    pub fn slots(&self, places: Range<usize>) -> &[u32] {
        &self.slots[places]
    }

    #[inline(always)]
    pub fn turns(&self, places: Range<usize>) -> &[u32] {
        &self.turns[places]
    }

    /// Marks a survivor for [`Survivors::retain`] to drop, whatever the bound.
    #[inline(always)]
    pub fn forbid(&mut self, place: usize) {
        self.lowers[place] = f32::NAN;
    }

    /// Keeps only those from `first` on that may be within the bound.
    #[inline(always)]
    pub fn retain<S: Simd>(&mut self, simd: S, first: usize, bound: f32) {
        let mut len = 0;
        for at in (first..self.len).step_by(STRIP) {
            let Lanes { lowers, slots, turns } = self.load(simd, at);
            let kept = lowers.simd_le(bound) & first_lanes(simd, self.len - at);
            let (slots, turns) = (slots.compress(kept), turns.compress(kept));
            self.store(len, Lanes { lowers: lowers.compress(kept), slots, turns });
            len += kept.to_bitmask().count_ones() as usize;
        }
        self.len = len;
    }

    /// Moves at least `count` promising survivors to the front, if it has so many, and returns their
    /// number. Each place there gets the best of an equal share of the list.
    #[inline(always)]
    pub fn promote<S: Simd>(&mut self, simd: S, count: usize) -> usize {
        let front = count.min(self.len).next_multiple_of(STRIP);
        for first in (0..front).step_by(STRIP) {
            let mut best = self.load(simd, first);
            for at in (first + front..self.len).step_by(front) {
                let other = self.load(simd, at);
                let wins = other.lowers.simd_lt(best.lowers) & first_lanes(simd, self.len - at);
                self.store(at, select(wins, best, other));
                best = select(wins, other, best);
            }
            self.store(first, best);
        }
        front.min(self.len)
    }

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, at: usize) -> Lanes<S> {
        Lanes {
            lowers: load(simd, &self.lowers[at..]),
            slots: u32x16::from_slice(simd, &self.slots[at..][..STRIP]),
            turns: u32x16::from_slice(simd, &self.turns[at..][..STRIP]),
        }
    }

    #[inline(always)]
    fn store<S: Simd>(&mut self, at: usize, Lanes { lowers, slots, turns }: Lanes<S>) {
        lowers.store_slice(&mut self.lowers[at..][..STRIP]);
        slots.store_slice(&mut self.slots[at..][..STRIP]);
        turns.store_slice(&mut self.turns[at..][..STRIP]);
    }
}

#[inline(always)]
fn select<S: Simd>(mask: mask32x16<S>, a: Lanes<S>, b: Lanes<S>) -> Lanes<S> {
    Lanes {
        lowers: mask.select(a.lowers, b.lowers),
        slots: mask.select(a.slots, b.slots),
        turns: mask.select(a.turns, b.turns),
    }
}
