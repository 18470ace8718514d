//! The coarse code: one bit for each column of a residual, its sign.
//!
//! A query's product with a code is the sum of its own values, each with the sign of a bit. For 16
//! codes that takes no multiplication, and no step for each column. For each four columns it has a
//! table of its dot products with all 16 patterns of four signs, and one shuffle instruction looks
//! up 64 entries at once (André and others, "Quick ADC", 2017).
//!
//! A strip holds 16 rows. Each line of its codes has four bytes of each:
//!
//! ```text
//! | byte 0 of 16 rows | byte 1 | byte 2 | byte 3 |  | byte 4 | ... |  ...  | terms of 16 rows |
//! ```
//!
//! A row's *terms* are its base and its factor, each as the upper 16 bits of an `f32`.

use fearless_simd::{i8x64, u16x32};

use super::estimate::CodeProducts;
use crate::kernel::STRIP;
use crate::memory::{LINE, prefetch_line};
use crate::metric::Norm;
use crate::simd::*;

/// The standard error of an estimated product with a unit vector, in units of a row's factor: the
/// sine of the angle between a normal vector and its signs.
pub const ERROR: f32 = 0.6;

/// The largest entry of a table. Four must add up within a byte.
const LARGEST_ENTRY: usize = 63;

pub type Line = [u8; LINE];

/// Writes the *entry* of a residual: its signs, and its terms.
#[inline(always)]
pub fn encode<S: Simd>(simd: S, residual: &[f32], point: &[f32], norm: Norm, entry: &mut [u8]) {
    let (code, terms) = entry.split_at_mut(residual.len() / 8);
    let mut sums = CodeProducts::accumulators(simd);
    let columns = residual.chunks_exact(16).zip(point.chunks_exact(16));
    for ((residual, point), code) in columns.zip(code.as_chunks_mut().0) {
        let residual = load(simd, residual);
        let positive = residual.simd_gt(0.0);
        *code = (positive.to_bitmask() as u16).to_le_bytes();
        let signs = positive.select(splat(simd, 1f32), splat(simd, -1f32));
        CodeProducts::accumulate(&mut sums, signs, residual, load(simd, point));
    }
    let sums = CodeProducts::total(sums);
    let factor = (sums.factor().to_bits() + 0x8000) >> 16;
    let base = sums.base(norm, f32::from_bits(factor << 16));
    // Rounded down, so that it drops no row.
    let base = (base.to_bits() + if base < 0.0 { 0xffff } else { 0 }) >> 16;
    terms.copy_from_slice(&(base << 16 | factor).to_ne_bytes());
}

/// The factor in an entry.
pub fn factor(entry: &[u8]) -> f32 {
    f32::from_bits(entry.last_chunk().map_or(0, |&terms| u32::from_ne_bytes(terms)) << 16)
}

/// Lines in a strip of rows of `dim` columns.
pub fn strip_lines(dim: usize) -> usize {
    dim / 32 + 1
}

/// Bytes in the entry of a row of `dim` columns.
pub fn entry_bytes(dim: usize) -> usize {
    dim / 8 + 4
}

/// Calls `visit` with each place in an entry, and the place of that byte in the strip.
#[inline(always)]
fn for_places(entry_bytes: usize, lane: usize, mut visit: impl FnMut(usize, usize)) {
    let code = entry_bytes - 4;
    // The sums of even bytes come out in the first eight lanes.
    (0..code).for_each(|byte| visit(byte, byte * STRIP + lane % 8 * 2 + lane / 8));
    (0..4).for_each(|byte| visit(code + byte, code * STRIP + lane * 4 + byte));
}

pub fn put(strip: &mut [u8], lane: usize, entry: &[u8]) {
    for_places(entry.len(), lane, |at, place| strip[place] = entry[at]);
}

pub fn get(strip: &[u8], lane: usize, entry: &mut [u8]) {
    for_places(entry.len(), lane, |at, place| entry[at] = strip[place]);
}

/// How a sum of table entries gives a dot product.
#[derive(Clone, Copy, Default)]
pub struct TableScale {
    pub step: f32,
    pub offset: f32,
    /// The standard error from rounding the entries.
    pub error: f32,
}

/// Writes the tables of a query whose bytes are `code` times `scale`: for each line of a strip, those
/// of its low nibbles and those of its high ones.
#[inline(always)]
pub fn make_tables<S: Backend>(
    simd: S,
    code: &[i32],
    scale: f32,
    tables: &mut [Line],
) -> TableScale {
    let sizes =
        code.iter().map(|word| word.to_ne_bytes().map(|byte| i32::from((byte as i8).abs())));
    let largest = sizes.fold(1, |largest, [a, b, c, d]| largest.max(a + b + c + d)) as f32;
    // All of a row's entries must add up within 16 bits.
    let most = LARGEST_ENTRY.min(usize::from(u16::MAX) / code.len()) as f32;
    let (zero, per_unit) = (splat(simd, 0), most / (2.0 * largest + 1.0));
    // Byte `b` of lane `n` is bit `b` of `n`.
    let positive = i32x16::from_fn(simd, |bits| (bits as i32 * 0x0020_4081) & 0x0101_0101);
    let negative = positive ^ 0x0101_0101;
    for (at, table) in tables.iter_mut().enumerate() {
        let words = &code[at / 2 * 8..][..8];
        let mut entries = [zero; 4];
        for byte in 0..4 {
            let word = splat(simd, words[2 * byte + at % 2]);
            let products = simd.dot(zero, positive, word) - simd.dot(zero, negative, word);
            let shifted = products.to_float::<f32x16<S>>() * per_unit + (most + 1.0) / 2.0;
            entries[byte] = shifted.to_int();
        }
        let [a, b, c, d] = entries;
        let bytes: i8x64<S> = a.relaxed_narrow(b).relaxed_narrow(c.relaxed_narrow(d));
        *table = bytes.bitcast::<u8x64<S>>().to_array();
    }
    let (step, count) = (scale / per_unit, code.len() as f32);
    TableScale { step, offset: -step * count * most / 2.0, error: step * (count / 12.0).sqrt() }
}

/// A strip's table entries, added up as [`add`] leaves them.
pub type PartialSums = [[u16; 32]; 2];

/// Looks up all codes of a strip. Meanwhile it fetches the strip at `ahead`.
#[inline(always)]
pub fn look_up<S: Simd>(
    simd: S,
    strip: &[Line],
    tables: &[[Line; 2]],
    ahead: *const Line,
) -> PartialSums {
    let codes = &strip[..tables.len()];
    let (pairs, table_pairs) = (codes.as_chunks::<2>(), tables.as_chunks::<2>());
    let mut sums = [u16x32::splat(simd, 0); 2];
    for (at, ([line, next], [first, second])) in pairs.0.iter().zip(table_pairs.0).enumerate() {
        prefetch_line(ahead.wrapping_add(2 * at));
        prefetch_line(ahead.wrapping_add(2 * at + 1));
        add(&mut sums, entries(simd, line, first) + entries(simd, next, second));
    }
    if let ([line], [last]) = (pairs.1, table_pairs.1) {
        prefetch_line(ahead.wrapping_add(codes.len() - 1));
        add(&mut sums, entries(simd, line, last));
    }
    prefetch_line(ahead.wrapping_add(codes.len()));
    [sums[0].to_array(), sums[1].to_array()]
}

/// For the rows of a strip: their sums of table entries, their bases and their factors.
#[inline(always)]
pub fn totals<S: Simd>(simd: S, strip: &[Line], [both, odd]: &PartialSums) -> [f32x16<S>; 3] {
    // Parts the even bytes from the odd ones, and adds up the four quarters of each line.
    let (both, odd) = (u16x32::from_slice(simd, both), u16x32::from_slice(simd, odd));
    let (even, odd) = ((both - (odd << 8)).split(), odd.split());
    let (even, odd) = ((even.0 + even.1).split(), (odd.0 + odd.1).split());
    let (low, high) = (even.0 + even.1).combine(odd.0 + odd.1).widen();
    let totals = low.combine(high).bitcast::<i32x16<S>>().to_float();
    let terms: u32x16<S> = u8x64::from_slice(simd, &strip[strip.len() - 1]).bitcast();
    [totals, (terms & 0xffff_0000).bitcast(), (terms << 16).bitcast()]
}

/// For each byte of a line, the sum of the entries of its two nibbles.
#[inline(always)]
fn entries<S: Simd>(simd: S, codes: &Line, [low, high]: &[Line; 2]) -> u8x64<S> {
    let codes = u8x64::from_slice(simd, codes);
    let shifted: u8x64<S> = (codes.bitcast::<u16x32<S>>() >> 4).bitcast();
    u8x64::from_slice(simd, low).swizzle_dyn_within_blocks(codes & 15)
        + u8x64::from_slice(simd, high).swizzle_dyn_within_blocks(shifted & 15)
}

/// Adds pairs of bytes as 16-bit numbers, and their odd bytes alone. The even ones are the difference.
#[inline(always)]
fn add<S: Simd>([both, odd]: &mut [u16x32<S>; 2], bytes: u8x64<S>) {
    let pairs: u16x32<S> = bytes.bitcast();
    *both += pairs;
    *odd += pairs >> 8;
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every backend, with an odd and an even number of lines, and with tables of fewer bits.
    #[test]
    fn tables_give_the_product_with_the_signs() {
        let mut random = fastrand::Rng::with_seed(0);
        for (level, dim) in Level::available()
            .into_iter()
            .flat_map(|level| [32, 64, 96, 8192].map(|dim| (level, dim)))
        {
            let query: Vec<i32> = (0..dim / 4)
                .map(|_| i32::from_ne_bytes([0; 4].map(|_| random.i8(-127..) as u8)))
                .collect();
            let rows: Vec<Vec<f32>> =
                (0..3 * STRIP).map(|_| (0..dim).map(|_| random.f32() - 0.5).collect()).collect();
            let (mut strips, mut tables) =
                (vec![[0; LINE]; 3 * strip_lines(dim)], vec![[0; LINE]; dim / 16]);
            dispatch!(level, simd => {
                for (at, row) in rows.iter().enumerate() {
                    let mut entry = vec![0; entry_bytes(dim)];
                    encode(simd, row, row, Norm::L2, &mut entry);
                    put(strips[at / STRIP * strip_lines(dim)..].as_flattened_mut(), at % STRIP, &entry);
                }
                let table_scale = make_tables(simd, &query, 1.0, &mut tables);
                for (at, row) in rows.iter().enumerate() {
                    let bytes = bytemuck::cast_slice::<_, i8>(&query).iter().zip(row);
                    let product: f32 = bytes.map(|(&byte, value)| f32::from(byte) * value.signum()).sum();
                    let strip = &strips[at / STRIP * strip_lines(dim)..][..strip_lines(dim)];
                    let sums = look_up(simd, strip, tables.as_chunks().0, strip.as_ptr());
                    let [sums, ..] = totals(simd, strip, &sums);
                    let estimate = sums[at % STRIP] * table_scale.step + table_scale.offset;
                    assert!((estimate - product).abs() < 4.5 * table_scale.error, "{level:?} {dim} {at}");
                }
            });
        }
    }
}
