//! What a kd-tree needs besides its boxes to prune mixed rows, which [`crate::metric::gower`] defines.
//!
//! A box holds the known values. Where one of its rows has a missing value, the gap in that column
//! is capped at what a missing value adds. So missing values never widen a box.

use std::ops::Range;

use super::GROUP;
use crate::error::Result;
use crate::kernel::Strips;
use crate::memory;
use crate::metric::gower::{Column, Term};
use crate::pool::blocks;
use crate::simd::*;

/// Pairs of strips that a column's spread is judged from.
const SAMPLED_PAIRS: usize = 8;

pub struct Caps {
    terms: Vec<Term<f64>>,
    /// Per node and column, the most that the gap to each child can add.
    caps: Vec<[f64; 2]>,
}

impl Caps {
    /// Finds the caps of a tree over `len` slots, and sets each leaf's box to its known values.
    pub fn new<T: Real>(
        columns: &[Column],
        strips: &Strips<T>,
        len: usize,
        leaf: usize,
        boxes: &mut [[f64; 2]],
    ) -> Result<Self> {
        let terms: Vec<Term<f64>> = columns.iter().map(Column::term).collect();
        let mut leaf_caps = memory::zeroed(boxes.len())?;
        let cells = blocks(0..len, leaf)
            .flat_map(|slots| (0..terms.len()).map(move |at| (slots.clone(), at)));
        for ((slots, column), (side, cap)) in cells.zip(boxes.iter_mut().zip(&mut leaf_caps)) {
            // A box without known values is inside out, and so far from every point.
            (*side, *cap) = ([f64::MAX, f64::MIN], f64::INFINITY);
            for value in slots.map(|slot| strips.get(slot, column).into()) {
                if value.is_nan() {
                    *cap = terms[column].missing;
                } else {
                    *side = [side[0].min(value), side[1].max(value)];
                }
            }
        }
        let mut caps = Self { terms, caps: memory::zeroed(boxes.len())? };
        caps.enclose(0..len.div_ceil(leaf), &mut leaf_caps);
        Ok(caps)
    }

    /// Records the node over `leaves`, and leaves its own caps in place of its first leaf's.
    fn enclose(&mut self, leaves: Range<usize>, caps: &mut [f64]) {
        if leaves.len() <= 1 {
            return;
        }
        let (node, dim) = (leaves.start.midpoint(leaves.end), self.terms.len());
        self.enclose(leaves.start..node, caps);
        self.enclose(node..leaves.end, caps);
        for column in 0..dim {
            let (left, right) = (caps[leaves.start * dim + column], caps[node * dim + column]);
            self.caps[node * dim + column] = [left, right];
            caps[leaves.start * dim + column] = left.min(right);
        }
    }

    /// The gaps to a node's two children, whose boxes are `sides`, from eight of a group's points.
    #[inline(always)]
    pub fn gaps<S: Backend>(
        &self,
        simd: S,
        node: usize,
        sides: &[[[f64; 2]; 2]],
        columns: &[[f64; GROUP]],
        first: usize,
    ) -> [f64x8<S>; 2] {
        let mut sums = [splat(simd, 0f64); 2];
        let caps = &self.caps[node * self.terms.len()..];
        for (((term, caps), sides), column) in self.terms.iter().zip(caps).zip(sides).zip(columns) {
            let values = load(simd, &column[first..]);
            for ((sum, &cap), &[low, high]) in sums.iter_mut().zip(caps).zip(sides) {
                *sum += term.of(simd, values - values.max(low).min(high)).min(cap);
            }
        }
        sums
    }
}

/// What a column adds between some pairs among `len` slots, where both values are known. Unlike its
/// extent, that does not make a category that few rows have look worth a split.
#[inline(always)]
pub fn spread<S: Backend, T: Real>(
    simd: S,
    strips: &[T],
    columns: &[Column],
    column: usize,
    len: usize,
) -> f64 {
    let term = Term { missing: T::default(), ..columns[column].term() };
    let (half, mut sums) = (len / T::LANES / 2, splat(simd, T::default()));
    for strip in (0..half).step_by(half.div_ceil(SAMPLED_PAIRS).max(1)) {
        let [a, b] = [strip, strip + half].map(|at| (at * columns.len() + column) * T::LANES);
        sums += term.of(simd, load(simd, &strips[a..]) - load(simd, &strips[b..]));
    }
    sums.as_slice().iter().map(|&sum| sum.into()).sum()
}
