//! Takes queries through the coarse codes of partitions, and the fine codes of what is left.
//!
//! *Scores* here are squared distances or negated products, as `estimate` has them. In each round,
//! `screening` lists the `survivors` of the coarse codes, and `refining` offers the batch those that
//! their fine codes do not rule out either.

mod query;
mod refining;
mod screening;
mod survivors;

use std::cell::Cell;
use std::mem::take;

use query::CodedQuery;
use survivors::Survivors;

use super::rounding::{BytePoints, dot};
use super::{Quantized, estimate};
use crate::algorithm::approximate::ranking::Ranking;
use crate::algorithm::approximate::stopping::{Scores, Standing};
use crate::algorithm::approximate::walk::{Scanner, Visit};
use crate::collect::Batch;
use crate::error::Result;
use crate::memory::Aligned;
use crate::metric::Norm;
use crate::simd::*;

/// Under the inner product, gaps between scores are measured in this share of the query's length
/// times that of a typical residual. For unit vectors that is about what distances are measured in.
const PRODUCT_UNIT: f32 = 0.6;
/// The turn of a partition that a query has not scanned.
const NEVER: u16 = u16::MAX;

/// What a query has met so far.
#[derive(Default)]
struct Progress {
    /// Per partition, its *turn*: how many the query had scanned before it.
    turn_of: Vec<u16>,
    scanned: u16,
    survivors: Survivors,
    /// How many of those have been through [`CodeScanner::admit`].
    admitted: usize,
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
    /// The strips that this round reads, in order.
    itinerary: Vec<u32>,
}

thread_local! {
    static SPARE: Cell<Workspace> = Cell::default();
}

pub struct CodeScanner<'a> {
    codes: &'a Quantized,
    /// See [`estimate::margin`].
    margin: f32,
    /// The turn from which queries skip second copies, once they have come to it.
    copies_end: u16,
    workspace: Workspace,
}

impl Drop for CodeScanner<'_> {
    fn drop(&mut self) {
        SPARE.set(take(&mut self.workspace));
    }
}

impl<'a> CodeScanner<'a> {
    pub fn new(codes: &'a Quantized, recall: f64) -> Self {
        Self { codes, margin: estimate::margin(recall), copies_end: NEVER, workspace: SPARE.take() }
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
        let Quantized { norm, rotation, centres, penalties, leans, .. } = self.codes;
        let Workspace { rotated, points, queries, progress, scores, .. } = &mut self.workspace;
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
        for Progress { turn_of, scanned, survivors, admitted, offered } in progress {
            turn_of.clear();
            turn_of.resize(centres.len(), NEVER);
            (*scanned, *admitted) = (0, 0);
            survivors.clear();
            offered.clear();
        }
        let scores = scores.scratch(batch.len() * centres.stride())?;
        centres.score(*norm, points, 0..batch.len(), scores);
        for ((ranking, query), scores) in
            rankings.iter_mut().zip(&*queries).zip(scores.chunks_exact(centres.stride()))
        {
            ranking.reset(
                simd,
                centres.len(),
                #[inline(always)]
                |first| {
                    let centre = query.centres(load(simd, &scores[first..]), splat(simd, 0f32));
                    centre.score + load(simd, &penalties[first..])
                        - load(simd, &leans[first..]) * centre.length
                },
            );
        }
        Ok(())
    }
}

impl Scanner for CodeScanner<'_> {
    fn start(&mut self, batch: &mut Batch, rankings: &mut [Ranking]) -> Result {
        dispatch!(batch.search.store.level(), simd => self.prepare(simd, batch, rankings))
    }

    fn scan(&mut self, batch: &mut Batch, visits: &[Visit], upcoming: usize) -> Result {
        dispatch!(batch.search.store.level(), simd => self.screen(simd, batch, visits, upcoming))
    }

    fn end_round(&mut self, batch: &mut Batch, q: usize) -> Result<Standing> {
        dispatch!(batch.search.store.level(), simd => self.refine_all(simd, batch, q))?;
        let kth = self.bound(batch, q);
        // The k-th row's own estimate has been through a root and a square.
        let offered = self.workspace.progress[q].offered.drain(..);
        let entered = offered.filter(|&score| score <= kth + kth.abs() * 1e-6).count();
        let unit = PRODUCT_UNIT
            * self.workspace.queries[q].rounded.square.sqrt()
            * self.codes.typical_deviation;
        let scores =
            if self.is_product() { Scores::Products { unit } } else { Scores::SquaredDistances };
        Ok(Standing { kth, entered, scores })
    }
}
