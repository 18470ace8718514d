//! The kd-tree: nodes are boxes around points.

use std::any::Any;
use std::ops::Range;

use super::build::{Partition, Subtree, restore, split_all};
use super::mixed::{Caps, spread};
use super::{GROUP, Gaps, Nodes, Tree, incomplete};
use crate::collect::{Batch, Search, Store};
use crate::error::{Result, ensure};
use crate::filter::Floats;
use crate::kernel::{STRIP, Strips};
use crate::memory::{self, Aligned};
use crate::metric::{Norm, Space};
use crate::pool::{Job, blocks};
use crate::simd::math::sort_key;
use crate::simd::*;
use crate::storage::Archive;

/// Strips that the widest column of a node is judged from.
const SAMPLED_STRIPS: usize = 8;

pub struct Boxes {
    norm: Norm,
    dim: usize,
    /// Per node and column, for each child, the least and the greatest value: a *side* of its box.
    sides: Vec<[f64; 2]>,
    /// Per node, a column and a value that separate the children.
    cuts: Vec<(usize, f64)>,
    /// Those of the space.
    periods: Vec<f64>,
    /// Only for mixed rows.
    caps: Option<Caps>,
}

/// The points in a kd-tree's leaves.
#[derive(Clone, Copy)]
pub enum Points<'a> {
    Narrow(&'a Strips<f32>),
    Wide(&'a Strips<f64>),
}

impl<'a> Points<'a> {
    pub fn of(filter: &'a dyn Any) -> Option<Self> {
        match filter.downcast_ref::<Floats<f32>>() {
            Some(floats) => floats.strips.as_ref().map(Self::Narrow),
            None => filter.downcast_ref::<Floats<f64>>()?.strips.as_ref().map(Self::Wide),
        }
    }
}

pub fn build(job: &Job, store: &mut Store, saved: Option<&Archive>) -> Result<Tree<Boxes>> {
    let suits = store.geometry().is_some_and(|geometry| geometry.norm.has_boxes());
    ensure!(
        suits && !store.rows.is_sparse(),
        "a kd-tree needs dense rows and a metric that follows a norm"
    );
    if store.rows.is_narrow() {
        build_as::<f32>(job, store, saved)
    } else {
        build_as::<f64>(job, store, saved)
    }
}

fn build_as<T: Real>(job: &Job, store: &mut Store, saved: Option<&Archive>) -> Result<Tree<Boxes>> {
    store.fit_space::<T>(job, false)?;
    let saved_leaf = saved.map(|saved| restore(store, saved)).transpose()?;
    let space = store.space.as_ref().expect("the metric has a geometry");
    let (norm, dim, level) = (space.geometry.norm, space.dim, store.level());
    // With more columns boxes prune less, so larger leaves waste less on testing them.
    let leaf = saved_leaf.unwrap_or(if dim <= 4 {
        32
    } else if dim <= 8 {
        64
    } else {
        128
    });
    let mut strips = Floats::<T>::pack_all(job, store, space)?;
    let mixed = (norm == Norm::Mixed).then(|| space.geometry.columns.clone());
    if saved_leaf.is_none() {
        let root =
            Subtree { order: &mut store.order, strips: strips.all_mut(), nodes: &mut [], leaf };
        split_all(
            job,
            root,
            |subtree, partition| dispatch!(level, simd => split(simd, subtree, space, partition)),
        )?;
    }
    let len = store.order.len();
    let leaves = len.div_ceil(leaf);
    let mut leaf_boxes = memory::zeroed(leaves * dim)?;
    let run = (1 << 18) / (leaf * dim) + 1;
    job.for_each(leaf_boxes.chunks_mut(run * dim).zip(blocks(0..len, run * leaf)), |(boxes, slots)| {
        dispatch!(level, simd => for (sides, slots) in boxes.chunks_mut(dim).zip(blocks(slots, leaf)) {
            for (column, side) in sides.iter_mut().enumerate() {
                *side = match norm {
                    Norm::Shared => incomplete::side(&strips, slots.clone(), column),
                    _ => extent(simd, strips.from(slots.start), dim, column, slots.len(), 1),
                };
            }
        });
        Ok(())
    })?;
    let mut boxes = Boxes {
        norm,
        dim,
        sides: memory::zeroed(2 * leaves * dim)?,
        cuts: memory::zeroed(leaves)?,
        periods: space.periods.clone(),
        caps: mixed
            .map(|columns| Caps::new(&columns, &strips, len, leaf, &mut leaf_boxes))
            .transpose()?,
    };
    boxes.enclose(0..leaves, &mut leaf_boxes);
    Ok(Tree { nodes: boxes, leaf, filter: Box::new(Floats { strips: Some(strips) }) })
}

/// The least and greatest value of a column, over every `step`-th strip of `len` slots.
#[inline(always)]
pub(super) fn extent<S: Backend, T: Real>(
    simd: S,
    strips: &[T],
    dim: usize,
    column: usize,
    len: usize,
    step: usize,
) -> [f64; 2] {
    let mut low = splat(simd, strips[column * T::LANES]);
    let mut high = low;
    for strip in (0..len / T::LANES).step_by(step) {
        let values = load(simd, &strips[(strip * dim + column) * T::LANES..]);
        (low, high) = (low.min(values), high.max(values));
    }
    for slot in len - len % T::LANES..len {
        let value = strips[Strips::<T>::position(dim, slot, column)];
        (low, high) = (low.min(value), high.max(value));
    }
    [low.reduce_min().into(), high.reduce_max().into()]
}

/// Splits at the median of the widest column. Points move along, so every pass reads in order.
#[inline(always)]
fn split<S: Backend, T: Real>(
    simd: S,
    subtree: &mut Subtree<T, ()>,
    space: &Space,
    partition: &mut Partition,
) -> Result {
    let (len, left) = (subtree.order.len(), subtree.middle() * subtree.leaf);
    let (dim, norm, mut widest) = (space.dim, space.geometry.norm, (0, 0.0));
    for column in 0..dim {
        let width = if norm == Norm::Mixed {
            spread(simd, subtree.strips, &space.geometry.columns, column, len)
        } else if norm == Norm::Shared {
            incomplete::spread(subtree.strips, dim, column, len)
        } else {
            let step = (len / T::LANES).div_ceil(SAMPLED_STRIPS);
            let [low, high] = extent(simd, subtree.strips, dim, column, len, step);
            high - low
        };
        if width > widest.1 {
            widest = (column, width);
        }
    }
    let values = subtree.strips[widest.0 * T::LANES..].chunks_exact(T::LANES).step_by(dim);
    for (keys, values) in partition.resize(len)?.chunks_mut(T::LANES).zip(values) {
        keys.iter_mut().zip(values).for_each(|(key, &value)| *key = sort_key(value.into()));
    }
    if norm == Norm::Shared {
        incomplete::key_by_pattern(simd, subtree.strips, dim, &mut partition.keys);
    }
    for (a, b) in partition.swaps(left) {
        subtree.order.swap(a, b);
        let (a, b) = (Strips::<T>::position(dim, a, 0), Strips::<T>::position(dim, b, 0));
        (0..dim)
            .for_each(|column| subtree.strips.swap(a + column * T::LANES, b + column * T::LANES));
    }
    Ok(())
}

impl Boxes {
    /// Records the node over `leaves`, and leaves its own box in place of its first leaf's.
    fn enclose(&mut self, leaves: Range<usize>, boxes: &mut [[f64; 2]]) {
        if leaves.len() <= 1 {
            return;
        }
        let (node, dim) = (leaves.start.midpoint(leaves.end), self.dim);
        self.enclose(leaves.start..node, boxes);
        self.enclose(node..leaves.end, boxes);
        // The cut is the widest column among those that separate the children, or else among all.
        let mut clearest = (false, f64::NEG_INFINITY);
        for column in 0..dim {
            let (left, right) = (boxes[leaves.start * dim + column], boxes[node * dim + column]);
            self.sides[2 * (node * dim + column)..][..2].copy_from_slice(&[left, right]);
            boxes[leaves.start * dim + column] = [left[0].min(right[0]), left[1].max(right[1])];
            let clarity = (left[1] <= right[0], right[1] - left[0]);
            if clarity > clearest {
                clearest = clarity;
                self.cuts[node] = (column, left[1].midpoint(right[0]));
            }
        }
    }

    #[inline(always)]
    pub(super) fn period(&self, column: usize) -> f64 {
        self.periods.get(column).copied().unwrap_or(f64::INFINITY)
    }

    /// The boxes of a node's two children, column by column.
    #[inline(always)]
    pub(super) fn children(&self, node: usize) -> &[[[f64; 2]; 2]] {
        self.sides[2 * node * self.dim..][..2 * self.dim].as_chunks::<2>().0
    }

    /// The norms from eight of a group's points to a node's children, where `gap` gives a column's
    /// part from the points' values, a box's side and the column's number.
    #[inline(always)]
    fn norms<S: Backend>(
        &self,
        simd: S,
        node: usize,
        (columns, first): (&[f64], usize),
        gap: impl Fn(f64x8<S>, [f64; 2], usize) -> f64x8<S>,
    ) -> [f64x8<S>; 2] {
        let (mut sums, columns) = ([splat(simd, 0f64); 2], columns.as_chunks::<GROUP>().0);
        for (number, (sides, column)) in self.children(node).iter().zip(columns).enumerate() {
            let values = load(simd, &column[first..]);
            for (sum, &side) in sums.iter_mut().zip(sides) {
                *sum = accumulate::<S, f64>(self.norm, *sum, gap(values, side, number));
            }
        }
        if sums_squares(self.norm) { [sums[0].sqrt(), sums[1].sqrt()] } else { sums }
    }
}

#[inline(always)]
pub(super) fn sums_squares(norm: Norm) -> bool {
    matches!(norm, Norm::L2 | Norm::Shared)
}

/// Adds one column's gap to a norm, or to its square if it [`sums_squares`].
#[inline(always)]
pub(super) fn accumulate<S: Simd, T: Real>(
    norm: Norm,
    sum: T::Vector<S>,
    gap: T::Vector<S>,
) -> T::Vector<S> {
    match norm {
        _ if sums_squares(norm) => T::mul_add(gap, gap, sum),
        Norm::L1 => sum + gap.abs(),
        _ => sum.max(gap.abs()),
    }
}

/// How far values are from the nearest and from the furthest point of a side, in a column that has
/// this period.
#[inline(always)]
pub(super) fn to_side<S: Simd, T: Real>(
    values: T::Vector<S>,
    [low, high]: [T; 2],
    period: T,
) -> [T::Vector<S>; 2] {
    let simd = values.token();
    let (low, high, period) = (splat(simd, low), splat(simd, high), splat(simd, period));
    let nearest = (values - values.max(low).min(high)).abs();
    let furthest = (values - low).max(high - values);
    let half = period * splat(simd, T::round_from(0.5));
    [nearest.min(period - furthest), furthest.min(period - nearest).min(half)]
}

impl Nodes for Boxes {
    /// The group's points, column by column.
    type Context = Aligned<f64>;

    fn homes(
        &self,
        search: &Search,
        queries: Range<usize>,
        leaves: usize,
        homes: &mut [u32],
    ) -> Result {
        let space = search.store.fitted_space();
        let mut points = Aligned::zeroed(STRIP * space.width())?;
        // Several descents at once overlap their waits for memory.
        for (queries, homes) in blocks(queries, STRIP).zip(homes.chunks_mut(STRIP)) {
            let picks: [u32; STRIP] =
                std::array::from_fn(|at| (queries.start + at).min(queries.end - 1) as u32);
            dispatch!(search.store.level(), simd => space.embed(simd, search.queries, &picks, &mut points));
            let mut ranges = [(0, leaves); STRIP];
            for _ in 0..leaves.next_power_of_two().ilog2() {
                for ((low, high), point) in
                    ranges.iter_mut().zip(points.chunks_exact(space.width()))
                {
                    let node = (*low + *high) / 2;
                    let (column, value) = self.cuts[node];
                    (*low, *high) = std::hint::select_unpredictable(
                        point[column] > value,
                        (node, *high),
                        (*low, node),
                    );
                }
            }
            homes.iter_mut().zip(ranges).for_each(|(home, (leaf, _))| *home = leaf as u32);
        }
        Ok(())
    }

    fn prepare(&self, batch: &Batch, columns: &mut Aligned<f64>) -> Result {
        let columns = columns.scratch(self.dim * GROUP)?.as_chunks_mut::<GROUP>().0;
        for (q, point) in batch.points().enumerate() {
            columns.iter_mut().zip(point).for_each(|(column, &value)| column[q] = value);
        }
        Ok(())
    }

    #[inline(always)]
    fn gaps<S: Backend>(
        &self,
        simd: S,
        node: usize,
        active: u64,
        _: &mut Batch,
        columns: &mut Aligned<f64>,
        gaps: &mut [Gaps; 2],
    ) -> Result<u64> {
        // A node's lowest descendants have the numbers next to its own, so they are fetched early.
        if node.is_multiple_of(8) {
            memory::prefetch(
                &self.sides[2 * node.saturating_sub(7) * self.dim
                    ..2 * (node + 8).min(self.cuts.len()) * self.dim],
            );
        }
        let mut leftward = 0;
        for first in (0..GROUP).step_by(8).filter(|first| active >> first & 0xff != 0) {
            macro_rules! norms {
                (|$values:ident, $side:pat_param, $column:pat_param| $gap:expr) => {
                    self.norms(
                        simd,
                        node,
                        (columns, first),
                        #[inline(always)]
                        |$values, $side, $column| $gap,
                    )
                };
            }
            let norms = if let Some(caps) = &self.caps {
                caps.gaps(simd, node, self.children(node), columns.as_chunks().0, first)
            } else if self.norm == Norm::Shared {
                norms!(|values, [low, high], _| {
                    let gap = values - values.max(low).min(high);
                    gap.is_nan().select(splat(simd, 0f64), gap)
                })
            } else if self.periods.is_empty() {
                norms!(|values, [low, high], _| values - values.max(low).min(high))
            } else {
                norms!(|values, side, column| to_side(values, side, self.periods[column])[0])
            };
            leftward |= norms[0].simd_le(norms[1]).to_bitmask() << first;
            for (norms, gaps) in norms.into_iter().zip(&mut *gaps) {
                norms.store_slice(&mut gaps[first..first + 8]);
            }
        }
        Ok(leftward)
    }

    #[inline(always)]
    fn reaches<S: Backend>(
        &self,
        simd: S,
        node: usize,
        active: u64,
        _: &Batch,
        columns: &Aligned<f64>,
        reaches: &mut [Gaps; 2],
    ) {
        // A box says nothing of how far a missing value is.
        let active = if self.norm.allows_nan() { 0 } else { active };
        for first in (0..GROUP).step_by(8).filter(|first| active >> first & 0xff != 0) {
            let norms = self.norms(
                simd,
                node,
                (columns, first),
                #[inline(always)]
                |values, side, column| to_side(values, side, self.period(column))[1],
            );
            for (norms, reaches) in norms.into_iter().zip(&mut *reaches) {
                norms.store_slice(&mut reaches[first..first + 8]);
            }
        }
    }

    fn boxes(&self) -> Option<&Boxes> {
        Some(self)
    }
}
