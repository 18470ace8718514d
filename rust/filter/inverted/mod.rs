//! Sparse rows by column, so that a query meets only the rows that share a column with it.
//!
//! Every supported norm is `length_q + length_r - 2 overlap`, where only shared columns add to the
//! overlap (the dot product leaves the lengths out). Overlaps are summed in `f32`. The commonest
//! columns are stored densely, where a vector operation replaces sixteen scattered ones.

mod accumulator;
mod query;
mod saved;

use std::ops::Range;

use hashbrown::HashMap;

use crate::collect::Store;
use crate::error::Result;
use crate::memory::{self, Aligned};
use crate::metric::{Geometry, Norm, Shape, magnitude};
use crate::pool::Job;
use crate::simd::math;
use crate::storage::{Buffer, Rows};

/// Slots whose overlaps are summed together.
const RUN: usize = 4096;
/// Slots that are tested together.
const TILE: usize = 64;
/// A column that more than one row in this many has is stored densely. A higher number would be
/// faster, and take more memory.
const DENSE_SHARE: usize = 12;

/// One row's entry in a column.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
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
    postings: Buffer<Posting>,
    dense: Buffer<f32>,
    lengths: Buffer<f32>,
    /// Slots by length, where the distance between rows that share nothing depends on it.
    by_length: Buffer<u32>,
}

/// The length of a dense column of `len` slots, which any tile can read whole.
fn padded(len: usize) -> usize {
    len.next_multiple_of(TILE) + TILE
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
        if let Some(saved) = &store.codes {
            return Self::load(saved, geometry, len);
        }
        let mut columns = HashMap::<u64, Column>::new();
        for run in store.order.chunks(RUN) {
            job.check()?;
            for &row in run {
                rows.for_entries(row, |column, _| {
                    columns.entry(column).or_default().postings.end += 1
                });
            }
        }
        let (mut postings, mut dense, padded) = (0, 0, padded(len));
        // In order, so that the same rows always make the same file.
        let mut in_order: Vec<_> = columns.iter_mut().collect();
        in_order.sort_unstable_by_key(|(number, _)| **number);
        for (_, column) in in_order {
            let count = std::mem::replace(&mut column.postings, postings..postings).end;
            if count * DENSE_SHARE > len {
                column.dense = Some(dense);
                dense += padded;
            } else {
                postings += count;
            }
        }
        let scale = math::normaliser(magnitude(job, store.level(), rows)?);
        let mut index = Self::empty(geometry, scale);
        let (mut postings, mut dense) = (memory::zeroed(postings)?, Aligned::zeroed(dense)?);
        let (mut lengths, mut entries) = (Aligned::zeroed(padded)?, Vec::new());
        for (slot, &row) in store.order.iter().enumerate() {
            if slot % RUN == 0 {
                job.check()?;
            }
            lengths[slot] = index.scaled(rows, row, scale, &mut entries) as f32;
            for &(column, value) in &entries {
                let column = columns.entry(column).or_default();
                if let Some(start) = column.dense {
                    dense[start + slot] = value as f32;
                } else {
                    postings[column.postings.end] =
                        Posting { slot: slot as u32, value: value as f32 };
                    column.postings.end += 1;
                }
            }
        }
        if index.disjoint_distance().is_none() {
            let mut by_length = memory::collect(0..len as u32)?;
            by_length.sort_unstable_by_key(|&slot| lengths[slot as usize].to_bits());
            index.by_length = by_length.into();
        }
        let (postings, dense, lengths) =
            (postings.into(), Buffer::new(dense), Buffer::new(lengths));
        Ok(Self { columns, postings, dense, lengths, ..index })
    }

    fn empty(geometry: &Geometry, scale: f64) -> Self {
        let (columns, postings, dense, lengths, by_length) = Default::default();
        Self { geometry: geometry.clone(), scale, columns, postings, dense, lengths, by_length }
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
}
