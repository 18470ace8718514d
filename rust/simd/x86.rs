//! Byte arithmetic on x86-64.

use std::arch::x86_64::*;

use fearless_simd::{Avx2, Avx512, Sse2, i32x8, kernel};

use super::*;

pub fn levels() -> Vec<Level> {
    let best = fearless_simd::Level::new();
    let vnni = is_x86_feature_detected!("avxvnni");
    let levels = [
        best.as_sse2().map(Level::Portable),
        best.as_avx2().map(Level::Avx2),
        best.as_avx2().filter(|_| vnni).map(|simd| Level::AvxVnni(simd, DotExtension(()))),
        best.as_avx512().map(Level::Avx512),
    ];
    levels.into_iter().flatten().collect()
}

impl Backend for Sse2 {}

kernel!(
    #[inline(always)]
    fn dot_256(
        simd: Avx2,
        sums: i32x8<Avx2>,
        rows: i32x8<Avx2>,
        query: i32x8<Avx2>,
    ) -> i32x8<Avx2> {
        let pairs = _mm256_maddubs_epi16(rows.into(), query.into());
        _mm256_add_epi32(sums.into(), _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
            .simd_into(simd)
    }
);

kernel!(
    #[inline(always)]
    fn short_dot_256(simd: Avx2, rows: i32x8<Avx2>, query: i32x8<Avx2>) -> i32x8<Avx2> {
        _mm256_madd_epi16(rows.into(), query.into()).simd_into(simd)
    }
);

/// `vpdpbusd` as assembly: the intrinsic would not inline into code compiled for plain AVX2.
///
/// # Safety
///
/// The CPU must have AVX-VNNI.
#[inline]
#[target_feature(enable = "avx")]
unsafe fn vnni_256(mut sums: __m256i, rows: __m256i, query: __m256i) -> __m256i {
    // SAFETY: the caller vouches for the instruction, which touches only these registers.
    unsafe {
        std::arch::asm!(
            "{{vex}} vpdpbusd {0}, {1}, {2}",
            inout(ymm_reg) sums, in(ymm_reg) rows, in(ymm_reg) query,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

impl Backend for Avx2 {
    #[inline(always)]
    fn dot(self, sums: i32x16<Self>, rows: i32x16<Self>, query: i32x16<Self>) -> i32x16<Self> {
        let (sums, rows, query) = (sums.split(), rows.split(), query.split());
        dot_256(self, sums.0, rows.0, query.0).combine(dot_256(self, sums.1, rows.1, query.1))
    }

    #[inline(always)]
    fn short_dot(
        self,
        sums: i32x16<Self>,
        rows: i32x16<Self>,
        query: i32x16<Self>,
    ) -> i32x16<Self> {
        let (rows, query) = (rows.split(), query.split());
        sums + short_dot_256(self, rows.0, query.0).combine(short_dot_256(self, rows.1, query.1))
    }

    #[inline(always)]
    fn extended_dot(
        self,
        _: DotExtension,
        sums: i32x16<Self>,
        rows: i32x16<Self>,
        query: i32x16<Self>,
    ) -> i32x16<Self> {
        let (sums, rows, query) = (sums.split(), rows.split(), query.split());
        // SAFETY: the token proves AVX-VNNI.
        let (low, high) = unsafe {
            (
                vnni_256(sums.0.into(), rows.0.into(), query.0.into()),
                vnni_256(sums.1.into(), rows.1.into(), query.1.into()),
            )
        };
        i32x8::simd_from(self, low).combine(i32x8::simd_from(self, high))
    }

    #[inline(always)]
    fn add_bytes(self, sums: i32x16<Self>, bytes: u8x64<Self>) -> i32x16<Self> {
        self.dot(sums, bytes.bitcast(), splat(self, 0x0101_0101))
    }
}

kernel!(
    #[inline(always)]
    fn dot_512(
        simd: Avx512,
        sums: i32x16<Avx512>,
        rows: i32x16<Avx512>,
        query: i32x16<Avx512>,
    ) -> i32x16<Avx512> {
        _mm512_dpbusd_epi32(sums.into(), rows.into(), query.into()).simd_into(simd)
    }
);

kernel!(
    #[inline(always)]
    fn short_dot_512(
        simd: Avx512,
        sums: i32x16<Avx512>,
        rows: i32x16<Avx512>,
        query: i32x16<Avx512>,
    ) -> i32x16<Avx512> {
        _mm512_dpwssd_epi32(sums.into(), rows.into(), query.into()).simd_into(simd)
    }
);

impl Backend for Avx512 {
    const WIDE: bool = true;

    #[inline(always)]
    fn short_dot(
        self,
        sums: i32x16<Self>,
        rows: i32x16<Self>,
        query: i32x16<Self>,
    ) -> i32x16<Self> {
        short_dot_512(self, sums, rows, query)
    }

    #[inline(always)]
    fn dot(self, sums: i32x16<Self>, rows: i32x16<Self>, query: i32x16<Self>) -> i32x16<Self> {
        dot_512(self, sums, rows, query)
    }

    #[inline(always)]
    fn add_bytes(self, sums: i32x16<Self>, bytes: u8x64<Self>) -> i32x16<Self> {
        self.dot(sums, bytes.bitcast(), splat(self, 0x0101_0101))
    }
}
