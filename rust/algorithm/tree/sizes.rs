//! How many of a node's rows a search's mask allows.

use std::ops::Range;

use hashbrown::HashMap;

use crate::collect::{Eligible, Search};

/// Hidden nodes that a search must have met, per leaf of a node, before it sizes that node. Fewer would
/// size nodes in vain under a mask that hides rows at random, and more would find hidden regions later.
const HIDDEN_PER_LEAF: usize = 16;

/// The sizes of a tree's nodes under a mask, each found when it is first needed.
pub struct Sizes<'a> {
    order: &'a [u32],
    /// Slots in a leaf.
    leaf: usize,
    /// Without the restrictions of single queries.
    eligible: Eligible<'a>,
    known: HashMap<Range<usize>, usize>,
    /// How often [`Sizes::is_hidden`] has found a node hidden.
    hidden: usize,
}

impl<'a> Sizes<'a> {
    pub fn new(search: &Search<'a>, leaf: usize) -> Self {
        let eligible = Eligible { exclude: None, above: None, ..search.eligible };
        Self { order: &search.store.order, leaf, eligible, known: HashMap::new(), hidden: 0 }
    }

    #[inline(always)]
    fn rows(&self, leaves: &Range<usize>) -> &'a [u32] {
        &self.order[leaves.start * self.leaf..self.order.len().min(leaves.end * self.leaf)]
    }

    /// The size of the node over `leaves`.
    pub fn of(&mut self, leaves: Range<usize>) -> usize {
        let (rows, eligible) = (self.rows(&leaves), self.eligible);
        if eligible.mask.is_empty() && eligible.duplicates.is_none() {
            return rows.len();
        }
        if let Some(&size) = self.known.get(&leaves) {
            return size;
        }
        let middle = leaves.start.midpoint(leaves.end);
        let size = match leaves.len() {
            1 => rows.iter().map(|&row| eligible.count(0, row)).sum(),
            _ => self.of(leaves.start..middle) + self.of(middle..leaves.end),
        };
        self.known.insert(leaves, size);
        size
    }

    /// Whether the node over `leaves` is known to have no row that the mask allows.
    ///
    /// A mask may hide a whole region, and a query inside it would go through every leaf there. But
    /// sizing a node reads all its rows. So a node is sized only after [`HIDDEN_PER_LEAF`] nodes for
    /// each of its leaves have turned out hidden.
    #[inline(always)]
    pub fn is_hidden(&mut self, leaves: Range<usize>) -> bool {
        if self.eligible.mask.is_empty() {
            return false;
        }
        let is_hidden = match leaves.len() {
            1 => !self.rows(&leaves).iter().any(|&row| self.eligible.allows_any(row)),
            len => len * HIDDEN_PER_LEAF <= self.hidden && self.of(leaves) == 0,
        };
        self.hidden += usize::from(is_hidden);
        is_hidden
    }
}
