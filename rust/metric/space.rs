//! Rows as the points that filters see, and the margins that make their bounds safe.
//!
//! A point is a row after its metric's [`Geometry`], centred, and scaled by a power of two so that
//! typical values are near one. Values beyond the *reach* are clamped, which only shortens
//! distances: lower bounds stay valid, and upper bounds are not trusted near the reach.
//!
//! A periodic column is wrapped to within half a period of zero, and is never centred. Two points
//! are then nearer by way of the boundary only if the period is at most twice the query's value
//! plus their gap, so the usual margins cover its rounding too.

use super::fold::squared_length;
use super::native::reference_error;
use super::{Geometry, Norm, Shape};
use crate::error::{Result, intact};
use crate::memory;
use crate::pool::{Job, blocks};
use crate::simd::*;
use crate::storage::{Rows, sample};

/// Rows that the centre and the scale are estimated from.
const SAMPLE: usize = 128;
/// Sample rows this many times further out than the median do not move the centre.
const OUTLYING: f64 = 8.0;

#[derive(Clone)]
pub struct Space {
    pub geometry: Geometry,
    /// Columns of a point, before padding.
    pub dim: usize,
    /// The geometry's periods, in the units of points.
    pub periods: Vec<f64>,
    /// Half the centre, since halves subtract without overflow.
    half_centre: Vec<f64>,
    /// Twice the geometry's factors, times the scale. As one product they overflow only beyond the
    /// reach.
    stretch: Vec<f64>,
    scale: f64,
    /// The most by which underflow, or wrapping around, can change the norm between two points.
    underflow: f64,
    reach: f64,
    /// The relative error of points as they are stored.
    precision: f64,
}

/// How one query's distances relate to norms of points.
///
/// A *bound* is in the norm's units. No row whose norm exceeds a query's bound can be returned.
#[derive(Clone, Copy)]
pub struct BoundMap {
    /// Spans are multiplied by this, after `offset` is taken off.
    unit: f64,
    offset: f64,
    /// Relative and absolute margins for the rounding of points and of the reference routine.
    growth: f64,
    pub slack: f64,
    distortion: f64,
    /// Upper bounds above this may stand for a clamped point or an overflowed distance.
    ceiling: f64,
}

impl BoundMap {
    /// For bounds that are distances already.
    pub const IDENTITY: Self = Self {
        unit: 1.0,
        offset: 0.0,
        growth: 1.0,
        slack: 0.0,
        distortion: 1.0,
        ceiling: f64::INFINITY,
    };

    /// The map for a metric that this one only bounds from below, or not at all.
    pub fn of_lower_bound(self, is_unbounded: bool) -> Self {
        let slack = if is_unbounded { f64::INFINITY } else { self.slack };
        Self { slack, ceiling: f64::NEG_INFINITY, ..self }
    }

    /// A span in the units of bounds.
    #[inline(always)]
    pub fn convert(&self, span: f64) -> f64 {
        (span - self.offset) * self.unit
    }

    /// The bound that keeps every row within `span`.
    #[inline(always)]
    pub fn outer(&self, span: f64) -> f64 {
        self.convert(span) * self.growth + self.slack
    }

    /// The norm up to which every row is certainly within `span`.
    pub fn inner(&self, span: f64) -> f64 {
        ((self.convert(span) - 2.0 * self.slack) / (self.growth * self.distortion))
            .min(self.ceiling)
    }

    /// The bound that keeps every row as near as one whose norm is at most `upper`.
    #[inline(always)]
    pub fn widen(&self, upper: f64) -> f64 {
        let [margin, factor, ceiling] = self.widening();
        if upper <= ceiling { (upper + margin) * factor } else { f64::INFINITY }
    }

    /// What [`BoundMap::widen`] adds, what it then multiplies by, and the most that it takes.
    #[inline(always)]
    pub fn widening(&self) -> [f64; 3] {
        [2.0 * self.slack, self.growth * self.growth * self.distortion, self.ceiling]
    }
}

impl Space {
    /// A space that filters may store as `T`. Centring suits codes; exact differences need none.
    /// With a saved [`Space::placement`], it is the space that had that, whatever the rows are now.
    pub fn fit<T: Real>(
        job: &Job,
        level: Level,
        geometry: &Geometry,
        rows: &Rows,
        order: &[u32],
        centred: bool,
        saved: Option<&[f64]>,
    ) -> Result<Self> {
        let dim = if geometry.shape == Shape::Globe { 3 } else { rows.dim() };
        let width = dim.next_multiple_of(8);
        let mut space = Self {
            geometry: geometry.clone(),
            dim,
            periods: geometry.periods.clone(),
            half_centre: memory::zeroed(width)?,
            stretch: memory::collect(
                (0..width).map(|at| 2.0 * geometry.stretch.get(at).unwrap_or(&1.0)),
            )?,
            scale: 1.0,
            underflow: 0.0,
            reach: f64::MAX / 4.0,
            precision: if centred { f64::EPSILON } else { T::EPSILON },
        };
        if geometry.norm == Norm::Mixed {
            // Its numbers are in units of their ranges already, and its categories must not move.
            return Ok(Self { reach: T::REACH, precision: T::EPSILON, ..space });
        }
        if geometry.norm == Norm::Mismatch || order.is_empty() {
            return Ok(space);
        }
        if let Some(placement) = saved {
            intact!(placement.len() == width + 1, "its centre does not fit its rows");
            space.half_centre.copy_from_slice(&placement[..width]);
            space.rescale::<T>(placement[width]);
            return Ok(Self { reach: T::REACH, ..space });
        }
        let count = SAMPLE.min(order.len() / 8 + 8).min((1 << 22) / width + 2);
        let picks: Vec<_> =
            sample(order.len(), count).into_iter().map(|slot| order[slot]).collect();
        let mut points = memory::zeroed(picks.len() * width)?;
        rows.load(&picks, width, &mut points);
        dispatch!(level, simd => for row in points.chunks_exact_mut(width) {
            space.shape(simd, row);
        });
        if centred {
            space.half_centre = space.half_centre_of(&points);
        }
        let typical = if geometry.norm == Norm::Dot {
            // Products are not bounded by clamping, so every row must fit.
            magnitude(job, level, rows)?
        } else {
            math::median(
                space.offsets(&points, &space.half_centre).filter(|&offset| offset > 0.0).collect(),
            )
        };
        space.rescale::<T>(math::normaliser(typical));
        Ok(Self { reach: T::REACH, ..space })
    }

    /// What fitting found: half the centre, and then the scale.
    pub fn placement(&self) -> Vec<f64> {
        self.half_centre.iter().copied().chain([self.scale]).collect()
    }

    /// Sets the scale to a power of two, or to the largest that leaves every factor finite.
    fn rescale<T: Real>(&mut self, wanted: f64) {
        let widest = self.stretch.iter().fold(1.0, |widest, &stretch| stretch.max(widest));
        self.scale = wanted.min(math::normaliser(widest) * libm::scalbn(1.0, 1019));
        // Halving rounds a subnormal value, and a subnormal factor is itself rounded.
        let mut error = (widest * self.scale).max(1.0) * f64::MIN_POSITIVE;
        for stretch in self.stretch.iter_mut().filter(|stretch| **stretch > 0.0) {
            *stretch *= self.scale;
            if !stretch.is_normal() {
                error = error.max(4.0 * f64::EPSILON * (f64::MIN_POSITIVE * f64::MAX));
            }
        }
        self.underflow = error * self.dim as f64;
        for (period, stretch) in self.periods.iter_mut().zip(&self.stretch) {
            if period.is_finite() {
                *period = *period * 0.5 * stretch;
                // The reference routine rounds in proportion to the period. Clamping would lengthen
                // the way across the boundary, so beyond the reach no bound holds.
                self.underflow +=
                    if *period < T::REACH { 4.0 * f64::EPSILON * *period } else { f64::INFINITY };
            }
        }
    }

    /// The mean of the points that are not outlying.
    fn half_centre_of(&self, points: &[f64]) -> Vec<f64> {
        let width = self.width();
        let column =
            |at: usize| points[at..].iter().step_by(width).take(9).map(|x| x / 2.0).collect();
        let middle: Vec<_> = (0..width).map(|at| math::median(column(at))).collect();
        let offsets: Vec<_> = self.offsets(points, &middle).collect();
        let limit = OUTLYING * math::median(offsets.clone());
        let share = 1.0 / offsets.iter().filter(|&&offset| offset <= limit).count() as f64;
        let mut centre = middle.clone();
        for (point, _) in
            points.chunks_exact(width).zip(offsets).filter(|(_, offset)| *offset <= limit)
        {
            for ((centre, x), middle) in centre.iter_mut().zip(point).zip(&middle) {
                *centre += (x / 2.0 - middle) * share;
            }
        }
        centre
    }

    /// How far each point's furthest column is from a centre.
    fn offsets(&self, points: &[f64], half_centre: &[f64]) -> impl Iterator<Item = f64> {
        points.chunks_exact(self.width()).map(move |point| {
            let gaps = point.iter().zip(half_centre).zip(&self.stretch);
            gaps.fold(0.0, |largest, ((x, centre), stretch)| {
                ((x / 2.0 - centre) * stretch).abs().max(largest)
            })
            .min(f64::MAX)
        })
    }

    /// Columns of a point, padded with zeros to whole vectors.
    #[inline(always)]
    pub fn width(&self) -> usize {
        self.stretch.len()
    }

    #[inline(always)]
    fn shape<S: Backend>(&self, simd: S, row: &mut [f64]) {
        match self.geometry.shape {
            _ if self.geometry.norm == Norm::Shared => {
                let missing = row[..self.dim].iter_mut().filter(|x| **x == self.geometry.missing);
                missing.for_each(|value| *value = f64::NAN);
            }
            Shape::Plain | Shape::Squared => {
                for (at, periods) in self.geometry.periods.chunks_exact(8).enumerate() {
                    wrap(simd, &mut row[8 * at..][..8], periods);
                }
            }
            Shape::Globe => {
                let point = self.geometry.sphere.point([row[0], row[1]]);
                row[..3].copy_from_slice(&point);
            }
            Shape::Direction => {
                let mut square = squared_length(simd, row);
                if !(1e-280..1e280).contains(&square) {
                    multiply(row, math::normaliser(largest(simd, row)));
                    square = squared_length(simd, row).max(f64::MIN_POSITIVE);
                }
                multiply(row, 1.0 / square.sqrt());
            }
        }
    }

    /// Writes the points of the picked rows to `points`.
    #[inline(never)]
    #[simd]
    pub fn embed<S: Backend>(&self, simd: S, rows: &Rows, picks: &[u32], points: &mut [f64]) {
        if self.geometry.norm == Norm::Mixed {
            rows.load(picks, self.width(), points);
            let narrow = self.precision > f64::EPSILON;
            for point in points.chunks_exact_mut(self.width()).take(picks.len()) {
                for (value, column) in point.iter_mut().zip(&self.geometry.columns) {
                    *value = column.coordinate(*value, self.reach, narrow);
                }
            }
            return;
        }
        // Narrow rows are loaded together; a wide one just before its turn, to stay in the L1 cache.
        let (width, counts) = (self.width(), self.geometry.norm == Norm::Mismatch);
        let together = width <= 64 || counts;
        if together {
            rows.load(picks, width, points);
        }
        for (at, point) in
            points.chunks_exact_mut(width).take(if counts { 0 } else { picks.len() }).enumerate()
        {
            if !together {
                rows.prefetch(picks.get(at + 2).copied().into_iter());
                rows.load(&picks[at..=at], width, point);
            }
            self.shape(simd, point);
            let factors = self.half_centre.chunks_exact(8).zip(self.stretch.chunks_exact(8));
            for (values, (centre, stretch)) in point.chunks_exact_mut(8).zip(factors) {
                let moved = (load(simd, values) * 0.5 - load(simd, centre)) * load(simd, stretch);
                let clamped = moved.max(-self.reach).min(self.reach);
                moved.is_nan().select(moved, clamped).store_slice(values);
            }
        }
    }

    /// The sum of those of a point's magnitudes that are subject to rounding.
    #[inline(always)]
    pub fn length<S: Simd>(&self, simd: S, point: &[f64]) -> f64 {
        if self.geometry.norm == Norm::Shared {
            return point.iter().map(|value| value.abs().max(0.0)).sum(); // `max` drops NaN
        }
        if self.geometry.norm != Norm::Mixed {
            return total(simd, point);
        }
        let numbers = point.iter().zip(&self.geometry.columns).filter(|(_, of)| !of.is_category);
        numbers.map(|(value, _)| value.abs().max(0.0)).sum() // `max` drops NaN
    }

    /// Writes a query's point, and returns its bound map.
    #[inline(always)]
    pub fn probe<S: Backend>(
        &self,
        simd: S,
        queries: &Rows,
        query: u32,
        point: &mut [f64],
    ) -> BoundMap {
        let error = reference_error(self.dim);
        let plain = BoundMap { growth: 1.0 + error, ..BoundMap::IDENTITY };
        if self.geometry.norm == Norm::Dot {
            // Only rows are centred: q.r = q.(r - centre) + q.centre.
            queries.load(&[query], self.width(), point);
            let own_scale = math::normaliser(largest(simd, point));
            let offset = -2.0
                * point.iter().zip(&self.half_centre).map(|(x, centre)| x * centre).sum::<f64>();
            multiply(point, own_scale);
            let unit = own_scale * self.scale;
            return if (1e-250..1e250).contains(&unit) {
                BoundMap { unit, offset, slack: 16.0 * error * total(simd, point), ..plain }
            } else {
                BoundMap { slack: f64::INFINITY, ..plain }
            };
        }
        if self.geometry.norm == Norm::Mismatch {
            queries.load(&[query], self.width(), point);
            return plain;
        }
        self.embed(simd, queries, &[query], point);
        let map = self.bound_map(self.length(simd, point));
        if self.geometry.shape == Shape::Direction && queries.is_blank(query) {
            return BoundMap { slack: f64::INFINITY, ceiling: f64::NEG_INFINITY, ..map };
        }
        if self.geometry.norm != Norm::Shared {
            return map;
        }
        // The norm magnifies the errors in a few shared columns.
        let known = point[..self.dim].iter().filter(|value| !value.is_nan()).count().max(1) as f64;
        let (share, slack) = ((known / self.dim as f64).sqrt(), map.slack * known.sqrt());
        BoundMap { unit: map.unit * share, slack, ceiling: map.ceiling * share - slack, ..map }
    }

    /// The bound map of a query whose point has at most this [`Space::length`].
    #[inline(always)]
    pub fn bound_map(&self, length: f64) -> BoundMap {
        // The absolute error of the reference routine, as a span, and the span where it overflows.
        let (floor, overflow) = match self.geometry.shape {
            Shape::Plain if self.geometry.norm != Norm::Shared => (1e-300, 1e300),
            Shape::Plain | Shape::Squared => (1e-160 * self.dim as f64, 1e150),
            Shape::Direction => (((self.dim + 32) as f64 * f64::EPSILON).sqrt(), 4.0),
            Shape::Globe => (1e-12, 4.0),
        };
        // A row's point is at most the norm further out than the query's, so the rounding of both
        // is a part of the query's length plus a part of the norm.
        let distortion = self.geometry.distortion;
        let least = floor * self.scale + self.underflow + 1.0 / self.reach;
        let slack = 8.0 * self.precision * length + least;
        let ceiling = match distortion {
            f64::INFINITY => f64::NEG_INFINITY,
            _ => (self.reach / 2.0 - length).min(overflow * self.scale / distortion - 2.0 * slack),
        };
        BoundMap {
            unit: self.scale,
            offset: 0.0,
            growth: 1.0 + reference_error(self.dim) + 8.0 * self.precision,
            slack,
            distortion,
            ceiling,
        }
    }
}

/// The largest magnitude among the rows, or NaN if there is one.
pub fn magnitude(job: &Job, level: Level, rows: &Rows) -> Result<f64> {
    let runs = blocks(0..rows.len(), (1 << 20) / rows.weight() + 1);
    let largest =
        job.map(runs, |run| Ok(dispatch!(level, _simd => rows.magnitude(run)).to_bits()))?;
    Ok(f64::from_bits(largest.into_iter().fold(0, u64::max)))
}

/// Moves each of eight values by whole periods to within half a period of zero, which is exact.
#[inline(always)]
fn wrap<S: Simd>(simd: S, values: &mut [f64], periods: &[f64]) {
    let (given, period) = (load(simd, values), load(simd, periods));
    let mut wrapped = (given * 2.0).simd_gt(period).select(given - period, given);
    for lane in set_bits((wrapped.abs() * 2.0).simd_gt(period).to_bitmask()) {
        wrapped[lane] = libm::remainder(given[lane], period[lane]);
    }
    wrapped.store_slice(values);
}

#[inline(always)]
fn multiply(values: &mut [f64], factor: f64) {
    values.iter_mut().for_each(|value| *value *= factor);
}

/// The largest magnitude.
#[inline(always)]
pub fn largest<S: Simd>(simd: S, point: &[f64]) -> f64 {
    let mut largest = splat(simd, 0f64);
    for values in point.chunks_exact(8) {
        largest = largest.max(load(simd, values).abs());
    }
    largest.reduce_max()
}

/// The sum of magnitudes, which no other norm of the point exceeds.
#[inline(always)]
pub fn total<S: Simd>(simd: S, point: &[f64]) -> f64 {
    let mut sums = splat(simd, 0f64);
    for values in point.chunks_exact(8) {
        sums += load(simd, values).abs();
    }
    sums.reduce_sum()
}
