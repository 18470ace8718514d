//! The answers from some rows, kept to be merged with those from others.

use std::ops::Range;

use super::{Goal, Neighbor};
use crate::error::Result;
use crate::memory;
use crate::pool::Job;

/// Neighbours that are reported to [`Job::hold`] at once, as all threads share its account.
const HELD_AT_ONCE: usize = 1024;

/// Takes the answers to a block of queries, in any order.
pub trait Sink {
    /// The neighbours are in order. `count` more were counted instead of listed.
    fn put(&mut self, query: usize, neighbors: &mut [Neighbor], count: usize) -> Result;
}

impl<F: FnMut(usize, &mut [Neighbor], usize) -> Result> Sink for F {
    fn put(&mut self, query: usize, neighbors: &mut [Neighbor], count: usize) -> Result {
        self(query, neighbors, count)
    }
}

/// The answers to consecutive queries.
pub struct Answers {
    first: usize,
    neighbors: Vec<Neighbor>,
    /// Per query: its part of `neighbors`, and its count.
    spans: Vec<(Range<usize>, usize)>,
    /// Neighbours that have been reported to [`Job::hold`].
    held: usize,
}

impl Answers {
    /// Keeps what `answer` puts into its sink.
    pub fn record(
        job: &Job,
        queries: Range<usize>,
        answer: impl FnOnce(&mut dyn Sink) -> Result,
    ) -> Result<Self> {
        let spans = memory::collect(queries.clone().map(|_| (0..0, 0)))?;
        let mut this = Self { first: queries.start, neighbors: Vec::new(), spans, held: 0 };
        answer(&mut |query: usize, neighbors: &mut [Neighbor], count: usize| {
            let span = this.neighbors.len()..this.neighbors.len() + neighbors.len();
            if span.end > this.held + HELD_AT_ONCE {
                let more = span.end - std::mem::replace(&mut this.held, span.end);
                job.hold(more * size_of::<Neighbor>())?;
            }
            memory::reserve(&mut this.neighbors, neighbors.len())?;
            this.neighbors.extend_from_slice(neighbors);
            this.spans[query - this.first] = (span, count);
            Ok(())
        })?;
        Ok(this)
    }

    /// Frees the answers, and takes them off the job's account.
    pub fn release(self, job: &Job) {
        job.release(self.held * size_of::<Neighbor>());
    }

    /// The neighbours of all queries together.
    pub fn total(&self) -> usize {
        self.neighbors.len()
    }

    /// Each query's neighbours.
    pub fn lists(&self) -> impl ExactSizeIterator<Item = &[Neighbor]> {
        self.spans.iter().map(|(span, _)| &self.neighbors[span.clone()])
    }

    /// For each query, the greatest distance at which another row could enter its answer.
    pub fn radii(&self, goal: &Goal) -> Result<Vec<f64>> {
        memory::collect(self.lists().enumerate().map(|(at, neighbors)| {
            let last = goal.k.and_then(|k| neighbors.get(k - 1));
            last.map_or(goal.radius(self.first + at), |last| last.distance)
        }))
    }

    /// A sink for the answers from other rows, which hands `sink` the answers from both.
    pub fn merging(&mut self, goal: &Goal, sink: &mut dyn Sink) -> impl Sink {
        let mut merged = Vec::new();
        move |query: usize, others: &mut [Neighbor], more: usize| {
            let (span, count) = self.spans[query - self.first].clone();
            let earlier = &mut self.neighbors[span];
            if others.is_empty() {
                return sink.put(query, earlier, count + more);
            }
            merged.clear();
            memory::reserve(&mut merged, earlier.len() + others.len())?;
            merged.extend(earlier.iter().chain(&*others));
            // The stable sort merges runs that are in order, in linear time.
            merged.sort_by(Neighbor::order);
            // Threads that divide a store's rows may return the same ones, by `conclude_at_zero`.
            merged.dedup();
            goal.select(&mut merged);
            sink.put(query, &mut merged, count + more)
        }
    }

    /// Hands every answer to `sink`.
    pub fn replay(&mut self, sink: &mut dyn Sink) -> Result {
        self.spans.iter().zip(self.first..).try_for_each(|((span, count), query)| {
            sink.put(query, &mut self.neighbors[span.clone()], *count)
        })
    }
}
