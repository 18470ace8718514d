//! A round's pass over the coarse codes. The plain loop is this:
//!
//! ```text
//! for each visit, for each row of its partition:
//!     if the estimate from the row's signs, less a margin, is within the query's bound:
//!         refine the row
//! ```
//!
//! Reading the codes from memory takes about as long as the arithmetic, so neither may wait:
//!
//! 1. **An itinerary.** The round's strips are listed first, and each is fetched a fixed number of
//!    strips ahead, however small the partitions are.
//! 2. **A lag.** Turning a strip's sums into scores is a long chain of steps. It is done while a later
//!    strip is looked up.
//! 3. **No branch on a row.** Survivors are appended as whole vectors, and are not looked at until
//!    the next visit has been made.
//! 4. **Refining later.** Their fine codes are then fetched, and read when the round ends.

use std::mem::take;

use super::super::{Quantized, estimate, signs};
use super::survivors::Lanes;
use super::{CodeScanner, Progress};
use crate::algorithm::approximate::walk::Visit;
use crate::collect::Batch;
use crate::error::Result;
use crate::kernel::STRIP;
use crate::memory;
use crate::simd::*;

/// A query that has visited one partition in this many is likely to visit most. So from then on it
/// skips the rows that are only second copies, as it will meet their first.
const WITH_COPIES_SHARE: usize = 5;
/// In a long round, a query refines its survivors after this many partitions, while their records are
/// still in the cache.
const REFINE_EVERY: u16 = 32;
/// How many strips ahead of the scan memory is fetched, and how many behind it their sums are used.
const LOOKAHEAD: usize = 12;
const LAG: usize = 2;
/// Visits between checks for cancellation.
const CHECK_EVERY: usize = 1024;

impl CodeScanner<'_> {
    /// Makes a round's visits. The next round may begin with the partition `upcoming`.
    #[simd]
    pub(super) fn screen<S: Backend>(
        &mut self,
        simd: S,
        batch: &mut Batch,
        visits: &[Visit],
        upcoming: usize,
    ) -> Result {
        // All queries that are still walking have scanned as many partitions.
        let scanned = self.workspace.progress[visits[0].query()].scanned;
        let with_copies = usize::from(scanned) < self.codes.centres.len() / WITH_COPIES_SHARE;
        if !with_copies {
            self.copies_end = self.copies_end.min(scanned);
        }
        let (lists, mut itinerary) = (&self.codes.lists, take(&mut self.workspace.itinerary));
        itinerary.clear();
        for partition in visits.iter().map(|visit| visit.partition()).chain([upcoming]) {
            let (first, rows) = lists.extent(partition, with_copies);
            // Whole vectors, so that few branches depend on the size.
            let (strips, len) = (rows.div_ceil(STRIP), itinerary.len());
            for at in (first..first + strips).step_by(STRIP) {
                itinerary
                    .extend((u32x16::from_fn(simd, |lane| lane as u32) + at as u32).to_array());
            }
            itinerary.truncate(len + strips);
        }
        itinerary.resize(itinerary.len() + LOOKAHEAD, itinerary.last().copied().unwrap_or(0));
        let mut ahead = &itinerary[LOOKAHEAD..];
        // The last visit's query, and the survivors that it then had.
        let mut last = (visits[0].query(), 0);
        for (at, &visit) in visits.iter().enumerate() {
            let q = visit.query();
            self.scan_signs(simd, batch, visit, with_copies, &mut ahead)?;
            self.admit(batch, last.0, last.1);
            if self.workspace.progress[q].scanned.is_multiple_of(REFINE_EVERY) {
                self.refine_all(simd, batch, q)?;
            }
            last = (q, self.workspace.progress[q].survivors.len());
            if at % CHECK_EVERY == CHECK_EVERY - 1 {
                batch.search.job.check()?;
            }
        }
        self.admit(batch, last.0, last.1);
        self.workspace.itinerary = itinerary;
        self.find_bounds(simd, batch)
    }

    /// Lists the rows of a partition that may be within the query's bound. For each strip that it
    /// reads, it takes one off `ahead` and fetches it.
    #[inline(always)]
    fn scan_signs<S: Backend>(
        &mut self,
        simd: S,
        batch: &mut Batch,
        visit: Visit,
        with_copies: bool,
        ahead: &mut &[u32],
    ) -> Result {
        let Quantized { norm, centres, lists, .. } = self.codes;
        let (q, partition, bound) =
            (visit.query(), visit.partition(), self.bound(batch, visit.query()));
        let (query, Progress { turn_of, scanned, survivors, .. }) =
            (&self.workspace.queries[q], &mut self.workspace.progress[q]);
        let (first, rows) = lists.extent(partition, with_copies);
        let turns = u32x16::splat(simd, (*scanned).into());
        turn_of[partition] = *scanned;
        *scanned += 1;
        batch.visited += rows;

        // Less the margin for errors, a row's score is `start + base - factor (step sum + offset)`.
        let score = self.workspace.scores[q * centres.stride() + partition];
        let centre = query.centres(splat(simd, score), splat(simd, centres.square(partition)));
        let (table_scale, weight, code_error) =
            (query.table_scale, estimate::weight(*norm), centre.length * signs::ERROR);
        let error = (code_error * code_error + table_scale.error * table_scale.error).sqrt();
        let start = centre.score - centre.error * self.margin;
        let (step, offset) =
            (table_scale.step * weight, (error * self.margin + table_scale.offset) * weight);

        let ((lines, slots), tables) = (lists.strips(), query.tables());
        let (per_strip, mut survivors) = (tables.len() + 1, survivors.appender(rows)?);
        let fetched;
        (fetched, *ahead) = ahead.split_at(rows.div_ceil(STRIP));
        let (strips, own_slots) = (&lines[first * per_strip..], &slots[first..][..fetched.len()]);
        let strip = |at: usize| &strips[at * per_strip..][..per_strip];
        let mut pending = [[[0; 32]; 2]; LAG];
        for at in 0..fetched.len() + LAG {
            if let Some(done) = at.checked_sub(LAG) {
                let [sums, bases, factors] = signs::totals(simd, strip(done), &pending[at % LAG]);
                let lowers = bases + start - factors * (sums * step + offset);
                let slots = u32x16::from_slice(simd, &own_slots[done]);
                survivors.push(Lanes { lowers, slots, turns }, rows - done * STRIP, bound);
            }
            if let Some(&next) = fetched.get(at) {
                memory::prefetch_line(slots.as_ptr().wrapping_add(next as usize));
                let next = lines.as_ptr().wrapping_add(next as usize * per_strip);
                pending[at % LAG] = signs::look_up(simd, strip(at), tables, next);
            }
        }
        Ok(())
    }
}
