//! Building an index that is larger than memory, for a job that has a folder to spill to.
//!
//! Rows are *staged* as they come: they move to disk, and nothing is built for them. At the end they
//! are joined into as few segments as memory allows, whose rows and codes are on disk too.

use super::segment::{Segment, Visible};
use super::{Records, Snapshot};
use crate::costs::{BUILD_BYTES_PER_ROW, BUILD_MEMORY_SHARE, LEAST_BUILD_BYTES, MOST_BUILT_ROWS};
use crate::error::Result;
use crate::pool::Job;

/// Staged rows move to disk once they take this many bytes.
const STAGED_BYTES: usize = 8 << 20;

impl Snapshot {
    /// The snapshot with more rows, whose ids must be the next to be issued. It cannot be searched
    /// until [`Snapshot::finished`].
    pub fn staged(&self, job: &Job, added: Records) -> Result<Self> {
        let (mut next, mut bytes) = (self.admitting(&added)?, added.size_in_bytes());
        next.segments.push(Segment::staged(added, false).into());
        // Those in memory join as soon as they are matched in size, so that they stay few.
        let mut first = next.segments.len() - 1;
        while let Some(before) = next.segments[..first].last().map(|visible| &visible.segment)
            && !before.is_mapped
            && (before.records.size_in_bytes() <= bytes || 2 * bytes >= STAGED_BYTES)
        {
            (first, bytes) = (first - 1, bytes + before.records.size_in_bytes());
        }
        let joining = next.segments.split_off(first);
        let records =
            Records::gather(job, &joining.iter().flat_map(Visible::runs).collect::<Vec<_>>())?;
        next.segments.push(Segment::staged(records, 2 * bytes >= STAGED_BYTES).into());
        Ok(next)
    }

    /// The staged rows, indexed.
    pub fn finished(&self, job: &Job) -> Result<Self> {
        let bytes: usize = self.stored().map(|records| records.rows.size_in_bytes()).sum();
        let memory = (bytes / BUILD_MEMORY_SHARE).max(LEAST_BUILD_BYTES);
        // Inverted lists are built in memory.
        let lists = self.stored().map(Records::points).filter(|points| points.is_sparse());
        let needed = self.live() * BUILD_BYTES_PER_ROW
            + lists.map(|points| points.size_in_bytes()).sum::<usize>();
        let count = needed.div_ceil(memory).max(self.live().div_ceil(MOST_BUILT_ROWS));
        let (mut next, mut rest) =
            (Self { segments: Vec::new(), ..self.clone() }, &self.segments[..]);
        while !rest.is_empty() {
            let (joining, later) =
                rest.split_at(self.segments.len().div_ceil(count).min(rest.len()));
            let mut segment = next.merged(job, joining, None)?;
            segment.is_mapped = true;
            segment.whole.prepare(job, &self.recipe, &segment.whole)?;
            next.segments.push(segment.into());
            rest = later;
        }
        Ok(next)
    }
}
