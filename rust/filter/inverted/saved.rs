//! Inverted lists as the arrays of a file.

use super::{Column, Inverted, Posting, padded};
use crate::error::{Result, intact};
use crate::metric::Geometry;
use crate::storage::{Archive, Buffer};

/// Stands for a column that is not stored densely.
const SPARSE: i64 = -1;

impl Inverted {
    pub(super) fn save_lists(&self, archive: &mut Archive) {
        // Each column is its number, where its postings start and end, and where its values start.
        let entry = |(&number, Column { postings, dense }): (&u64, &Column)| {
            [
                number as i64,
                postings.start as i64,
                postings.end as i64,
                dense.map_or(SPARSE, |at| at as i64),
            ]
        };
        let mut columns: Vec<_> = self.columns.iter().map(entry).collect();
        columns.sort_unstable();
        archive.put("columns", columns.into_flattened());
        archive.put_number("scale", self.scale);
        archive.put("postings", self.postings.clone().cast::<u32>());
        archive.put("dense", self.dense.clone());
        archive.put("lengths", self.lengths.clone());
        archive.put("by_length", self.by_length.clone());
    }

    /// The lists of `len` slots.
    pub(super) fn load(archive: &Archive, geometry: &Geometry, len: usize) -> Result<Self> {
        let mut index = Self::empty(geometry, archive.number("scale")?);
        let postings: Buffer<Posting> = archive.get::<u32>("postings")?.cast();
        let (dense, columns) =
            (archive.get::<f32>("dense")?.aligned()?, archive.get::<i64>("columns")?);
        for &[number, start, end, at] in columns.as_chunks().0 {
            let column = Column {
                postings: start as usize..end as usize,
                dense: (at != SPARSE).then_some(at as usize),
            };
            let listed = postings.get(column.postings.clone()).is_some_and(|list| {
                list.is_sorted_by(|a, b| a.slot < b.slot)
                    && list.last().is_none_or(|last| (last.slot as usize) < len)
            });
            let stored =
                column.dense.is_none_or(|at| at.saturating_add(padded(len)) <= dense.len());
            intact!(listed && stored, "its inverted lists do not fit its rows");
            index.columns.insert(number as u64, column);
        }
        let by_length = archive
            .sized::<u32>("by_length", if index.disjoint_distance().is_some() { 0 } else { len })?;
        intact!(
            by_length.iter().all(|&slot| (slot as usize) < len),
            "its lengths are out of order"
        );
        let lengths = archive.sized("lengths", padded(len))?;
        Ok(Self { postings, dense, lengths, by_length, ..index })
    }
}
