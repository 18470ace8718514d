//! Where answers go: a table of `k` columns, lists of any length, or counts.
//!
//! Queries are taken in *waves*, which bounds the memory that a search needs besides its result.
//! A wave's tasks run in parallel, and each may answer any of the wave's queries.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Answers, Neighbor, Sink};
use crate::error::{Error, Result, ensure};
use crate::memory;
use crate::pool::{Job, blocks, shared};

/// Neighbours that a wave writes to a table. Touching more fresh memory at random delays Ctrl-C.
const TABLE_WAVE: usize = 1 << 24;
/// Neighbours that a wave of lists aims for. More sort their queries better, and take more memory.
const LIST_WAVE: usize = 3 << 20;
/// A wave that comes to hold more bytes than this is begun again with fewer queries.
const LIST_BUDGET: usize = 128 << 20;
/// Queries in the first wave of lists, which shows how long the lists are.
const FIRST_WAVE: usize = 1 << 13;

/// Something that answers queries.
pub trait Source {
    fn queries(&self) -> usize;
    /// The most queries in a wave.
    fn wave(&self) -> usize;
    fn answer(&self, wave: Range<usize>, output: &dyn Output) -> Result;
}

/// One thread's share of a wave.
pub struct Task<'a> {
    /// Its queries, as it numbers them.
    pub queries: Range<usize>,
    /// The caller's number for each of those.
    pub original: &'a dyn Fn(usize) -> usize,
    pub answer: &'a dyn Fn(&mut dyn Sink) -> Result,
}

pub trait Output: Sync {
    /// Runs a task, and keeps its answers.
    fn collect(&self, task: Task) -> Result;
}

impl<F: Fn(Task) -> Result + Sync> Output for F {
    fn collect(&self, task: Task) -> Result {
        self(task)
    }
}

/// Fills a table with `k` neighbours per query, or fails.
pub fn fill_table(source: &dyn Source, k: usize, distances: &mut [f64], ids: &mut [i64]) -> Result {
    let len = source.queries() * k;
    ensure!(k > 0 && distances.len() == len && ids.len() == len, "expected k columns per query");
    let (distances, ids) = (shared(distances), shared(ids));
    let output = |Task { original, answer, .. }: Task| {
        answer(&mut |query: usize, neighbors: &mut [Neighbor], _| {
            let query = original(query);
            if neighbors.len() < k {
                return Err(Error::TooFew { query, found: neighbors.len(), k });
            }
            write(&neighbors[..k], &distances[query * k..], &ids[query * k..]);
            Ok(())
        })
    };
    let wave = source.wave().min(TABLE_WAVE / k + 1);
    blocks(0..source.queries(), wave).try_for_each(|wave| source.answer(wave, &output))
}

pub fn fill_counts(source: &dyn Source, counts: &mut [i64]) -> Result {
    let counts = shared(counts);
    let output = |Task { original, answer, .. }: Task| {
        answer(&mut |query: usize, neighbors: &mut [Neighbor], count: usize| {
            counts[original(query)].store((neighbors.len() + count) as u64, Relaxed);
            Ok(())
        })
    };
    blocks(0..source.queries(), source.wave()).try_for_each(|wave| source.answer(wave, &output))
}

#[inline(always)]
fn write(neighbors: &[Neighbor], distances: &[AtomicU64], ids: &[AtomicU64]) {
    for (neighbor, (distance, id)) in neighbors.iter().zip(distances.iter().zip(ids)) {
        distance.store(neighbor.distance.to_bits(), Relaxed);
        id.store(neighbor.row, Relaxed);
    }
}

/// Query `i` owns `offsets[i]..offsets[i + 1]` of the other two.
#[derive(Debug, Default, PartialEq)]
pub struct Lists {
    pub offsets: Vec<i64>,
    pub distances: Vec<f64>,
    pub ids: Vec<i64>,
}

/// A task's answers, and the caller's numbers for its queries.
type Recorded = (Answers, Vec<usize>);

pub fn gather_lists(job: &Job, source: &dyn Source) -> Result<Lists> {
    let mut lists = Lists { offsets: memory::zeroed(source.queries() + 1)?, ..Lists::default() };
    let (mut waiting, mut written, mut answered) = (Vec::<Recorded>::new(), 0, 0);
    let mut size = FIRST_WAVE;
    let total =
        |tasks: &[Recorded]| tasks.iter().map(|(answers, _)| answers.total()).sum::<usize>();
    while answered < source.queries() {
        let wave = answered..source.queries().min(answered + size.min(source.wave()));
        let Some(tasks) = record_wave(job, source, wave.clone())? else {
            size = wave.len().div_ceil(4);
            continue;
        };
        size = (wave.len() * LIST_WAVE / total(&tasks).max(1)).max(1);
        answered = wave.end;
        waiting.extend(tasks);
        if total(&waiting) >= LIST_WAVE / 2 || answered == source.queries() {
            lists.append(job, written..answered, std::mem::take(&mut waiting))?;
            written = answered;
        }
    }
    Ok(lists)
}

/// The answers to a wave, unless they take too much memory.
fn record_wave(
    job: &Job,
    source: &dyn Source,
    wave: Range<usize>,
) -> Result<Option<Vec<Recorded>>> {
    let tasks = Mutex::new(Vec::new());
    let output = |Task { queries, original, answer }: Task| {
        let recorded = (
            Answers::record(job, queries.clone(), answer)?,
            memory::collect(queries.map(original))?,
        );
        tasks.lock().map(|mut tasks| tasks.push(recorded)).map_err(|_| Error::Stopped)
    };
    let budget = if wave.len() > 1 { LIST_BUDGET } else { usize::MAX };
    let fits = job.attempt(budget, || source.answer(wave, &output))?;
    Ok(tasks.into_inner().ok().filter(|_| fits))
}

impl Lists {
    /// Adds the answers to the next queries.
    fn append(&mut self, job: &Job, queries: Range<usize>, tasks: Vec<Recorded>) -> Result {
        for (answers, numbers) in &tasks {
            for (neighbors, &query) in answers.lists().zip(numbers) {
                self.offsets[query + 1] = neighbors.len() as i64;
            }
        }
        queries.clone().for_each(|query| self.offsets[query + 1] += self.offsets[query]);
        let len = self.offsets[queries.end] as usize;
        memory::extend_zeroed(&mut self.distances, len)?;
        memory::extend_zeroed(&mut self.ids, len)?;
        let (distances, ids) = (shared(&mut self.distances), shared(&mut self.ids));
        job.for_each(tasks.into_iter(), |(answers, numbers)| {
            for (neighbors, query) in answers.lists().zip(numbers) {
                let start = self.offsets[query] as usize;
                write(neighbors, &distances[start..], &ids[start..]);
            }
            Ok(())
        })
    }
}
