//! A formula as registers and loops, and how it runs over a block.

use std::ops::Range;

use super::op::Each;
use crate::error::Result;
use crate::metric::{Block, Routine, Scratch};
use crate::simd::*;
use crate::storage::Rows;

/// A register holds a multiple of this many rows, or queries, side by side.
pub const LEAST_LANES: usize = 16;

/// What a value depends on, as bits.
pub const QUERY: usize = 1;
pub const ROW: usize = 2;
pub const PAIR: usize = QUERY | ROW;

/// Where a value lives.
#[derive(Clone, Copy)]
pub struct Register {
    pub(super) start: usize,
    /// Whether it holds every column, rather than the current chunk or one repeated number.
    pub(super) whole: bool,
}

impl Register {
    #[inline(always)]
    fn at(self, column: usize, lanes: usize) -> usize {
        self.start + if self.whole { column * lanes } else { 0 }
    }
}

#[derive(Clone, Copy)]
pub enum Step {
    Apply {
        each: Each,
        args: [Register; 3],
        out: Register,
    },
    /// Copies the current query's lane to all lanes.
    Spread {
        from: Register,
        out: Register,
    },
    Fold {
        each: Each,
        from: Register,
        out: Register,
    },
}

/// Steps that run chunk by chunk over `width` columns.
pub struct Pass {
    pub(super) steps: Vec<Step>,
    pub(super) width: usize,
    /// A number that vectors use, to be repeated for a whole chunk afterwards.
    pub(super) repeat: Option<Register>,
}

/// A formula, ready to run.
#[derive(Default)]
pub struct Formula {
    pub(super) constants: Vec<(Register, Vec<f64>)>,
    /// By side: the columns to load, and the passes to run.
    pub(super) inputs: [Vec<(Register, Vec<usize>)>; 4],
    pub(super) passes: [Vec<Pass>; 4],
    pub(super) result: usize,
    /// Rows side by side, and columns per pass.
    pub(super) lanes: usize,
    pub(super) chunk: usize,
    pub(super) size: usize,
}

impl Formula {
    #[simd]
    fn score_with<S: Backend>(
        &self,
        simd: S,
        block: &Block,
        out: &mut [f64],
        scratch: &mut Scratch,
    ) -> Result {
        let (queries, rows, dim) = (block.queries, block.rows, block.rows.rows.dim());
        let (registers, lanes) = (scratch.registers.scratch(self.size)?, self.lanes);
        let loaded = scratch.rows.scratch(lanes * dim)?;
        for (register, values) in &self.constants {
            let columns = if register.whole { values.len() } else { self.chunk };
            for column in 0..columns {
                registers[register.start + column * lanes..][..lanes]
                    .fill(values[column.min(values.len() - 1)]);
            }
        }
        self.run(simd, 0, 0, registers);
        for (some_queries, out) in
            queries.picks.chunks(lanes).zip(out.chunks_mut(lanes * rows.picks.len()))
        {
            queries.rows.load(some_queries, dim, loaded);
            self.transpose(QUERY, &loaded[..some_queries.len() * dim], dim, registers);
            self.run(simd, QUERY, 0, registers);
            for (number, some_rows) in rows.picks.chunks(lanes).enumerate() {
                rows.rows.load(some_rows, dim, loaded);
                self.transpose(ROW, &loaded[..some_rows.len() * dim], dim, registers);
                self.run(simd, ROW, 0, registers);
                for (query, out) in out.chunks_mut(rows.picks.len()).enumerate() {
                    self.run(simd, PAIR, query, registers);
                    let distances = &registers[self.result..][..some_rows.len()];
                    out[number * lanes..][..some_rows.len()].copy_from_slice(distances);
                }
            }
            block.job.check()?;
        }
        Ok(())
    }

    /// Puts one loaded row in each lane. Spare lanes keep what they held.
    #[inline(always)]
    fn transpose(&self, side: usize, loaded: &[f64], dim: usize, registers: &mut [f64]) {
        for (register, columns) in &self.inputs[side] {
            let out = &mut registers[register.start..][..columns.len() * self.lanes];
            for (lane, row) in loaded.chunks_exact(dim).enumerate() {
                for (at, &column) in columns.iter().enumerate() {
                    out[at * self.lanes + lane] = row[column];
                }
            }
        }
    }

    #[inline(never)]
    #[simd]
    fn run<S: Backend>(&self, simd: S, side: usize, query: usize, registers: &mut [f64]) {
        let lanes = self.lanes;
        for pass in &self.passes[side] {
            let mut columns = 0..0;
            while columns.end < pass.width {
                columns = columns.end..pass.width.min(columns.end + self.chunk);
                for step in &pass.steps {
                    step.run(simd, &columns, lanes, query, registers);
                }
            }
            if let Some(register) = pass.repeat {
                let values = &mut registers[register.start..][..self.chunk * lanes];
                for at in (lanes..values.len()).step_by(8) {
                    load(simd, &values[at - lanes..]).store_slice(&mut values[at..at + 8]);
                }
            }
        }
    }
}

impl Step {
    #[inline(always)]
    fn run<S: Backend>(
        &self,
        simd: S,
        columns: &Range<usize>,
        lanes: usize,
        query: usize,
        registers: &mut [f64],
    ) {
        let (Self::Apply { out, .. } | Self::Spread { out, .. } | Self::Fold { out, .. }) = *self;
        let (earlier, out) = registers.split_at_mut(out.at(columns.start, lanes));
        let len = columns.len() * lanes;
        let read = |register: Register| &earlier[register.at(columns.start, lanes)..][..len];
        match *self {
            Self::Apply { each, args: [a, b, c], .. } => {
                each.apply(simd, [read(a), read(b), read(c)], &mut out[..len]);
            }
            Self::Spread { from, .. } => {
                let (from, out) = (read(from), out[..len].as_chunks_mut::<LEAST_LANES>().0);
                let (mut value, mut left) = (query, lanes);
                for out in out {
                    out.fill(from[value]);
                    left -= LEAST_LANES;
                    if left == 0 {
                        (value, left) = (value + lanes, lanes);
                    }
                }
            }
            Self::Fold { each, from, .. } => {
                let from = read(from);
                for (part, out) in out[..lanes].chunks_exact_mut(LEAST_LANES).enumerate() {
                    if columns.start == 0 {
                        out.fill(each.identity());
                    }
                    let (mut low, mut high) = (load(simd, out), load(simd, &out[8..]));
                    for column in 0..columns.len() {
                        let values = &from[column * lanes + part * LEAST_LANES..][..LEAST_LANES];
                        low = each.join(low, load(simd, values));
                        high = each.join(high, load(simd, &values[8..]));
                    }
                    low.store_slice(&mut out[..8]);
                    high.store_slice(&mut out[8..]);
                }
            }
        }
    }
}

impl Routine for Formula {
    fn score(&self, level: Level, block: &Block, out: &mut [f64], scratch: &mut Scratch) -> Result {
        dispatch!(level, simd => self.score_with(simd, block, out, scratch))
    }

    fn block_shape(&self, rows: &Rows) -> (usize, usize) {
        (64, ((1 << 16) / rows.weight()).clamp(1, 512 / self.lanes) * self.lanes)
    }
}
