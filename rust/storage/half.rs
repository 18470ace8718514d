//! The two floats of 16 bits. They are only ever widened, by operations that vectorise on any CPU.

use bytemuck::{Pod, Zeroable};

/// IEEE half precision: 5 bits of exponent and 10 of fraction.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct F16(pub u16);

/// The upper half of an `f32`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Bf16(pub u16);

impl From<F16> for f64 {
    #[inline(always)]
    fn from(F16(bits): F16) -> Self {
        const SIGN: u32 = 1 << 31;
        const EXPONENT: u32 = 0x1f << 23;
        /// 2^112, for the difference between the two types' exponent biases.
        const REBIAS: f32 = f32::from_bits((127 + 112) << 23);
        // Each field moves to its place in an `f32`. The shift drags the sign along, and the mask
        // clears its trail.
        let moved = (i32::from(bits as i16) << 13) as u32 & (SIGN | EXPONENT | 0x007f_e000);
        // Infinity and NaN have every bit of the exponent set, in any type.
        let moved = if moved & EXPONENT == EXPONENT { moved | 0x7f80_0000 } else { moved };
        (f32::from_bits(moved) * REBIAS).into()
    }
}

impl From<Bf16> for f64 {
    #[inline(always)]
    fn from(Bf16(bits): Bf16) -> Self {
        f32::from_bits(u32::from(bits) << 16).into()
    }
}
