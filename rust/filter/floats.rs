//! Points as floats: the filter for few columns, for the trees' leaves, and for data that bytes
//! cannot tell apart.

use std::ops::Range;

use super::sieve::{Sieve, sift};
use super::{Filter, Pass, for_points, slots_per_task};
use crate::collect::{Batch, Store};
use crate::error::Result;
use crate::kernel::{
    Differences, Gap, Kernel, KnownSquares, Products, Squares, Strips, Terms, Vector, Wrapped,
};
use crate::memory;
use crate::metric::gower::{Column, Term};
use crate::metric::{Norm, Space};
use crate::pool::{Job, blocks};
use crate::simd::*;
use crate::storage::Archive;

/// Bytes of points that a streaming filter packs at a time: a quarter of an L2 cache.
const STREAM_BYTES: usize = 256 << 10;

pub struct Floats<T> {
    /// Without stored strips, each batch packs its own as it goes, at no cost in memory.
    pub strips: Option<Strips<T>>,
}

impl<T: Real> Floats<T> {
    pub fn streaming() -> Self {
        Self { strips: None }
    }

    pub fn stored(job: &Job, store: &Store, space: &Space) -> Result<Self> {
        Ok(Self { strips: Some(Self::pack_all(job, store, space)?) })
    }

    /// The point of every slot.
    pub fn pack_all(job: &Job, store: &Store, space: &Space) -> Result<Strips<T>> {
        if let Some(saved) = &store.codes {
            return Strips::load(saved, "floats", store.order.len(), space.dim);
        }
        let mut strips = Strips::kept(job, store.order.len(), space.dim)?;
        let run = slots_per_task(space.width());
        job.for_each(store.order.chunks(run).zip(strips.runs_mut(run)), |(rows, out)| {
            pack(store, space, rows, out)
        })?;
        Ok(strips)
    }
}

fn pack<T: Real>(store: &Store, space: &Space, rows: &[u32], out: &mut [T]) -> Result {
    dispatch!(store.level(), simd => for_points(simd, store, space, rows, T::LANES, #[inline(always)] |slot, point| {
        Strips::put(out, slot, point[..space.dim].iter().map(|&value| T::round_from(value)));
    }))
}

impl<T: Real> Filter for Floats<T> {
    fn save(&self, archive: &mut Archive) {
        self.strips.iter().for_each(|strips| strips.save(archive, "floats"));
    }

    fn name(&self) -> &'static str {
        if size_of::<T>() == 4 { "float32" } else { "float64" }
    }

    fn begin<'a>(&'a self, batch: &Batch) -> Result<Box<dyn Pass + 'a>> {
        let store = batch.search.store;
        let space = store.fitted_space();
        let mut queries = Queries {
            dim: space.dim,
            points: memory::zeroed(batch.len() * space.dim)?,
            margins: Vec::with_capacity(batch.len()),
            terms: space.geometry.columns.iter().map(Column::term).collect(),
            periods: space.periods.iter().map(|&period| T::round_from(period)).collect(),
            error: (space.dim + 8) as f64 * T::EPSILON,
        };
        // The dot kernel sums products, and the norm is their negative.
        let (sign, share) = if space.geometry.norm == Norm::Dot {
            (-1.0, queries.error)
        } else {
            (1.0, T::EPSILON)
        };
        dispatch!(store.level(), simd => {
            for (point, out) in batch.points().zip(queries.points.chunks_exact_mut(space.dim)) {
                out.iter_mut().zip(point).for_each(|(out, value)| *out = T::round_from(sign * value));
                queries.margins.push(2.0 * share * space.length(simd, point));
            }
        });
        Ok(Box::new(FloatPass { stored: self.strips.as_ref(), streamed: None, queries }))
    }

    fn cost(&self, store: &Store) -> f64 {
        (store.rows.dim() + 2) as f64 / T::LANES as f64
    }
}

struct Queries<T> {
    dim: usize,
    points: Vec<T>,
    /// A computed norm is off by at most its query's margin, plus `error` times itself. The
    /// bound map's slack covers underflow.
    margins: Vec<f64>,
    error: f64,
    terms: Vec<Term<T>>,
    periods: Vec<T>,
}

struct FloatPass<'a, T> {
    stored: Option<&'a Strips<T>>,
    streamed: Option<Strips<T>>,
    queries: Queries<T>,
}

impl<T: Real> Pass for FloatPass<'_, T> {
    fn scan(&mut self, slots: Range<usize>, active: &[u32], batch: &mut Batch) -> Result {
        let store = batch.search.store;
        let space = store.fitted_space();
        let (job, queries) = (batch.search.job, &self.queries);
        let mut scan = |strips: &Strips<T>, slots, base| {
            macro_rules! sift {
                ($kernel:expr, $($flag:literal),+) => {
                    sift(
                        &FloatSieve::<_, $($flag),+> { strips, queries, kernel: $kernel },
                        slots,
                        base,
                        active,
                        batch,
                    )
                };
            }
            let (periods, wraps) = (&queries.periods[..], space.geometry.is_periodic());
            match space.geometry.norm {
                Norm::L2 if wraps => sift!(Wrapped(Squares::default(), periods), true),
                Norm::L1 if wraps => sift!(Wrapped(Differences::default(), periods), false),
                Norm::Max if wraps => sift!(Wrapped(Gap::default(), periods), false),
                Norm::Shared => sift!(KnownSquares::default(), true, true),
                Norm::L2 => sift!(Squares::default(), true),
                Norm::L1 => sift!(Differences::default(), false),
                Norm::Max => sift!(Gap::default(), false),
                Norm::Dot => sift!(Products::default(), false),
                Norm::Mixed => sift!(Terms(&queries.terms), false),
                Norm::Mismatch => unreachable!("mismatches are counted in bytes"),
            }
        };
        if let Some(strips) = self.stored {
            return scan(strips, slots, 0);
        }
        let run = (STREAM_BYTES / size_of::<T>() / space.dim + 1).next_multiple_of(64);
        let mut strips = self.streamed.take().map_or_else(|| Strips::new(run, space.dim), Ok)?;
        for slots in blocks(slots, run) {
            pack(store, space, &store.order[slots.clone()], strips.all_mut())?;
            scan(&strips, slots.clone(), slots.start)?;
            job.check()?;
        }
        self.streamed = Some(strips);
        Ok(())
    }

    fn prefetch(&self, slots: Range<usize>) {
        self.stored.inspect(|strips| strips.prefetch(slots));
    }
}

/// Whether the kernel sums the `SQUARED` norm, and whether that is [`Norm::Shared`].
struct FloatSieve<'a, K: Kernel, const SQUARED: bool, const SHARED: bool = false> {
    strips: &'a Strips<K::Word>,
    queries: &'a Queries<K::Word>,
    kernel: K,
}

impl<T: Real, K: Kernel<Word = T>, const SQUARED: bool, const SHARED: bool> Sieve
    for FloatSieve<'_, K, SQUARED, SHARED>
{
    type Kernel = K;
    type Score = T;
    type Factors = ();

    #[inline(always)]
    fn kernel(&self) -> K {
        self.kernel
    }

    #[inline(always)]
    fn strips(&self) -> &Strips<T> {
        self.strips
    }

    #[inline(always)]
    fn query(&self, q: usize) -> (&[T], T) {
        (&self.queries.points[q * self.queries.dim..][..self.queries.dim], T::default())
    }

    #[inline(always)]
    fn threshold(&self, q: usize, bound: f64) -> ((), T) {
        let limit = bound + bound.abs() * 2.0 * self.queries.error + 2.0 * self.queries.margins[q];
        ((), T::round_from(if SQUARED { limit * limit } else { limit }))
    }

    #[inline(always)]
    fn certain(&self, q: usize, norm: f64) -> Option<T> {
        let limit = (norm - 2.0 * self.queries.margins[q]) * (1.0 - 2.0 * self.queries.error);
        (limit > 0.0 && !SHARED).then(|| T::round_from(if SQUARED { limit * limit } else { limit }))
    }

    #[inline(always)]
    fn scores<S: Backend>(&self, sums: Vector<K, S>, _: usize, (): &()) -> Vector<K, S> {
        sums
    }

    #[inline(always)]
    fn limits<S: Backend>(&self, _: S, sum: T, slot: usize, q: usize) -> (f64, f64) {
        let norm: f64 = if SQUARED { sum.into().sqrt() } else { sum.into() };
        let margin = norm.abs() * self.queries.error + self.queries.margins[q];
        if !SHARED {
            return (norm - margin, norm + margin);
        }
        let (mut known, mut shared) = (0, 0);
        for (column, &value) in self.query(q).0.iter().enumerate() {
            known += u32::from(!value.into().is_nan());
            shared += u32::from(!(value.into() - self.strips.get(slot, column).into()).is_nan());
        }
        if shared == 0 {
            return (f64::INFINITY, f64::INFINITY);
        }
        let factor = (f64::from(known) / f64::from(shared)).sqrt();
        ((norm - margin) * factor, (norm + margin) * factor)
    }
}
