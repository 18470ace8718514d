//! Every pair of a kd-tree's rows within a radius, without their distances.
//!
//! A search for each row would meet every pair twice, and score and sort what it finds. Here each
//! leaf goes down the tree once, as a box, and meets only itself and later leaves. Its points that
//! are near another leaf's box are tested against 32 of that leaf's slots at a time, and the outcome
//! is kept as one word of bits. Only a pair that is within rounding of the radius is scored.

use std::ops::Range;

use super::kd::{Boxes, Points, accumulate, extent, sums_squares, to_side};
use crate::collect::Store;
use crate::error::Result;
use crate::kernel::{STRIP, Strips};
use crate::memory;
use crate::metric::{Block, Norm, Scratch};
use crate::pool::{Job, blocks};
use crate::simd::*;
use crate::storage::Ids;

/// Slots that are tested together: one per bit of a word.
const RUN: usize = 32;
/// Runs in one thread's task.
const TASK_RUNS: usize = 64;
/// Pairs of runs between checks for cancellation and memory.
const CHECK_EVERY: usize = 256;

/// A slot, and its partners among the [`RUN`] slots from `first`.
#[derive(Clone, Copy, Default)]
struct Partners {
    slot: u32,
    first: u32,
    bits: u32,
}

/// What each task found, and how many pairs that is.
pub struct Pairs(Vec<(Vec<Partners>, usize)>);

impl Pairs {
    /// The two ids of each pair, the lower first.
    pub fn ids(self, job: &Job, store: &Store, ids: &Ids) -> Result<Vec<[i64; 2]>> {
        let mut pairs = memory::zeroed(self.0.iter().map(|(_, count)| count).sum())?;
        let mut rest = &mut pairs[..];
        let tasks = self.0.into_iter().map(|(found, count)| (found, rest.split_off_mut(..count)));
        job.for_each(tasks, |(found, pairs)| {
            let pairs = pairs.unwrap_or_default();
            match ids {
                Ids::Consecutive(ids) => {
                    list(&found, &store.order, pairs, |row| ids.start as i64 + i64::from(row))
                }
                Ids::Listed(ids) => list(&found, &store.order, pairs, |row| ids[row as usize]),
            }
            Ok(())
        })?;
        Ok(pairs)
    }
}

/// Fills `pairs` with the ids of those that were found.
fn list(found: &[Partners], order: &[u32], pairs: &mut [[i64; 2]], id: impl Fn(u32) -> i64) {
    let mut count = 0;
    for &Partners { slot, first, bits } in found {
        let (own, others) = (order[slot as usize], &order[first as usize..]);
        for other in set_bits(bits.into()).map(|at| others[at]) {
            pairs[count] = [id(own.min(other)), id(own.max(other))];
            count += 1;
        }
    }
}

/// The pairs in a tree with `leaf` slots in a leaf. `None` unless each row has a
/// slot of its own, and a point that limits its distances both ways.
pub fn pairs(
    job: &Job,
    store: &Store,
    (boxes, points): (&Boxes, Points),
    leaf: usize,
    radius: f64,
) -> Result<Option<Pairs>> {
    let (len, norm) = (store.order.len(), store.fitted_space().geometry.norm);
    let has_nodes = len > leaf && leaf.is_multiple_of(RUN);
    if !has_nodes || len < store.covered().len() || norm.allows_nan() || store.is_bounded() {
        return Ok(None);
    }
    let pairs = match points {
        Points::Narrow(strips) => {
            Join::<f32, 2> { job, store, boxes, leaf, strips: strips.from(0), norm, radius }.run()
        }
        Points::Wide(strips) => {
            Join::<f64, 4> { job, store, boxes, leaf, strips: strips.from(0), norm, radius }.run()
        }
    };
    pairs.map(Some)
}

/// A run is `R` strips.
struct Join<'a, T, const R: usize> {
    job: &'a Job<'a>,
    store: &'a Store,
    boxes: &'a Boxes,
    leaf: usize,
    strips: &'a [T],
    norm: Norm,
    radius: f64,
}

/// One run of slots, on its way down the tree.
#[derive(Default)]
struct Visitor<T> {
    slots: Range<usize>,
    /// Its box.
    sides: Vec<[f64; 2]>,
    /// Pairs whose sums are at most the first are within the radius, and none above the second are.
    inner: T,
    outer: T,
}

/// What one task has found.
#[derive(Default)]
struct Found {
    partners: Vec<Partners>,
    pairs: usize,
    /// The pairs that the job has been told of, and the pairs of runs that have met.
    held: usize,
    meetings: usize,
    scratch: Scratch,
}

impl<T: Real, const R: usize> Join<'_, T, R> {
    fn run(&self) -> Result<Pairs> {
        let len = self.store.order.len();
        let tasks = self.job.map(blocks(0..len, TASK_RUNS * RUN), |slots| {
            let (mut visitor, mut found) = (Visitor::default(), Found::default());
            for slots in blocks(slots, RUN) {
                dispatch!(self.store.level(), simd => {
                    self.prepare(simd, slots, &mut visitor);
                    self.visit(simd, &visitor, 0..len.div_ceil(self.leaf), &mut found)
                })?;
            }
            Ok((found.partners, found.pairs))
        });
        tasks.map(Pairs)
    }

    #[inline(always)]
    fn prepare<S: Backend>(&self, simd: S, slots: Range<usize>, visitor: &mut Visitor<T>) {
        debug_assert!(slots.start.is_multiple_of(RUN) && slots.len() <= RUN);
        let space = self.store.fitted_space();
        let strips = &self.strips[slots.start * space.dim..];
        visitor.sides.clear();
        for column in 0..space.dim {
            visitor.sides.push(extent(simd, strips, space.dim, column, slots.len(), 1));
        }
        let map = space.bound_map(visitor.sides.iter().map(|&[low, high]| high.max(-low)).sum());
        let (span, error) = (space.geometry.span(self.radius), (space.dim + 8) as f64 * T::EPSILON);
        let sum = |norm: f64| if sums_squares(self.norm) { norm * norm.abs() } else { norm };
        visitor.inner = T::round_from(sum(map.inner(span) * (1.0 - 2.0 * error)));
        visitor.outer = T::round_from(sum(map.outer(span) * (1.0 + 2.0 * error)));
        visitor.slots = slots;
    }

    /// Takes a visitor into those children of the node over `leaves` that it has to meet.
    #[simd]
    fn visit<S: Backend>(
        &self,
        simd: S,
        visitor: &Visitor<T>,
        leaves: Range<usize>,
        found: &mut Found,
    ) -> Result {
        debug_assert!(leaves.len() > 1, "a single leaf is no node");
        let node = leaves.start.midpoint(leaves.end);
        for (child, leaves) in [leaves.start..node, node..leaves.end].into_iter().enumerate() {
            if leaves.end * self.leaf <= visitor.slots.start {
                continue;
            }
            let (mut sum, mut wraps) = (splat(simd, 0f64), false);
            let sides = self.boxes.children(node).iter().zip(&visitor.sides).enumerate();
            for (column, (other, &[low, high])) in sides {
                let [other_low, other_high] = other[child];
                let furthest = greater(other_high - low, high - other_low);
                let around = self.boxes.period(column) - furthest;
                let direct = greater(greater(other_low - high, low - other_high), 0.0);
                wraps |= around < furthest;
                sum = accumulate::<S, f64>(self.norm, sum, splat(simd, -greater(-direct, -around)));
            }
            if sum[0] > visitor.outer.into() {
                continue;
            }
            match (leaves.len(), wraps) {
                (1, false) => {
                    self.meet::<S, false>(simd, visitor, (node, child), leaves.start, found)
                }
                (1, true) => {
                    self.meet::<S, true>(simd, visitor, (node, child), leaves.start, found)
                }
                _ => self.visit(simd, visitor, leaves, found),
            }?;
        }
        Ok(())
    }

    /// Finds a visitor's partners in a leaf, which is a `child` of a `node`. `WRAPS` says whether any
    /// may be nearer by way of a periodic boundary.
    #[inline(never)]
    #[simd]
    fn meet<S: Backend, const WRAPS: bool>(
        &self,
        simd: S,
        visitor: &Visitor<T>,
        (node, child): (usize, usize),
        leaf: usize,
        found: &mut Found,
    ) -> Result {
        let (len, own) = (self.store.order.len(), visitor.slots.start);
        let near = self.near(simd, visitor, (node, child));
        let slots = own.max(leaf * self.leaf)..len.min((leaf + 1) * self.leaf);
        for run in blocks(slots, RUN).filter(|_| near != 0) {
            // The last run may lack a strip, and then begins a strip earlier.
            let first = run.start.min(len.next_multiple_of(STRIP) - RUN);
            let in_run = low_bits(run.len()) << (run.start - first);
            let (mut partners, mut count) = ([Partners::default(); RUN], 0);
            for slot in set_bits(near).map(|at| own + at) {
                let later = in_run & !low_bits((slot + 1).saturating_sub(first));
                let sums = self.sums::<S, WRAPS>(simd, visitor, slot, first);
                let mut bits = at_most::<S, T>(&sums, visitor.outer) & later;
                let doubtful = bits & !at_most::<S, T>(&sums, visitor.inner);
                if doubtful != 0 {
                    bits &= !self.beyond(slot, first, doubtful, &mut found.scratch)?;
                }
                partners[count % RUN] =
                    Partners { slot: slot as u32, first: first as u32, bits: bits as u32 };
                count += usize::from(bits != 0);
                found.pairs += bits.count_ones() as usize;
            }
            memory::reserve(&mut found.partners, count)?;
            found.partners.extend_from_slice(&partners[..count]);
            found.meetings += 1;
            if found.meetings.is_multiple_of(CHECK_EVERY) {
                let more = found.pairs - std::mem::replace(&mut found.held, found.pairs);
                self.job.hold(more * size_of::<[i64; 2]>())?;
                self.job.check()?;
            }
        }
        Ok(())
    }

    /// Which of a visitor's points may have partners in the box of a node's child.
    #[inline(always)]
    fn near<S: Backend>(
        &self,
        simd: S,
        visitor: &Visitor<T>,
        (node, child): (usize, usize),
    ) -> u64 {
        let (sides, mut sums) = (self.boxes.children(node), [splat(simd, T::default()); R]);
        for (column, side) in sides.iter().enumerate() {
            let (side, period) =
                (side[child].map(T::round_from), T::round_from(self.boxes.period(column)));
            for (strip, sum) in sums.iter_mut().enumerate() {
                let slot = (visitor.slots.start + strip * T::LANES)
                    .min((visitor.slots.end - 1) / T::LANES * T::LANES);
                let values = load(simd, &self.strips[slot * sides.len() + column * T::LANES..]);
                *sum = accumulate::<S, T>(self.norm, *sum, to_side(values, side, period)[0]);
            }
        }
        at_most::<S, T>(&sums, visitor.outer) & low_bits(visitor.slots.len())
    }

    /// The sums from one slot to the run that starts at `first`.
    #[inline(always)]
    fn sums<S: Backend, const WRAPS: bool>(
        &self,
        simd: S,
        visitor: &Visitor<T>,
        slot: usize,
        first: usize,
    ) -> [T::Vector<S>; R] {
        let (dim, mut sums) = (visitor.sides.len(), [splat(simd, T::default()); R]);
        let (own, strips) =
            (Strips::<T>::position(dim, slot, 0), &self.strips[first * dim..][..RUN * dim]);
        for column in 0..dim {
            let value = splat(simd, self.strips[own + column * T::LANES]);
            for (strip, sum) in sums.iter_mut().enumerate() {
                let mut gap = load(simd, &strips[(strip * dim + column) * T::LANES..]) - value;
                if WRAPS {
                    let period = splat(simd, T::round_from(self.boxes.period(column)));
                    gap = gap.abs().min(period - gap.abs());
                }
                *sum = accumulate::<S, T>(self.norm, *sum, gap);
            }
        }
        sums
    }

    /// Scores a slot against some of the run from `first`, and returns those beyond the radius.
    #[inline(never)]
    fn beyond(&self, slot: usize, first: usize, some: u64, scratch: &mut Scratch) -> Result<u64> {
        let Store { rows, order, metric, .. } = self.store;
        let (mut picks, mut distances, count) = ([0; RUN], [0.0; RUN], some.count_ones() as usize);
        picks.iter_mut().zip(set_bits(some)).for_each(|(pick, at)| *pick = order[first + at]);
        let block = Block::new(self.job, (rows, &order[slot..=slot]), (rows, &picks[..count]));
        metric.score(&block, &mut distances[..count], scratch)?;
        let each = set_bits(some).zip(distances);
        Ok(each.fold(0, |beyond, (at, distance)| beyond | u64::from(distance > self.radius) << at))
    }
}

/// The greater of two numbers, in one instruction where `max` takes several to allow for NaN.
#[inline(always)]
fn greater(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

/// One bit for each sum, set if it is at most `limit`.
#[inline(always)]
fn at_most<S: Simd, T: Real>(sums: &[T::Vector<S>], limit: T) -> u64 {
    let mut bits = 0;
    for (strip, sums) in sums.iter().enumerate() {
        bits |= sums.simd_le(limit).to_bitmask() << (strip * T::LANES);
    }
    bits
}
