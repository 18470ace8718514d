//! The vector backends.
//!
//! `fearless_simd` supplies 512-bit vectors on every CPU, and tokens that prove a CPU's features.
//! [`Backend`] adds the byte arithmetic that it lacks, and [`Level`] picks a backend at run time.

#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(target_arch = "x86_64")]
mod x86;

pub mod math;

pub use fearless_simd::prelude::*;
pub use fearless_simd::{f32x16, f64x8, i16x32, i32x16, u8x64, u32x16};
pub use fearless_simd_macros::simd;

use crate::error::{Result, ensure};
use crate::memory::LINE;
use crate::storage::Element;

/// A CPU's vector instructions. The default methods are the portable backend.
pub trait Backend: Simd {
    /// Whether 32 registers each hold a whole vector, which allows larger tiles.
    const WIDE: bool = false;

    /// Adds to each lane the dot product of its four unsigned row bytes and its four signed query
    /// bytes. Some backends need the query's to be small: see [`Level::most_query_byte`].
    #[inline(always)]
    fn dot(self, sums: i32x16<Self>, rows: i32x16<Self>, query: i32x16<Self>) -> i32x16<Self> {
        let (rows, query): (i16x32<Self>, i16x32<Self>) = (rows.bitcast(), query.bitcast());
        let pairs = (rows & 0xff) * (query << 8 >> 8) + (rows >> 8 & 0xff) * (query >> 8);
        let pairs: i32x16<Self> = pairs.bitcast();
        sums + (pairs << 16 >> 16) + (pairs >> 16)
    }

    /// [`Backend::dot`] by an instruction that only some CPUs of this backend have. See
    /// [`Level::row_byte_offset`].
    #[inline(always)]
    fn extended_dot(
        self,
        _: DotExtension,
        sums: i32x16<Self>,
        rows: i32x16<Self>,
        query: i32x16<Self>,
    ) -> i32x16<Self> {
        self.dot(sums, rows, query)
    }

    /// Adds to each lane the dot product of its two signed 16-bit halves and the query's.
    #[inline(always)]
    fn short_dot(
        self,
        sums: i32x16<Self>,
        rows: i32x16<Self>,
        query: i32x16<Self>,
    ) -> i32x16<Self> {
        sums + (rows << 16 >> 16) * (query << 16 >> 16) + (rows >> 16) * (query >> 16)
    }

    /// Adds to each lane its four unsigned bytes.
    #[inline(always)]
    fn add_bytes(self, sums: i32x16<Self>, bytes: u8x64<Self>) -> i32x16<Self> {
        let bytes: i32x16<Self> = bytes.bitcast();
        let pairs = (bytes & 0x00ff_00ff) + (bytes >> 8 & 0x00ff_00ff);
        sums + (pairs & 0xffff) + (pairs >> 16)
    }
}

#[cfg(target_arch = "x86_64")]
type Portable = fearless_simd::Sse2;
#[cfg(target_arch = "aarch64")]
type Portable = fearless_simd::Neon;
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
type Portable = fearless_simd::Fallback;
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
impl Backend for Portable {}

/// Proof that this CPU has AVX-VNNI or, on Arm, `sdot`. Only the detection of levels makes one.
#[derive(Clone, Copy, Debug)]
pub struct DotExtension(());

/// A backend that this CPU can run.
#[derive(Clone, Copy, Debug)]
pub enum Level {
    /// What every CPU of the architecture has.
    Portable(Portable),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "x86_64")]
    AvxVnni(fearless_simd::Avx2, DotExtension),
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
    /// NEON with `sdot`.
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::Neon, DotExtension),
}

/// The values of `KNNKIT_SIMD`, each a cap that allows those before it.
const NAMES: [&str; 5] = ["portable", "neon", "avx2", "avxvnni", "avx512"];

impl Level {
    /// Every level of this CPU, slowest first.
    pub fn available() -> Vec<Self> {
        #[cfg(target_arch = "x86_64")]
        return x86::levels();
        #[cfg(target_arch = "aarch64")]
        return neon::levels();
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        return vec![Self::Portable(Portable::new())];
    }

    pub fn fastest() -> Self {
        Self::available().pop().expect("every CPU has the portable level")
    }

    /// The fastest level that `KNNKIT_SIMD` allows.
    pub fn from_env() -> Result<Self> {
        let cap = std::env::var("KNNKIT_SIMD").unwrap_or_default().to_lowercase();
        let known = cap.is_empty() || NAMES.contains(&&*cap);
        ensure!(known, "KNNKIT_SIMD is {cap:?}; it must be one of {}", NAMES.join(", "));
        let rank = |name: &str| NAMES.iter().position(|&known| known == name).unwrap_or(usize::MAX);
        let levels = Self::available();
        Ok(*levels.iter().rfind(|level| rank(level.name()) <= rank(&cap)).unwrap_or(&levels[0]))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Portable(_) => "portable",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Self::AvxVnni(..) => "avxvnni",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "avx512",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(..) => "neon",
        }
    }

    /// What [`Backend::extended_dot`] needs, if this level uses it.
    pub fn dot_extension(self) -> Option<DotExtension> {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::AvxVnni(_, extension) => Some(extension),
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_, extension) => Some(extension),
            _ => None,
        }
    }

    /// The largest magnitude of a query's byte, if those of rows may be any. Without a dot-product
    /// instruction, pairs of products must fit 16 bits.
    pub fn most_query_byte(self) -> i32 {
        if matches!(self.name(), "avx512" | "avxvnni" | "neon") { 127 } else { 63 }
    }

    /// What this level's byte dot product takes off each byte of a row. Arm multiplies signed bytes.
    pub fn row_byte_offset(self) -> i32 {
        if self.name() == "neon" { 128 } else { 0 }
    }
}

/// Evaluates `$body` with `$simd` bound to the level's backend, and its instructions enabled.
/// Whatever `$body` calls must be `#[inline(always)]` or `#[simd]` to use them.
macro_rules! dispatch {
    ($level:expr, $simd:ident => $body:expr) => {
        match $level {
            $crate::simd::Level::Portable($simd) => dispatch!(@ $simd => $body),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Level::Avx2($simd) | $crate::simd::Level::AvxVnni($simd, _) => dispatch!(@ $simd => $body),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Level::Avx512($simd) => dispatch!(@ $simd => $body),
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Level::Neon($simd, _) => dispatch!(@ $simd => $body),
        }
    };
    (@ $simd:ident => $body:expr) => {
        fearless_simd::Simd::vectorize($simd, #[inline(always)] || $body)
    };
}
pub(crate) use dispatch;

/// What one lane of a vector holds: a float, or 32 bits of a code.
pub trait Word: Element + Default + PartialOrd {
    type Vector<S: Simd>: SimdBase<S, Element = Self>;
    const LANES: usize = LINE / size_of::<Self>();
}

impl Word for i32 {
    type Vector<S: Simd> = i32x16<S>;
}

impl Word for f32 {
    type Vector<S: Simd> = f32x16<S>;
}

impl Word for f64 {
    type Vector<S: Simd> = f64x8<S>;
}

/// A floating-point [`Word`].
pub trait Real: Word + Into<f64> {
    /// Twice the largest relative rounding error.
    const EPSILON: f64;
    /// Sums of squares of magnitudes between the inverse of this and this neither overflow nor
    /// underflow, with room to spare.
    const REACH: f64;

    fn round_from(value: f64) -> Self;

    fn mul_add<S: Simd>(
        a: Self::Vector<S>,
        b: Self::Vector<S>,
        c: Self::Vector<S>,
    ) -> Self::Vector<S>;
}

macro_rules! impl_real {
    ($type:ty, $reach:expr) => {
        impl Real for $type {
            const EPSILON: f64 = <$type>::EPSILON as f64;
            const REACH: f64 = $reach;

            #[inline(always)]
            fn round_from(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn mul_add<S: Simd>(
                a: Self::Vector<S>,
                b: Self::Vector<S>,
                c: Self::Vector<S>,
            ) -> Self::Vector<S> {
                a.mul_add(b, c)
            }
        }
    };
}
impl_real!(f32, 1e12);
impl_real!(f64, 1e120);

/// The first lanes' worth of `words`.
#[inline(always)]
pub fn load<S: Simd, W: Word>(simd: S, words: &[W]) -> W::Vector<S> {
    W::Vector::from_slice(simd, &words[..W::LANES])
}

/// The first eight values.
#[inline(always)]
pub fn widen<S: Simd, T: Copy + Into<f64>>(simd: S, values: &[T]) -> f64x8<S> {
    let mut wide = [0.0; 8];
    for at in 0..8 {
        wide[at] = values[at].into();
    }
    f64x8::simd_from(simd, wide)
}

/// `word` in every lane.
#[inline(always)]
pub fn splat<S: Simd, W: Word>(simd: S, word: W) -> W::Vector<S> {
    W::Vector::splat(simd, word)
}

/// A mask of the first `count` of 16 lanes.
#[inline(always)]
pub fn first_lanes<S: Simd>(simd: S, count: usize) -> fearless_simd::mask32x16<S> {
    i32x16::from_fn(simd, |lane| lane as i32).simd_lt(count as i32)
}

/// The positions of the set bits, lowest first.
#[inline(always)]
pub fn set_bits(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = bits.trailing_zeros() as usize;
        (bits != 0).then(|| {
            bits &= bits - 1;
            lowest
        })
    })
}

/// The lowest `count` bits, or all 64.
#[inline(always)]
pub fn low_bits(count: usize) -> u64 {
    if count >= 64 { u64::MAX } else { (1 << count) - 1 }
}
