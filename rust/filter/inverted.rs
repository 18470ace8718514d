//! Sparse rows by column, so that a query meets only the rows that share a column with it.
//!
//! Every supported norm is `length_q + length_r - 2 overlap`, where only shared columns add to the
//! overlap (the dot product leaves the lengths out). Overlaps are summed in `f32`, for one run of
//! rows at a time so that the sums stay in the L1 cache. The commonest columns are stored densely,
//! where a vector operation replaces sixteen scattered ones.

use std::ops::Range;

use hashbrown::HashMap;

use super::{Exact, Filter, Pass};
use crate::collect::{Batch, Search, Store};
use crate::error::Result;
use crate::memory::{self, Aligned};
use crate::metric::{Geometry, Norm, Shape, magnitude};
use crate::pool::{Job, blocks};
use crate::rows::Rows;
use crate::simd::*;

/// Slots whose overlaps are summed together.
const RUN: usize = 4096;
/// Slots that are tested together.
const TILE: usize = 64;
/// A column in one row of this many is stored densely. More would be faster, and take more memory.
const DENSE_SHARE: usize = 12;
/// A query with fewer postings than one per this many rows walks them, and skips the other rows.
const WALK_SHARE: usize = 64;
/// Covers underflow in `f32`, where the largest stored value is near one.
const FLOOR: f64 = 1e-30;

#[derive(Clone, Copy, bytemuck::Zeroable)]
struct Posting {
    slot: u32,
    value: f32,
}

#[derive(Clone, Default)]
struct Column {
    postings: Range<usize>,
    /// Where its values start in `Inverted::dense`, if they are there instead.
    dense: Option<usize>,
}

pub struct Inverted {
    geometry: Geometry,
    scale: f64,
    columns: HashMap<u64, Column>,
    postings: Vec<Posting>,
    dense: Aligned<f32>,
    lengths: Aligned<f32>,
    /// Slots by length, where the distance between rows that share nothing depends on it.
    by_length: Vec<u32>,
}

impl Inverted {
    pub fn serves(geometry: &Geometry) -> bool {
        let plain = geometry.stretch.is_empty()
            && geometry.distortion == 1.0
            && geometry.shape != Shape::Globe;
        plain && matches!(geometry.norm, Norm::L1 | Norm::L2 | Norm::Dot)
    }

    /// The store's slots must be in the order of their rows.
    pub fn build(job: &Job, store: &Store, geometry: &Geometry) -> Result<Self> {
        let (rows, len) = (&store.rows, store.order.len());
        let mut columns = HashMap::<u64, Column>::new();
        for run in store.order.chunks(RUN) {
            job.check()?;
            for &row in run {
                rows.for_entries(row, |column, _| {
                    columns.entry(column).or_default().postings.end += 1
                });
            }
        }
        let (mut postings, mut dense, padded) = (0, 0, len.next_multiple_of(TILE) + TILE);
        for column in columns.values_mut() {
            let count = std::mem::replace(&mut column.postings, postings..postings).end;
            if count * DENSE_SHARE > len {
                column.dense = Some(dense);
                dense += padded;
            } else {
                postings += count;
            }
        }
        let mut index = Self {
            geometry: geometry.clone(),
            scale: math::normaliser(magnitude(job, store.level(), rows)?),
            columns,
            postings: memory::zeroed(postings)?,
            dense: Aligned::zeroed(dense)?,
            lengths: Aligned::zeroed(padded)?,
            by_length: Vec::new(),
        };
        let mut entries = Vec::new();
        for (slot, &row) in store.order.iter().enumerate() {
            if slot % RUN == 0 {
                job.check()?;
            }
            index.lengths[slot] = index.scaled(rows, row, index.scale, &mut entries) as f32;
            for &(column, value) in &entries {
                let column = index.columns.entry(column).or_default();
                if let Some(start) = column.dense {
                    index.dense[start + slot] = value as f32;
                } else {
                    index.postings[column.postings.end] =
                        Posting { slot: slot as u32, value: value as f32 };
                    column.postings.end += 1;
                }
            }
        }
        if index.disjoint_distance().is_none() {
            index.by_length = memory::collect(0..len as u32)?;
            index.by_length.sort_unstable_by_key(|&slot| index.lengths[slot as usize].to_bits());
        }
        Ok(index)
    }

    /// Writes a row's scaled entries, and returns its length: squared, except for Manhattan.
    fn scaled(&self, rows: &Rows, row: u32, mut scale: f64, entries: &mut Vec<(u64, f64)>) -> f64 {
        entries.clear();
        rows.for_entries(row, |column, value| entries.push((column, value)));
        if self.geometry.shape == Shape::Direction {
            scale = math::normaliser(rows.magnitude(row as usize..row as usize + 1));
        }
        let mut length = 0.0;
        for (_, value) in entries.iter_mut() {
            *value *= scale;
            length += if self.geometry.norm == Norm::L1 { value.abs() } else { *value * *value };
        }
        if self.geometry.shape != Shape::Direction {
            return length;
        }
        let inverse = 1.0 / length.sqrt().max(f64::MIN_POSITIVE);
        entries.iter_mut().for_each(|(_, value)| *value *= inverse);
        1.0
    }

    /// The distance between rows that share no column, where it is a constant.
    fn disjoint_distance(&self) -> Option<f64> {
        match (self.geometry.shape, self.geometry.norm) {
            (Shape::Direction, _) => Some(1.0),
            (_, Norm::Dot) => Some(0.0),
            _ => None,
        }
    }

    /// `None` for a query whose scale is beyond the filter.
    fn query(&self, queries: &Rows, query: u32, entries: &mut Vec<(u64, f64)>) -> Option<Query> {
        let Geometry { norm, shape, .. } = self.geometry;
        let own_scale = match norm {
            Norm::Dot => math::normaliser(queries.magnitude(query as usize..query as usize + 1)),
            _ => self.scale,
        };
        let length = self.scaled(queries, query, own_scale, entries);
        let error = (entries.len() + 16) as f64 * f64::from(f32::EPSILON);
        let (unit, share) = match (norm, shape) {
            (Norm::Dot, _) => (2.0 * self.scale * own_scale, -error),
            (_, Shape::Direction) => (2.0, 1.0 - error),
            (_, Shape::Squared) => (self.scale * self.scale, 1.0 - error),
            _ => (self.scale, 1.0 - error),
        };
        let rooted = norm == Norm::L2 && shape == Shape::Plain;
        let mut query =
            Query { sparse: Vec::new(), dense: Vec::new(), length, error, share, unit, rooted };
        for &(column, value) in entries.iter() {
            match self.columns.get(&column) {
                Some(Column { dense: Some(start), .. }) => query.dense.push((*start, value as f32)),
                Some(column) => query.sparse.push((column.postings.clone(), value as f32)),
                None => {}
            }
        }
        (length < 1e30 && (1e-250..1e250).contains(&unit)).then_some(query)
    }
}

struct Query {
    /// The postings still to come in each of its columns, and its own value there.
    sparse: Vec<(Range<usize>, f32)>,
    dense: Vec<(usize, f32)>,
    length: f64,
    /// Scores are off by at most this share of both lengths.
    error: f64,
    /// The share of a length that a lower limit counts.
    share: f64,
    /// A distance times this is a norm, or the root of one if `rooted`.
    unit: f64,
    rooted: bool,
}

impl Query {
    /// The highest score, `share * length_r - 2 overlap`, of a row that may be within `bound`.
    #[inline(always)]
    fn gate(&self, bound: f64) -> f32 {
        let norm = if self.rooted { (bound * self.unit).powi(2) } else { bound * self.unit };
        let limit = norm - self.share * self.length + FLOOR;
        (limit + limit.abs() * 1e-6) as f32
    }

    #[inline(always)]
    fn limits(&self, slot: usize, score: f32, length: f32) -> (usize, f64, f64) {
        let lower = f64::from(score) + self.share * self.length - FLOOR;
        let upper = lower + 2.0 * (self.error * (self.length + f64::from(length)) + FLOOR);
        let distance =
            |norm: f64| if self.rooted { norm.max(0.0).sqrt() } else { norm } / self.unit;
        (slot, distance(lower), distance(upper))
    }
}

impl Filter for Inverted {
    fn begin<'a>(&'a self, batch: &Batch) -> Result<Box<dyn Pass + 'a>> {
        let (overlaps, exact) = (Aligned::zeroed(RUN)?, Exact.begin(batch)?);
        let seen = memory::zeroed(self.lengths.len().div_ceil(64))?;
        Ok(match self.geometry.norm {
            Norm::L1 => Box::new(Accumulator::<true> { index: self, overlaps, seen, exact }),
            _ => Box::new(Accumulator::<false> { index: self, overlaps, seen, exact }),
        })
    }

    fn cost(&self, store: &Store) -> f64 {
        0.1 + store.rows.weight() as f64 / 32.0
    }
}

struct Accumulator<'a, const MANHATTAN: bool> {
    index: &'a Inverted,
    /// For the current run; zero between uses.
    overlaps: Aligned<f32>,
    /// A bit per slot; zero between uses.
    seen: Vec<u64>,
    exact: Box<dyn Pass + 'a>,
}

impl<const MANHATTAN: bool> Pass for Accumulator<'_, MANHATTAN> {
    fn scan(&mut self, slots: Range<usize>, active: &[u32], batch: &mut Batch) -> Result {
        let (Search { job, store, queries, .. }, index) = (batch.search, self.index);
        let (mut swept, mut unfiltered, mut entries) = (Vec::new(), Vec::new(), Vec::new());
        for &q in active {
            let Some(mut query) = index.query(queries, batch.queries[q as usize], &mut entries)
            else {
                unfiltered.push(q);
                continue;
            };
            if slots.len() < store.order.len() {
                for (postings, _) in &mut query.sparse {
                    let before = |end| {
                        postings.start
                            + index.postings[postings.clone()]
                                .partition_point(|posting| (posting.slot as usize) < end)
                    };
                    *postings = before(slots.start)..before(slots.end);
                }
            }
            let postings: usize = query.sparse.iter().map(|(postings, _)| postings.len()).sum();
            if query.dense.is_empty() && postings * WALK_SHARE < slots.len() {
                dispatch!(store.level(), simd => self.walk(simd, &slots, q as usize, query, batch))?;
            } else {
                swept.push((q as usize, query));
            }
        }
        for run in blocks(slots.clone(), RUN).filter(|_| !swept.is_empty()).collect::<Vec<_>>() {
            for (q, query) in &mut swept {
                dispatch!(store.level(), simd => self.sweep(simd, &run, *q, query, batch))?;
            }
            job.check()?;
        }
        if unfiltered.is_empty() { Ok(()) } else { self.exact.scan(slots, &unfiltered, batch) }
    }
}

impl<const MANHATTAN: bool> Accumulator<'_, MANHATTAN> {
    /// Adds the query's postings in `run` to the overlaps, and moves past them.
    #[inline(always)]
    fn scatter(&mut self, run: &Range<usize>, query: &mut Query) {
        let overlaps = &mut self.overlaps[..RUN];
        for (postings, own) in &mut query.sparse {
            let (own, mut taken) = (*own, 0);
            for &Posting { slot, value } in &self.index.postings[postings.clone()] {
                if slot as usize >= run.end {
                    break;
                }
                let overlap = if MANHATTAN {
                    (value * own.signum()).min(own.abs()).max(0.0)
                } else {
                    value * own
                };
                overlaps[(slot as usize - run.start) % RUN] += overlap;
                taken += 1;
            }
            postings.start += taken;
        }
    }

    /// Tests every row of a run.
    #[inline(always)]
    fn sweep<S: Backend>(
        &mut self,
        simd: S,
        run: &Range<usize>,
        q: usize,
        query: &mut Query,
        batch: &mut Batch,
    ) -> Result {
        self.scatter(run, query);
        let (lengths, dense) = (&*self.index.lengths, &*self.index.dense);
        let mut gate = query.gate(batch.bounds[q]);
        for (slots, overlaps) in blocks(run.clone(), TILE).zip(self.overlaps.chunks_exact_mut(TILE))
        {
            let mut sums = [splat(simd, 0f32); TILE / 16];
            for at in 0..sums.len() {
                sums[at] = load(simd, &overlaps[16 * at..]);
            }
            overlaps.fill(0.0);
            for &(start, own) in &query.dense {
                let column = &dense[start + slots.start..][..TILE];
                for at in 0..sums.len() {
                    let values = load(simd, &column[16 * at..]);
                    sums[at] = if MANHATTAN {
                        sums[at] + (values * own.signum()).min(own.abs()).max(0.0)
                    } else {
                        values.mul_add(own, sums[at])
                    };
                }
            }
            let (lengths, mut passed) = (&lengths[slots.start..][..TILE], 0);
            for at in 0..sums.len() {
                sums[at] =
                    sums[at].mul_add(-2.0, load(simd, &lengths[16 * at..]) * query.share as f32);
                passed |= sums[at].simd_le(gate).to_bitmask() << (16 * at);
            }
            if passed != 0 {
                let scores = sums;
                let limits = |at: usize| {
                    query.limits(slots.start + at, scores[at / 16][at % 16], lengths[at])
                };
                batch.offer_limits(simd, q, passed & low_bits(slots.len()), limits)?;
                gate = query.gate(batch.bounds[q]);
            }
        }
        Ok(())
    }

    /// Tests the rows that share a column with the query, then as many others as it needs.
    #[inline(always)]
    fn walk<S: Backend>(
        &mut self,
        simd: S,
        slots: &Range<usize>,
        q: usize,
        mut query: Query,
        batch: &mut Batch,
    ) -> Result {
        let (index, mut touched) = (self.index, Vec::new());
        let score = |query: &Query, slot: usize, overlap: f32| {
            index.lengths[slot] * query.share as f32 - 2.0 * overlap
        };
        let next = |(postings, _): &(Range<usize>, f32)| {
            index.postings[postings.clone()].first().map(|posting| posting.slot as usize)
        };
        while let Some(first) = query.sparse.iter().filter_map(next).min() {
            let (run, done) = (first..first + RUN, touched.len());
            for (postings, _) in &query.sparse {
                for slot in index.postings[postings.clone()]
                    .iter()
                    .map(|posting| posting.slot as usize)
                    .take_while(|slot| run.contains(slot))
                {
                    if self.seen[slot / 64] >> (slot % 64) & 1 == 0 {
                        self.seen[slot / 64] |= 1 << (slot % 64);
                        touched.push(slot);
                    }
                }
            }
            self.scatter(&run, &mut query);
            for slots in touched[done..].chunks(64) {
                batch.offer_limits(simd, q, low_bits(slots.len()), |at| {
                    let (slot, overlap) =
                        (slots[at], std::mem::take(&mut self.overlaps[slots[at] - first]));
                    query.limits(slot, score(&query, slot, overlap), index.lengths[slot])
                })?;
            }
        }
        let apart =
            |slot: &usize| slots.contains(slot) && self.seen[slot / 64] >> (slot % 64) & 1 == 0;
        if let Some(distance) = index.disjoint_distance() {
            batch.settle(q)?;
            let order = &batch.search.store.order;
            batch.offer_tied(q, distance, slots.clone().filter(apart).map(|slot| order[slot]))?;
        }
        for slot in index.by_length.iter().map(|&slot| slot as usize).filter(apart) {
            let score = score(&query, slot, 0.0);
            if score > query.gate(batch.bounds[q]) {
                break;
            }
            batch.offer_limits(simd, q, 1, |_| query.limits(slot, score, index.lengths[slot]))?;
        }
        touched.iter().for_each(|slot| self.seen[slot / 64] = 0);
        Ok(())
    }
}
