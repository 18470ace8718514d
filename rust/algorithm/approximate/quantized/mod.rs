//! Partitions for Euclidean distances and inner products: k-means, with two codes for each row.
//!
//! Rows are rotated at random, and each is coded as what is left when a centre is taken from it.
//! A query meets a partition's rows in three steps, each for the few that the last could not drop:
//!
//! 1. `signs`, one bit a column, in the partition's `lists`. Most rows are in two partitions.
//! 2. `nibbles`, four bits a column, in one *record* for each of the store's slots.
//! 3. The reference routine, on the row itself.
//!
//! `estimate` says how far a code may be trusted, which holds for any query.
//!
//! `"lsh"` is the same without k-means. Its hash is a row's nearest among some random rows (Voronoi
//! LSH: Kang and Jung, 2012), and a query probes the nearest buckets first.

mod centres;
mod encoder;
mod estimate;
mod kmeans;
mod lists;
mod nibbles;
mod records;
mod rounding;
mod scanner;
mod signs;

use centres::Centres;
use encoder::{Encoder, RowCodes};
use lists::Lists;
use records::{FineCodes, Header};
use scanner::CodeScanner;

use super::walk::{Scanner, Visit};
use super::{Inheritance, Partitions, crowding};
use crate::algorithm::{Method, Training};
use crate::collect::{Search, Store};
use crate::costs;
use crate::error::{Result, intact};
use crate::filter::Rotation;
use crate::memory;
use crate::metric::Norm;
use crate::pool::Job;
use crate::storage::{Archive, Buffer};

/// A partition is ranked by the score that its best rows are likely to have. Under a Euclidean
/// distance, a row is further than its centre by the variance, of which this share counts...
const VARIANCE_WEIGHT: f32 = 0.6;
/// ...and the best rows lean towards the query, by this share of a typical residual's length.
const LEAN: f32 = 0.3;
/// Queries that walk together. More hide more of the wait for memory, and outgrow the cache.
const BATCH: usize = 12;
/// Beyond this, the sums of `signs` would leave its tables too few bits.
const MOST_COLUMNS: usize = 1 << 14;

pub struct Quantized {
    norm: Norm,
    rotation: Rotation,
    centres: Centres,
    /// Per partition, the mean squared length of its residuals.
    variances: Buffer<f32>,
    /// Per partition, what [`VARIANCE_WEIGHT`] adds to its centre's score.
    penalties: Vec<f32>,
    /// Per partition, what [`LEAN`] takes off, per unit of the length of `y`: see `estimate`.
    leans: Vec<f32>,
    typical_deviation: f32,
    lists: Lists,
    records: FineCodes,
}

impl Quantized {
    pub fn serves(store: &Store) -> bool {
        let suits = store
            .geometry()
            .is_some_and(|geometry| geometry.is_euclidean() || geometry.norm == Norm::Dot);
        suits && store.rows.dim() <= MOST_COLUMNS
    }

    /// Finds centres among the `shuffled` rows, and codes all rows.
    pub fn train(
        job: &Job,
        store: &mut Store,
        shuffled: &[u32],
        method: Method,
        random: &mut fastrand::Rng,
    ) -> Result<Self> {
        store.fit_space::<f32>(job, true)?;
        let rotation = Rotation::new(store.fitted_space().dim, random)?;
        let centres = kmeans::centres(job, store, &rotation, shuffled, method)?;
        Self::encode(job, store, rotation, centres, None)
    }

    /// Keeps the codes of the earlier rows, and codes the added ones around the same centres.
    pub(super) fn join(job: &Job, store: &mut Store, earlier: &Inheritance) -> Result<Self> {
        store.space.clone_from(&earlier.store.space);
        let old = Self::of_saved(earlier.store, earlier.archive)?;
        // A row may have had no slot, as the duplicate of one that is now removed.
        let earlier_slot = |&row: &u32| {
            let slot = earlier.store.order.binary_search(&earlier.places[row as usize]);
            slot.map_or(Training::ADDED, |slot| slot as u32)
        };
        let slots = memory::collect(store.order.iter().map(earlier_slot))?;
        let rotation = old.rotation.clone();
        let centres = Centres::load(earlier.archive, store.level(), rotation.dim)?;
        Self::encode(job, store, rotation, centres, Some((&old, &slots)))
    }

    /// `earlier` has for each slot the one that its codes are taken from, or [`Training::ADDED`].
    fn encode(
        job: &Job,
        store: &Store,
        rotation: Rotation,
        centres: Centres,
        earlier: Option<(&Self, &[u32])>,
    ) -> Result<Self> {
        let mut codes = RowCodes::new(job, store.order.len(), rotation.dim)?;
        let is_added =
            |slot: usize| earlier.is_none_or(|(_, slots)| slots[slot] == Training::ADDED);
        Encoder { store, rotation: &rotation, centres: &centres }
            .encode(job, is_added, &mut codes)?;
        if let Some((old, slots)) = earlier {
            codes.inherit(&old.lists, &old.records, slots)?;
        }
        let variances = match earlier {
            // Dropping removed rows must not change the order in which partitions are visited.
            Some((old, slots)) if !slots.contains(&Training::ADDED) => old.variances.clone(),
            _ => codes.variances(centres.len()).into(),
        };
        let (lists, records) = codes.finish(job, centres.len())?;
        Ok(Self::new(store, rotation, centres, variances, lists, records))
    }

    fn new(
        store: &Store,
        rotation: Rotation,
        centres: Centres,
        variances: Buffer<f32>,
        lists: Lists,
        records: FineCodes,
    ) -> Self {
        let norm = store.fitted_space().geometry.norm;
        let of_variance = if norm == Norm::Dot { 0.0 } else { VARIANCE_WEIGHT };
        let per_centre = |term: &dyn Fn(f32) -> f32| {
            let terms = variances.iter().map(|&variance| term(variance));
            terms.chain(std::iter::repeat(0.0)).take(centres.stride()).collect()
        };
        let penalties = per_centre(&|variance| of_variance * variance);
        let leans = per_centre(&|variance| LEAN * estimate::weight(norm) * variance.sqrt());
        let deviations = variances.iter().map(|&variance| f64::from(variance).sqrt());
        let typical_deviation =
            crate::simd::math::median(deviations.filter(|&deviation| deviation > 0.0).collect())
                as f32;
        Self {
            norm,
            rotation,
            centres,
            variances,
            penalties,
            leans,
            typical_deviation,
            lists,
            records,
        }
    }

    /// The header of a row's record, if it has a slot.
    fn header(&self, store: &Store, row: u32) -> Option<Header> {
        Some(self.records.view().header(store.order.binary_search(&row).ok()?))
    }

    pub fn load(job: &Job, store: &mut Store, archive: &Archive) -> Result<Self> {
        intact!(store.codes.is_some(), "its codes have no space");
        store.fit_space::<f32>(job, true)?;
        Self::of_saved(store, archive)
    }

    fn of_saved(store: &Store, archive: &Archive) -> Result<Self> {
        let rotation = Rotation::load(archive, store.fitted_space().dim)?;
        let centres = Centres::load(archive, store.level(), rotation.dim)?;
        let (count, slots) = (centres.len(), store.order.len());
        intact!((1..Visit::LIMIT).contains(&count), "it has {count} partitions");
        let (lists, records) = (
            Lists::load(archive, rotation.dim, count, slots)?,
            FineCodes::load(archive, rotation.dim, slots)?,
        );
        Ok(Self::new(store, rotation, centres, archive.sized("variances", count)?, lists, records))
    }
}

impl Partitions for Quantized {
    fn sizes(&self) -> &[u32] {
        &self.lists.sizes
    }

    fn scanner<'a>(&'a self, search: &Search) -> Box<dyn Scanner + 'a> {
        Box::new(CodeScanner::new(self, search.recall))
    }

    fn companions(&self, store: &Store, rows: &[u32]) -> Vec<Vec<u32>> {
        let of = |row| {
            let slots = self.lists.first_slots(self.header(store, row)?.homes[0].into());
            Some(slots.iter().map(|&slot| store.order[slot as usize]).collect())
        };
        rows.iter().map(|&row| of(row).unwrap_or_default()).collect()
    }

    fn remoteness(&self, _: &Job, store: &Store, rows: &[u32]) -> Result<Vec<f64>> {
        // A code's factor is about proportional to the length of its residual.
        let of = |&row| self.header(store, row).map_or(0.0, |header| header.factor.into());
        Ok(rows.iter().map(of).collect())
    }

    fn save(&self, store: &Store, archive: &mut Archive) {
        archive.put("codes.space", store.fitted_space().placement());
        archive.put("variances", self.variances.clone());
        self.rotation.save(archive);
        self.centres.save(archive);
        self.lists.save(archive);
        self.records.save(archive);
    }

    fn batch_size(&self) -> usize {
        BATCH
    }

    fn filter_name(&self) -> &'static str {
        "signs"
    }

    fn pair_cost(&self, store: &Store) -> f64 {
        costs::byte_pair(store.rows.dim())
    }

    fn query_cost(&self, _: &Store, visited: f64) -> f64 {
        let size = crowding(self.sizes());
        costs::quantized_query(self.rotation.dim, self.centres.len(), size, visited)
    }
}
