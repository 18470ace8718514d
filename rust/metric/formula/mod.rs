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

pub use op::Op;
pub use program::Formula;

use crate::error::{Result, ensure};

/// The most nodes in a formula.
pub const MAX_NODES: usize = 4096;

pub struct Node {
    pub op: Op,
    /// Earlier nodes. Arguments that the operation lacks repeat the first.
    pub args: [usize; 3],
    arity: usize,
    /// A constant's values, or an input's column numbers.
    pub values: Vec<f64>,
}

impl Node {
    pub fn new(name: &str, args: &[usize], values: Vec<f64>) -> Result<Self> {
        let (op, arity) = Op::parse(name)?;
        ensure!(args.len() == arity, "'{name}' takes {arity} arguments, not {}", args.len());
        let holds_values = matches!(op, Op::Query | Op::Row | Op::Constant);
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
