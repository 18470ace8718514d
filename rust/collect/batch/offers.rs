//! The ways in which an algorithm offers rows to a query.

use super::{Batch, LONG_LIST};
use crate::collect::shortlist::Candidate;
use crate::collect::{Neighbor, Search};
use crate::error::Result;
use crate::memory;
use crate::simd::*;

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
        let restricted = eligible.is_restricted();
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
            } else if !restricted || eligible.first_permitted(query, row).is_some() {
                collector.shortlist.push(simd, Candidate { lower, upper, row });
            }
        }
        let widen = |upper| collector.bound_map.widen(upper);
        match goal.distinct {
            None => collector.shortlist.tighten(&mut self.bounds[q], widen),
            Some(keys) => collector.shortlist.tighten_distinct(&mut self.bounds[q], widen, |row| {
                let first = eligible.first_permitted(query, row).unwrap_or(row);
                (keys.key(first.into()), eligible.copies(&row).len() == 1)
            }),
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
        let mut near = 0;
        if let Some(sums) = self.search.goal.sums {
            sums.add(simd, &self.search.eligible, self.queries[q], rows, distances);
            return Ok(near);
        }
        for (rows, distances) in rows.chunks(64).zip(distances.chunks(64)) {
            self.collectors[q].best.trim_if_due(&self.search.goal);
            let (limit, mut within) = (self.limit(q), 0);
            let (vectors, rest) = distances.as_chunks::<8>();
            for (at, vector) in vectors.iter().enumerate() {
                within |= load(simd, vector).simd_le(limit).to_bitmask() << (8 * at);
            }
            for (at, &distance) in rest.iter().enumerate() {
                within |= u64::from(distance <= limit) << (8 * vectors.len() + at);
            }
            for at in set_bits(within) {
                self.take(q, rows[at], distances[at])?;
            }
            near += within.count_ones() as usize;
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
