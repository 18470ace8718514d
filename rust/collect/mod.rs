//! Gathering each query's neighbours, whichever algorithm proposes them.
//!
//! An algorithm needs two things from a [`Batch`]: each query's current *bound*, beyond which rows
//! are of no interest, and a way to offer a row, with either its distance or limits on it.
//!
//! A row that is offered with limits waits in the query's `Shortlist`. If it is not ruled out
//! meanwhile, it is *scored* by the metric's reference routine and goes to the query's `Best`. That
//! holds the query's *limit*, the greatest distance that it can still return. The bound is in the
//! units of the filters' norm, and follows the limit down.

mod answers;
mod batch;
mod best;
mod distinct;
mod duplicates;
mod eligible;
mod goal;
mod merge;
mod output;
mod shortlist;
mod sort;
mod store;
mod sums;

pub use answers::{Answers, Sink};
pub use batch::Batch;
pub use duplicates::Duplicates;
pub use eligible::{Eligible, IdLists, Mask, Ragged};
pub use goal::{Goal, Keys, Neighbor};
pub use merge::{Merge, Scored};
pub use output::{Lists, Output, Source, Task, fill_counts, fill_table, gather_lists};
pub use store::Store;
pub use sums::{Profile, Sum, Summand, Sums};

use std::sync::atomic::AtomicUsize;

use crate::pool::Job;
use crate::storage::Rows;

/// One search of one store: what is asked, and of which rows.
#[derive(Clone, Copy)]
pub struct Search<'a> {
    pub job: &'a Job<'a>,
    pub store: &'a Store,
    pub queries: &'a Rows,
    pub goal: Goal<'a>,
    pub eligible: Eligible<'a>,
    /// The share of the true neighbours that an approximate algorithm must find.
    pub recall: f64,
    pub effort: &'a Effort,
}

impl<'a> Search<'a> {
    /// An exact search without restrictions.
    pub fn new(
        job: &'a Job<'a>,
        store: &'a Store,
        queries: &'a Rows,
        goal: Goal<'a>,
        effort: &'a Effort,
    ) -> Self {
        Self { job, store, queries, goal, eligible: Eligible::all(store), recall: 1.0, effort }
    }
}

/// What a search has done so far, in pairs of a query and a row.
#[derive(Default)]
pub struct Effort {
    /// Pairs that went through a filter.
    pub visited: AtomicUsize,
    /// Pairs that went through the reference routine.
    pub scored: AtomicUsize,
}
