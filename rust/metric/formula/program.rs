//! Planning a formula's registers and loops, and running it over a block.

use std::ops::Range;

use super::op::Each;
use super::{Node, Op, validate};
use crate::error::{Result, ensure};
use crate::metric::{Block, Routine, Scratch};

use crate::rows::Rows;
use crate::simd::*;

/// A register holds a multiple of this many rows, or queries, side by side.
const LEAST_LANES: usize = 16;
/// Columns per pass. More hide the dispatch; fewer keep the registers in the L1 cache.
const CHUNK: usize = 16;

/// What a value depends on, as bits.
const QUERY: usize = 1;
const ROW: usize = 2;
const PAIR: usize = QUERY | ROW;

/// Where a value lives.
#[derive(Clone, Copy)]
struct Register {
    start: usize,
    /// Whether it holds every column, rather than the current chunk or one repeated number.
    whole: bool,
}

impl Register {
    #[inline(always)]
    fn at(self, column: usize, lanes: usize) -> usize {
        self.start + if self.whole { column * lanes } else { 0 }
    }
}

#[derive(Clone, Copy)]
enum Step {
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
struct Pass {
    steps: Vec<Step>,
    width: usize,
    /// A number that vectors use, to be repeated for a whole chunk afterwards.
    repeat: Option<Register>,
}

#[derive(Clone, Copy)]
struct Value {
    side: usize,
    width: usize,
    register: Register,
    /// How a vector that depends on the pair is computed, from which other values.
    streamed: Option<(Step, [usize; 3])>,
    /// The pass that computes a number.
    pass: Option<usize>,
}

/// A formula, ready to run.
#[derive(Default)]
pub struct Formula {
    constants: Vec<(Register, Vec<f64>)>,
    /// By side: the columns to load, and the passes to run.
    inputs: [Vec<(Register, Vec<usize>)>; 4],
    passes: [Vec<Pass>; 4],
    result: usize,
    /// Rows side by side, and columns per pass.
    lanes: usize,
    chunk: usize,
    size: usize,
}

#[derive(Default)]
struct Planner {
    formula: Formula,
    values: Vec<Value>,
    spreads: hashbrown::HashMap<usize, usize>,
}

impl Planner {
    fn allocate(&mut self, side: usize, width: usize) -> Register {
        let register = Register { start: self.formula.size, whole: width > 1 && side != PAIR };
        self.formula.size +=
            self.formula.lanes * if register.whole { width } else { self.formula.chunk };
        register
    }

    fn push(&mut self, side: usize, width: usize, register: Register) -> usize {
        self.values.push(Value { side, width, register, streamed: None, pass: None });
        self.values.len() - 1
    }

    /// Adds a value that `step` computes in a loop over `columns` columns.
    fn compute(
        &mut self,
        side: usize,
        width: usize,
        columns: usize,
        args: [usize; 3],
        step: impl Fn(Register) -> Step,
    ) -> usize {
        let register = self.allocate(side, width);
        let (value, step) = (self.push(side, width, register), step(register));
        if side == PAIR && width > 1 {
            self.values[value].streamed = Some((step, args));
            return value;
        }
        let mut needed = vec![false; value];
        args.iter().for_each(|&arg| needed[arg] = true);
        let mut steps = vec![step];
        for earlier in (0..value).rev() {
            if let (true, Some((step, args))) = (needed[earlier], self.values[earlier].streamed) {
                args.iter().for_each(|&arg| needed[arg] = true);
                steps.push(step);
            }
        }
        steps.reverse();
        self.values[value].pass = Some(self.formula.passes[side].len());
        self.formula.passes[side].push(Pass { steps, width: columns, repeat: None });
        value
    }

    /// `value` in the form that a step of this side and width reads.
    fn operand(&mut self, mut value: usize, side: usize, width: usize) -> usize {
        let Value { side: own_side, width: own_width, register: from, .. } = self.values[value];
        if side == PAIR && own_side == QUERY {
            if !self.spreads.contains_key(&value) {
                let spread =
                    self.compute(PAIR, own_width, 1, [value; 3], |out| Step::Spread { from, out });
                self.spreads.insert(value, spread);
            }
            value = self.spreads[&value];
        }
        if let Value { side, width: 1, register, pass: Some(pass), .. } = self.values[value]
            && width > 1
        {
            self.formula.passes[side][pass].repeat = Some(register);
        }
        value
    }

    fn add(&mut self, node: Node, args: [usize; 3], dim: usize) -> Result<usize> {
        let width = node.values.len();
        let (each, folds) = match node.op {
            Op::Each(each) => (each, false),
            Op::Fold(each) => (each, true),
            Op::Constant => {
                let register = self.allocate(0, width);
                self.formula.constants.push((register, node.values));
                return Ok(self.push(0, width, register));
            }
            op => {
                let in_range = node.values.iter().all(|column| (0.0..dim as f64).contains(column));
                ensure!(in_range && width > 0, "a formula reads columns that the rows do not have");
                let side = if matches!(op, Op::Query) { QUERY } else { ROW };
                let register = self.allocate(side, width);
                self.formula.inputs[side]
                    .push((register, node.values.iter().map(|&x| x as usize).collect()));
                let value = self.push(side, width, register);
                if width == 1 {
                    self.values[value].pass = Some(self.formula.passes[side].len());
                    self.formula.passes[side].push(Pass { steps: Vec::new(), width, repeat: None });
                }
                return Ok(value);
            }
        };
        let side = args.iter().fold(0, |side, &arg| side | self.values[arg].side);
        let columns = args.iter().fold(1, |width, &arg| self.values[arg].width.max(width));
        let fits = args.iter().all(|&arg| [1, columns].contains(&self.values[arg].width));
        ensure!(fits, "a formula combines vectors of different lengths");
        let args = args.map(|arg| self.operand(arg, side, columns));
        let registers = args.map(|arg| self.values[arg].register);
        Ok(if folds {
            self.compute(side, 1, columns, args, |out| Step::Fold { each, from: registers[0], out })
        } else {
            self.compute(side, columns, columns, args, |out| Step::Apply {
                each,
                args: registers,
                out,
            })
        })
    }
}

impl Formula {
    pub fn new(nodes: Vec<Node>, dim: usize) -> Result<Self> {
        validate(&nodes)?;
        let mut planner = Planner::default();
        // With few columns, more lanes hide the dispatch instead.
        planner.formula.chunk = CHUNK.min(dim.max(1));
        planner.formula.lanes = LEAST_LANES << (CHUNK * 3 / 2 / dim.max(1)).clamp(1, 4).ilog2();
        let mut values = Vec::new();
        for node in nodes {
            let args = node.args.map(|arg| values.get(arg).copied().unwrap_or(0));
            values.push(planner.add(node, args, dim)?);
        }
        let result = planner.operand(values[values.len() - 1], PAIR, 1);
        ensure!(planner.values[result].width == 1, "a formula must end in one number");
        Ok(Self { result: planner.values[result].register.start, ..planner.formula })
    }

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
