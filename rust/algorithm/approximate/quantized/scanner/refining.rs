//! From a query's survivors to the batch's shortlist, by their fine codes.

use std::ops::Range;

use super::super::records::FineCodesRef;
use super::super::{Quantized, estimate, nibbles};
use super::{CodeScanner, Progress};
use crate::collect::{Batch, Search};
use crate::error::Result;
use crate::kernel::STRIP;
use crate::memory;
use crate::pool::blocks;
use crate::simd::*;

impl CodeScanner<'_> {
    /// Of a query's first `count` survivors, forbids those that it may not have and, if it has a
    /// bound, starts to fetch what refining the others reads.
    #[inline(always)]
    pub(super) fn admit(&mut self, batch: &Batch, q: usize, count: usize) {
        let Search { store, eligible, .. } = batch.search;
        let Progress { survivors, admitted, .. } = &mut self.workspace.progress[q];
        let (restricted, is_bounded) = (eligible.is_restricted(), batch.bounds[q] < f64::INFINITY);
        let records = self.codes.records.view();
        for place in (*admitted..count).take_while(|_| restricted || is_bounded) {
            let slot = survivors.slots(place..place + 1)[0] as usize;
            if restricted && eligible.first_permitted(batch.queries[q], store.order[slot]).is_none()
            {
                survivors.forbid(place);
            } else if is_bounded {
                fetch(records, batch, slot);
            }
        }
        *admitted = count;
    }

    /// Gives a bound to each query that has none, from a few more than `k` of its best survivors.
    /// One query's records arrive from memory while another's are read.
    #[inline(always)]
    pub(super) fn find_bounds<S: Backend>(&mut self, simd: S, batch: &mut Batch) -> Result {
        let (k, records) = (batch.search.goal.k.unwrap_or(usize::MAX), self.codes.records.view());
        let mut promoted = Vec::new();
        for (q, Progress { survivors, .. }) in self.workspace.progress.iter_mut().enumerate() {
            if batch.bounds[q] == f64::INFINITY && survivors.len() > 0 {
                survivors.retain(simd, 0, f32::INFINITY);
                let count = survivors.promote(simd, k.saturating_add(k / 2));
                for &slot in survivors.slots(0..count) {
                    fetch(records, batch, slot as usize);
                }
                promoted.push((q, count));
            }
        }
        for (q, count) in promoted {
            self.refine_first(simd, batch, q, count)?;
            let (bound, progress) = (self.bound(batch, q), &mut self.workspace.progress[q]);
            progress.survivors.retain(simd, count, bound);
            progress.admitted = progress.survivors.len();
            for &slot in progress.survivors.slots(0..progress.admitted) {
                fetch(records, batch, slot as usize);
            }
        }
        Ok(())
    }

    /// Refines all that is left of a query's survivors.
    #[inline(always)]
    pub(super) fn refine_all<S: Backend>(
        &mut self,
        simd: S,
        batch: &mut Batch,
        q: usize,
    ) -> Result {
        self.admit(batch, q, self.workspace.progress[q].survivors.len());
        if batch.search.eligible.is_restricted() {
            self.workspace.progress[q].survivors.retain(simd, 0, f32::INFINITY);
        }
        self.refine_first(simd, batch, q, self.workspace.progress[q].survivors.len())?;
        let Progress { survivors, admitted, .. } = &mut self.workspace.progress[q];
        survivors.clear();
        *admitted = 0;
        Ok(())
    }

    #[inline(never)]
    #[simd]
    fn refine_first<S: Backend>(
        &mut self,
        simd: S,
        batch: &mut Batch,
        q: usize,
        count: usize,
    ) -> Result {
        for places in blocks(0..count, STRIP) {
            self.refine(simd, batch, q, places)?;
        }
        Ok(())
    }

    /// Offers the batch those survivors that their fine codes cannot rule out. Each has a lane.
    #[inline(always)]
    fn refine<S: Backend>(
        &mut self,
        simd: S,
        batch: &mut Batch,
        q: usize,
        places: Range<usize>,
    ) -> Result {
        let Quantized { norm, centres, records, .. } = self.codes;
        let (query, Progress { turn_of, survivors, .. }) =
            (&self.workspace.queries[q], &self.workspace.progress[q]);
        let (slots, turns) = (survivors.slots(places.clone()), survivors.turns(places.clone()));
        let (records, centre_scores) =
            (records.view(), &self.workspace.scores[q * centres.stride()..]);
        let [mut bases, mut factors, mut scores, mut squares] = [[0f32; STRIP]; 4];
        let mut sums = [splat(simd, 0); STRIP];
        let mut is_new = 0;
        for (at, (&slot, &turn)) in slots.iter().zip(turns).enumerate().take(STRIP) {
            let header = records.header(slot as usize);
            // Loading does not read the records, so their partitions are not known to be in range.
            let [first, second] = header.homes.map(|home| usize::from(home).min(centres.len() - 1));
            // A row in two partitions counts in the one where the query met it first.
            let now = turn as u16;
            let was_met = (turn_of[first] < now) | (turn_of[second] < now.min(self.copies_end));
            is_new |= u64::from(!was_met) << at;
            sums[at] = nibbles::product(simd, records.code(slot as usize), query.halves());
            (bases[at], factors[at]) = (header.base, header.factor);
            (scores[at], squares[at]) = (centre_scores[first], centres.square(first));
        }
        let centre = query.centres(load(simd, &scores), load(simd, &squares));
        let products = (nibbles::totals(sums).to_float::<f32x16<S>>()
            - nibbles::MIDDLE * query.rounded.sum as f32)
            * query.rounded.scale;
        let factors = load(simd, &factors) * estimate::weight(*norm);
        let estimates = centre.score + load(simd, &bases) - factors * products;
        // The k-th estimate is the best guess at the k-th score, so estimates serve as upper limits.
        // The bound then has an error too, which the lower limits allow for.
        let errors = factors * nibbles::ERROR * centre.length + centre.error;
        let lowers = estimates - errors * (self.margin * std::f32::consts::SQRT_2);
        let passed = lowers.simd_le(self.bound(batch, q)).to_bitmask() & is_new;
        let (lowers, uppers) = (self.norms(lowers), self.norms(estimates));
        let Progress { offered, survivors, .. } = &mut self.workspace.progress[q];
        offered.extend(set_bits(passed).map(|at| estimates[at]));
        let slots = survivors.slots(places);
        batch.offer_limits(
            simd,
            q,
            passed,
            #[inline(always)]
            |at| (slots[at] as usize, lowers[at].into(), uppers[at].into()),
        )
    }
}

/// Starts to fetch what refining a slot reads.
#[inline(always)]
fn fetch(records: FineCodesRef, batch: &Batch, slot: usize) {
    records.prefetch(slot);
    memory::prefetch_line(batch.search.store.order.as_ptr().wrapping_add(slot));
}
