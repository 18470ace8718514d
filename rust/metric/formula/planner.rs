//! Planning a formula's registers and loops.

use super::program::{CONSTANT, LEAST_LANES, PAIR, Pass, Program, QUERY, ROW, Register, Step};
use super::{Node, Op};
use crate::error::{Result, ensure};

/// Columns per pass. More hide the dispatch; fewer keep the registers in the L1 cache.
const CHUNK: usize = 16;

#[derive(Clone, Copy)]
struct Value {
    side: usize,
    width: usize,
    register: Register,
    /// How a vector that is never held whole is computed, from which other values.
    streamed: Option<(Step, Option<[usize; 3]>)>,
    /// The pass that computes a number.
    pass: Option<usize>,
    /// Whether it is a number, or a vector over the rows' columns that has one value wherever both
    /// rows are zero.
    uniform: bool,
}

#[derive(Default)]
struct Planner {
    program: Program,
    values: Vec<Value>,
    spreads: hashbrown::HashMap<usize, usize>,
    dim: usize,
    /// Whether rows and constant vectors are loaded a chunk at a time: see `sparse`.
    sparse: bool,
}

impl Planner {
    /// Adds a value, and a register for it that holds a chunk of its columns or the `whole`.
    fn push(&mut self, side: usize, width: usize, whole: bool) -> (usize, Register) {
        let register = Register { start: self.program.size, whole };
        self.program.size += self.program.lanes * if whole { width } else { self.program.chunk };
        let uniform = width == 1;
        self.values.push(Value { side, width, register, streamed: None, pass: None, uniform });
        (self.values.len() - 1, register)
    }

    fn table(&mut self, values: &[f64]) -> usize {
        self.program.tables.push(values.to_vec());
        self.program.tables.len() - 1
    }

    /// Adds a value of `width` columns that `step` computes from as many of its arguments'.
    fn map(
        &mut self,
        side: usize,
        width: usize,
        args: Option<[usize; 3]>,
        step: impl Fn(Register) -> Step,
    ) -> usize {
        let (value, register) = self.push(side, width, width > 1 && side != PAIR);
        if side == PAIR && width > 1 {
            self.values[value].streamed = Some((step(register), args));
        } else {
            self.schedule(value, width, args, step(register));
        }
        value
    }

    /// Gives a value a loop of its own over `columns` columns, with the streamed steps that it needs.
    fn schedule(
        &mut self,
        value: usize,
        columns: usize,
        args: Option<[usize; 3]>,
        step: Step,
    ) -> &mut Pass {
        let mut needed = vec![false; value];
        args.iter().flatten().for_each(|&arg| needed[arg] = true);
        let mut steps = vec![step];
        for earlier in (0..value).rev() {
            if let (true, Some((step, args))) = (needed[earlier], self.values[earlier].streamed) {
                args.iter().flatten().for_each(|&arg| needed[arg] = true);
                steps.push(step);
            }
        }
        steps.reverse();
        let passes = &mut self.program.passes[self.values[value].side];
        self.values[value].pass = Some(passes.len());
        passes.push_mut(Pass { steps, width: columns, ..Pass::default() })
    }

    /// `value` in the form that a step of this side and width reads.
    fn operand(&mut self, mut value: usize, side: usize, width: usize) -> usize {
        let Value { side: from_side, width: from_width, register: from, .. } = self.values[value];
        if side == PAIR && from_side == QUERY {
            if !self.spreads.contains_key(&value) {
                let spread = self.map(PAIR, from_width, None, |out| Step::Spread { from, out });
                self.spreads.insert(value, spread);
            }
            value = self.spreads[&value];
        }
        if let Value { side, width: 1, register, pass: Some(pass), .. } = self.values[value]
            && width > 1
        {
            self.program.passes[side][pass].repeat = Some(register);
        }
        value
    }

    /// Adds columns of the query or the row or, for `CONSTANT`, a constant.
    fn input(&mut self, side: usize, values: &[f64]) -> Result<usize> {
        let (width, all) = (values.len(), 0.0..self.dim as f64);
        let in_range = side == CONSTANT || values.iter().all(|column| all.contains(column));
        ensure!(in_range && width > 0, "a formula reads columns that the rows do not have");
        if self.sparse && (side != CONSTANT || width > 1) {
            let table = self.table(values);
            let value = self.map(PAIR, width, None, |out| Step::Load { side, table, out });
            let in_order = values.iter().enumerate().all(|(at, &column)| column == at as f64);
            self.values[value].uniform |= side != CONSTANT && in_order;
            return Ok(value);
        }
        let (value, register) = self.push(side, width, width > 1);
        if side == CONSTANT {
            self.program.constants.push((register, values.to_vec()));
            return Ok(value);
        }
        self.program.inputs[side].push((register, values.iter().map(|&x| x as usize).collect()));
        if width == 1 {
            self.values[value].pass = Some(self.program.passes[side].len());
            self.program.passes[side].push(Pass { width, ..Pass::default() });
        }
        Ok(value)
    }

    fn take(&mut self, source: usize, columns: &[f64]) -> Result<usize> {
        let Value { side, width, register: from, .. } = self.values[source];
        let in_range = columns.iter().all(|column| (0.0..width as f64).contains(column));
        ensure!(from.whole && in_range, "a formula takes columns that a value does not have");
        let table = self.table(columns);
        Ok(self.map(side, columns.len(), None, |out| Step::Take { from, table, out }))
    }

    fn add(&mut self, node: &Node, args: [usize; 3]) -> Result<usize> {
        match node.op {
            Op::Constant => return self.input(CONSTANT, &node.values),
            Op::Query => return self.input(QUERY, &node.values),
            Op::Row | Op::Count => return self.input(ROW, &node.values),
            Op::Take => return self.take(args[0], &node.values),
            _ => {}
        }
        let side = args.iter().fold(CONSTANT, |side, &arg| side | self.values[arg].side);
        let columns = args.iter().fold(1, |width, &arg| self.values[arg].width.max(width));
        let fits = args.iter().all(|&arg| [1, columns].contains(&self.values[arg].width));
        ensure!(fits, "a formula combines vectors of different lengths");
        let args = args.map(|arg| self.operand(arg, side, columns));
        let uniform = args.iter().all(|&arg| self.values[arg].uniform);
        let registers @ [from, ..] = args.map(|arg| self.values[arg].register);
        let value = match node.op {
            Op::Fold(each) => {
                let (value, out) = self.push(side, 1, false);
                let pass =
                    self.schedule(value, columns, Some(args), Step::Fold { each, from, out });
                pass.uniform_fold = uniform.then_some(out);
                value
            }
            Op::Scan => {
                ensure!(columns > 1, "a formula takes the running sums of one number");
                let (value, out) = self.push(side, columns, true);
                self.schedule(value, columns, Some(args), Step::Scan { from, out });
                return Ok(value);
            }
            Op::Each(each) => self.map(side, columns, Some(args), |out| Step::Apply {
                each,
                args: registers,
                out,
            }),
            _ => {
                let table = self.table(&node.values);
                self.map(side, columns, Some(args), |out| Step::Lookup { from, table, out })
            }
        };
        self.values[value].uniform |= uniform;
        Ok(value)
    }
}

impl Program {
    /// Plans valid nodes, for rows that are expanded or for `sparse` ones.
    pub fn new(nodes: &[Node], dim: usize, sparse: bool) -> Result<Self> {
        let mut planner = Planner { dim, sparse, ..Planner::default() };
        // With few columns, more lanes hide the dispatch instead.
        let more = if sparse { 1 } else { (CHUNK * 3 / 2 / dim.max(1)).clamp(1, 4) };
        planner.program.chunk = CHUNK.min(dim.max(1));
        planner.program.lanes = LEAST_LANES << more.ilog2();
        let mut values = Vec::new();
        for node in nodes {
            let args = node.args.map(|arg| values.get(arg).copied().unwrap_or(0));
            values.push(planner.add(node, args)?);
        }
        let result = planner.operand(values[values.len() - 1], PAIR, 1);
        ensure!(planner.values[result].width == 1, "a formula must end in one number");
        Ok(Self { result: planner.values[result].register.start, ..planner.program })
    }
}
