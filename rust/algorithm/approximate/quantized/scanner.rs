//! Takes queries through the coarse codes of partitions, and the fine codes of what is left.
//!
//! *Scores* here are squared distances or negated products, as `estimate` has them. A round's
//! survivors are only listed at first, so that their records arrive from memory during the scan.

use std::cell::Cell;
use std::hint::select_unpredictable;
use std::mem::take;

use super::query::CodedQuery;
use super::records::FineCodesRef;
use super::rounding::{BytePoints, dot};
use super::{Quantized, estimate, nibbles, signs};
use crate::algorithm::approximate::ranking::Ranking;
use crate::algorithm::approximate::stopping::Standing;
use crate::algorithm::approximate::walk::{Scanner, Visit};
use crate::collect::{Batch, Search};
use crate::error::Result;
use crate::kernel::STRIP;
use crate::memory::{self, Aligned};
use crate::metric::Norm;
use crate::simd::*;

/// Under the inner product, gaps between scores are measured in this share of the query's length
/// times that of a typical residual. For unit vectors that is about what distances are measured in.
const PRODUCT_UNIT: f32 = 0.6;
/// A query that has visited one partition in this many is likely to visit most. So from then on it
/// skips the rows that are only second copies, as it will meet their first.
const WITH_COPIES_SHARE: usize = 5;
/// A query with this many survivors does not wait for the end of its round.
const MOST_SURVIVORS: usize = 2048;
/// Visits between checks for cancellation.
const CHECK_EVERY: usize = 1024;
/// In a query's order of scanning, a partition that it has not scanned.
const NEVER: u16 = u16::MAX;

/// A row that its coarse code could not rule out.
#[derive(Clone, Copy)]
struct Survivor {
    /// The least that its score is likely to be.
    lower: f32,
    slot: u32,
    partition: u32,
}

/// What a query has met so far.
#[derive(Default)]
struct Progress {
    /// Per partition, how many it had scanned before.
    order: Vec<u16>,
    scanned: u16,
    survivors: Vec<Survivor>,
    /// The estimates of the rows that it has offered in this round.
    offered: Vec<f32>,
}

/// A scanner's memory. Allocating it takes a tenth as long as one query.
#[derive(Default)]
struct Workspace {
    rotated: Aligned<f32>,
    points: BytePoints,
    queries: Vec<CodedQuery>,
    progress: Vec<Progress>,
    /// Per query, the score of each centre.
    scores: Aligned<f32>,
}

thread_local! {
    static SPARE: Cell<Workspace> = Cell::default();
}

pub struct CodeScanner<'a> {
    codes: &'a Quantized,
    /// See [`estimate::margin`].
    margin: f32,
    /// The partitions that a query scans whole.
    with_copies: u16,
    workspace: Workspace,
}

impl Drop for CodeScanner<'_> {
    fn drop(&mut self) {
        SPARE.set(take(&mut self.workspace));
    }
}

impl<'a> CodeScanner<'a> {
    pub fn new(codes: &'a Quantized, recall: f64) -> Self {
        let with_copies = (codes.centres.len() / WITH_COPIES_SHARE) as u16;
        Self { codes, margin: estimate::margin(recall), with_copies, workspace: SPARE.take() }
    }

    #[inline(always)]
    fn is_product(&self) -> bool {
        self.codes.norm == Norm::Dot
    }

    /// The query's bound, as a score.
    #[inline(always)]
    fn bound(&self, batch: &Batch, q: usize) -> f32 {
        let bound = batch.bounds[q];
        (if self.is_product() { bound } else { bound * bound.abs() }) as f32
    }

    /// Scores as the batch wants them: distances between points, or negated products.
    #[inline(always)]
    fn norms<S: Simd>(&self, scores: f32x16<S>) -> f32x16<S> {
        if self.is_product() { scores } else { scores.max(0.0).sqrt() }
    }

    #[simd]
    fn prepare<S: Backend>(&mut self, simd: S, batch: &Batch, rankings: &mut [Ranking]) -> Result {
        let Quantized { norm, rotation, centres, penalties, .. } = self.codes;
        let Workspace { rotated, points, queries, progress, scores } = &mut self.workspace;
        let (rotated, spare) = rotated.scratch(2 * rotation.dim)?.split_at_mut(rotation.dim);
        points.clear(batch.len(), rotation.dim)?;
        queries.resize_with(batch.len(), CodedQuery::default);
        for (q, (point, query)) in batch.points().zip(&mut *queries).enumerate() {
            rotation.apply(simd, point, rotated, spare);
            points.push(simd, rotated);
            query.set(
                simd,
                (points.code(q), points.rounded[q]),
                dot(simd, rotated, rotated),
                *norm,
                centres,
            )?;
        }
        progress.resize_with(batch.len(), Progress::default);
        for Progress { order, scanned, survivors, offered } in progress {
            order.clear();
            order.resize(centres.len(), NEVER);
            *scanned = 0;
            survivors.clear();
            offered.clear();
        }
        let scores = scores.scratch(batch.len() * centres.stride())?;
        centres.score(*norm, points, 0..batch.len(), scores);
        for ((ranking, query), scores) in
            rankings.iter_mut().zip(&*queries).zip(scores.chunks_exact(centres.stride()))
        {
            let size = if *norm == Norm::Dot { query.rounded.square.sqrt() } else { 1.0 };
            ranking.reset(
                simd,
                centres.len(),
                #[inline(always)]
                |first| {
                    load(simd, &scores[first..])
                        + query.correction
                        + load(simd, &penalties[first..]) * size
                },
            );
        }
        Ok(())
    }

    #[simd]
    fn scan_with<S: Backend>(
        &mut self,
        simd: S,
        batch: &mut Batch,
        visits: &[Visit],
        upcoming: usize,
    ) -> Result {
        for (at, &visit) in visits.iter().enumerate() {
            let next = visits.get(at + 1).map_or(upcoming, |next| next.partition());
            self.scan_signs(simd, batch, visit, next);
            let listed = self.workspace.progress[visit.query()].survivors.len();
            if listed > MOST_SURVIVORS {
                self.refine_first(simd, batch, visit.query(), listed)?;
            }
            if at % CHECK_EVERY == CHECK_EVERY - 1 {
                batch.search.job.check()?;
            }
        }
        // One query's records arrive from memory while another's are read.
        let unbounded = (0..batch.len()).filter(|&q| batch.bounds[q] == f64::INFINITY);
        let promoted: Vec<_> = unbounded.map(|q| (q, self.promote(batch, q))).collect();
        promoted.into_iter().try_for_each(|(q, count)| self.refine_first(simd, batch, q, count))
    }

    /// Lists the rows of a partition that may be within the query's bound. Meanwhile it fetches the
    /// strips of the partition that comes `next`.
    #[inline(always)]
    fn scan_signs<S: Backend>(&mut self, simd: S, batch: &mut Batch, visit: Visit, next: usize) {
        let Quantized { norm, rotation, centres, lists, records, .. } = self.codes;
        let (q, partition, bound) =
            (visit.query(), visit.partition(), self.bound(batch, visit.query()));
        let (query, Progress { order, scanned, survivors, .. }) =
            (&self.workspace.queries[q], &mut self.workspace.progress[q]);
        let slots = if *scanned < self.with_copies {
            lists.slots(partition)
        } else {
            lists.first_slots(partition)
        };
        order[partition] = *scanned;
        *scanned += 1;
        batch.visited += slots.len();

        // Less the margin for errors, a row's score is `start + base - factor (step sum + offset)`.
        let score = self.workspace.scores[q * centres.stride() + partition];
        let centre = query.centres(splat(simd, score), splat(simd, centres.square(partition)));
        let (table_scale, weight, code_error) =
            (query.table_scale, estimate::weight(*norm), centre.length * signs::ERROR);
        let error = (code_error * code_error + table_scale.error * table_scale.error).sqrt();
        let start = centre.score - centre.error * self.margin;
        let (step, offset) =
            (table_scale.step * weight, (error * self.margin + table_scale.offset) * weight);

        let Search { store, eligible, .. } = batch.search;
        let (restricted, records) = (eligible.is_restricted(), records.view());
        let (lines, mut ahead) =
            (4 * signs::strip_lines(rotation.dim), lists.strips(next).as_ptr());
        memory::prefetch(lists.slots(next));
        let mut lowers = [0.0; 4 * STRIP];
        for (strips, slots) in lists.strips(partition).chunks(lines).zip(slots.chunks(4 * STRIP)) {
            let found = signs::look_up_some(
                simd,
                strips,
                slots.len().div_ceil(STRIP),
                query.tables(),
                ahead,
            );
            ahead = ahead.wrapping_add(lines);
            let mut passed = 0;
            for (at, [sums, bases, factors]) in found.into_iter().enumerate() {
                let lower = bases + start - factors * (sums * step + offset);
                lower.store_slice(&mut lowers[at * STRIP..][..STRIP]);
                passed |= lower.simd_le(bound).to_bitmask() << (at * STRIP);
            }
            for at in set_bits(passed & low_bits(slots.len())) {
                let slot = slots[at];
                if !restricted
                    || eligible
                        .first_permitted(batch.queries[q], store.order[slot as usize])
                        .is_some()
                {
                    if bound < f32::INFINITY {
                        fetch(records, batch, slot);
                    }
                    survivors.push(Survivor {
                        lower: lowers[at],
                        slot,
                        partition: partition as u32,
                    });
                }
            }
        }
    }

    /// For a query that has no bound yet, moves some promising survivors to the front: the best of
    /// each of somewhat more than `k` groups. Returns their number.
    fn promote(&mut self, batch: &Batch, q: usize) -> usize {
        let (survivors, records) =
            (&mut self.workspace.progress[q].survivors, self.codes.records.view());
        let k = batch.search.goal.k.unwrap_or(usize::MAX);
        let groups = k.saturating_add(k / 2).min(survivors.len());
        for group in 0..groups {
            let (mut best, mut least) = (group, i64::MAX);
            for at in (group..survivors.len()).step_by(groups) {
                let key = math::sort_key(survivors[at].lower.into());
                (best, least) = (select_unpredictable(key < least, at, best), least.min(key));
            }
            survivors.swap(group, best);
            fetch(records, batch, survivors[group].slot);
        }
        groups
    }

    /// Refines a query's first `count` survivors, and drops those others that its bound then rules out.
    #[simd]
    fn refine_first<S: Backend>(
        &mut self,
        simd: S,
        batch: &mut Batch,
        q: usize,
        count: usize,
    ) -> Result {
        let mut survivors = take(&mut self.workspace.progress[q].survivors);
        for some in survivors[..count].chunks(STRIP) {
            self.refine(simd, batch, q, some)?;
        }
        let (bound, mut kept) = (self.bound(batch, q), 0);
        for at in count..survivors.len() {
            survivors[kept] = survivors[at];
            kept += usize::from(survivors[at].lower <= bound);
        }
        survivors.truncate(kept);
        survivors
            .iter()
            .for_each(|survivor| fetch(self.codes.records.view(), batch, survivor.slot));
        self.workspace.progress[q].survivors = survivors;
        Ok(())
    }

    /// Offers the batch those survivors that their fine codes cannot rule out. Each has a lane.
    #[inline(always)]
    fn refine<S: Backend>(
        &mut self,
        simd: S,
        batch: &mut Batch,
        q: usize,
        survivors: &[Survivor],
    ) -> Result {
        let Quantized { norm, centres, records, .. } = self.codes;
        let (query, order) = (&self.workspace.queries[q], &self.workspace.progress[q].order);
        let (records, centre_scores) =
            (records.view(), &self.workspace.scores[q * centres.stride()..]);
        let [mut sums, mut bases, mut factors, mut scores, mut squares] = [[0f32; STRIP]; 5];
        let mut is_new = 0;
        for (at, &Survivor { slot, partition, .. }) in survivors.iter().enumerate().take(STRIP) {
            let header = records.header(slot as usize);
            // Loading does not read the records, so their partitions are not known to be in range.
            let [first, second] = header.homes.map(|home| usize::from(home).min(centres.len() - 1));
            let now = order[partition as usize];
            let was_met = (order[first] < now) | (order[second] < now.min(self.with_copies));
            is_new |= u64::from(!was_met) << at;
            sums[at] = nibbles::product(simd, records.code(slot as usize), query.halves()) as f32;
            (bases[at], factors[at]) = (header.base, header.factor);
            (scores[at], squares[at]) = (centre_scores[first], centres.square(first));
        }
        let centre = query.centres(load(simd, &scores), load(simd, &squares));
        let products =
            (load(simd, &sums) - nibbles::MIDDLE * query.rounded.sum as f32) * query.rounded.scale;
        let factors = load(simd, &factors) * estimate::weight(*norm);
        let estimates = centre.score + load(simd, &bases) - factors * products;
        // The k-th estimate is the best guess at the k-th score, so estimates serve as upper limits.
        // The bound then has an error too, which the lower limits allow for.
        let errors = factors * nibbles::ERROR * centre.length + centre.error;
        let lowers = estimates - errors * (self.margin * std::f32::consts::SQRT_2);
        let passed = lowers.simd_le(self.bound(batch, q)).to_bitmask() & is_new;
        let (lowers, uppers) = (self.norms(lowers), self.norms(estimates));
        self.workspace.progress[q].offered.extend(set_bits(passed).map(|at| estimates[at]));
        batch.offer_limits(
            simd,
            q,
            passed,
            #[inline(always)]
            |at| (survivors[at].slot as usize, lowers[at].into(), uppers[at].into()),
        )
    }
}

/// Starts to fetch what refining a slot reads.
#[inline(always)]
fn fetch(records: FineCodesRef, batch: &Batch, slot: u32) {
    records.prefetch(slot as usize);
    memory::prefetch_line(batch.search.store.order.as_ptr().wrapping_add(slot as usize));
}

impl Scanner for CodeScanner<'_> {
    fn start(&mut self, batch: &mut Batch, rankings: &mut [Ranking]) -> Result {
        dispatch!(batch.search.store.level(), simd => self.prepare(simd, batch, rankings))
    }

    fn scan(&mut self, batch: &mut Batch, visits: &[Visit], upcoming: usize) -> Result {
        dispatch!(batch.search.store.level(), simd => self.scan_with(simd, batch, visits, upcoming))
    }

    fn end_round(&mut self, batch: &mut Batch, q: usize) -> Result<Standing> {
        let listed = self.workspace.progress[q].survivors.len();
        dispatch!(batch.search.store.level(), simd => self.refine_first(simd, batch, q, listed))?;
        let kth = self.bound(batch, q);
        // The k-th row's own estimate has been through a root and a square.
        let offered = self.workspace.progress[q].offered.drain(..);
        let entered = offered.filter(|&score| score <= kth + kth.abs() * 1e-6).count();
        let unit = PRODUCT_UNIT
            * self.workspace.queries[q].rounded.square.sqrt()
            * self.codes.typical_deviation;
        Ok(Standing { kth, entered, unit: self.is_product().then_some(unit) })
    }
}
