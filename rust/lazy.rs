//! The one rule for what is built during a search: the break-even rule of the ski-rental problem.
//!
//! A structure takes some time to build, its *price*. A search that goes without it loses some
//! time, its *rent*. Rents add up, and the search that brings them to the price builds it. So at
//! most twice the least possible time is spent, whether five queries come or five million. No
//! answer may depend on whether it has been built.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use once_cell::race::OnceBox;

use crate::error::Result;

/// A value that is built once it has been paid for.
///
/// It has no lock, so no search waits for another's build, and neither a fork nor a metric that
/// calls back into the index can find it held.
pub struct Lazy<T> {
    value: OnceBox<T>,
    /// The rent so far.
    paid: AtomicU64,
}

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        Self { value: OnceBox::new(), paid: 0.into() }
    }
}

impl<T> Lazy<T> {
    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// Builds it now, unless it is built.
    pub fn force(&self, build: impl FnOnce() -> Result<T>) -> Result<&T> {
        self.value.get_or_try_init(|| build().map(Box::new))
    }

    /// Returns it if it is built, or if `rent` completes its `price`. Both are in one unit of time.
    pub fn pay(
        &self,
        rent: f64,
        price: f64,
        build: impl FnOnce() -> Result<T>,
    ) -> Result<Option<&T>> {
        if let Some(value) = self.get() {
            return Ok(Some(value));
        }
        // The thread that completes the price resets the total, so that the others go on renting
        // while it builds.
        let mut is_due = false;
        let _ = self.paid.fetch_update(Relaxed, Relaxed, |paid| {
            let paid = paid.saturating_add(rent as u64);
            is_due = paid >= price as u64;
            Some(if is_due { 0 } else { paid })
        });
        if is_due { self.force(build).map(Some) } else { Ok(None) }
    }
}
