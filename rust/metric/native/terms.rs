//! What each metric sums over the columns.

use super::{Kind, Native, periodic};
use crate::metric::fold::Fold;
use crate::simd::*;

impl Native {
    #[inline(always)]
    pub(super) fn sums<S: Backend, F: Fold<S>>(&self, simd: S, pairs: F) -> F::Sums {
        let (zero, one) = (splat(simd, 0f64), splat(simd, 1f64));
        match self.kind {
            Kind::Cosine | Kind::InnerProduct => pairs.products(simd),
            Kind::Hamming | Kind::HammingCount => pairs.fold::<false>(
                simd,
                #[inline(always)]
                |a, b, _| a.simd_eq(b).select(zero, one),
            ),
            _ if self.scale.is_empty() => self.powers::<S, F, false>(simd, pairs),
            _ => self.powers::<S, F, true>(simd, pairs),
        }
    }

    #[inline(always)]
    fn powers<S: Backend, F: Fold<S>, const WEIGHTED: bool>(&self, simd: S, pairs: F) -> F::Sums {
        // Differences come before factors, so that equal differences stay equal.
        macro_rules! fold {
            ($largest:literal, |$gap:ident| $term:expr) => {
                pairs.fold::<$largest>(
                    simd,
                    #[inline(always)]
                    |a, b, column| {
                        let mut $gap = a - b;
                        if !WEIGHTED {
                            return $term;
                        }
                        if self.geometry.is_periodic() {
                            let periods = F::factors(simd, &self.geometry.periods, column);
                            $gap = periodic::gaps(a, b, periods);
                        }
                        let scale = F::factors(simd, &self.scale, column);
                        $gap *= scale;
                        if $largest {
                            // Infinity times zero is NaN, which a sum keeps and a maximum may not.
                            $gap = scale.simd_eq(0.0).select(scale, $gap);
                        }
                        $term * F::factors(simd, &self.weights, column)
                    },
                )
            };
        }
        match self.kind {
            Kind::Manhattan => fold!(false, |gap| gap.abs()),
            Kind::Chebyshev => fold!(true, |gap| gap.abs()),
            Kind::Minkowski(p) => fold!(false, |gap| power(simd, gap.abs(), p)),
            _ => fold!(false, |gap| gap * gap),
        }
    }
}

/// Whole powers are multiplied out, which is faster and keeps sums of small integers exact.
#[simd]
fn power<S: Backend>(simd: S, base: f64x8<S>, p: f64) -> f64x8<S> {
    if p != f64::from(p as u8) {
        return math::pow(base, splat(simd, p));
    }
    let mut result = base;
    for bit in (0..(p as u8).ilog2()).rev() {
        result *= result;
        if (p as u8) >> bit & 1 == 1 {
            result *= base;
        }
    }
    result
}
