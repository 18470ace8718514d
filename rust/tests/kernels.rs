//! Every backend against naive arithmetic, at lengths around the vector's.

use crate::kernel::*;
use crate::simd::*;

/// Holds a kernel's 5 x 2 tile against `naive`, a sum over a row's bytes and a query's.
fn check<K: Kernel<Word = i32>>(
    kernel: K,
    level: Level,
    row_bytes: &[u8],
    naive: impl Fn(&[u8], &[u8]) -> i32,
) {
    let any_bytes: Vec<_> = (0..=255).filter(|&byte| byte != 128).collect();
    check_with(kernel, level, [row_bytes, &any_bytes], naive);
}

/// Like [`check`], for queries of only some bytes.
fn check_with<K: Kernel<Word = i32>>(
    kernel: K,
    level: Level,
    [row_bytes, query_bytes]: [&[u8]; 2],
    naive: impl Fn(&[u8], &[u8]) -> i32,
) {
    let mut random = fastrand::Rng::with_seed(0);
    for words in [1, 2, 3, 15, 16, 17, 200] {
        let mut draw = |bytes: &[u8], number: usize| -> Vec<i32> {
            // The first few are all extremes, where a saturating instruction would show.
            let mut byte = || match number {
                0 => bytes[0],
                1 => bytes[bytes.len() - 1],
                2 => bytes[bytes.len() / 2],
                3 => bytes[bytes.len() / 2 + 1],
                _ => bytes[random.usize(..bytes.len())],
            };
            (0..words).map(|_| i32::from_ne_bytes([byte(), byte(), byte(), byte()])).collect()
        };
        let rows: Vec<_> = (0..32).map(|number| draw(row_bytes, number)).collect();
        let queries: [_; 5] = std::array::from_fn(|number| draw(query_bytes, number));
        let mut strips = Strips::new(32, words).unwrap();
        for (slot, row) in rows.iter().enumerate() {
            Strips::put(strips.all_mut(), slot, row.iter().copied());
        }
        let codes = queries.each_ref().map(|query| &query[..]);
        let sums = dispatch!(level, simd => {
            tile::<_, K, 5, 2>(simd, kernel, strips.from(0), &codes, &[0; 5]).map(|sums| sums.map(|sums| *sums))
        });
        for (query, sums) in queries.iter().zip(sums) {
            let expected = rows
                .iter()
                .map(|row| naive(bytemuck::cast_slice(row), bytemuck::cast_slice(query)));
            assert_eq!(sums.concat(), expected.collect::<Vec<_>>(), "{level:?}, {words} words");
        }
    }
}

fn sum(term: impl Fn(u8, u8) -> i32) -> impl Fn(&[u8], &[u8]) -> i32 {
    move |row, query| row.iter().zip(query).map(|(&a, &b)| term(a, b)).sum()
}

#[test]
fn byte_dot_products() {
    for level in Level::available() {
        let product = |a: u8, b: u8| (i32::from(a) - level.row_byte_offset()) * i32::from(b as i8);
        let most = level.most_query_byte();
        let any: Vec<_> = (0..=255).collect();
        let signed: Vec<_> = (-most..=most).map(|code| code as u8).collect();
        with_byte_dot!(level, kernel => {
            check_with(kernel, level, [&any, &signed], sum(product));
            check_with(kernel, level, [&any[..128], &any], sum(product));
        });
    }
}

#[test]
fn short_dot_products() {
    let short = |bytes: &[u8]| i32::from(i16::from_ne_bytes([bytes[0], bytes[1]]));
    let naive = |row: &[u8], query: &[u8]| {
        let products = row.chunks(2).zip(query.chunks(2)).map(|(a, b)| short(a) * short(b));
        products.fold(0, i32::wrapping_add)
    };
    for level in Level::available() {
        check(ShortDot, level, &(0..=255).collect::<Vec<_>>(), naive);
    }
}

#[test]
fn byte_and_bit_kernels() {
    let bytes: Vec<_> = (0..=255).collect();
    let gaps = |row: &[u8], query: &[u8]| {
        let gap = |byte: usize| {
            (byte..row.len()).step_by(4).fold(0, |gap, at| row[at].abs_diff(query[at]).max(gap))
        };
        i32::from_ne_bytes([0, 1, 2, 3].map(gap))
    };
    for level in Level::available() {
        check(ByteOverlap, level, &bytes, sum(|a, b| a.min(b).into()));
        check(ByteGap, level, &bytes, gaps);
        check(ByteMismatch, level, &bytes, sum(|a, b| (a != b).into()));
        check(BitMismatch, level, &bytes, sum(|a, b| (a ^ b).count_ones() as i32));
        check(BitOverlap, level, &bytes, sum(|a, b| (a & b).count_ones() as i32));
    }
}

#[test]
fn logarithms_and_powers_are_accurate_and_the_same_on_every_backend() {
    let mut random = fastrand::Rng::with_seed(0);
    let mut inputs =
        vec![0.0, -0.0, 1.0, -2.0, 5e-324, f64::MAX, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    inputs.extend((0..2000).map(|_| f64::from_bits(random.u64(..))));
    inputs.extend((0..2000).map(|_| 1500.0 * (random.f64() - 0.5)));
    inputs.extend((0..2000).map(|_| 0.5 + random.f64()));
    for x in inputs {
        let results = Level::available().into_iter().map(|level| {
            dispatch!(level, simd => {
                let x = splat(simd, x);
                [math::ln(x)[3], math::exp(x)[3], math::pow(x, splat(simd, 0.3))[3], math::pow(x, splat(simd, -3.0))[3]]
            })
        });
        let results: Vec<_> = results.collect();
        let expected = [x.ln(), x.exp(), x.powf(0.3), x.powf(-3.0)];
        for (at, tolerance) in [4e-16, 4e-16, 1e-13, 1e-12].into_iter().enumerate() {
            let (found, expected) = (results[0][at], expected[at]);
            let close = found == expected
                || (found - expected).abs() <= tolerance * expected.abs() + 1e-323;
            assert!(
                close || found.is_nan() && expected.is_nan(),
                "function {at} of {x:e}: {found:e}, not {expected:e}"
            );
            assert!(
                found.is_nan()
                    || results.iter().all(|other| other[at].to_bits() == found.to_bits())
            );
        }
    }
}

#[test]
fn every_half_widens_to_its_value() {
    for bits in 0..=u16::MAX {
        let (exponent, fraction) = (i32::from(bits >> 10 & 31), f64::from(bits & 1023));
        let magnitude = match exponent {
            0 => fraction * 2f64.powi(-24),
            31 if fraction == 0.0 => f64::INFINITY,
            31 => f64::NAN,
            _ => (1024.0 + fraction) * 2f64.powi(exponent - 25),
        };
        let expected = if bits >> 15 == 1 { -magnitude } else { magnitude };
        let found = f64::from(crate::storage::F16(bits));
        assert!(
            found.to_bits() == expected.to_bits() || found.is_nan() && expected.is_nan(),
            "{bits}"
        );
    }
}
