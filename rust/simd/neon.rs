//! Byte arithmetic on 64-bit Arm.

use std::arch::aarch64::*;

use fearless_simd::{Neon, i32x4, kernel};

use super::*;

pub fn levels() -> Vec<Level> {
    let neon = fearless_simd::Level::new().as_neon();
    let sdot = std::arch::is_aarch64_feature_detected!("dotprod");
    [
        neon.map(Level::Portable),
        neon.filter(|_| sdot).map(|simd| Level::Neon(simd, DotExtension(()))),
    ]
    .into_iter()
    .flatten()
    .collect()
}

#[inline(always)]
fn quarters(vector: i32x16<Neon>) -> [i32x4<Neon>; 4] {
    let (low, high) = vector.split();
    let (low, high) = (low.split(), high.split());
    [low.0, low.1, high.0, high.1]
}

#[inline(always)]
fn whole([a, b, c, d]: [i32x4<Neon>; 4]) -> i32x16<Neon> {
    a.combine(b).combine(c.combine(d))
}

kernel!(
    #[inline(always)]
    fn add_bytes_128(simd: Neon, sums: i32x4<Neon>, bytes: i32x4<Neon>) -> i32x4<Neon> {
        let pairs = vpaddlq_u8(vreinterpretq_u8_s32(bytes.into()));
        vpadalq_s16(sums.into(), vreinterpretq_s16_u16(pairs)).simd_into(simd)
    }
);

kernel!(
    #[inline(always)]
    fn short_dot_128(simd: Neon, rows: i32x4<Neon>, query: i32x4<Neon>) -> i32x4<Neon> {
        let (rows, query) =
            (vreinterpretq_s16_s32(rows.into()), vreinterpretq_s16_s32(query.into()));
        let low = vmull_s16(vget_low_s16(rows), vget_low_s16(query));
        vpaddq_s32(low, vmull_high_s16(rows, query)).simd_into(simd)
    }
);

impl Backend for Neon {
    #[inline(always)]
    fn short_dot(
        self,
        sums: i32x16<Self>,
        rows: i32x16<Self>,
        query: i32x16<Self>,
    ) -> i32x16<Self> {
        let (mut products, query) = (quarters(rows), quarters(query));
        for quarter in 0..4 {
            products[quarter] = short_dot_128(self, products[quarter], query[quarter]);
        }
        sums + whole(products)
    }

    #[inline(always)]
    fn extended_dot(
        self,
        _: DotExtension,
        sums: i32x16<Self>,
        rows: i32x16<Self>,
        query: i32x16<Self>,
    ) -> i32x16<Self> {
        // Flipping the top bit takes 128 off an unsigned byte, and makes it a signed one.
        let rows = rows ^ 0x8080_8080_u32 as i32;
        let (mut sums, rows, query) = (quarters(sums), quarters(rows), quarters(query));
        for quarter in 0..4 {
            let mut sum = int32x4_t::from(sums[quarter]);
            // SAFETY: the token proves `sdot`, which touches only these registers.
            unsafe {
                std::arch::asm!(
                    ".arch_extension dotprod",
                    "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
                    inout(vreg) sum,
                    in(vreg) int32x4_t::from(rows[quarter]),
                    in(vreg) int32x4_t::from(query[quarter]),
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            sums[quarter] = sum.simd_into(self);
        }
        whole(sums)
    }

    #[inline(always)]
    fn add_bytes(self, sums: i32x16<Self>, bytes: u8x64<Self>) -> i32x16<Self> {
        let (mut sums, bytes) = (quarters(sums), quarters(bytes.bitcast()));
        for quarter in 0..4 {
            sums[quarter] = add_bytes_128(self, sums[quarter], bytes[quarter]);
        }
        whole(sums)
    }
}
