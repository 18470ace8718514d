//! Dynamic time warping: the root of the least sum of squared gaps over a path that matches the
//! steps of two series in order.
//!
//! The plain algorithm fills a table, in which each cell is its own squared gap plus the least of
//! the three cells before it. Each cell waits for the last, so one pair cannot use a vector, but 16
//! rows can, one in each lane. A lane does just what the plain algorithm does.
//!
//! Given a cutoff, most rows never reach a lane. Every path matches the two first steps and the two
//! last. It matches each other step of the row to one of the query within the window, so that step
//! costs at least its gap to the query's range there, the *envelope* (Keogh's bound). The rows
//! that remain are dropped once a whole column of their tables is beyond the cutoff.

use std::ops::Range;

use super::{Block, Gathered, Routine, Scratch};
use crate::error::{Result, ensure};
use crate::simd::*;
use crate::storage::Rows;

/// Vectors of rows that go through the table together, which hides the wait for each cell.
const VECTORS: usize = 2;
const LANES: usize = 8 * VECTORS;
/// Columns of the table between comparisons with the cutoff.
const LOOK_EVERY: usize = 4;
/// Cells between checks for cancellation.
const CHECK_EVERY: usize = 1 << 20;
/// A sum below this may have lost terms to underflow.
const LEAST_SUM: f64 = 1e-280;
/// A power of two by which gaps come into range, when their squares overflow or underflow.
const RESCALE: f64 = f64::from_bits((1023 + 600) << 52);

pub struct TimeWarping {
    /// The most that the numbers of two matched steps may differ by.
    pub window: usize,
}

/// One query against a block's rows.
struct Warp<'a> {
    block: &'a Block<'a>,
    query: &'a [f64],
    rows: &'a Gathered,
    channels: usize,
    window: usize,
}

impl TimeWarping {
    #[simd]
    fn score_with<S: Backend>(
        &self,
        simd: S,
        block: &Block,
        out: &mut [f64],
        scratch: &mut Scratch,
    ) -> Result {
        let (queries, rows) = (Gathered::new(block.queries)?, Gathered::new(block.rows)?);
        let channels = block.rows.rows.dim();
        let longest = rows.iter().map(<[f64]>::len).fold(0, usize::max) / channels;
        let (mut envelope, mut remaining) = (Envelope::default(), Vec::new());
        for (q, (query, out)) in
            queries.iter().zip(out.chunks_mut(block.rows.picks.len())).enumerate()
        {
            let window = self.window.min(longest.max(query.len() / channels));
            let warp = Warp { block, query, rows: &rows, channels, window };
            // Bounds are summed in another order than paths, so the limit allows for rounding.
            let margin = 1.0 + 4.0 * f64::EPSILON * (query.len() + longest * channels + 4) as f64;
            let limit = block.cutoff(q).powi(2).max(LEAST_SUM) * margin;
            if limit < f64::INFINITY {
                envelope.set(&warp, longest);
            }
            remaining.clear();
            for (place, (row, out)) in rows.iter().zip(&mut *out).enumerate() {
                *out = if query.is_empty() && row.is_empty() { 0.0 } else { f64::INFINITY };
                let has_path = !query.is_empty()
                    && !row.is_empty()
                    && query.len().abs_diff(row.len()) <= window * channels;
                if has_path
                    && (limit == f64::INFINITY || !envelope.rules_out(simd, &warp, row, limit))
                {
                    remaining.push(place);
                }
            }
            remaining.sort_by_key(|&place| rows.get(place).len());
            for places in remaining.chunks(LANES) {
                warp.distances(simd, places, limit, out, scratch)?;
            }
            block.job.check()?;
        }
        Ok(())
    }
}

impl Warp<'_> {
    /// Writes the distances of up to [`LANES`] rows, in order of length.
    #[inline(always)]
    fn distances<S: Backend>(
        &self,
        simd: S,
        places: &[usize],
        limit: f64,
        out: &mut [f64],
        scratch: &mut Scratch,
    ) -> Result {
        let sums = self.sums(simd, places, 1.0, limit, scratch)?;
        for (&place, sum) in places.iter().zip(sums) {
            // A sum that may have underflowed or overflowed is done again, with its gaps scaled.
            let factor = match sum {
                ..LEAST_SUM if self.query != self.rows.get(place) => RESCALE,
                f64::INFINITY if limit == f64::INFINITY => 1.0 / RESCALE,
                _ => {
                    out[place] = sum.sqrt();
                    continue;
                }
            };
            out[place] =
                self.sums(simd, &[place], factor, f64::INFINITY, scratch)?[0].sqrt() / factor;
        }
        Ok(())
    }

    /// The least sums of squares of gaps times `factor`. Those beyond `limit` may be infinite.
    #[inline(never)]
    #[simd]
    fn sums<S: Backend>(
        &self,
        simd: S,
        places: &[usize],
        factor: f64,
        limit: f64,
        scratch: &mut Scratch,
    ) -> Result<[f64; LANES]> {
        let row = |lane: usize| self.rows.get(places[lane.min(places.len() - 1)]);
        let rows: [_; LANES] = std::array::from_fn(row);
        debug_assert!(rows.is_sorted_by_key(|row| row.len()), "lanes must end in order");
        let (steps, channels) = (self.query.len() / self.channels, self.channels);
        // `costs[i + 1]` is the cheapest path that ends by matching the query's step `i`.
        let costs = scratch.registers.scratch((steps + 1) * LANES)?.as_chunks_mut::<LANES>().0;
        costs.fill([f64::INFINITY; LANES]);
        costs[0] = [0.0; LANES];
        let values = scratch.rows.scratch(channels * LANES)?.as_chunks_mut::<LANES>().0;
        // The lanes before `ended` have come to the end of their rows.
        let (mut sums, mut ended, mut cells) = ([f64::INFINITY; LANES], 0, 0);
        for step in 0..rows[LANES - 1].len() / channels {
            for (channel, values) in values.iter_mut().enumerate() {
                for lane in ended..LANES {
                    values[lane] = rows[lane][step * channels + channel];
                }
            }
            let near = step.saturating_sub(self.window)..steps.min(step + self.window + 1);
            match channels {
                1 => self.column(simd, near.clone(), &values[..1], factor, costs),
                _ => self.column(simd, near.clone(), values, factor, costs),
            }
            while ended < LANES && rows[ended].len() == (step + 1) * channels {
                sums[ended] = costs[steps][ended];
                ended += 1;
            }
            let looks = step % LOOK_EVERY == LOOK_EVERY - 1 && limit < f64::INFINITY;
            if looks && within(simd, &costs[near.start + 1..=near.end], limit) >> ended == 0 {
                break;
            }
            cells += near.len() * channels;
            if cells > CHECK_EVERY {
                cells = 0;
                self.block.job.check()?;
            }
        }
        Ok(sums)
    }

    /// Advances `costs` by one step of the rows, which have these `values` in each channel.
    #[inline(always)]
    fn column<S: Backend>(
        &self,
        simd: S,
        near: Range<usize>,
        values: &[[f64; LANES]],
        factor: f64,
        costs: &mut [[f64; LANES]],
    ) {
        let mut last = [splat(simd, f64::INFINITY); VECTORS];
        let mut diagonal = last;
        for v in 0..VECTORS {
            diagonal[v] = load(simd, &costs[near.start][8 * v..]);
        }
        costs[near.start] = [f64::INFINITY; LANES];
        let steps = self.query[near.start * values.len()..].chunks_exact(values.len());
        for (costs, step) in costs[near.start + 1..=near.end].iter_mut().zip(steps) {
            for v in 0..VECTORS {
                let gap = (load(simd, &values[0][8 * v..]) - step[0]) * factor;
                let mut square = gap * gap;
                for channel in 1..values.len() {
                    let gap = (load(simd, &values[channel][8 * v..]) - step[channel]) * factor;
                    square += gap * gap;
                }
                let before = load(simd, &costs[8 * v..]);
                last[v] = square + before.min(diagonal[v]).min(last[v]);
                last[v].store_slice(&mut costs[8 * v..][..8]);
                diagonal[v] = before;
            }
        }
    }
}

/// The lanes in which some cost is at most `limit`.
#[inline(always)]
fn within<S: Backend>(simd: S, costs: &[[f64; LANES]], limit: f64) -> u64 {
    let mut lanes = 0;
    for v in 0..VECTORS {
        let mut least = splat(simd, f64::INFINITY);
        for costs in costs {
            least = least.min(load(simd, &costs[8 * v..]));
        }
        lanes |= least.simd_le(limit).to_bitmask() << (8 * v);
    }
    lanes
}

/// For each step and channel of a row, the least and greatest value that the query can match it to.
#[derive(Default)]
struct Envelope {
    lower: Vec<f64>,
    upper: Vec<f64>,
}

impl Envelope {
    /// For rows of up to `steps` steps.
    #[inline(always)]
    fn set(&mut self, warp: &Warp, steps: usize) {
        let (channels, window) = (warp.channels, warp.window);
        for (side, sign) in [(&mut self.lower, 1.0), (&mut self.upper, -1.0)] {
            side.clear();
            side.resize(window * channels, f64::INFINITY);
            side.extend(warp.query.iter().map(|value| sign * value));
            side.resize((steps + 2 * window + 1) * channels, f64::INFINITY);
            // Each place holds the least of `covered` steps from there on, which double each time.
            let mut covered = 1;
            while covered <= 2 * window {
                let more = covered.min(2 * window + 1 - covered);
                for at in 0..side.len() - more * channels {
                    side[at] = side[at].min(side[at + more * channels]);
                }
                covered += more;
            }
            side.iter_mut().for_each(|value| *value *= sign);
        }
    }

    /// Whether every path to this row costs more than `limit`.
    #[inline(always)]
    fn rules_out<S: Backend>(&self, simd: S, warp: &Warp, row: &[f64], limit: f64) -> bool {
        let (query, channels) = (warp.query, warp.channels);
        let cost = |a: &[f64], b: &[f64]| -> f64 {
            a[..channels].iter().zip(b).map(|(a, b)| (a - b) * (a - b)).sum()
        };
        let mut least = cost(query, row);
        if row.len().max(query.len()) > channels {
            least += cost(&query[query.len() - channels..], &row[row.len() - channels..]);
        }
        // The steps in between, in runs of four vectors, without the few that are left over.
        let mut at = channels;
        while least <= limit && at + 8 + channels <= row.len() {
            let mut sums = splat(simd, 0f64);
            for _ in 0..((row.len() - channels - at) / 8).min(4) {
                let values = load(simd, &row[at..]);
                let gaps = values
                    - values.max(load(simd, &self.lower[at..])).min(load(simd, &self.upper[at..]));
                sums += gaps * gaps;
                at += 8;
            }
            least += sums.reduce_sum();
        }
        least > limit
    }
}

impl Routine for TimeWarping {
    fn score(&self, level: Level, block: &Block, out: &mut [f64], scratch: &mut Scratch) -> Result {
        ensure!(
            block.queries.rows.is_sequences() && block.rows.rows.is_sequences(),
            "dtw needs sequences"
        );
        dispatch!(level, simd => self.score_with(simd, block, out, scratch))
    }

    /// Enough rows for the few that remain to fill the lanes, and few enough for fresh cutoffs.
    fn block_shape(&self, rows: &Rows) -> (usize, usize) {
        (((1 << 15) / rows.weight()).clamp(4, 64), ((1 << 17) / rows.weight()).clamp(LANES, 256))
    }
}
