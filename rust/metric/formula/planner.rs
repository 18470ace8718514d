//! Planning a formula's registers and loops.

use super::program::{Formula, LEAST_LANES, PAIR, Pass, QUERY, ROW, Register, Step};
use super::{Node, Op, validate};
use crate::error::{Result, ensure};

/// Columns per pass. More hide the dispatch; fewer keep the registers in the L1 cache.
const CHUNK: usize = 16;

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
}
