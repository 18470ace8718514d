//! The ways in which an algorithm offers rows to a query.

use super::{Batch, LONG_LIST};
use crate::collect::shortlist::Candidate;
use crate::collect::{Neighbor, Search};
use crate::error::Result;
use crate::memory;
use crate::simd::*;

/// The sets that [`reached_by`] deals distances into: two vectors' lanes.
const SETS: usize = 16;

/// A limit that at least `k` of these distances are within, and usually few more: the k-th smallest
/// of the sets' minima.
#[inline(always)]
fn reached_by<S: Backend>(simd: S, distances: &[f64], k: usize) -> f64 {
    let mut minima = [splat(simd, f64::INFINITY); 2];
    for sets in distances.chunks_exact(SETS) {
        minima = [minima[0].min(load(simd, sets)), minima[1].min(load(simd, &sets[8..]))];
    }
    let mut kth = f64::NEG_INFINITY;
    for set in 0..SETS {
        let least = minima[set / 8][set % 8];
        let below =
            minima[0].simd_lt(least).to_bitmask() << 8 | minima[1].simd_lt(least).to_bitmask();
        let is_among = (below.count_ones() as usize) < k;
        kth = std::hint::select_unpredictable(is_among & (least > kth), least, kth);
    }
    kth
}

/// A bit for each of up to 64 distances, set if it is at most `limit`.
#[inline(always)]
fn at_most<S: Backend>(simd: S, distances: &[f64], limit: f64) -> u64 {
    let ((vectors, rest), mut bits) = (distances.as_chunks::<8>(), 0);
    for (at, vector) in vectors.iter().enumerate() {
        bits |= load(simd, vector).simd_le(limit).to_bitmask() << (8 * at);
    }
    for (at, &distance) in rest.iter().enumerate() {
        bits |= u64::from(distance <= limit) << (8 * vectors.len() + at);
    }
    bits
}

impl Batch<'_> {
    /// Offers a row for each set bit of `passed`. For the bit's position, `limits` gives the row's
    /// slot, and a lower and an upper limit on its norm.
    #[inline(always)]
    pub fn offer_limits<S: Backend>(
        &mut self,
        simd: S,
        q: usize,
        passed: u64,
        mut limits: impl FnMut(usize) -> (usize, f64, f64),
    ) -> Result {
        let Search { store, eligible, goal, .. } = self.search;
        let (query, collector) = (self.queries[q], &mut self.collectors[q]);
        let (restricted, distinct) = (eligible.is_restricted(), goal.distinct.zip(goal.k));
        collector.shortlist.make_room(passed.count_ones() as usize, self.bounds[q]);
        for at in set_bits(passed) {
            let (slot, lower, upper) = limits(at);
            if lower > self.bounds[q] {
                collector.wasted += 1;
                continue;
            }
            let row = store.order[slot];
            if upper < collector.certain {
                collector.best.count += eligible.count(query, row);
            } else if let Some((keys, _)) = distinct {
                let first =
                    if restricted { eligible.first_permitted(query, row) } else { Some(row) };
                let Some(first) = first else { continue };
                let least = collector.shortlist.keys.meet(keys, first, upper);
                // The row's duplicates may have other keys.
                if lower <= collector.bound_map.widen(least) || eligible.copies(&row).len() > 1 {
                    collector.shortlist.push(simd, Candidate { lower, upper, row });
                }
            } else if !restricted || eligible.first_permitted(query, row).is_some() {
                collector.shortlist.push(simd, Candidate { lower, upper, row });
            }
        }
        let widen = |upper| collector.bound_map.widen(upper);
        match distinct {
            None => collector.shortlist.tighten(&mut self.bounds[q], widen),
            Some((_, k)) => {
                if let Some(upper) = collector.shortlist.keys.kth_upper(k) {
                    self.bounds[q] = self.bounds[q].min(widen(upper));
                }
            }
        }
        if collector.shortlist.candidates.len() >= self.capacity {
            self.shrink_shortlist(q)
        } else {
            Ok(())
        }
    }

    /// Offers rows of which nothing is known.
    pub fn offer_rows(&mut self, q: usize, rows: impl Iterator<Item = u32>) {
        let unknown = |row| Candidate { lower: f64::NEG_INFINITY, upper: f64::INFINITY, row };
        self.collectors[q].shortlist.candidates.extend(rows.map(unknown));
    }

    /// Offers rows with their distances.
    #[inline(always)]
    pub fn offer_distances<S: Backend>(
        &mut self,
        simd: S,
        q: usize,
        rows: &[u32],
        distances: &[f64],
    ) -> Result {
        if self.take_near(simd, q, rows, distances)? > 0 {
            self.tighten(q);
        }
        Ok(())
    }

    /// Takes the rows that are within the limit, and returns their number. For a kernel sum it adds
    /// their terms instead, and returns zero.
    #[inline(never)]
    #[simd]
    pub(super) fn take_near<S: Backend>(
        &mut self,
        simd: S,
        q: usize,
        rows: &[u32],
        distances: &[f64],
    ) -> Result<usize> {
        let Search { goal, eligible, .. } = self.search;
        if let Some(sums) = goal.sums {
            sums.add(simd, eligible, self.queries[q], rows, distances);
            return Ok(0);
        }
        // A query without a limit would take every row, so the nearest few go first and give it one.
        let is_open = self.limit(q) == f64::INFINITY && distances.len() >= 2 * SETS;
        let first =
            goal.k.filter(|&k| is_open && k <= SETS).map(|k| reached_by(simd, distances, k));
        let near = match first {
            Some(first) => self.take_between(simd, q, rows, distances, (None, first))?,
            None => 0,
        };
        Ok(near + self.take_between(simd, q, rows, distances, (first, f64::INFINITY))?)
    }

    /// Takes the rows within the limit that are `beyond` one distance and at `most` another.
    #[inline(always)]
    fn take_between<S: Backend>(
        &mut self,
        simd: S,
        q: usize,
        rows: &[u32],
        distances: &[f64],
        (beyond, most): (Option<f64>, f64),
    ) -> Result<usize> {
        let (Search { goal, eligible, .. }, mut near) = (self.search, 0);
        for (rows, distances) in rows.chunks(64).zip(distances.chunks(64)) {
            self.collectors[q].best.trim_if_due(goal);
            let mut within = at_most(simd, distances, self.limit(q).min(most));
            if let Some(beyond) = beyond.filter(|_| within != 0) {
                within &= !at_most(simd, distances, beyond);
            }
            near += within.count_ones() as usize;
            if goal.counting && !eligible.is_restricted() && eligible.duplicates.is_none() {
                self.count(q, within.count_ones() as usize);
                continue;
            }
            for at in set_bits(within) {
                self.take(q, rows[at], distances[at])?;
            }
        }
        Ok(near)
    }

    /// Offers rows that are all at one distance, ascending, for as long as they are wanted.
    pub fn offer_tied(
        &mut self,
        q: usize,
        distance: f64,
        rows: impl Iterator<Item = u32>,
    ) -> Result {
        for row in rows {
            if !self.collectors[q].best.wants(Neighbor { distance, row: row.into() }) {
                break;
            }
            if self.search.goal.sums.is_some() {
                dispatch!(self.search.store.level(), simd => self.take_near(simd, q, &[row], &[distance]))?;
                continue;
            }
            self.take(q, row, distance)?;
            self.collectors[q].best.trim_if_due(&self.search.goal);
        }
        self.tighten(q);
        Ok(())
    }

    /// Takes those copies of a row that the query wants and may have.
    #[inline(always)]
    fn take(&mut self, q: usize, row: u32, distance: f64) -> Result {
        let Search { eligible, goal, job, .. } = self.search;
        let (query, best) = (self.queries[q], &mut self.collectors[q].best);
        if goal.counting {
            best.count += eligible.count(query, row);
            return Ok(());
        }
        for (place, &copy) in eligible.copies(&row).iter().enumerate() {
            let neighbor = Neighbor { distance, row: copy.into() };
            if place > 0 {
                best.trim_if_due(goal);
            }
            if !best.wants(neighbor) {
                break;
            }
            if eligible.permits(query, copy) {
                let len = best.found.len();
                if len == best.found.capacity() {
                    if len >= LONG_LIST {
                        self.held += len * size_of::<Neighbor>();
                        job.hold(len * size_of::<Neighbor>())?;
                    }
                    memory::reserve(&mut best.found, len.max(32))?;
                }
                best.found.push(neighbor);
            }
        }
        Ok(())
    }
}
