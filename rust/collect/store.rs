//! The stored rows as every algorithm sees them.

use std::sync::Arc;

use super::duplicates::Duplicates;
use crate::error::Result;
use crate::memory;
use crate::metric::{Geometry, Metric, Shape, Space};
use crate::pool::Job;
use crate::simd::{Level, Real};
use crate::storage::Rows;

/// A row of zeros has no direction. Its cosine distance from every row is defined as this.
pub const BLANK_DISTANCE: f64 = 1.0;

pub struct Store {
    pub rows: Rows,
    pub metric: Arc<Metric>,
    /// The row in each slot. An algorithm arranges it as it likes.
    pub order: Vec<u32>,
    /// Rows that have no point in the space, and so no slot.
    pub blanks: Vec<u32>,
    pub(super) duplicates: Option<Duplicates>,
    /// Where filters work, if the algorithm has any.
    pub space: Option<Space>,
}

impl Store {
    /// Gives a slot to each row or, if `grouped`, to the first of each group of identical rows.
    /// By default rows are grouped where that pays.
    pub fn new(job: &Job, rows: Rows, metric: Arc<Metric>, grouped: Option<bool>) -> Result<Self> {
        let grouped = grouped.unwrap_or_else(|| Duplicates::abound(&rows));
        let duplicates = grouped.then(|| Duplicates::find(job, &rows)).transpose()?;
        let mut order = memory::collect(0..rows.len() as u32)?;
        if let Some(duplicates) = &duplicates {
            order.retain(|&row| !duplicates.led_by(row).is_empty());
            order.shrink_to_fit();
        }
        let mut store = Self { rows, metric, order, blanks: Vec::new(), duplicates, space: None };
        if store.geometry().is_some_and(|geometry| geometry.shape == Shape::Direction) {
            store.blanks =
                store.order.extract_if(.., |&mut row| store.rows.is_blank(row)).collect();
        }
        Ok(store)
    }

    pub fn is_grouped(&self) -> bool {
        self.duplicates.is_some()
    }

    pub fn level(&self) -> Level {
        self.metric.level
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
        let fit = |geometry| {
            Space::fit::<T>(job, self.level(), geometry, &self.rows, &self.order, centred)
        };
        self.space = self.geometry().map(fit).transpose()?;
        Ok(())
    }
}
