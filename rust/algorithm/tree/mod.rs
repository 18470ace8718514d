//! What the kd-tree and the ball tree share: the layout and the traversal.
//!
//! The plain search takes one query down the tree, the nearer child first:
//!
//! ```text
//! visit(node):
//!     if it is a leaf: offer its rows to the query, which may lower its bound
//!     else for each child, the nearer first:
//!         if the gap from the query to the child <= the query's bound: visit(child)
//! ```
//!
//! A *gap* is a lower limit on the norm from a query to any row of a node. The two trees differ
//! only in how they find it: see [`Nodes`]. The plain search spends its time on cache misses and on
//! branches that no CPU predicts, so:
//!
//! 1. **No pointers.** Leaves are equal runs of slots, and a node over the leaves `a..b` splits
//!    them at `(a + b) / 2`. That midpoint also numbers the node.
//! 2. **Leaves are scanned by a filter**, as the scan's rows are, so they can be large.
//! 3. **Queries travel in groups.** They are sorted by the leaf that they fall in, their *home*,
//!    and go down the tree 64 at a time. Neighbours in that order take nearly the same path, so
//!    they share each node's tests, one per lane, and each leaf's rows. A bit mask says which of
//!    them are still *active* in a node.
//! 4. **The majority sets the order** of the children. A query with no bound yet would take every
//!    row of the wrong child, so if it leans the other way, it goes there first.
//! 5. **Nodes that a mask hides are skipped**, as far as [`sizes`] finds it worth knowing.
//!
//! Three kinds of work have shorter ways: counting in [`count`], close pairs in [`join`], and a few
//! neighbours in a few columns in [`nearest`].

pub mod ball;
mod build;
mod count;
mod incomplete;
mod join;
pub mod kd;
mod mixed;
mod nearest;
mod sizes;

use std::ops::Range;

use self::count::counts_nodes;
pub use self::join::Pairs;
use self::kd::{Boxes, Points};
use self::nearest::Nearest;
use self::sizes::Sizes;
use super::{Algorithm, even_block, save_codes};
use crate::collect::{Batch, Search, Sink, Store};
use crate::costs::{RADIUS_EXCESS, SUMMED_TOGETHER, direct_pair};
use crate::error::Result;
use crate::filter::{Filter, Pass, Unfiltered};
use crate::memory;
use crate::pool::Job;
use crate::simd::*;
use crate::storage::Archive;

/// Queries that travel together: one per bit of a mask.
const GROUP: usize = 64;
/// Queries that are sorted together. More find closer companions, and take more memory.
const MOST_SORTED: usize = 1 << 18;

/// Leaves between checks for cancellation.
const CHECK_EVERY: usize = 512;

/// For each query of a group, a limit on the norms from it to a node's rows.
type Gaps = [f64; GROUP];

/// What a tree knows about its nodes.
pub trait Nodes: Send + Sync {
    /// What a group's tests have in common.
    type Context: Default;

    /// Writes, for each query, a leaf at or near which it lies.
    fn homes(
        &self,
        search: &Search,
        queries: Range<usize>,
        leaves: usize,
        homes: &mut [u32],
    ) -> Result;
    /// Sets up the context for a group.
    fn prepare(&self, batch: &Batch, context: &mut Self::Context) -> Result;
    /// Writes the gaps to a node's two children, and returns the queries that lean to the left.
    fn gaps<S: Backend>(
        &self,
        simd: S,
        node: usize,
        active: u64,
        batch: &mut Batch,
        context: &mut Self::Context,
        gaps: &mut [Gaps; 2],
    ) -> Result<u64>;
    /// Right after [`Nodes::gaps`], writes a bound above which each child holds no row, if it can.
    fn reaches<S: Backend>(
        &self,
        simd: S,
        node: usize,
        active: u64,
        batch: &Batch,
        context: &Self::Context,
        reaches: &mut [Gaps; 2],
    );
    /// Adds what cannot be worked out again from the order of the rows.
    fn save(&self, _: &mut Archive) {}

    fn boxes(&self) -> Option<&Boxes> {
        None
    }
}

pub struct Tree<N> {
    nodes: N,
    /// Slots in a leaf.
    leaf: usize,
    filter: Box<dyn Filter>,
}

impl<N: Nodes> Algorithm for Tree<N> {
    fn block(&self, search: &Search, queries: usize) -> usize {
        let (weight, k) = (search.store.rows.weight(), search.goal.k.unwrap_or(16).min(1 << 20));
        // With more columns queries are dearer and less alike, so smaller blocks share out better.
        let cost_factor = if self.nearest(search).is_some() { 2 } else { weight.clamp(2, 22) };
        let most =
            (4 * MOST_SORTED / cost_factor.pow(2)).min(8 * MOST_SORTED / search.job.threads());
        let cycles = (30 * weight * (k + 10)) as f64;
        match search.goal.k {
            Some(_) => even_block(search.job, queries, cycles, most.max(GROUP)),
            // A radius may reach any number of rows, up to all.
            None => {
                let all = search.store.order.len() as f64 * direct_pair(&search.store.rows);
                even_block(search.job, queries, (RADIUS_EXCESS * cycles).min(all), most.max(GROUP))
            }
        }
    }

    fn search(&self, search: &Search, queries: Range<usize>, sink: &mut dyn Sink) -> Result {
        if !counts_nodes(search) {
            return self.in_groups(search, queries, sink);
        }
        count::less_excluded(search, sink, |search, sink| self.in_groups(search, queries, sink))
    }

    fn pairs(&self, job: &Job, store: &Store, radius: f64) -> Result<Option<Pairs>> {
        self.as_kd().map_or(Ok(None), |kd| join::pairs(job, store, kd, self.leaf, radius))
    }

    fn save(&self, store: &Store, archive: &mut Archive) {
        save_codes(store, &*self.filter, archive);
        archive.put_number("leaf", self.leaf as u32);
        self.nodes.save(archive);
    }

    fn filter_name(&self, search: &Search) -> &'static str {
        match search.goal.sums {
            Some(_) => Unfiltered.name(),
            None if search.queries.len() > GROUP && self.nearest(search).is_some() => "keys",
            None => self.filter.name(),
        }
    }

    fn pair_cost(&self, store: &Store) -> f64 {
        self.filter.cost(store)
    }
}

impl<N: Nodes> Tree<N> {
    fn leaves(&self, store: &Store) -> usize {
        store.order.len().div_ceil(self.leaf)
    }

    /// Its boxes and points, if it is a kd-tree.
    fn as_kd(&self) -> Option<(&Boxes, Points<'_>)> {
        Some((self.nodes.boxes()?, Points::of(&*self.filter)?))
    }

    fn nearest(&self, search: &Search) -> Option<Nearest<'_>> {
        self.as_kd().and_then(|(boxes, points)| Nearest::new(search, boxes, points, self.leaf))
    }

    /// Answers queries a group at a time.
    fn in_groups(&self, search: &Search, queries: Range<usize>, sink: &mut dyn Sink) -> Result {
        let (mut batch, mut context) = (Batch::new(search), N::Context::default());
        let mut sizes = Sizes::new(search, self.leaf);
        let group = GROUP.min(Batch::most_queries(search, 16));
        if queries.len() <= group {
            batch.start(queries.map(|query| query as u32))?;
            let all = low_bits(batch.len());
            return self.answer(&mut batch, all, &mut context, &mut sizes, sink);
        }
        let mut homes = memory::zeroed(queries.len())?;
        self.nodes.homes(search, queries.clone(), self.leaves(search.store), &mut homes)?;
        let keys = homes
            .into_iter()
            .zip(queries)
            .map(|(home, query)| u64::from(home) << 32 | query as u64);
        let mut sorted = memory::collect(keys)?;
        sorted.sort_unstable();
        let nearest = self.nearest(search);
        sorted.chunks(group).try_for_each(|group| {
            batch.start(group.iter().map(|&key| key as u32))?;
            let active = match nearest {
                Some(nearest) => nearest.offer(&mut batch, |q| (group[q] >> 32) as u32)?,
                None => low_bits(group.len()),
            };
            self.answer(&mut batch, active, &mut context, &mut sizes, sink)
        })
    }

    /// Takes the `active` queries of one group down the tree, and hands over the answers of all.
    fn answer<'a>(
        &self,
        batch: &mut Batch<'a>,
        active: u64,
        context: &mut N::Context,
        sizes: &mut Sizes<'a>,
        sink: &mut dyn Sink,
    ) -> Result {
        let store = batch.search.store;
        let leaves = self.leaves(store);
        if leaves > 0 && active != 0 {
            self.nodes.prepare(batch, context)?;
            // A sum wants most rows of the leaves that it reaches, so a filter would only delay them.
            let (pass, together) = match batch.search.goal.sums {
                None => (self.filter.begin(batch)?, 1),
                Some(_) => (Unfiltered.begin(batch)?, SUMMED_TOGETHER.div_ceil(self.leaf)),
            };
            let mut walk = Walk { tree: self, pass, together, batch, context, sizes, leaves: 0 };
            dispatch!(store.level(), simd => walk.visit(simd, 0..leaves, active))?;
        }
        batch.finish(true, sink)
    }
}

struct Walk<'a, 'b, N: Nodes> {
    tree: &'a Tree<N>,
    pass: Box<dyn Pass + 'a>,
    batch: &'a mut Batch<'b>,
    context: &'a mut N::Context,
    /// A node of up to this many leaves is scanned whole.
    together: usize,
    sizes: &'a mut Sizes<'b>,
    /// Leaves scanned so far.
    leaves: usize,
}

impl<N: Nodes> Walk<'_, '_, N> {
    /// Searches the node over `leaves` for the `active` queries.
    #[simd]
    fn visit<S: Backend>(&mut self, simd: S, leaves: Range<usize>, active: u64) -> Result {
        debug_assert!(!leaves.is_empty() && active != 0, "a visit has rows and queries");
        debug_assert!(active & !low_bits(self.batch.len()) == 0, "only the group's are active");
        if self.sizes.is_hidden(leaves.clone()) {
            return Ok(());
        }
        if leaves.len() <= self.together {
            return self.scan(leaves, active);
        }
        let node = leaves.start.midpoint(leaves.end);
        // The leaves are near enough to be worth fetching now.
        if leaves.len() <= 3 {
            let slots = self.slots(leaves.clone());
            memory::prefetch(&self.batch.search.store.order[slots.clone()]);
            self.pass.prefetch(slots);
        }
        let mut gaps = [[0.0; GROUP]; 2];
        let leftward = active
            & self.tree.nodes.gaps(simd, node, active, self.batch, self.context, &mut gaps)?;
        if counts_nodes(self.batch.search) {
            self.count_inside(simd, [leaves.start..node, node..leaves.end], active, &mut gaps);
        }
        // The majority's side is `first`. Those of the minority that have no bound yet go to the
        // other side `early`, before the rest follow.
        let first = usize::from(2 * leftward.count_ones() < active.count_ones());
        let minority = if first == 0 { active & !leftward } else { leftward };
        let early =
            if minority == 0 { 0 } else { minority & self.within(simd, &[f64::INFINITY; GROUP]) };
        for (side, queries) in [(1 - first, early), (first, active), (1 - first, active & !early)] {
            let queries = if queries == 0 { 0 } else { queries & self.within(simd, &gaps[side]) };
            if queries != 0 {
                self.visit(
                    simd,
                    if side == 0 { leaves.start..node } else { node..leaves.end },
                    queries,
                )?;
            }
        }
        Ok(())
    }

    /// Has queries count each child that lies inside their radius, and sets their gaps to it to NaN,
    /// which no bound reaches across.
    #[inline(never)]
    #[simd]
    fn count_inside<S: Backend>(
        &mut self,
        simd: S,
        children: [Range<usize>; 2],
        active: u64,
        gaps: &mut [Gaps; 2],
    ) {
        let Self { tree, batch, context, sizes, .. } = self;
        let mut reaches = [[f64::INFINITY; GROUP]; 2];
        tree.nodes.reaches(simd, children[1].start, active, batch, context, &mut reaches);
        for ((leaves, reaches), gaps) in children.into_iter().zip(&reaches).zip(gaps) {
            let inside = set_bits(active)
                .fold(0, |inside, q| inside | u64::from(reaches[q] < batch.certain(q)) << q);
            let size = if inside == 0 { 0 } else { sizes.of(leaves) };
            for q in set_bits(inside) {
                batch.count(q, size);
                gaps[q] = f64::NAN;
            }
        }
    }

    /// The queries whose bounds are at least their gaps.
    #[inline(always)]
    fn within<S: Backend>(&self, simd: S, gaps: &Gaps) -> u64 {
        let mut within = 0;
        for (at, (bounds, gaps)) in
            self.batch.bounds.chunks_exact(8).zip(gaps.chunks_exact(8)).enumerate()
        {
            within |= load(simd, gaps).simd_le(load(simd, bounds)).to_bitmask() << (8 * at);
        }
        within
    }

    #[inline(always)]
    fn scan(&mut self, leaves: Range<usize>, active: u64) -> Result {
        let (mut queries, count) = ([0; GROUP], active.count_ones() as usize);
        queries.iter_mut().zip(set_bits(active)).for_each(|(query, q)| *query = q as u32);

        self.batch.visited += count * leaves.len() * self.tree.leaf;
        self.leaves += 1;
        if self.leaves.is_multiple_of(CHECK_EVERY) {
            self.batch.search.job.check()?;
        }
        self.pass.scan(self.slots(leaves), &queries[..count], self.batch)
    }

    #[inline(always)]
    fn slots(&self, leaves: Range<usize>) -> Range<usize> {
        leaves.start * self.tree.leaf
            ..(leaves.end * self.tree.leaf).min(self.batch.search.store.order.len())
    }
}
