//! Gathering each query's neighbours, whichever algorithm proposes them.
//!
//! An algorithm needs two things from a [`Batch`]: each query's current *bound*, beyond which rows
//! are of no interest, and a way to offer a row, with either its distance or limits on it.

mod batch;
mod best;
mod chosen;
mod duplicates;
mod eligible;
mod merge;
mod output;
mod shortlist;
mod store;

pub use batch::Batch;
pub use best::{Goal, Neighbor};
pub use chosen::Chosen;
pub use eligible::{Eligible, Mask, Ragged};
pub use merge::{Merge, Scored};
pub use output::{Lists, Sink, Source, fill_counts, fill_table, gather_lists, merge_parts};
pub use store::Store;

use std::sync::atomic::AtomicUsize;

use crate::pool::Job;
use crate::storage::Rows;

/// One search: what is asked, and of which rows.
pub struct Search<'a> {
    pub job: &'a Job<'a>,
    pub store: &'a Store,
    pub queries: &'a Rows,
    pub goal: Goal<'a>,
    pub eligible: Eligible<'a>,
    /// How hard an approximate index tries, in its own units: for all queries, or for each.
    pub efforts: &'a [u32],
    /// Pairs of a query and a slot or centre that a tree or partitions could not spare.
    pub visited: AtomicUsize,
}

impl Search<'_> {
    pub fn effort(&self, query: usize) -> usize {
        *self.efforts.get(query).or(self.efforts.first()).unwrap_or(&u32::MAX) as usize
    }
}
