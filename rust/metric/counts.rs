//! Metrics on boolean rows: a formula over the counts of the four combinations of bits.

use super::by_column::ByColumn;
use super::formula::{Node, Op, look_up, validate};
use super::{Block, Picked, Routine, Scratch};
use crate::error::{Result, ensure};
use crate::memory::Aligned;
use crate::simd::*;
use crate::storage::Rows;

/// Pairs per pass over the formula: enough to hide its dispatch, few enough for the L1 cache.
const PAIRS: usize = 256;

/// The formula's first four nodes are the counts: both, query only, row only, and neither.
pub struct Counts {
    nodes: Vec<Node>,
    dim: f64,
}

impl Counts {
    pub fn new(nodes: Vec<Node>, dim: usize) -> Result<Self> {
        validate(&nodes)?;
        let in_place = |(number, node): (usize, &Node)| match node.op {
            Op::Count => number < 4,
            Op::Constant => number >= 4 && node.values.len() == 1,
            Op::Each(_) | Op::Lookup => number >= 4,
            _ => false,
        };
        ensure!(
            nodes.len() >= 4 && nodes.iter().enumerate().all(in_place),
            "not a formula over counts"
        );
        Ok(Self { nodes, dim: dim as f64 })
    }

    /// Memory for [`Counts::evaluate`], with the constants in place.
    pub fn registers<'a>(
        &self,
        scratch: &'a mut Aligned<f64>,
        pairs: usize,
    ) -> Result<&'a mut [f64]> {
        let registers = scratch.scratch(self.nodes.len() * PAIRS)?;
        for (node, register) in self.nodes.iter().zip(registers.chunks_exact_mut(PAIRS)) {
            if let [constant] = node.values[..] {
                register[..pairs.next_multiple_of(8).min(PAIRS)].fill(constant);
            }
        }
        Ok(registers)
    }

    /// Turns counts of shared bits into distances, given how many bits the query and each row set.
    #[simd]
    pub fn evaluate<S: Backend>(
        &self,
        simd: S,
        shared: &mut [f64],
        query: f64,
        rows: &[f64],
        registers: &mut [f64],
    ) {
        for (shared, rows) in shared.chunks_mut(PAIRS).zip(rows.chunks(PAIRS)) {
            let counts = &mut registers.as_chunks_mut::<PAIRS>().0[..4];
            for (pair, (&both, &row)) in shared.iter().zip(rows).enumerate().take(PAIRS) {
                counts[0][pair] = both;
                counts[1][pair] = query - both;
                counts[2][pair] = row - both;
                counts[3][pair] = (self.dim - query) - (row - both);
            }
            let len = shared.len().next_multiple_of(8);
            for (number, node) in self.nodes.iter().enumerate() {
                let (earlier, out) = registers.split_at_mut(number * PAIRS);
                let args = node.args.map(|arg| &earlier[arg * PAIRS..]);
                match node.op {
                    Op::Each(each) => each.apply(simd, args, &mut out[..len]),
                    Op::Lookup => look_up(&node.values, args[0], &mut out[..len]),
                    _ => {}
                }
            }
            shared.copy_from_slice(&registers[(self.nodes.len() - 1) * PAIRS..][..shared.len()]);
        }
    }
}

impl Routine for Counts {
    fn score(&self, level: Level, block: &Block, out: &mut [f64], scratch: &mut Scratch) -> Result {
        let (queries, rows) = (block.queries, block.rows);
        let sparse = queries.rows.is_sparse() && rows.rows.is_sparse();
        ensure!(sparse || queries.rows.is_bits() && rows.rows.is_bits(), "expected boolean rows");
        let registers = self.registers(&mut scratch.registers, rows.picks.len())?;
        let row_bits = scratch.rows.scratch(rows.picks.len())?;
        if sparse {
            scratch.by_column.set(queries);
            count_shared(&scratch.by_column, rows, out);
        }
        dispatch!(level, simd => {
            if !sparse {
                count_pairs(block, out, |a, b| a & b);
            }
            for (bits, &row) in row_bits.iter_mut().zip(rows.picks) {
                *bits = Self::bits_set(rows.rows, row);
            }
            for (&query, out) in queries.picks.iter().zip(out.chunks_mut(rows.picks.len())) {
                self.evaluate(simd, out, Self::bits_set(queries.rows, query), row_bits, registers);
            }
        });
        Ok(())
    }

    fn counts(&self) -> Option<&Counts> {
        Some(self)
    }
}

impl Counts {
    #[inline(always)]
    pub fn bits_set(rows: &Rows, row: u32) -> f64 {
        if rows.is_bits() {
            return count(rows.bytes(row), rows.bytes(row), |a, _| a);
        }
        let mut set = 0u32;
        rows.for_entries(row, |_, value| set += u32::from(value != 0.0));
        set.into()
    }
}

/// For each pair of sparse rows, the number of columns that are non-zero in both.
fn count_shared(queries: &ByColumn, rows: Picked, out: &mut [f64]) {
    out.fill(0.0);
    for (at, &row) in rows.picks.iter().enumerate() {
        rows.rows.for_entries(row, |column, value| {
            for entry in queries.get(column) {
                out[entry.q * rows.picks.len() + at] +=
                    f64::from(entry.value != 0.0 && value != 0.0);
            }
        });
    }
}

/// For each pair of packed rows, the number of bits that `combine` sets.
#[inline(always)]
pub(super) fn count_pairs(
    block: &Block,
    out: &mut [f64],
    combine: impl Fn(u64, u64) -> u64 + Copy,
) {
    let (queries, rows) = (block.queries, block.rows);
    for (number, picks) in rows.picks.chunks(64).enumerate() {
        let mut bytes: [&[u8]; 64] = [&[]; 64];
        for (bytes, &row) in bytes.iter_mut().zip(picks) {
            *bytes = rows.rows.bytes(row);
        }
        for (&query, out) in queries.picks.iter().zip(out.chunks_mut(rows.picks.len())) {
            let query = queries.rows.bytes(query);
            for (out, row) in out[number * 64..].iter_mut().zip(&bytes[..picks.len()]) {
                *out = count(query, row, combine);
            }
        }
    }
}

#[inline(always)]
fn count(a: &[u8], b: &[u8], combine: impl Fn(u64, u64) -> u64) -> f64 {
    let ((a_words, a_rest), (b_words, b_rest)) = (a.as_chunks(), b.as_chunks());
    let mut bits = 0;
    for (&a, &b) in a_words.iter().zip(b_words) {
        bits += u64::from(combine(u64::from_ne_bytes(a), u64::from_ne_bytes(b)).count_ones());
    }
    for (&a, &b) in a_rest.iter().zip(b_rest) {
        bits += u64::from(combine(a.into(), b.into()).count_ones());
    }
    bits as f64
}
