//! Packed bits, one row per lane, so that population counts need no horizontal sums.

use std::ops::Range;

use super::sieve::Sieve;
use super::{Filter, Pass, STRIP, slots_per_task};
use crate::collect::{Batch, Search, Store};
use crate::error::Result;
use crate::kernel::{BitMismatch, BitOverlap, Strips, tile};
use crate::memory::Aligned;
use crate::metric::{Block, Counts, Norm};
use crate::pool::{Job, blocks};
use crate::simd::*;
use crate::storage::{Archive, Buffer, Draft};

/// Slots whose counts go through a formula together.
const RUN: usize = 256;

/// The filter for Hamming distances between packed rows, and for formulas over their bit counts.
pub struct Bits {
    codes: Strips<i32>,
    /// For formulas, how many bits each slot sets.
    set: Buffer<f64>,
}

/// Calls `visit` with each word of a packed row and its number. The last is filled up with zeros.
#[inline(always)]
fn for_words(row: &[u8], mut visit: impl FnMut(usize, i32)) {
    let (whole, rest) = row.as_chunks();
    whole.iter().enumerate().for_each(|(at, &word)| visit(at, i32::from_le_bytes(word)));
    if !rest.is_empty() {
        visit(whole.len(), rest.iter().rfold(0, |word, &byte| word << 8 | i32::from(byte)));
    }
}

impl Bits {
    pub fn serves(store: &Store) -> bool {
        let hamming = store.geometry().is_some_and(|geometry| geometry.norm == Norm::Mismatch);
        store.rows.is_bits() && (hamming || store.metric.routine.counts().is_some())
    }

    pub fn build(job: &Job, store: &Store) -> Result<Self> {
        let (len, words) = (store.order.len(), store.rows.dim().div_ceil(32));
        // A formula's tiles always take four strips.
        let padded = len.next_multiple_of(4 * STRIP);
        let counted = if store.metric.routine.counts().is_some() { len } else { 0 };
        if let Some(saved) = &store.codes {
            let codes = Strips::load(saved, "bits", padded, words)?;
            return Ok(Self { codes, set: saved.sized("counts", counted)? });
        }
        let mut codes = Strips::kept(job, padded, words)?;
        let run = slots_per_task(words);
        job.for_each(store.order.chunks(run).zip(codes.runs_mut(run)), |(rows, codes)| {
            for (rows, strip) in rows.chunks(STRIP).zip(codes.chunks_exact_mut(STRIP * words)) {
                let strip = strip.as_chunks_mut::<STRIP>().0;
                for (lane, &row) in rows.iter().enumerate() {
                    for_words(store.rows.bytes(row), |at, word| strip[at][lane] = word);
                }
            }
            Ok(())
        })?;
        let mut set = Draft::zeroed(job, counted)?;
        job.for_each(set.chunks_mut(run).zip(store.order.chunks(run)), |(set, rows)| {
            dispatch!(store.level(), _simd => for (set, &row) in set.iter_mut().zip(rows) {
                *set = Counts::bits_set(&store.rows, row);
            });
            Ok(())
        })?;
        Ok(Self { codes, set: set.into() })
    }
}

impl Filter for Bits {
    fn save(&self, archive: &mut Archive) {
        self.codes.save(archive, "bits");
        archive.put("counts", self.set.clone());
    }

    fn name(&self) -> &'static str {
        "bits"
    }

    fn begin<'a>(&'a self, batch: &Batch) -> Result<Box<dyn Pass + 'a>> {
        let Search { store, queries, .. } = batch.search;
        let mut codes = Vec::with_capacity(batch.len() * self.codes.words());
        for &query in &batch.queries {
            for_words(queries.bytes(query), |_, word| codes.push(word));
        }
        let unit = store.geometry().map_or(1.0, |geometry| geometry.unit);
        let sieve = BitSieve { rows: self, codes, unit };
        Ok(match store.geometry() {
            Some(_) => Box::new(sieve),
            None => Box::new(CountPass {
                sieve,
                counts: Aligned::zeroed(4 * RUN)?,
                registers: Aligned::default(),
            }),
        })
    }

    fn cost(&self, _: &Store) -> f64 {
        self.codes.words() as f64 / 20.0 + if self.set.is_empty() { 0.05 } else { 2.0 }
    }
}

/// Hamming distances. A sum is the exact count of unequal bits, so both limits are the distance.
struct BitSieve<'a> {
    rows: &'a Bits,
    codes: Vec<i32>,
    /// Bits per unit of distance. The store has no space, so limits are the distances themselves.
    unit: f64,
}

impl Sieve for BitSieve<'_> {
    type Kernel = BitMismatch;
    type Score = i32;
    type Factors = ();

    #[inline(always)]
    fn kernel(&self) -> BitMismatch {
        BitMismatch
    }

    #[inline(always)]
    fn strips(&self) -> &Strips<i32> {
        &self.rows.codes
    }

    #[inline(always)]
    fn query(&self, q: usize) -> (&[i32], i32) {
        let words = self.rows.codes.words();
        (&self.codes[q * words..][..words], 0)
    }

    #[inline(always)]
    fn threshold(&self, _: usize, bound: f64) -> ((), i32) {
        // The margin keeps a bound of exactly `n` bits from being rounded down to `n - 1`.
        ((), (bound * self.unit + 0.01) as i32)
    }

    #[inline(always)]
    fn scores<S: Backend>(&self, sums: i32x16<S>, _: usize, (): &()) -> i32x16<S> {
        sums
    }

    #[inline(always)]
    fn limits<S: Backend>(&self, _: S, sum: i32, _: usize, _: usize) -> (f64, f64) {
        let distance = f64::from(sum) / self.unit;
        (distance, distance)
    }
}

/// Counts shared bits on the tile, and hands them to the metric's formula.
struct CountPass<'a> {
    sieve: BitSieve<'a>,
    counts: Aligned<f64>,
    registers: Aligned<f64>,
}

impl CountPass<'_> {
    /// Writes to `counts` the bits that each of `Q` queries shares with each of a run of slots.
    #[inline(always)]
    fn count<S: Backend, const Q: usize, const R: usize>(
        &mut self,
        simd: S,
        slots: &Range<usize>,
        queries: &[u32],
    ) {
        let codes = std::array::from_fn(|place| self.sieve.query(queries[place] as usize).0);
        for (at, slot) in slots.clone().enumerate().step_by(R * STRIP) {
            let sums = tile::<S, _, Q, R>(
                simd,
                BitOverlap,
                self.sieve.strips().from(slot),
                &codes,
                &[0; Q],
            );
            for place in 0..Q {
                for strip in 0..R {
                    let out = &mut self.counts[place * RUN + at + strip * STRIP..][..STRIP];
                    out.iter_mut()
                        .zip(*sums[place][strip])
                        .for_each(|(out, sum)| *out = sum.into());
                }
            }
        }
    }

    #[simd]
    fn scan_with<S: Backend>(
        &mut self,
        simd: S,
        formula: &Counts,
        slots: Range<usize>,
        active: &[u32],
        batch: &mut Batch,
    ) -> Result {
        let Search { job, store, queries: all_queries, .. } = batch.search;
        formula.registers(&mut self.registers, RUN)?;
        for slots in blocks(slots, RUN) {
            let (rows, set) = (&store.order[slots.clone()], &self.sieve.rows.set[slots.clone()]);
            let (fours, rest) = active.as_chunks::<4>();
            for queries in fours.iter().map(|four| &four[..]).chain(rest.chunks(1)) {
                match (queries.len(), S::WIDE && slots.start % (4 * STRIP) == 0) {
                    (4, true) => self.count::<S, 4, 4>(simd, &slots, queries),
                    (4, false) => self.count::<S, 4, 1>(simd, &slots, queries),
                    _ => self.count::<S, 1, 1>(simd, &slots, queries),
                }
                for (&q, counts) in queries.iter().zip(self.counts.chunks_mut(RUN)) {
                    let (query, distances) =
                        ([batch.queries[q as usize]], &mut counts[..rows.len()]);
                    formula.evaluate(
                        simd,
                        distances,
                        Counts::bits_set(all_queries, query[0]),
                        set,
                        &mut self.registers,
                    );
                    store.metric.check_distances(
                        &Block::new(job, (all_queries, &query), (&store.rows, rows)),
                        distances,
                    )?;
                    batch.offer_distances(simd, q as usize, rows, distances)?;
                }
            }
            if slots.start % (16 * RUN) == 0 {
                job.check()?;
            }
        }
        Ok(())
    }
}

impl Pass for CountPass<'_> {
    fn scan(&mut self, slots: Range<usize>, active: &[u32], batch: &mut Batch) -> Result {
        let store = batch.search.store;
        let formula =
            store.metric.routine.counts().expect("a bit metric without geometry is a formula");
        dispatch!(store.level(), simd => self.scan_with(simd, formula, slots, active, batch))
    }
}
