//! The one rule for what is built during a search: rent until the rent has paid the price.
//!
//! Each search that goes without a structure pays in the time that it loses. The search that
//! completes the price builds it. So at most twice the least possible time is spent, whether five
//! queries come or five million. No answer may depend on whether it has been built.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use once_cell::race::OnceBox;

use crate::error::Result;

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
        // The builder empties the account, so other threads go on renting meanwhile.
        let after =
            |paid: u64| Some(paid.saturating_add(rent as u64)).filter(|&paid| paid < price as u64);
        let before =
            self.paid.fetch_update(Relaxed, Relaxed, |paid| Some(after(paid).unwrap_or(0)));
        before.ok().and_then(after).map_or_else(|| self.force(build).map(Some), |_| Ok(None))
    }
}
