//! A shorter way to a few nearest rows in a few columns, for a batch of queries.
//!
//! There a leaf takes so little arithmetic that the general walk spends its time on offering rows one
//! by one, and on branches that no CPU predicts. Here eight neighbouring queries each have a lane, and
//! keep their least *keys* in order by minima and maxima alone. A key is a row's sum over the columns,
//! with the row's slot in place of its lowest bits.
//!
//! ```text
//! key: | sign, exponent and 20 bits of the sum | 32 bits of the slot |
//! ```
//!
//! Keys only choose the rows to score. A query keeps one more than it needs, and if that one is not
//! clearly further than the others, as among ties, it is left to the general walk.

use std::ops::Range;

use fearless_simd::u64x8;

use super::kd::{Boxes, Points, accumulate, sums_squares, to_side};
use crate::collect::{Batch, Search};
use crate::error::Result;
use crate::memory;
use crate::metric::Norm;
use crate::pool::blocks;
use crate::simd::*;

/// Slots in a leaf, as a kd-tree has them in few columns.
const LEAF: usize = 32;
/// Keys that a query may keep. Its own leaf must have more rows, to give it a first bound.
const MOST_KEYS: usize = 28;
/// More than the relative error of a key.
const KEY_ERROR: f64 = 1.0 / (1 << 19) as f64;
/// Rows that are inserted in one pass over the keys.
const INSERTED_TOGETHER: usize = 4;
/// More levels than any tree has.
const DEPTH: usize = 32;
/// Leaves between checks for cancellation.
const CHECK_EVERY: usize = 4096;

/// A kd-tree, as far as this search needs it.
#[derive(Clone, Copy)]
pub struct Nearest<'a> {
    boxes: &'a Boxes,
    points: Points<'a>,
}

impl<'a> Nearest<'a> {
    /// `None` unless it can serve this search of a tree with `leaf` slots in a leaf.
    pub fn new(search: &Search, boxes: &'a Boxes, points: Points<'a>, leaf: usize) -> Option<Self> {
        let (Search { store, goal, eligible, .. }, space) = (search, search.store.fitted_space());
        let has_upper_limits = space.geometry.distortion == 1.0 && !store.is_bounded();
        let serves = (leaf == LEAF && space.dim <= 4 && store.order.len() > goal.k?)
            && (has_upper_limits && !space.geometry.norm.allows_nan())
            && (goal.k? < MOST_KEYS && goal.distinct.is_none() && eligible.above.is_none());
        serves.then_some(Self { boxes, points })
    }

    /// Offers each query of a group its nearest rows, and returns those for which it could not.
    /// `home` gives a leaf near each, and must not descend.
    pub fn offer(self, batch: &mut Batch, home: impl Fn(usize) -> u32) -> Result<u64> {
        let Search { store, goal, eligible, .. } = batch.search;
        // Any id that a query excludes may be among its nearest.
        let excluded =
            |&query: &u32| eligible.exclude.map_or(0, |ids| ids.of(query as usize).len());
        let needed = goal.k.unwrap_or(0) + batch.queries.iter().map(excluded).fold(0, usize::max);
        if needed >= MOST_KEYS {
            return Ok(low_bits(batch.len()));
        }
        let mut left = 0;
        for some in blocks(0..batch.len(), 8) {
            let homes: [u32; 8] =
                std::array::from_fn(|at| home((some.start + at).min(some.end - 1)));
            let (first, homes) = (some.start, &homes[..some.len()]);
            left |= dispatch!(store.level(), simd => match store.fitted_space().dim {
                1 => self.offer_eight::<_, 1>(simd, batch, first, homes, needed),
                2 => self.offer_eight::<_, 2>(simd, batch, first, homes, needed),
                3 => self.offer_eight::<_, 3>(simd, batch, first, homes, needed),
                _ => self.offer_eight::<_, 4>(simd, batch, first, homes, needed),
            })? << first;
        }
        Ok(left)
    }

    /// [`Nearest::offer`] for up to eight queries from `first` on.
    #[inline(never)]
    #[simd]
    fn offer_eight<S: Backend, const DIM: usize>(
        self,
        simd: S,
        batch: &mut Batch,
        first: usize,
        homes: &[u32],
        needed: usize,
    ) -> Result<u64> {
        let (Search { store, .. }, zero) = (*batch.search, splat(simd, 0f64));
        let geometry = &store.fitted_space().geometry;
        let mut lanes = Lanes::<S, DIM> {
            tree: self,
            search: batch.search,
            norm: geometry.norm,
            wraps: geometry.is_periodic(),
            point: [zero; DIM],
            widening: [zero; 3],
            keys: [splat(simd, f64::INFINITY); MOST_KEYS],
            needed,
            bounds: splat(simd, -1f64),
            limits: zero,
            visited: 0,
        };
        for (lane, point) in batch.points().skip(first).take(homes.len()).enumerate() {
            (0..DIM).for_each(|column| lanes.point[column][lane] = point[column]);
            lanes.bounds[lane] = batch.bounds[first + lane];
            for (part, value) in batch.bound_map(first + lane).widening().into_iter().enumerate() {
                lanes.widening[part][lane] = value;
            }
        }
        lanes.search(simd, homes)?;

        batch.visited += lanes.visited;
        let is_bounded = lanes.bounds.simd_ge(0.0).to_bitmask();
        let is_clear = (lanes.keys[needed] * (1.0 - KEY_ERROR)).simd_gt(lanes.limits).to_bitmask();
        for lane in set_bits(is_bounded & is_clear) {
            let keys = lanes.keys[..needed].iter().map(|keys| keys[lane]);
            let rows = keys.take_while(|key| key.is_finite());
            let rows = rows.map(|key| store.order[key.to_bits() as u32 as usize]);
            store.rows.prefetch(rows.clone());
            batch.offer_rows(first + lane, rows);
        }
        for lane in set_bits(is_bounded & !is_clear) {
            batch.bounds[first + lane] = lanes.bounds[lane];
        }
        Ok(!(is_bounded & is_clear) & low_bits(homes.len()))
    }
}

/// Eight queries, one in each lane.
struct Lanes<'a, S: Simd, const DIM: usize> {
    tree: Nearest<'a>,
    search: &'a Search<'a>,
    norm: Norm,
    wraps: bool,
    point: [f64x8<S>; DIM],
    /// See [`crate::metric::BoundMap::widening`].
    widening: [f64x8<S>; 3],
    /// Ascending. The first `needed` and one more are in use.
    keys: [f64x8<S>; MOST_KEYS],
    needed: usize,
    /// Negative in a lane that takes no part.
    bounds: f64x8<S>,
    /// The bounds as sums.
    limits: f64x8<S>,
    visited: usize,
}

impl<S: Backend, const DIM: usize> Lanes<'_, S, DIM> {
    /// Scans the queries' own leaves, and then every other that their bounds reach.
    #[inline(always)]
    fn search(&mut self, simd: S, homes: &[u32]) -> Result {
        debug_assert!(homes.is_sorted(), "a leaf that is scanned twice gives each key twice");
        self.tighten(simd);
        for own in homes.chunk_by(u32::eq) {
            self.scan(simd, own[0] as usize, low_bits(homes.len()));
        }
        // A query that still has no bound would take the others through the whole tree.
        self.bounds = self.bounds.simd_lt(f64::INFINITY).select(self.bounds, splat(simd, -1f64));
        self.tighten(simd);

        let (order, zero) = (&self.search.store.order, splat(simd, 0f64));
        let (mut waiting, mut depth, mut scanned) = ([(0, 0, zero); DEPTH], 0, 0usize);
        let (mut start, mut end, mut gaps) = (0, order.len().div_ceil(LEAF), zero);
        loop {
            let active = gaps.simd_le(self.limits).to_bitmask();
            if active != 0 && end - start > 1 {
                let node = start.midpoint(end);
                if end - start <= 3 {
                    self.prefetch(start * LEAF..order.len().min(end * LEAF));
                }
                let [left, right] = self.gaps(simd, node);
                let leftward = left.simd_le(right).to_bitmask() & active;
                let mut children = [(start, node, left), (node, end, right)];
                if 2 * leftward.count_ones() < active.count_ones() {
                    children.reverse();
                }
                [(start, end, gaps), waiting[depth]] = children;
                depth += usize::from(waiting[depth].2.simd_le(self.limits).any_true());
                continue;
            }
            if active != 0 && !homes.contains(&(start as u32)) {
                self.scan(simd, start, active);
                scanned += 1;
                if scanned.is_multiple_of(CHECK_EVERY) {
                    self.search.job.check()?;
                }
            }
            if depth == 0 {
                return Ok(());
            }
            depth -= 1;
            (start, end, gaps) = waiting[depth];
        }
    }

    #[inline(always)]
    fn prefetch(&self, slots: Range<usize>) {
        memory::prefetch(&self.search.store.order[slots.clone()]);
        match self.tree.points {
            Points::Narrow(strips) => strips.prefetch(slots),
            Points::Wide(strips) => strips.prefetch(slots),
        }
    }

    /// Whether it is the usual case, which is compiled apart.
    #[inline(always)]
    fn is_plain(&self) -> bool {
        self.norm == Norm::L2 && !self.wraps
    }

    /// The sums from the queries to a node's two children.
    #[inline(always)]
    fn gaps(&self, simd: S, node: usize) -> [f64x8<S>; 2] {
        let (boxes, mut sums) = (self.tree.boxes, [splat(simd, 0f64); 2]);
        let sides = &boxes.children(node)[..DIM];
        if self.is_plain() {
            for (&values, sides) in self.point.iter().zip(sides) {
                for (sum, &[low, high]) in sums.iter_mut().zip(sides) {
                    *sum = accumulate::<S, f64>(Norm::L2, *sum, values - values.max(low).min(high));
                }
            }
            return sums;
        }
        for (column, (&values, sides)) in self.point.iter().zip(sides).enumerate() {
            for (sum, &side) in sums.iter_mut().zip(sides) {
                let [gap, _] = to_side(values, side, boxes.period(column));
                *sum = accumulate::<S, f64>(self.norm, *sum, gap);
            }
        }
        sums
    }

    /// Adds a column in which points differ by `gap` to their sums.
    #[inline(always)]
    fn add<const PLAIN: bool>(&self, sums: f64x8<S>, gap: f64x8<S>, column: usize) -> f64x8<S> {
        if PLAIN {
            return accumulate::<S, f64>(Norm::L2, sums, gap);
        }
        let around = splat(gap.simd, self.tree.boxes.period(column)) - gap.abs();
        accumulate::<S, f64>(self.norm, sums, gap.abs().min(around))
    }

    /// Takes in those rows of a leaf that an `active` query may want.
    #[inline(never)]
    #[simd]
    fn scan(&mut self, simd: S, leaf: usize, active: u64) {
        self.visited += LEAF * active.count_ones() as usize;
        let mut keys = [splat(simd, f64::INFINITY); LEAF + INSERTED_TOGETHER];
        let count = match self.is_plain() {
            true => self.keys_of::<true>(simd, leaf, active, &mut keys),
            false => self.keys_of::<false>(simd, leaf, active, &mut keys),
        };
        let passes = count.div_ceil(INSERTED_TOGETHER);
        for &(mut some) in &keys.as_chunks::<INSERTED_TOGETHER>().0[..passes] {
            for kept in &mut self.keys[..=self.needed] {
                for key in &mut some {
                    (*kept, *key) = (kept.min(*key), kept.max(*key));
                }
            }
        }
        debug_assert!(self.keys.is_sorted_by(|a, b| !a.simd_gt(*b).any_true()));
        self.tighten(simd);
    }

    /// Writes the keys of a leaf's rows that an `active` query may want, and returns their number.
    #[inline(always)]
    fn keys_of<const PLAIN: bool>(
        &self,
        simd: S,
        leaf: usize,
        active: u64,
        keys: &mut [f64x8<S>],
    ) -> usize {
        let (Search { store, eligible, .. }, zero) = (self.search, splat(simd, 0f64));
        let slots = leaf * LEAF..store.order.len().min((leaf + 1) * LEAF);
        let columns = match self.tree.points {
            Points::Narrow(strips) => widened::<S, f32, DIM>(simd, strips.from(slots.start)),
            Points::Wide(strips) => widened::<S, f64, DIM>(simd, strips.from(slots.start)),
        };
        // Most queries are not active, so this test takes one at a time, with a row in each lane.
        let mut wanted = 0;
        for lane in set_bits(active) {
            for at in 0..LEAF / 8 {
                let mut sums = zero;
                for column in 0..DIM {
                    let gap = load(simd, &columns[column][8 * at..]) - self.point[column][lane % 8];
                    sums = self.add::<PLAIN>(sums, gap, column);
                }
                wanted |= sums.simd_le(self.limits[lane % 8]).to_bitmask() << (8 * at);
            }
        }
        wanted &= low_bits(slots.len());
        if !eligible.mask.is_empty() {
            let is_hidden = |&at: &usize| !eligible.allows_any(store.order[slots.start + at]);
            set_bits(wanted).filter(is_hidden).for_each(|at| wanted ^= 1 << at);
        }
        for (at, key) in set_bits(wanted).zip(keys) {
            // From the least normal number, as a CPU may be set to take smaller keys for zero.
            let mut sums = splat(simd, f64::MIN_POSITIVE);
            for column in 0..DIM {
                let gap = self.point[column] - columns[column][at % LEAF];
                sums = self.add::<PLAIN>(sums, gap, column);
            }
            let high = sums.bitcast::<u64x8<S>>() & (u64::MAX << 32);
            *key = (high | (slots.start + at) as u64).bitcast();
        }
        wanted.count_ones() as usize
    }

    /// Brings the bounds down to what the last needed keys allow.
    #[inline(always)]
    fn tighten(&mut self, simd: S) {
        let ([margin, factor, ceiling], squared) = (self.widening, sums_squares(self.norm));
        let last = self.keys[self.needed - 1] * (1.0 + KEY_ERROR);
        let upper = if squared { last.sqrt() } else { last };
        let bounds =
            upper.simd_le(ceiling).select((upper + margin) * factor, splat(simd, f64::INFINITY));
        self.bounds = self.bounds.min(bounds);
        let limits = if squared { self.bounds * self.bounds.abs() } else { self.bounds };
        self.limits = limits * (1.0 + KEY_ERROR);
    }
}

/// The first leaf of some strips, column by column. The last leaf of a tree may be short.
#[inline(always)]
fn widened<S: Simd, T: Real, const DIM: usize>(simd: S, strips: &[T]) -> [[f64; LEAF]; DIM] {
    let mut columns = [[0.0; LEAF]; DIM];
    for slot in (0..LEAF).step_by(8) {
        let start = slot / T::LANES * T::LANES * DIM;
        let strip = strips.get(start..start + DIM * T::LANES).unwrap_or(&strips[..DIM * T::LANES]);
        for column in 0..DIM {
            let values = widen(simd, &strip[column * T::LANES + slot % T::LANES..]);
            values.store_slice(&mut columns[column][slot..slot + 8]);
        }
    }
    columns
}
