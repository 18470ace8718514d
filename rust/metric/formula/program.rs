//! A formula as registers and loops, and how it runs over a block.

use std::ops::Range;

use super::op::{Each, look_up};
use crate::error::Result;
use crate::metric::{Block, Scratch};
use crate::simd::*;

/// A register holds a multiple of this many rows, or queries, side by side.
pub const LEAST_LANES: usize = 16;

/// With registers of more values than this, one query can take long enough to delay Ctrl-C.
const LARGE: usize = 1 << 18;

/// A value's *side* is what it depends on, as bits.
pub const CONSTANT: usize = 0;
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
    /// Running sums. `out` holds every column.
    Scan {
        from: Register,
        out: Register,
    },
    /// The columns that a table lists, of a register that holds them all.
    Take {
        from: Register,
        table: usize,
        out: Register,
    },
    Lookup {
        from: Register,
        table: usize,
        out: Register,
    },
    /// For sparse rows: one side's columns that a table lists or, for `CONSTANT`, the table itself.
    Load {
        side: usize,
        table: usize,
        out: Register,
    },
}

/// Steps that run chunk by chunk over `width` columns.
#[derive(Default)]
pub struct Pass {
    pub(super) steps: Vec<Step>,
    pub(super) width: usize,
    /// A number that vectors use, to be repeated for a whole chunk afterwards.
    pub(super) repeat: Option<Register>,
    /// The result of a fold over every column of the rows, whose terms are equal wherever both rows
    /// are zero.
    pub(super) uniform_fold: Option<Register>,
}

/// The registers and passes of a formula.
#[derive(Default)]
pub struct Program {
    pub(super) tables: Vec<Vec<f64>>,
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

impl Program {
    #[simd]
    pub(super) fn score<S: Backend>(
        &self,
        simd: S,
        block: &Block,
        out: &mut [f64],
        scratch: &mut Scratch,
    ) -> Result {
        let (queries, rows, dim) = (block.queries, block.rows, block.rows.rows.dim());
        let (registers, lanes) = (scratch.registers.scratch(self.size)?, self.lanes);
        let loaded = scratch.rows.scratch(lanes * dim)?;
        self.set_constants(simd, registers);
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
                    if self.size > LARGE {
                        block.job.check()?;
                    }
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
        for pass in &self.passes[side] {
            let mut columns = 0..0;
            while columns.end < pass.width {
                columns = columns.end..pass.width.min(columns.end + self.chunk);
                for step in &pass.steps {
                    step.run(simd, self, &columns, query, registers);
                }
            }
            self.repeat(simd, pass, registers);
        }
    }

    /// Fills the registers that depend on neither side.
    #[inline(always)]
    pub(super) fn set_constants<S: Backend>(&self, simd: S, registers: &mut [f64]) {
        for (register, values) in &self.constants {
            let columns = if register.whole { values.len() } else { self.chunk };
            for column in 0..columns {
                registers[register.start + column * self.lanes..][..self.lanes]
                    .fill(values[column.min(values.len() - 1)]);
            }
        }
        self.run(simd, CONSTANT, 0, registers);
    }

    /// Repeats the number that a pass has computed for a whole chunk, if vectors use it.
    #[inline(always)]
    pub(super) fn repeat<S: Backend>(&self, simd: S, pass: &Pass, registers: &mut [f64]) {
        if let Some(register) = pass.repeat {
            let values = &mut registers[register.start..][..self.chunk * self.lanes];
            for at in (self.lanes..values.len()).step_by(8) {
                load(simd, &values[at - self.lanes..]).store_slice(&mut values[at..at + 8]);
            }
        }
    }
}

impl Step {
    #[inline(always)]
    pub(super) fn run<S: Backend>(
        &self,
        simd: S,
        program: &Program,
        columns: &Range<usize>,
        query: usize,
        registers: &mut [f64],
    ) {
        let (Self::Apply { out, .. }
        | Self::Spread { out, .. }
        | Self::Fold { out, .. }
        | Self::Scan { out, .. }
        | Self::Take { out, .. }
        | Self::Lookup { out, .. }
        | Self::Load { out, .. }) = *self;
        let lanes = program.lanes;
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
            Self::Scan { from, .. } => {
                let from = read(from);
                for lane in (0..lanes).step_by(8) {
                    // The sums so far end the previous column. Adding to -0 changes no number.
                    let mut sums = match columns.start {
                        0 => splat(simd, -0f64),
                        _ => load(simd, &earlier[earlier.len() - lanes + lane..]),
                    };
                    for at in (lane..len).step_by(lanes) {
                        sums += load(simd, &from[at..]);
                        sums.store_slice(&mut out[at..at + 8]);
                    }
                }
            }
            Self::Take { from, table, .. } => {
                let taken = &program.tables[table][columns.clone()];
                for (out, &column) in out.chunks_exact_mut(lanes).zip(taken) {
                    out.copy_from_slice(&earlier[from.at(column as usize, lanes)..][..lanes]);
                }
            }
            Self::Lookup { from, table, .. } => {
                look_up(&program.tables[table], read(from), &mut out[..len]);
            }
            Self::Load { .. } => unreachable!("`score_sparse` does its own loads"),
        }
    }
}
