//! How a kd-tree holds rows with missing values, under [`crate::metric::incomplete`]'s norm.
//!
//! One missing value opens its box's side to infinity, as that row may be near whatever the query
//! has in the column. So rows are split first by which columns they lack, and most boxes stay closed.

use std::ops::Range;

use crate::kernel::Strips;
use crate::simd::*;

/// Slots that a column's spread is judged from.
const SAMPLED_SLOTS: usize = 64;
/// Bits of a key that tell patterns apart. Columns beyond so many share bits.
const PATTERN_BITS: usize = 24;

/// The least and greatest known value, or infinities the other way round if there is none.
fn known_extent(values: impl Iterator<Item = f64>) -> [f64; 2] {
    values.fold([f64::INFINITY, f64::NEG_INFINITY], |[low, high], x| [low.min(x), high.max(x)])
}

/// One side of the box around some slots.
pub fn side<T: Real>(strips: &Strips<T>, slots: Range<usize>, column: usize) -> [f64; 2] {
    let values = slots.map(|slot| strips.get(slot, column).into());
    match values.clone().any(f64::is_nan) {
        true => [f64::NEG_INFINITY, f64::INFINITY],
        false => known_extent(values),
    }
}

/// How widely a column's known values spread among `len` slots.
pub fn spread<T: Real>(strips: &[T], dim: usize, column: usize, len: usize) -> f64 {
    let slots = (0..len).step_by(len.div_ceil(SAMPLED_SLOTS));
    let [low, high] =
        known_extent(slots.map(|slot| strips[Strips::<T>::position(dim, slot, column)].into()));
    high - low
}

/// Has keys sort first by the columns that their slots lack, unless all lack the same.
#[inline(always)]
pub fn key_by_pattern<S: Backend, T: Real>(simd: S, strips: &[T], dim: usize, keys: &mut [i64]) {
    let lacking = |strip: &[T], column: usize, slots: usize| {
        let values = load(simd, &strip[column * T::LANES..]);
        !values.simd_eq(values).to_bitmask() & low_bits(slots)
    };
    let each_strip = || strips.chunks_exact(dim * T::LANES);
    let is_uniform = each_strip().zip(keys.chunks(T::LANES)).all(|(strip, keys)| {
        (0..dim).all(|column| {
            lacking(strip, column, keys.len()) == lacking(strips, column, 1) * low_bits(keys.len())
        })
    });
    for (strip, keys) in each_strip().zip(keys.chunks_mut(T::LANES)).filter(|_| !is_uniform) {
        let low = 63 - PATTERN_BITS;
        keys.iter_mut().for_each(|key| *key = (*key >> (64 - low)) + (1 << (low - 1)));
        for column in 0..dim {
            for lane in set_bits(lacking(strip, column, keys.len())) {
                keys[lane] |= 1 << (low + column % PATTERN_BITS);
            }
        }
    }
}
