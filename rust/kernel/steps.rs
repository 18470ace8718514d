//! What the tile sums. An integer word holds four bytes, two shorts or 32 bits.

use std::marker::PhantomData;

use super::{Kernel, Vector};
use crate::metric::gower::Term;
use crate::simd::*;

/// Defines a kernel by its one step.
macro_rules! kernel {
    ($(#[$doc:meta])* $name:ident, |$sums:ident, $rows:ident, $query:ident| $step:expr) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $name;
        impl Kernel for $name {
            kernel!(@ i32, $sums, $rows, $query, $step);
        }
    };
    ($(#[$doc:meta])* $name:ident<$real:ident>, |$sums:ident, $rows:ident, $query:ident| $step:expr) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default)]
        pub struct $name<$real>(PhantomData<$real>);
        impl<$real: Real> Kernel for $name<$real> {
            kernel!(@ $real, $sums, $rows, $query, $step);
        }
    };
    (@ $word:ty, $sums:ident, $rows:ident, $query:ident, $step:expr) => {
        type Word = $word;

        #[inline(always)]
        fn step<S: Backend>(
            self,
            $sums: Vector<Self, S>,
            $rows: Vector<Self, S>,
            $query: Vector<Self, S>,
        ) -> Vector<Self, S> {
            $step
        }
    };
}

#[inline(always)]
fn bytes<S: Simd>(words: i32x16<S>) -> u8x64<S> {
    words.bitcast()
}

kernel!(
    /// The dot product of byte codes.
    ByteDot, |sums, rows, query| sums.simd.dot(sums, rows, query)
);
kernel!(
    /// The dot product of 16-bit codes.
    ShortDot, |sums, rows, query| sums.simd.short_dot(sums, rows, query)
);
kernel!(
    /// The sum of the smaller bytes. It gives the Manhattan distance in two instructions without
    /// leaving 32-bit lanes, as `|a - b| = a + b - 2 min(a, b)`.
    ByteOverlap, |sums, rows, query| sums.simd.add_bytes(sums, bytes(rows).min(bytes(query)))
);
kernel!(
    /// The largest difference at each of a word's four bytes.
    ByteGap, |sums, rows, query| {
        let (rows, query) = (bytes(rows), bytes(query));
        bytes(sums).max(rows.saturating_sub(query) | query.saturating_sub(rows)).bitcast()
    }
);
kernel!(
    /// The number of unequal bytes.
    ByteMismatch, |sums, rows, query| sums.simd.add_bytes(sums, bytes(rows ^ query).min(1))
);
kernel!(
    /// The number of unequal bits.
    BitMismatch, |sums, rows, query| sums + (rows ^ query).count_ones()
);
kernel!(
    /// The number of bits set in both.
    BitOverlap, |sums, rows, query| sums + (rows & query).count_ones()
);
kernel!(
    /// The sum of squared differences. Unlike the expansion into norms, it does not cancel.
    Squares<T>, |sums, rows, query| T::mul_add(rows - query, rows - query, sums)
);
kernel!(
    /// [`Squares`], without the differences that are NaN.
    KnownSquares<T>, |sums, rows, query| {
        let gap = rows - query;
        gap.simd_eq(gap).select(T::mul_add(gap, gap, sums), sums)
    }
);
kernel!(
    /// The sum of absolute differences.
    Differences<T>, |sums, rows, query| sums + (rows - query).abs()
);
kernel!(
    /// The largest absolute difference.
    Gap<T>, |sums, rows, query| sums.max((rows - query).abs())
);
kernel!(
    /// The dot product.
    Products<T>, |sums, rows, query| T::mul_add(rows, query, sums)
);

/// Gower's sum, in which each column has its own [`Term`]. It holds those from the current column
/// on.
#[derive(Clone, Copy)]
pub struct Terms<'a, T>(pub &'a [Term<T>]);

impl<T: Real> Kernel for Terms<'_, T> {
    type Word = T;

    #[inline(always)]
    fn step<S: Backend>(
        self,
        sums: T::Vector<S>,
        rows: T::Vector<S>,
        query: T::Vector<S>,
    ) -> T::Vector<S> {
        sums + self.0[0].of(sums.token(), rows - query)
    }

    #[inline(always)]
    fn at(self, word: usize) -> Self {
        Self(&self.0[word..])
    }
}

/// A kernel of differences, each taken the shorter way round its column's period. It holds the
/// periods from the current column on.
#[derive(Clone, Copy)]
pub struct Wrapped<'a, K: Kernel>(pub K, pub &'a [K::Word]);

impl<T: Real, K: Kernel<Word = T>> Kernel for Wrapped<'_, K> {
    type Word = T;

    #[inline(always)]
    fn step<S: Backend>(
        self,
        sums: T::Vector<S>,
        rows: T::Vector<S>,
        query: T::Vector<S>,
    ) -> T::Vector<S> {
        let (simd, gap) = (sums.token(), (rows - query).abs());
        self.0.step(sums, gap.min(splat(simd, self.1[0]) - gap), splat(simd, T::default()))
    }

    #[inline(always)]
    fn at(self, word: usize) -> Self {
        Self(self.0, &self.1[word..])
    }
}

/// [`ByteDot`] by the instruction that the token proves.
#[derive(Clone, Copy)]
pub struct ExtendedByteDot(pub DotExtension);

impl Kernel for ExtendedByteDot {
    type Word = i32;

    #[inline(always)]
    fn step<S: Backend>(self, sums: i32x16<S>, rows: i32x16<S>, query: i32x16<S>) -> i32x16<S> {
        sums.simd.extended_dot(self.0, sums, rows, query)
    }
}

/// Evaluates `$body` with `$kernel` bound to the byte dot product that `$level` can run.
macro_rules! with_byte_dot {
    ($level:expr, $kernel:ident => $body:expr) => {
        if let Some($kernel) = $level.dot_extension().map($crate::kernel::ExtendedByteDot) {
            $body
        } else {
            let $kernel = $crate::kernel::ByteDot;
            $body
        }
    };
}
pub(crate) use with_byte_dot;
