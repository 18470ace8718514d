//! Which filters the scan goes through.

use std::sync::Arc;

use super::{Scan, bearable};
use crate::algorithm::adopt_order;
use crate::collect::{Batch, Effort, Goal, Search, Store};
use crate::costs::{BYTE_PAIRS_PER_SCORE, FEW_COLUMNS, LEAST_FOR_PREFIX, QUERIES_PER_COMPONENT};
use crate::error::{Error, Result};
use crate::filter::{
    Bits, ByteGrid, Dots, Filter, Floats, Inverted, PROBED_K, Precision, Prefix, Unfiltered,
};
use crate::metric::{Geometry, Norm};
use crate::pool::Job;
use crate::simd::math::median;
use crate::storage::{Archive, sample};

/// Beyond this many columns, sums of bytes could overflow and those of `f32` lose too much.
const MANY_COLUMNS: usize = 1 << 20;
/// Slots on which bytes are tried.
const TRIAL_SLOTS: usize = 2048;

impl Scan {
    pub fn new(job: &Job, store: &mut Store, saved: Option<&Archive>) -> Result<Self> {
        if store.rows.is_sparse() {
            let filter: Arc<dyn Filter> = match store
                .geometry()
                .filter(|geometry| Inverted::serves(geometry) && !store.is_bounded())
            {
                Some(geometry) => Arc::new(Inverted::build(job, store, geometry)?),
                None => Arc::new(Unfiltered),
            };
            return Ok(Self::of(vec![filter]));
        }
        // Sorted rows can each be nearer than the last, so that none is pruned. Runs keep locality.
        match saved.filter(|_| store.codes.is_some()) {
            Some(saved) => adopt_order(store, &saved.get("order")?)?,
            None => fastrand::Rng::with_seed(0).shuffle(store.order.as_chunks_mut::<64>().0),
        }
        Self::in_order(job, store)
    }

    /// The coarsest filter for dense rows or bits, with their slots in the order that they have.
    pub fn first_filter(job: &Job, store: &mut Store) -> Result<Arc<dyn Filter>> {
        Ok(Self::in_order(job, store)?.filters.swap_remove(0))
    }

    fn in_order(job: &Job, store: &mut Store) -> Result<Self> {
        if Bits::serves(store) {
            return Ok(Self::of(vec![Arc::new(Bits::build(job, store)?)]));
        }
        // Rounding could merge categories, so mixed rows keep their precision.
        let is_mixed = store.geometry().is_some_and(|geometry| geometry.norm == Norm::Mixed);
        if is_mixed && !store.rows.is_narrow() {
            store.fit_space::<f64>(job, false)?;
            let filter = Floats::<f64>::stored(job, store, store.fitted_space())?;
            return Ok(Self::of(vec![Arc::new(filter), Arc::new(Unfiltered)]));
        }
        let needs_floats = store.geometry().is_some_and(Geometry::needs_floats);
        if store.rows.dim() <= MANY_COLUMNS {
            store.fit_space::<f32>(job, !needs_floats)?;
        }
        let Some(space) = &store.space else { return Ok(Self::direct()) };
        let (norm, narrow) = (space.geometry.norm, space.dim <= FEW_COLUMNS);
        let mut prefixable = None;
        let mut filters: Vec<Arc<dyn Filter>> = vec![match norm {
            Norm::Mismatch => Arc::new(ByteGrid::build(job, store, space)?),
            _ if narrow || needs_floats => Arc::new(Floats::<f32>::stored(job, store, space)?),
            Norm::L2 | Norm::Dot => {
                let dots = Arc::new(finest_needed(job, store)?);
                let suits = norm == Norm::L2
                    && space.geometry.distortion == 1.0
                    && dots.precision != Precision::Shorts
                    && !store.is_mapped;
                prefixable =
                    Prefix::size_for(space.dim).filter(|_| suits).map(|size| (dots.clone(), size));
                dots
            }
            _ => Arc::new(ByteGrid::build(job, store, space)?),
        }];
        let has_finer = space.geometry.distortion == 1.0 && !store.is_bounded();
        if has_finer && norm != Norm::Mismatch && !needs_floats {
            if !narrow {
                filters.push(Arc::new(Floats::<f32>::streaming()));
            }
            filters.push(Arc::new(Floats::<f64>::streaming()));
        } else {
            filters.push(Arc::new(Unfiltered));
        }
        Ok(Self { prefixable, ..Self::of(filters) })
    }

    /// A scan that keeps nothing for any row.
    pub fn streaming(job: &Job, store: &mut Store) -> Result<Self> {
        let has_floats = store.geometry().is_some_and(|geometry| {
            matches!(geometry.norm, Norm::L1 | Norm::L2 | Norm::Max | Norm::Dot)
        });
        if !has_floats || store.rows.dense_values().is_none() || store.rows.dim() > MANY_COLUMNS {
            return Ok(Self::direct());
        }
        store.fit_space::<f32>(job, !store.geometry().is_some_and(Geometry::is_periodic))?;
        Ok(Self::of(vec![Arc::new(Floats::<f32>::streaming()), Arc::new(Unfiltered)]))
    }

    /// Tries a prefix once it would have saved the queries so far as much as it costs to build.
    pub(super) fn pay_for_prefix(&self, search: &Search, queries: usize) -> Result {
        let (Search { job, store, .. }, len) = (search, search.store.order.len());
        let Some((bytes, size)) = self.prefixable.as_ref().filter(|_| len >= LEAST_FOR_PREFIX)
        else {
            return Ok(());
        };
        let (rent, price) =
            (queries * len, QUERIES_PER_COMPONENT * size * (len + LEAST_FOR_PREFIX));
        let build = || Prefix::build(job, store, bytes, *size, &self.probes(job, store)?);
        self.prefix.pay(rent as f64, price as f64, build).map(drop)
    }

    /// Some stored rows, each with the bound that a search for its neighbours ends on.
    fn probes(&self, job: &Job, store: &Store) -> Result<Vec<(u32, f64)>> {
        probe(job, store, 24, |batch| {
            self.scan(0..store.order.len(), batch)?;
            Ok(batch.queries.iter().copied().zip(batch.bounds.iter().copied()).collect())
        })
    }
}

/// Runs `work` on a batch of stored rows that look for their neighbours.
fn probe<T>(
    job: &Job,
    store: &Store,
    count: usize,
    work: impl FnOnce(&mut Batch) -> Result<T>,
) -> Result<T> {
    let effort = Effort::default();
    let search = Search::new(job, store, &store.rows, Goal::nearest(PROBED_K + 1), &effort);
    let mut batch = Batch::new(&search);
    batch.start(sample(store.order.len(), count).into_iter().map(|slot| store.order[slot]))?;
    work(&mut batch)
}

/// Bytes, unless a trial shows that they leave more to be scored than shorts would cost.
fn finest_needed(job: &Job, store: &Store) -> Result<Dots> {
    if let Some(saved) = &store.codes {
        return Dots::load(store, saved);
    }
    let (len, bytes) = (store.order.len(), Precision::ROW_BYTES);
    let tried = len.min(TRIAL_SLOTS);
    let trial = Dots::build(job, store, tried, bytes)?;
    let wasted = probe(job, store, 6, |batch| {
        let all: Vec<_> = (0..batch.len() as u32).collect();
        trial.begin(batch)?.scan(0..tried, &all, batch)?;
        let each = (0..batch.len()).map(|q| batch.settle(q).map(|()| batch.take_wasted(q) as f64));
        each.collect::<Result<_>>().map(median)
    });
    // Products of stored rows may overflow, which is no error until a query's do.
    let wasted = if let Err(Error::Invalid(_)) = wasted { 0.0 } else { wasted? };
    if wasted > bearable(tried, len, BYTE_PAIRS_PER_SCORE) {
        Dots::build(job, store, len, Precision::Shorts)
    } else if tried < len {
        Dots::build(job, store, len, bytes)
    } else {
        Ok(trial)
    }
}
