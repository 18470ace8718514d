//! Rounding values to the type that they are to be stored in.

use std::ops::Range;

use super::rows::{Value, to_f64};
use super::{Bf16, F16, Values, with_values};

/// A type that values can be rounded to.
pub trait Roundable: Value {
    /// The nearest of its values or, of two, the even one. Out of its range, any that `holds` refuses.
    fn nearest(value: f64) -> Self;

    /// Whether it can stand for the value that it was rounded from. A float need only stay finite.
    #[inline(always)]
    fn holds(self, value: f64) -> bool {
        !(to_f64(self).is_infinite() & value.is_finite())
    }
}

impl Roundable for f64 {
    #[inline(always)]
    fn nearest(value: f64) -> Self {
        value
    }
}

impl Roundable for f32 {
    #[inline(always)]
    fn nearest(value: f64) -> Self {
        value as f32
    }
}

impl Roundable for F16 {
    #[inline(always)]
    fn nearest(value: f64) -> Self {
        Self(half_bits::<10>(value))
    }
}

impl Roundable for Bf16 {
    #[inline(always)]
    fn nearest(value: f64) -> Self {
        Self(half_bits::<7>(value))
    }
}

macro_rules! impl_for_bytes {
    ($($type:ty),+) => {
        $(impl Roundable for $type {
            /// Adding 1.5 * 2^52 leaves a small integer in the lowest bits. Unlike a cast, that
            /// vectorises.
            #[inline(always)]
            fn nearest(value: f64) -> Self {
                (value + (3u64 << 51) as f64).to_bits() as Self
            }

            #[inline(always)]
            fn holds(self, value: f64) -> bool {
                f64::from(self) == value
            }
        })+
    };
}
impl_for_bytes!(u8, i8);

/// The bits of the nearest 16-bit float with so many bits of fraction.
#[inline(always)]
fn half_bits<const FRACTION: u64>(value: f64) -> u16 {
    let power_of_two = |exponent: u64| f64::from_bits(exponent << 52);
    // As an `f64` has them: the exponents of the least normal number, and of the first overflow.
    let bias = (1 << (14 - FRACTION)) - 1;
    let (least, overflow) = (1024 - bias, power_of_two(1024 + bias));
    let magnitude = if value.abs() < overflow { value.abs() } else { overflow };
    let exponent = (magnitude.to_bits() >> 52).max(least);
    // The last bit of this number is worth as much as the half's, so the addition does the rounding.
    let offset = power_of_two(exponent + 52 - FRACTION);
    let significand = (magnitude + offset).to_bits() - offset.to_bits();
    // The significand's leading one adds to the exponent, as does a carry from the rounding.
    let bits = ((exponent - least) << FRACTION) + significand;
    let (sign, nan) = (value.to_bits() >> 63 << 15, u64::from(value.is_nan()) << (FRACTION - 1));
    (sign | bits | nan) as u16
}

impl Values {
    /// Rounds a span of the values into `out`. Returns the place of the first that `T` cannot hold.
    #[inline(always)]
    pub fn round_into<T: Roundable>(&self, span: Range<usize>, out: &mut [T]) -> Option<usize> {
        with_values!(self, values => {
            let (given, mut holds_all) = (&values[span.clone()], true);
            for (out, &value) in out.iter_mut().zip(given) {
                *out = T::nearest(to_f64(value));
                holds_all &= out.holds(to_f64(value));
            }
            let mut places = span.zip(given).zip(out).take_while(|_| !holds_all);
            places.find(|((_, value), out)| !out.holds(to_f64(**value))).map(|((at, _), _)| at)
        })
    }
}
