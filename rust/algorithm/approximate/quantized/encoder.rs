//! Gives each row its partitions and its codes, in one pass over the rows.

use std::f32::consts::FRAC_2_PI;
use std::mem::take;

use super::centres::Centres;
use super::kmeans::SCORED_TOGETHER;
use super::lists::Lists;
use super::records::{self, FineCodes, FineCodesRef, Header};
use super::rounding::{BytePoints, dot};
use super::{nibbles, signs};
use crate::algorithm::Training;
use crate::algorithm::approximate::ranking::Ranking;
use crate::buckets::Buckets;
use crate::collect::Store;
use crate::error::Result;
use crate::filter::Rotation;
use crate::memory::{self, Aligned};
use crate::metric::Norm;
use crate::pool::{Job, blocks};
use crate::simd::*;
use crate::storage::Draft;

/// Centres that a row's second partition is chosen among.
const RUNNERS_UP: usize = 9;
/// A second centre must be within this many times the squared distance of the first.
const FURTHEST_SECOND: f32 = 1.45;
/// In a second centre's loss, the weight of the part of its residual that lies along the first's.
const ALONG_WEIGHT: f32 = 4.0;
/// The most rows that get a second partition, in percent. It bounds the memory.
const MOST_SECONDS: usize = 84;
/// Slots in one task.
const SLOTS_PER_TASK: usize = 32 * SCORED_TOGETHER;

/// All rows' codes, slot by slot.
pub struct RowCodes {
    dim: usize,
    records: Draft<i32>,
    /// Two for each slot, one for each of its homes: see [`signs::entry_bytes`].
    entries: Draft<u8>,
}

impl RowCodes {
    pub fn new(job: &Job, len: usize, dim: usize) -> Result<Self> {
        let records = Draft::zeroed(job, len * records::words(dim) + records::PADDING)?;
        Ok(Self { dim, records, entries: Draft::zeroed(job, 2 * len * signs::entry_bytes(dim))? })
    }

    fn len(&self) -> usize {
        self.entries.len() / (2 * signs::entry_bytes(self.dim))
    }

    fn homes(&self, slot: usize) -> [u16; 2] {
        FineCodesRef { words: records::words(self.dim), values: &self.records }.header(slot).homes
    }

    /// Where a slot's entry for one of its partitions lies.
    fn entry(&self, partition: usize, slot: usize) -> std::ops::Range<usize> {
        let which = usize::from(usize::from(self.homes(slot)[0]) != partition);
        let bytes = signs::entry_bytes(self.dim);
        (2 * slot + which) * bytes..(2 * slot + which + 1) * bytes
    }

    /// Copies the codes of each slot for which `sources` names an earlier one.
    pub fn inherit(&mut self, lists: &Lists, records: &FineCodes, sources: &[u32]) -> Result {
        let old = records.view();
        let mut new_slots = memory::collect((0..old.values.len() / old.words).map(|_| None))?;
        for (slot, (&source, record)) in
            sources.iter().zip(self.records.chunks_exact_mut(old.words)).enumerate()
        {
            if source != Training::ADDED {
                record.copy_from_slice(old.record(source as usize));
                new_slots[source as usize] = Some(slot as u32);
            }
        }
        for partition in 0..lists.sizes.len() {
            for (at, &source) in lists.slots(partition).iter().enumerate() {
                if let Some(slot) = new_slots[source as usize] {
                    let entry = self.entry(partition, slot as usize);
                    lists.entry(partition, at, &mut self.entries[entry]);
                }
            }
        }
        Ok(())
    }

    /// Per partition, the mean squared length of the residuals of the rows whose first it is.
    pub fn variances(&self, count: usize) -> Vec<f32> {
        let mut sums = vec![(0.0, 0.0); count];
        for slot in 0..self.len() {
            let home = self.homes(slot)[0].into();
            // The factor of a normal residual's signs gives its length.
            let factor = signs::factor(&self.entries[self.entry(home, slot)]);
            let (squares, rows) = &mut sums[home];
            *squares += f64::from(factor * factor * FRAC_2_PI * self.dim as f32);
            *rows += 1.0;
        }
        sums.into_iter()
            .map(|(squares, rows): (f64, f64)| (squares / rows.max(1.0)) as f32)
            .collect()
    }

    /// Sorts the coarse codes into `count` partitions.
    pub fn finish(self, job: &Job, count: usize) -> Result<(Lists, FineCodes)> {
        let homes = memory::collect((0..self.len()).map(|slot| self.homes(slot)))?;
        let numbered = homes.iter().zip(0..);
        let seconds = numbered.clone().filter(|([first, second], _)| first != second);
        let pairs = numbered.map(|(&[first, _], slot)| (first.into(), slot));
        let members = Buckets::new(
            count,
            pairs.chain(seconds.map(|(&[_, second], slot)| (second.into(), slot))),
        )?;
        let mut firsts = vec![0; count];
        homes.iter().for_each(|&[first, _]| firsts[usize::from(first)] += 1);
        let lists = Lists::new(job, self.dim, &members, firsts, |partition, slot| {
            &self.entries[self.entry(partition, slot)]
        })?;
        Ok((lists, FineCodes { dim: self.dim, values: self.records.into() }))
    }
}

pub struct Encoder<'a> {
    pub store: &'a Store,
    pub rotation: &'a Rotation,
    pub centres: &'a Centres,
}

/// A row's second partition, and its loss over the squared distance of the first's centre.
#[derive(Clone, Copy)]
struct Second {
    partition: usize,
    ratio: f32,
}

/// One task's working memory.
struct EncoderMemory {
    rotated: Aligned<f32>,
    points: BytePoints,
    scores: Aligned<f32>,
    ranking: Ranking,
    residuals: Aligned<f32>,
}

impl Encoder<'_> {
    /// Writes the codes of the slots that are `wanted`.
    pub fn encode(
        &self,
        job: &Job,
        wanted: impl Fn(usize) -> bool + Sync,
        codes: &mut RowCodes,
    ) -> Result {
        let (dim, len) = (codes.dim, codes.len());
        let (words, bytes) = (records::words(dim), 2 * signs::entry_bytes(dim));
        let outputs = codes
            .records
            .chunks_mut(SLOTS_PER_TASK * words)
            .zip(codes.entries.chunks_mut(SLOTS_PER_TASK * bytes));
        job.for_each(blocks(0..len, SLOTS_PER_TASK).zip(outputs), |(slots, (records, entries))| {
            job.advance(slots.len() as f64 / len as f64);
            let outputs = records.chunks_exact_mut(words).zip(entries.chunks_exact_mut(bytes));
            let outputs = slots.zip(outputs).filter(|(slot, _)| wanted(*slot));
            let mut rows: Vec<_> = outputs
                .map(|(slot, (record, entries))| Pending { slot, record, entries, ratio: 0.0 })
                .collect();
            let mut scratch = EncoderMemory {
                rotated: Aligned::zeroed(SCORED_TOGETHER * dim)?,
                points: BytePoints::default(),
                scores: Aligned::zeroed(SCORED_TOGETHER * self.centres.stride())?,
                ranking: Ranking::default(),
                residuals: Aligned::zeroed(2 * dim)?,
            };
            for rows in rows.chunks_mut(SCORED_TOGETHER) {
                dispatch!(self.store.level(), simd => self.encode_some(simd, rows, &mut scratch))?;
                job.check()?;
            }
            // The rows that are best served by their first partition do without a second.
            rows.sort_by(|a, b| a.ratio.total_cmp(&b.ratio));
            let kept = rows.len() * MOST_SECONDS / 100;
            for row in &mut rows[kept..] {
                let homes = &mut records::split_mut(take(&mut row.record)).0.homes;
                homes[1] = homes[0];
            }
            Ok(())
        })
    }

    #[simd]
    fn encode_some<S: Backend>(
        &self,
        simd: S,
        rows: &mut [Pending],
        scratch: &mut EncoderMemory,
    ) -> Result {
        let Self { store, rotation, centres } = *self;
        let EncoderMemory { rotated, points, scores, ranking, residuals } = scratch;
        let (dim, norm) = (rotation.dim, store.fitted_space().geometry.norm);
        let picks: Vec<_> = rows.iter().map(|row| store.order[row.slot]).collect();
        rotation.apply_to_rows(simd, store, &picks, rotated)?;
        points.clear(rows.len(), dim)?;
        for point in rotated.chunks_exact(dim).take(rows.len()) {
            points.push(simd, point);
        }
        centres.score(Norm::L2, points, 0..rows.len(), scores);
        let (residual, other) = residuals.split_at_mut(dim);
        for ((row, point), scores) in rows
            .iter_mut()
            .zip(rotated.chunks_exact(dim))
            .zip(scores.chunks_exact(centres.stride()))
        {
            ranking.reset(
                simd,
                centres.len(),
                #[inline(always)]
                |first| load(simd, &scores[first..]),
            );
            let first = ranking.pop(simd);
            centres.subtract(first, point, residual);
            let second = self.second(simd, ranking, point, residual, other);
            let (header, code) = records::split_mut(row.record);
            let sums = nibbles::encode(simd, residual, point, code);
            let (base, factor) = (sums.base(norm, sums.factor()), sums.factor());
            let homes = [first, second.map_or(first, |second| second.partition)];
            *header = Header { base, factor, homes: homes.map(|home| home as u16) };
            row.ratio = second.map_or(f32::INFINITY, |second| second.ratio);
            for (home, entry) in
                homes.into_iter().zip(row.entries.chunks_exact_mut(signs::entry_bytes(dim)))
            {
                centres.subtract(home, point, residual);
                signs::encode(simd, residual, point, norm, entry);
            }
        }
        Ok(())
    }

    /// The queries that miss a row's first centre come from the row's far side. So the second should
    /// be near, and in another direction than the first (Sun and others, "SOAR", 2023).
    #[inline(always)]
    fn second<S: Backend>(
        &self,
        simd: S,
        ranking: &mut Ranking,
        point: &[f32],
        residual: &[f32],
        other: &mut [f32],
    ) -> Option<Second> {
        let first_square = dot(simd, residual, residual);
        let (mut best, mut least_loss) = (None, f32::INFINITY);
        for _ in 0..RUNNERS_UP.min(self.centres.len() - 1) {
            let square = ranking.next_score();
            if square >= FURTHEST_SECOND * first_square {
                break;
            }
            let partition = ranking.pop(simd);
            self.centres.subtract(partition, point, other);
            let along = dot(simd, residual, other);
            let loss = square + ALONG_WEIGHT * along * (along / first_square);
            if loss < least_loss {
                (best, least_loss) = (Some(Second { partition, ratio: loss / first_square }), loss);
            }
        }
        best
    }
}

/// A slot that is being coded, and where its codes go.
struct Pending<'a> {
    slot: usize,
    record: &'a mut [i32],
    entries: &'a mut [u8],
    /// That of its [`Second`].
    ratio: f32,
}
