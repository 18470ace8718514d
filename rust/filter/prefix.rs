//! A shorter first pass for wide rows that lie near a subspace.
//!
//! A point's *head* is its leading principal components, and the length of the rest as one more
//! column. No two heads are further apart than their points, so the byte filter on heads discards
//! most rows from a fraction of the bytes. Heads give no upper limit, so a row that passes gets its
//! limits from its full code. Those are kept a second time, row by row, to be read singly.

use std::ops::Range;
use std::sync::Arc;

use super::basis::Basis;
use super::dots::DotSieve;
use super::sieve::{Sieve, sift};
use super::{Dots, Filter, Pass};
use crate::collect::{Batch, Store};
use crate::error::Result;
use crate::kernel::{Kernel, STRIP, Strips, with_byte_dot};
use crate::memory::{self, Aligned};
use crate::metric::Norm;
use crate::pool::{Job, blocks};
use crate::simd::*;
use crate::storage::sample;

/// Rows that the components are found from.
const SAMPLE: usize = 1536;
/// Cycles that one survivor takes, in the full codes.
const SURVIVOR_CYCLES: f64 = 120.0;
/// Survivors over a whole scan, per survivor at its final bound.
const EARLY_SURVIVORS: f64 = 2.5;
/// The share of the full filter's time that survivors may take. The heads take most of the rest.
const SURVIVOR_BUDGET: f64 = 0.6;
/// Slots in which most rows may pass, while a query's bound is loose. With more, a query whose
/// cluster comes late stays on the prefix, but one that the prefix cannot serve gives it up later.
const WARM_UP: usize = 2048;
/// This many queries between them need most rows' full codes, which are then best fetched in order.
const MANY_QUERIES: usize = 128;
/// Slots whose full codes are fetched together.
const FETCHED_SLOTS: usize = 128;

/// The k whose bounds show whether a prefix pays.
pub const PROBED_K: usize = 10;

pub struct Prefix {
    basis: Basis,
    heads: Dots,
    full: Arc<Dots>,
    /// The full codes, slot by slot, each padded to whole vectors.
    codes: Aligned<i32>,
    /// The largest k for which it should pay.
    pub most_k: usize,
}

impl Prefix {
    /// Columns of the prefix for points of `dim`, if they are wide enough for one.
    pub fn size_for(dim: usize) -> Option<usize> {
        (256..=8192).contains(&dim).then(|| (dim / 7).next_multiple_of(32).min(256))
    }

    /// Builds the prefix if it would pay for `probes`: stored rows, each with its final bound.
    pub fn build(
        job: &Job,
        store: &Store,
        full: &Arc<Dots>,
        size: usize,
        probes: &[(u32, f64)],
    ) -> Result<Option<Self>> {
        let (space, level, len) = (store.fitted_space(), store.level(), store.order.len());
        let embed = |picks: &[u32]| {
            let mut points = memory::zeroed(picks.len() * space.width())?;
            dispatch!(level, simd => space.embed(simd, &store.rows, picks, &mut points));
            Result::<_>::Ok(points)
        };
        let points =
            embed(&sample(len, SAMPLE).iter().map(|&slot| store.order[slot]).collect::<Vec<_>>())?;
        let basis = Basis::fit(job, level, &points, space.width(), size)?;
        let heads_of = |points: &[f64]| {
            let mut heads = Vec::new();
            dispatch!(level, simd => basis.project(simd, points, |head, _| heads.push(head.to_vec()))).map(|()| heads)
        };
        let (rows, queries) = (
            heads_of(&points)?,
            heads_of(&embed(&probes.iter().map(|probe| probe.0).collect::<Vec<_>>())?)?,
        );
        let survivors = queries.iter().zip(probes).map(|(query, (_, bound))| {
            let square =
                |row: &[f64]| row.iter().zip(query).map(|(a, b)| (a - b) * (a - b)).sum::<f64>();
            rows.iter().filter(|row| square(row) <= bound * bound).count()
        });
        let share = survivors.sum::<usize>() as f64 / (rows.len() * queries.len()) as f64;
        // Survivors grow about as the root of k.
        let headroom =
            SURVIVOR_BUDGET * full.cost(store) / (share * EARLY_SURVIVORS * SURVIVOR_CYCLES);
        let most_k = (PROBED_K as f64 * headroom * headroom) as usize;
        if most_k < PROBED_K {
            return Ok(None);
        }

        let heads = Dots::encode(
            job,
            &store.order,
            size,
            Norm::L2,
            full.precision,
            |rows, writer| {
                // Whole strips, and whole tiles of the product.
                for (number, picks) in rows.chunks(3 * STRIP).enumerate() {
                    let (points, mut slot) = (embed(picks)?, number * 3 * STRIP);
                    dispatch!(level, simd => basis.project(simd, &points, #[inline(always)] |head, error| {
                        writer.put(simd, slot, head, error);
                        slot += 1;
                    }))?;
                }
                Ok(())
            },
        )?;
        let (words, stride) = (full.codes.words(), full.codes.words().next_multiple_of(STRIP));
        let mut codes = Aligned::zeroed(len * stride)?;
        job.for_each(blocks(0..len, 256).zip(codes.chunks_mut(256 * stride)), |(slots, codes)| {
            for (slot, code) in slots.zip(codes.chunks_exact_mut(stride)) {
                let lane =
                    full.codes.from(slot / STRIP * STRIP)[slot % STRIP..].iter().step_by(STRIP);
                code[..words].iter_mut().zip(lane).for_each(|(word, &value)| *word = value);
            }
            Ok(())
        })?;
        Ok(Some(Self { basis, heads, full: full.clone(), codes, most_k }))
    }
}

impl Filter for Prefix {
    fn name(&self) -> &'static str {
        "prefix"
    }

    fn begin<'a>(&'a self, batch: &Batch) -> Result<Box<dyn Pass + 'a>> {
        let level = batch.search.store.level();
        let mut heads = self.heads.room_for(level, batch.len())?;
        dispatch!(level, simd => self.basis.project(simd, batch.all_points(), #[inline(always)] |head, error| {
            heads.push(simd, head, error);
        }))?;
        let full = self.full.codes_of(batch)?;
        Ok(with_byte_dot!(level, kernel => Box::new(PrefixPass(PrefixSieve {
            codes: &self.codes,
            heads: DotSieve::new(kernel, &self.heads, heads),
            full: DotSieve::new(kernel, &self.full, full),
        }))))
    }

    fn cost(&self, store: &Store) -> f64 {
        2.0 * self.heads.cost(store)
    }

    fn warm_up(&self) -> usize {
        WARM_UP
    }
}

struct PrefixSieve<'a, K> {
    codes: &'a [i32],
    heads: DotSieve<'a, K>,
    full: DotSieve<'a, K>,
}

struct PrefixPass<'a, K>(PrefixSieve<'a, K>);

impl<K: Kernel<Word = i32>> Pass for PrefixPass<'_, K> {
    fn scan(&mut self, slots: Range<usize>, active: &[u32], batch: &mut Batch) -> Result {
        let (many, stride) = (active.len() >= MANY_QUERIES, self.0.full.queries.padded(0).len());
        for run in blocks(slots.clone(), if many { FETCHED_SLOTS } else { slots.len().max(1) }) {
            if many {
                self.0.codes[run.start * stride..run.end * stride]
                    .chunks(stride)
                    .for_each(memory::prefetch);
                batch.search.job.check()?;
            }
            sift(&self.0, run, 0, active, batch)?;
        }
        Ok(())
    }
}

impl<K: Kernel<Word = i32>> Sieve for PrefixSieve<'_, K> {
    type Kernel = K;
    type Score = f32;
    type Factors = (f32, f32);

    #[inline(always)]
    fn kernel(&self) -> K {
        self.heads.kernel()
    }

    #[inline(always)]
    fn strips(&self) -> &Strips<i32> {
        self.heads.strips()
    }

    #[inline(always)]
    fn query(&self, q: usize) -> (&[i32], i32) {
        self.heads.query(q)
    }

    #[inline(always)]
    fn threshold(&self, q: usize, bound: f64) -> ((f32, f32), f32) {
        self.heads.threshold(q, bound)
    }

    #[inline(always)]
    fn scores<S: Backend>(&self, sums: i32x16<S>, slot: usize, factors: &(f32, f32)) -> f32x16<S> {
        self.heads.scores(sums, slot, factors)
    }

    #[inline(always)]
    fn limits<S: Backend>(&self, simd: S, _: i32, slot: usize, q: usize) -> (f64, f64) {
        let query = self.full.queries.padded(q);
        let row = &self.codes[slot * query.len()..][..query.len()];
        // Two sums take turns, so that a step need not wait for the one before it.
        let mut sums = [splat(simd, 0); 2];
        for (row, query) in row.chunks_exact(STRIP).zip(query.chunks_exact(STRIP)) {
            sums = [sums[1], self.kernel().step(sums[0], load(simd, row), load(simd, query))];
        }
        self.full.limits(
            simd,
            (sums[0] + sums[1]).reduce_sum().wrapping_add(self.full.query(q).1),
            slot,
            q,
        )
    }
}
