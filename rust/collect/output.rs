//! Where answers go: a table of `k` columns, lists of any length, or counts.

use std::ops::Range;

use super::best::{Best, Goal, Neighbor};
use crate::error::{Error, Result, ensure};
use crate::memory;
use crate::pool::{Job, blocks};

/// Takes the answers to a block of queries, in any order.
pub trait Sink {
    /// `count` is the number of neighbours that were counted instead of listed.
    fn put(&mut self, query: usize, neighbors: &[Neighbor], count: usize) -> Result;
}

/// Something that answers queries.
pub trait Source: Sync {
    fn queries(&self) -> usize;
    /// The queries in one task.
    fn block(&self) -> usize;
    fn answer(&self, queries: Range<usize>, sink: &mut dyn Sink) -> Result;
}

impl<F: FnMut(usize, &[Neighbor], usize) -> Result> Sink for F {
    fn put(&mut self, query: usize, neighbors: &[Neighbor], count: usize) -> Result {
        self(query, neighbors, count)
    }
}

/// Fills a table with `k` neighbours per query, or fails.
pub fn fill_table(
    job: &Job,
    source: &dyn Source,
    k: usize,
    distances: &mut [f64],
    rows: &mut [i64],
) -> Result {
    let (block, len) = (source.block(), source.queries() * k);
    ensure!(
        k > 0 && distances.len() == len && rows.len() == len,
        "expected a table of k columns per query"
    );
    let tables = distances.chunks_mut(block * k).zip(rows.chunks_mut(block * k));
    job.for_each(blocks(0..source.queries(), block).zip(tables), |(queries, (distances, rows))| {
        let first = queries.start;
        source.answer(queries, &mut |query: usize, neighbors: &[Neighbor], _| {
            if neighbors.len() < k {
                return Err(Error::TooFew { query, found: neighbors.len(), k });
            }
            let at = (query - first) * k;
            unzip(neighbors, &mut distances[at..at + k], &mut rows[at..at + k]);
            Ok(())
        })
    })
}

pub fn fill_counts(job: &Job, source: &dyn Source, counts: &mut [i64]) -> Result {
    let block = source.block();
    job.for_each(
        blocks(0..source.queries(), block).zip(counts.chunks_mut(block)),
        |(queries, counts)| {
            let first = queries.start;
            source.answer(queries, &mut |query: usize, neighbors: &[Neighbor], count: usize| {
                counts[query - first] = (neighbors.len() + count) as i64;
                Ok(())
            })
        },
    )
}

#[inline(always)]
fn unzip(neighbors: &[Neighbor], distances: &mut [f64], rows: &mut [i64]) {
    for (neighbor, (distance, row)) in neighbors.iter().zip(distances.iter_mut().zip(rows)) {
        (*distance, *row) = (neighbor.distance, neighbor.row as i64);
    }
}

/// The answers to one block, as they arrived.
struct Answers {
    neighbors: Vec<Neighbor>,
    /// Per query: its part of `neighbors`, and its count.
    spans: Vec<(Range<usize>, usize)>,
}

impl Answers {
    fn record(
        job: &Job,
        queries: Range<usize>,
        answer: impl FnOnce(&mut dyn Sink) -> Result,
    ) -> Result<Self> {
        let (mut all, mut spans) =
            (Vec::new(), memory::collect(queries.clone().map(|_| (0..0, 0)))?);
        let mut held = 0;
        answer(&mut |query: usize, neighbors: &[Neighbor], count: usize| {
            let len = all.len() + neighbors.len();
            // In steps, as the threads share the account.
            if len > held {
                job.hold((len + 1024 - held) * size_of::<Neighbor>())?;
                held = len + 1024;
            }
            memory::reserve(&mut all, neighbors.len())?;
            spans[query - queries.start] = (all.len()..len, count);
            all.extend_from_slice(neighbors);
            Ok(())
        })?;
        Ok(Self { neighbors: all, spans })
    }
}

/// Query `i` owns `offsets[i]..offsets[i + 1]` of the other two.
#[derive(Debug, PartialEq)]
pub struct Lists {
    pub offsets: Vec<i64>,
    pub distances: Vec<f64>,
    pub rows: Vec<i64>,
}

pub fn gather_lists(job: &Job, source: &dyn Source) -> Result<Lists> {
    let parts = job.map(blocks(0..source.queries(), source.block()), |queries| {
        Answers::record(job, queries.clone(), |sink| source.answer(queries, sink))
    })?;
    let mut offsets: Vec<i64> = memory::zeroed(source.queries() + 1)?;
    for (query, (span, _)) in parts.iter().flat_map(|part| &part.spans).enumerate() {
        offsets[query + 1] = offsets[query] + span.len() as i64;
    }
    let total = offsets[source.queries()] as usize;
    let (mut distances, mut rows) = (memory::zeroed(total)?, memory::zeroed(total)?);
    let mut rest = (&mut distances[..], &mut rows[..]);
    // Each part is freed as it is copied, so the result is never held twice.
    let copies = parts.into_iter().map(move |part| {
        let len = ..part.neighbors.len();
        (rest.0.split_off_mut(len).zip(rest.1.split_off_mut(len)), part)
    });
    job.for_each(copies, |(out, part)| {
        let (distances, rows) = out.unwrap_or_default();
        let mut at = 0;
        for (span, _) in part.spans {
            unzip(&part.neighbors[span.clone()], &mut distances[at..], &mut rows[at..]);
            at += span.len();
        }
        Ok(())
    })?;
    Ok(Lists { offsets, distances, rows })
}

/// Answers the same queries from each of `parts` sets of rows, in parallel, and merges the answers.
pub fn merge_parts(
    job: &Job,
    goal: &Goal,
    queries: Range<usize>,
    parts: usize,
    answer: impl Fn(usize, &mut dyn Sink) -> Result + Sync,
    sink: &mut dyn Sink,
) -> Result {
    let parts =
        job.map(0..parts, |part| Answers::record(job, queries.clone(), |sink| answer(part, sink)))?;
    let mut best = Best::default();
    for (at, query) in queries.enumerate() {
        best.reset(goal, query);
        for part in &parts {
            let (span, count) = part.spans[at].clone();
            memory::reserve(&mut best.found, span.len())?;
            best.found.extend_from_slice(&part.neighbors[span]);
            best.count += count;
        }
        let count = best.count;
        sink.put(query, best.finish(), count)?;
    }
    Ok(())
}
