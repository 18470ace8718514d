//! The ball tree: nodes are balls around real rows, and need only the triangle inequality.
//!
//! A node's rows are split by how much nearer they are to one child's pivot than to the other's.
//! A query's two distances then give two bounds for each child: one from its radius, and one from
//! the split, since that difference changes at most twice as fast as the distance.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::build::{Partition, Subtree, restore, split_all};
use super::{GROUP, Gaps, Nodes, Tree};
use crate::collect::{Batch, Search, Store};
use crate::error::{Result, ensure};
use crate::filter::{Bits, ByteGrid, Filter, Floats, Unfiltered};
use crate::memory;
use crate::metric::{Block, Metric, Norm, Scratch};
use crate::pool::Job;
use crate::simd::math::sort_key;
use crate::simd::*;
use crate::storage::{Archive, Rows};

/// Rows that a node's pivots are chosen among. More give tighter balls and a slower build.
const CANDIDATES: usize = 16;

/// Lengths are straightened distances: see `Geometry::straighten`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Node {
    pivots: [f64; 2],
    radii: [f64; 2],
    /// On the left, a row's length to the left pivot less that to the right is at most this; on the
    /// right, at least this. NaN if some length is infinite.
    cut: f64,
}

pub struct Balls(Vec<Node>);

/// Working memory for the distances from a few pivots to many rows or queries.
#[derive(Default)]
pub struct PivotDistances {
    scratch: Scratch,
    tile: Vec<f64>,
    /// Per pivot, the lengths to the others.
    lengths: Vec<f64>,
}

impl PivotDistances {
    fn measure(
        &mut self,
        job: &Job,
        metric: &Metric,
        pivots: (&Rows, &[u32]),
        (rows, picks): (&Rows, &[u32]),
    ) -> Result<&[f64]> {
        let total = pivots.1.len() * picks.len();
        if self.lengths.len() < total {
            self.lengths = memory::zeroed(total)?;
        }
        let (geometry, run) = (metric.routine.geometry(), metric.routine.block_shape(rows).1);
        for (number, some) in picks.chunks(run).enumerate() {
            if number % 16 == 15 {
                job.check()?;
            }
            self.tile.resize(pivots.1.len() * some.len(), 0.0);
            metric.score(
                &Block::new(job, pivots, (rows, some)),
                &mut self.tile,
                &mut self.scratch,
            )?;
            for (lengths, distances) in
                self.lengths.chunks_mut(picks.len()).zip(self.tile.chunks(some.len()))
            {
                for (length, &distance) in lengths[number * run..].iter_mut().zip(distances) {
                    *length = geometry.map_or(distance, |geometry| geometry.straighten(distance));
                }
            }
        }
        Ok(&self.lengths[..total])
    }
}

pub fn build(job: &Job, store: &mut Store, saved: Option<&Archive>) -> Result<Tree<Balls>> {
    let norm = store.geometry().map(|geometry| geometry.norm);
    ensure!(
        norm != Some(Norm::Dot) && !store.rows.is_sparse(),
        "a ball tree needs dense rows and the triangle inequality"
    );
    // The dearer a row is beside a node's test, the smaller the leaves.
    let (leaf, mut values) = match saved {
        Some(saved) => (restore(store, saved)?, saved.get::<f64>("nodes")?.to_vec()),
        None => (if norm.is_some() { 128 } else { 32 }, Vec::new()),
    };
    let leaves = store.order.len().div_ceil(leaf);
    if values.is_empty() {
        values = memory::zeroed(leaves * size_of::<Node>() / 8)?;
        let root = Subtree {
            order: &mut store.order,
            strips: &mut [],
            nodes: bytemuck::cast_slice_mut(&mut values),
            leaf,
        };
        split_all(job, root, |subtree, scratch| {
            split(job, store.metric.indexed(), &store.rows, subtree, scratch)
        })?;
    }
    let nodes: &[Node] = bytemuck::try_cast_slice(&values).unwrap_or(&[]);
    let is_row = |pivot: &f64| (0.0..store.rows.len() as f64).contains(pivot);
    ensure!(
        nodes.len() == leaves && nodes.iter().all(|node| node.pivots.iter().all(is_row)),
        "the saved tree's nodes do not fit its rows"
    );
    Ok(Tree { nodes: Balls(nodes.to_vec()), leaf, filter: leaf_filter(job, store)? })
}

fn leaf_filter(job: &Job, store: &mut Store) -> Result<Box<dyn Filter>> {
    if Bits::serves(store) {
        return Ok(Box::new(Bits::build(job, store)?));
    }
    let narrow = store.rows.is_narrow();
    if narrow { store.fit_space::<f32>(job, false) } else { store.fit_space::<f64>(job, false) }?;
    Ok(match &store.space {
        None => Box::new(Unfiltered),
        Some(space) if space.geometry.norm == Norm::Mismatch => {
            Box::new(ByteGrid::build(job, store, space)?)
        }
        Some(space) if narrow => Box::new(Floats::<f32>::stored(job, store, space)?),
        Some(space) => Box::new(Floats::<f64>::stored(job, store, space)?),
    })
}

fn split(
    job: &Job,
    metric: &Metric,
    rows: &Rows,
    subtree: &mut Subtree<(), Node>,
    (pivot_distances, partition): &mut (PivotDistances, Partition),
) -> Result {
    let (len, middle) = (subtree.order.len(), subtree.middle());
    let count = CANDIDATES.min(len.isqrt());
    let candidates: Vec<_> =
        (0..count).map(|at| subtree.order[(2 * at + 1) * len / (2 * count)]).collect();
    let among = pivot_distances.measure(job, metric, (rows, &candidates), (rows, &candidates))?;
    if metric.routine.geometry().is_none() && (count == CANDIDATES || 2 * len > rows.len()) {
        check_triangles(metric, rows, &candidates, among)?;
    }
    // The two that leave the candidates nearest to a pivot.
    let spread = |&(a, b): &(usize, usize)| {
        sort_key(
            among[a * count..][..count]
                .iter()
                .zip(&among[b * count..])
                .map(|(a, b)| a.min(*b))
                .sum(),
        )
    };
    let (a, b) =
        (0..count).flat_map(|a| (0..a).map(move |b| (a, b))).min_by_key(spread).unwrap_or((0, 0));
    let pivots = [candidates[a], candidates[b]];

    pivot_distances.measure(job, metric, (rows, &pivots), (rows, subtree.order))?;
    let (to_left, to_right) = pivot_distances.lengths[..2 * len].split_at_mut(len);
    for (key, (to_left, to_right)) in
        partition.resize(len)?.iter_mut().zip(to_left.iter().zip(&*to_right))
    {
        // Both infinite: CPUs differ on the sign of the NaN.
        *key = sort_key(if to_left == to_right { 0.0 } else { to_left - to_right });
    }
    let left = middle * subtree.leaf;
    for (a, b) in partition.swaps(left) {
        subtree.order.swap(a, b);
        to_left.swap(a, b);
        to_right.swap(a, b);
    }
    let largest =
        |lengths: &[f64]| lengths.iter().fold(0.0, |largest, &length| length.max(largest));
    let cut = to_left[..left]
        .iter()
        .zip(&*to_right)
        .fold(f64::NEG_INFINITY, |cut, (a, b)| (a - b).max(cut));
    subtree.nodes[middle] = Node {
        pivots: pivots.map(f64::from),
        radii: [largest(&to_left[..left]), largest(&to_right[left..])],
        cut: if largest(to_left).max(largest(to_right)).is_finite() { cut } else { f64::NAN },
    };
    Ok(())
}

/// Refuses a metric whose distances `among` some rows refute its declared triangle inequality.
fn check_triangles(metric: &Metric, rows: &Rows, picks: &[u32], among: &[f64]) -> Result {
    let lines = || among.chunks_exact(picks.len()).zip(picks);
    let largest = among.iter().filter(|x| x.is_finite()).fold(0.0, |largest, x| x.max(largest));
    let margin = 4.0 * (metric.tolerance + f64::from(f32::EPSILON)) * largest;
    for (from_a, &a) in lines() {
        for (&ab, (from_b, &b)) in from_a.iter().zip(lines()) {
            let shortcut = |(ac, bc): (&f64, &f64)| *ac > ab + bc + margin;
            ensure!(
                !from_a.iter().zip(from_b).any(shortcut),
                "metric '{}' declares the triangle inequality, but from {} to a third row is \
                 further than by way of {}; remove triangle=True, or raise its tolerance",
                metric.name,
                rows.describe(a),
                rows.describe(b)
            );
        }
    }
    Ok(())
}

impl Balls {
    /// The lengths from a node's left pivot to some queries, and from its right.
    fn measure<'a>(
        &self,
        node: usize,
        search: &Search,
        queries: &[u32],
        pivot_distances: &'a mut PivotDistances,
    ) -> Result<(&'a [f64], &'a [f64])> {
        let Search { job, store, .. } = search;
        let pivots = self.0[node].pivots.map(|pivot| pivot as u32);
        Ok(pivot_distances
            .measure(
                job,
                store.metric.indexed(),
                (&store.rows, &pivots),
                (search.queries, queries),
            )?
            .split_at(queries.len()))
    }
}

impl Nodes for Balls {
    type Context = PivotDistances;

    fn homes(
        &self,
        search: &Search,
        queries: Range<usize>,
        leaves: usize,
        homes: &mut [u32],
    ) -> Result {
        let mut pivot_distances = PivotDistances::default();
        let mut stack =
            vec![(0..leaves, memory::collect(queries.start as u32..queries.end as u32)?)];
        while let Some((leaves, picks)) = stack.pop() {
            // Within a few groups, order no longer matters.
            if leaves.len() <= 1 || picks.len() <= GROUP / 4 {
                picks
                    .iter()
                    .for_each(|&query| homes[query as usize - queries.start] = leaves.start as u32);
                continue;
            }
            let node = leaves.start.midpoint(leaves.end);
            let (to_left, to_right) = self.measure(node, search, &picks, &mut pivot_distances)?;
            let mut sides = [Vec::new(), Vec::new()];
            for (at, &query) in picks.iter().enumerate() {
                sides[usize::from(to_left[at] - to_right[at] > self.0[node].cut)].push(query);
            }
            stack.extend([leaves.start..node, node..leaves.end].into_iter().zip(sides));
        }
        Ok(())
    }

    fn prepare(&self, _: &Batch, _: &mut PivotDistances) -> Result {
        Ok(())
    }

    #[inline(always)]
    fn gaps<S: Backend>(
        &self,
        _: S,
        node: usize,
        active: u64,
        batch: &mut Batch,
        pivot_distances: &mut PivotDistances,
        gaps: &mut [Gaps; 2],
    ) -> Result<u64> {
        let mut picks = [0; GROUP];
        picks.iter_mut().zip(set_bits(active)).for_each(|(pick, q)| *pick = batch.queries[q]);
        let (to_left, to_right) = self.measure(
            node,
            batch.search,
            &picks[..active.count_ones() as usize],
            pivot_distances,
        )?;
        let (Node { radii, cut, .. }, store) = (self.0[node], batch.search.store);
        let unit = store.space.as_ref().map_or(1.0, |space| space.geometry.unit);
        let mut leftward = 0;
        for (q, (&to_left, &to_right)) in set_bits(active).zip(to_left.iter().zip(to_right)) {
            let (beyond_cut, bound_map) = ((to_left - to_right - cut) / 2.0, batch.bound_map(q));
            for (side, (to_pivot, to_cut)) in
                [(to_left, beyond_cut), (to_right, -beyond_cut)].into_iter().enumerate()
            {
                let margin =
                    4.0 * store.metric.indexed().tolerance * (to_left + to_right + radii[side]);
                let gap = (to_pivot - radii[side]).max(to_cut) - margin;
                // An infinite length makes this NaN, and so no gap.
                gaps[side][q] = (bound_map.convert(gap * unit) - 4.0 * bound_map.slack).max(0.0);
            }
            leftward |= u64::from(beyond_cut <= 0.0) << q;
        }
        Ok(leftward)
    }

    #[inline(always)]
    fn reaches<S: Backend>(
        &self,
        _: S,
        node: usize,
        active: u64,
        batch: &Batch,
        pivot_distances: &PivotDistances,
        reaches: &mut [Gaps; 2],
    ) {
        let store = batch.search.store;
        let unit = store.fitted_space().geometry.unit * (1.0 + 4.0 * store.metric.tolerance);
        let lengths = pivot_distances.lengths.chunks(active.count_ones() as usize);
        for ((reaches, radius), lengths) in reaches.iter_mut().zip(self.0[node].radii).zip(lengths)
        {
            for (q, to_pivot) in set_bits(active).zip(lengths) {
                let bound_map = batch.bound_map(q);
                reaches[q] = bound_map.convert((to_pivot + radius) * unit) + 4.0 * bound_map.slack;
            }
        }
    }

    fn save(&self, archive: &mut Archive) {
        archive.put("nodes", bytemuck::cast_slice::<_, f64>(&self.0).to_vec());
    }
}
