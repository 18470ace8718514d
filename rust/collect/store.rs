//! The stored rows as every algorithm sees them.

use std::sync::Arc;

use super::duplicates::Duplicates;
use crate::error::Result;
use crate::memory;
use crate::metric::{Geometry, Metric, Shape, Space};
use crate::pool::Job;
use crate::simd::{Level, Real};
use crate::storage::{Archive, Buffer, Rows};

/// A row of zeros has no direction. Its cosine distance from every row is defined as this.
pub const BLANK_DISTANCE: f64 = 1.0;

/// The rows that one searcher covers. Those that an algorithm meets have a *slot* each.
pub struct Store {
    pub rows: Rows,
    pub metric: Arc<Metric>,
    /// The rows that it covers, ascending, unless it covers all.
    subset: Option<Buffer<u32>>,
    /// The row in each slot. An algorithm arranges it as it likes.
    pub order: Vec<u32>,
    /// Rows of zeros under cosine, which have no point in the space, and so no slot.
    pub blanks: Vec<u32>,
    /// Rows of which the metric's lower bound says nothing, and which have no slot either.
    pub unbounded: Vec<u32>,
    pub duplicates: Option<Duplicates>,
    /// Where filters work, if the algorithm has any.
    pub space: Option<Space>,
    /// While it is being loaded, the space and the codes that were saved, if any.
    pub codes: Option<Archive>,
    /// Whether it lies in a file that processes share, so that it should build nothing more.
    pub is_mapped: bool,
}

impl Store {
    /// Gives a slot to each row that it covers.
    pub fn new(rows: Rows, metric: Arc<Metric>, subset: Option<Buffer<u32>>) -> Result<Self> {
        let order = match &subset {
            Some(subset) => memory::collect(subset.iter().copied())?,
            None => memory::collect(0..rows.len() as u32)?,
        };
        Ok(Self {
            rows,
            metric,
            subset,
            order,
            blanks: Vec::new(),
            unbounded: Vec::new(),
            duplicates: None,
            space: None,
            codes: None,
            is_mapped: false,
        })
    }

    /// Leaves without a slot the blank and the unbounded rows and, if `deduplicate`, all but the
    /// first of identical rows. `None` deduplicates if a sample shows that it pays.
    pub fn condense(&mut self, job: &Job, deduplicate: Option<bool>) -> Result {
        if deduplicate.unwrap_or_else(|| Duplicates::are_common(&self.rows, &self.order)) {
            self.duplicates = Some(Duplicates::extract(job, &self.rows, &mut self.order)?);
        }
        if self.is_bounded() {
            self.unbounded =
                self.order.extract_if(.., |&mut row| self.rows.is_unbounded(row)).collect();
        } else if self.geometry().is_some_and(|geometry| geometry.shape == Shape::Direction) {
            self.blanks = self.order.extract_if(.., |&mut row| self.rows.is_blank(row)).collect();
        }
        Ok(())
    }

    /// The rows that it covers, ascending, with or without a slot.
    pub fn covered(&self) -> impl ExactSizeIterator<Item = u32> {
        let len = self.subset.as_ref().map_or(self.rows.len(), |subset| subset.len());
        (0..len).map(|at| self.subset.as_ref().map_or(at as u32, |subset| subset[at]))
    }

    pub fn covers(&self, row: u32) -> bool {
        self.subset.as_ref().is_none_or(|subset| subset.binary_search(&row).is_ok())
    }

    pub fn level(&self) -> Level {
        self.metric.level
    }

    /// Whether its rows are the points of a lower bound.
    #[inline]
    pub fn is_bounded(&self) -> bool {
        self.rows.originals().is_some()
    }

    pub fn geometry(&self) -> Option<&Geometry> {
        self.metric.routine.geometry()
    }

    /// The space, for an algorithm that has fitted one.
    pub fn fitted_space(&self) -> &Space {
        self.space.as_ref().expect("the algorithm fits a space when it is built")
    }

    /// Fits the space, if the metric has a geometry. See [`Space::fit`].
    pub fn fit_space<T: Real>(&mut self, job: &Job, centred: bool) -> Result {
        let saved = self.codes.as_ref().filter(|_| self.geometry().is_some());
        let saved = saved.map(|codes| codes.get::<f64>("space")).transpose()?;
        let fit = |geometry| {
            Space::fit::<T>(
                job,
                self.level(),
                geometry,
                &self.rows,
                &self.order,
                centred,
                saved.as_deref(),
            )
        };
        self.space = self.geometry().map(fit).transpose()?;
        Ok(())
    }
}
