//! Filters: fast ways through a run of slots that offer a batch only the rows it might want.
//!
//! A filter never ranks. It discards a row only when a lower limit on its norm, with all of the
//! filter's own rounding allowed for, is above the query's bound.
//!
//! A [`Filter`] holds the rows in a compact form, their *codes*, and lasts as long as the index. A
//! [`Pass`] adds the codes of one batch's queries. Most passes are the one loop in `sieve`.

mod basis;
mod bits;
mod byte_grid;
mod codes;
mod dots;
mod floats;
mod inverted;
mod prefix;
mod rotation;
mod sieve;
mod unfiltered;

use std::any::Any;
use std::ops::Range;

pub use bits::Bits;
pub use byte_grid::ByteGrid;
pub use codes::Precision;
pub use dots::Dots;
pub use floats::Floats;
pub use inverted::Inverted;
pub use prefix::{PROBED_K, Prefix};
pub use rotation::Rotation;
pub use unfiltered::Unfiltered;

use crate::collect::{Batch, Store};
use crate::error::Result;
use crate::kernel::STRIP;
use crate::memory::Aligned;
use crate::metric::Space;
use crate::simd::*;
use crate::storage::Archive;

/// Values in one task of building a filter. Fewer share out better, and more repay the task.
const TASK_VALUES: usize = 1 << 18;
/// Values of points that fill half an L1 cache.
const L1_VALUES: usize = 2048;

/// The stored rows, in a form that gives limits on their norms.
pub trait Filter: Any + Send + Sync {
    /// Encodes the batch's queries.
    fn begin<'a>(&'a self, batch: &Batch) -> Result<Box<dyn Pass + 'a>>;

    /// Adds its codes, which it finds again in [`Store::codes`] when it is next built.
    fn save(&self, _: &mut Archive) {}

    /// What a trace calls it.
    fn name(&self) -> &'static str;

    /// About how many cycles one pair takes, for dividing the work.
    fn cost(&self, store: &Store) -> f64;

    /// For how many slots at the start of a scan it may prune little, and still be the best filter.
    fn warm_up(&self) -> usize {
        0
    }
}

/// A filter, ready for one batch.
pub trait Pass {
    /// Offers the rows in `slots`, which must start on a multiple of [`STRIP`], to the `active`
    /// queries of the batch.
    fn scan(&mut self, slots: Range<usize>, active: &[u32], batch: &mut Batch) -> Result;

    /// Hints that these slots may be scanned soon.
    fn prefetch(&self, _: Range<usize>) {}
}

/// The slots that one task encodes while a filter is built: whole strips, of points of `width`.
fn slots_per_task(width: usize) -> usize {
    (TASK_VALUES / width + 1).next_multiple_of(STRIP)
}

/// Calls `visit` with the place and the point of each of `rows`. The last is repeated to fill its
/// strip, since a lane of zeros would look near to every query.
#[inline(always)]
fn for_points<S: Backend>(
    simd: S,
    store: &Store,
    space: &Space,
    rows: &[u32],
    lanes: usize,
    mut visit: impl FnMut(usize, &[f64]),
) -> Result {
    let width = space.width();
    // Several rows at once hide the latency of fetching them, as long as they stay in the L1 cache.
    let together = (L1_VALUES / width).clamp(1, 64).min(rows.len().max(1));
    let mut points = Aligned::zeroed(together * width)?;
    for (number, picks) in rows.chunks(together).enumerate() {
        if width <= 16 {
            store.rows.prefetch(rows.iter().copied().skip((number + 1) * together).take(together));
        }
        space.embed(simd, &store.rows, picks, &mut points);
        let first = number * together;
        let end = if first + picks.len() == rows.len() {
            rows.len().next_multiple_of(lanes)
        } else {
            first + together
        };
        for place in first..end {
            visit(place, &points[(place - first).min(picks.len() - 1) * width..][..width]);
        }
    }
    Ok(())
}
