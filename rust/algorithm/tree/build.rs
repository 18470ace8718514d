//! Splitting slots at medians, in parallel. Splits go by position, so ties cannot unbalance them.

use crate::algorithm::adopt_order;
use crate::collect::Store;
use crate::error::{Result, intact};
use crate::kernel::STRIP;
use crate::memory;
use crate::pool::Job;
use crate::storage::Archive;

/// Subtrees with fewer slots than this are built by one thread, without a check for cancellation.
const SMALL: usize = 1 << 12;

/// The slots under one node, and everything that is theirs to change.
pub struct Subtree<'a, W, N> {
    pub order: &'a mut [u32],
    /// The slots' strips, if they move along with the rows.
    pub strips: &'a mut [W],
    /// One per leaf, if the tree records nodes as it goes. The first belongs to an ancestor.
    pub nodes: &'a mut [N],
    pub leaf: usize,
}

impl<W, N> Subtree<'_, W, N> {
    /// Leaves in the left child, which is also the node's place in `nodes`.
    pub fn middle(&self) -> usize {
        self.order.len().div_ceil(self.leaf) / 2
    }

    fn halves(self) -> [Self; 2] {
        let (leaf, middle) = (self.leaf, self.middle());
        let words = self.strips.len() / self.order.len().next_multiple_of(STRIP);
        let order = self.order.split_at_mut(middle * leaf);
        let strips = self.strips.split_at_mut(middle * leaf * words);
        let nodes = self.nodes.split_at_mut(middle.min(self.nodes.len()));
        [
            Self { order: order.0, strips: strips.0, nodes: nodes.0, leaf },
            Self { order: order.1, strips: strips.1, nodes: nodes.1, leaf },
        ]
    }
}

/// Calls `split` on every node, parents first. `T` is its scratch space.
pub fn split_all<W: Send, N: Send, T: Default>(
    job: &Job,
    root: Subtree<W, N>,
    split: impl Fn(&mut Subtree<W, N>, &mut T) -> Result + Sync,
) -> Result {
    let total = root.order.len() as f64;
    let mut level = vec![root];
    while level.len() < 8 * job.threads() && level[0].order.len() > SMALL.max(level[0].leaf) {
        job.for_each(level.iter_mut(), |subtree| split(subtree, &mut T::default()))?;
        level = level.into_iter().flat_map(Subtree::halves).collect();
    }
    job.for_each(level.into_iter(), |subtree| {
        let (share, mut scratch, mut stack) =
            (subtree.order.len() as f64 / total, T::default(), vec![subtree]);
        while let Some(mut subtree) = stack.pop() {
            if subtree.order.len() > SMALL {
                job.check()?;
            }
            if subtree.middle() > 0 {
                split(&mut subtree, &mut scratch)?;
                stack.extend(subtree.halves());
            }
        }
        job.advance(share);
        Ok(())
    })
}

/// Finds the swaps that put the smaller keys on the left.
#[derive(Default)]
pub struct Partition {
    pub keys: Vec<i64>,
    sorted: Vec<i64>,
    misplaced: [Vec<u32>; 2],
}

impl Partition {
    /// Sets the number of keys.
    pub fn resize(&mut self, len: usize) -> Result<&mut [i64]> {
        if self.keys.capacity() < len {
            (self.keys, self.sorted) = (memory::zeroed(len)?, memory::zeroed(len)?);
            self.misplaced = [memory::zeroed(len + 1)?, memory::zeroed(len + 1)?];
        }
        self.keys.resize(len, 0);
        Ok(&mut self.keys)
    }

    /// Pairs of places to swap, so that the `left` smallest keys come first.
    #[inline(always)]
    pub fn swaps(&mut self, left: usize) -> impl Iterator<Item = (usize, usize)> {
        let (keys, [too_large, too_small]) = (&self.keys, &mut self.misplaced);
        let sorted = &mut self.sorted[..keys.len()];
        sorted.copy_from_slice(keys);
        let median = *sorted.select_nth_unstable(left).1;
        let large = gather(&keys[..left], too_large, |key| key > median);
        let small = gather(&keys[left..], too_small, |key| key < median);
        // Keys equal to the median may go either way, and make up the difference.
        if large < small {
            gather(&keys[..left], &mut too_large[large..], |key| key == median);
        } else if small < large {
            gather(&keys[left..], &mut too_small[small..], |key| key == median);
        }
        too_large
            .iter()
            .zip(&*too_small)
            .take(large.max(small))
            .map(move |(&a, &b)| (a as usize, left + b as usize))
    }
}

/// Lists the places of the keys that pass, without branches, and returns their number.
#[inline(always)]
fn gather(keys: &[i64], places: &mut [u32], passes: impl Fn(i64) -> bool) -> usize {
    let mut count = 0;
    for (place, &key) in keys.iter().enumerate() {
        places[count] = place as u32;
        count += usize::from(passes(key));
    }
    count
}

/// Takes over a saved tree's order, and returns its leaf size.
pub fn restore(store: &mut Store, saved: &Archive) -> Result<usize> {
    let leaf = saved.number::<u32>("leaf")? as usize;
    intact!(leaf > 0 && leaf.is_multiple_of(STRIP), "its tree has leaves of {leaf} rows");
    adopt_order(store, &saved.get("order")?)?;
    Ok(leaf)
}
