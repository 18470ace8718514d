//! Metrics written as formulas: a list of nodes, each computed from earlier ones.
//!
//! A node's value is a vector over columns, or a single number. The interpreter holds it for 16 or
//! more rows at once, one per lane, so sums need no horizontal step and run first column to last.
//!
//! Two things make it fast. What depends on the query alone or on the row alone is computed once
//! for each, not for every pair. And vectors that depend on both are never held whole: a fold pulls
//! them through the L1 cache a few columns at a time.

mod op;
mod planner;
mod program;
mod sparse;

pub use op::{Op, look_up};

use self::program::Program;
use crate::error::{Result, ensure};
use crate::metric::{Block, Routine, Scratch};
use crate::simd::*;
use crate::storage::Rows;

/// The most nodes in a formula.
pub const MAX_NODES: usize = 4096;

/// Values in registers beyond which sparse rows are no longer expanded: 16 MB for each thread.
const MOST_EXPANDED: usize = 1 << 21;

/// A formula, ready to run.
pub struct Formula {
    dense: Program,
    /// For sparse rows that are too wide to expand.
    sparse: Option<Program>,
}

impl Formula {
    pub fn new(nodes: Vec<Node>, dim: usize) -> Result<Self> {
        validate(&nodes)?;
        let dense = Program::new(&nodes, dim, false)?;
        let sparse = (dense.size > MOST_EXPANDED).then(|| Program::new(&nodes, dim, true));
        Ok(Self { dense, sparse: sparse.transpose()? })
    }
}

impl Routine for Formula {
    fn score(&self, level: Level, block: &Block, out: &mut [f64], scratch: &mut Scratch) -> Result {
        match &self.sparse {
            Some(program) if block.queries.rows.is_sparse() && block.rows.rows.is_sparse() => {
                dispatch!(level, simd => program.score_sparse(simd, block, out, scratch))
            }
            _ => dispatch!(level, simd => self.dense.score(simd, block, out, scratch)),
        }
    }

    fn block_shape(&self, rows: &Rows) -> (usize, usize) {
        let lanes = self.dense.lanes;
        (64, ((1 << 16) / rows.weight()).clamp(1, 512 / lanes) * lanes)
    }
}

pub struct Node {
    pub op: Op,
    /// Earlier nodes. Arguments that the operation lacks repeat the first.
    pub args: [usize; 3],
    arity: usize,
    /// The values of a constant or a table, or the numbers of the columns to take.
    pub values: Vec<f64>,
}

impl Node {
    pub fn new(name: &str, args: &[usize], values: Vec<f64>) -> Result<Self> {
        let (op, arity) = Op::parse(name)?;
        ensure!(args.len() == arity, "'{name}' takes {arity} arguments, not {}", args.len());
        let holds_values = matches!(op, Op::Query | Op::Row | Op::Constant | Op::Take | Op::Lookup);
        ensure!(holds_values != values.is_empty(), "'{name}' cannot have {} values", values.len());
        let args = std::array::from_fn(|at| *args.get(at).or(args.first()).unwrap_or(&0));
        Ok(Self { op, args, arity, values })
    }

    fn inputs(&self) -> &[usize] {
        &self.args[..self.arity]
    }
}

/// Checks what every kind of formula needs. The last node is the result.
pub fn validate(nodes: &[Node]) -> Result {
    let count = nodes.len();
    ensure!((1..=MAX_NODES).contains(&count), "a formula has 1 to {MAX_NODES} steps, not {count}");
    let in_order = |(number, node): (usize, &Node)| node.inputs().iter().all(|&arg| arg < number);
    ensure!(nodes.iter().enumerate().all(in_order), "a formula's step uses a later one");
    Ok(())
}
