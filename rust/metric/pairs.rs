//! Pairs of sparse rows as short dense ones.
//!
//! Each column that either row stores keeps its accumulator (`column mod 8`) and its order there.
//! The columns left out would add zero, so the dense routine gives the dense answer, bit for bit.

use std::ops::Range;

use hashbrown::HashMap;

use super::Picked;
use super::fold::Eight;
use crate::rows::Rows;

#[derive(Default)]
pub(super) struct Pairs {
    /// The query's entries, ending in a column beyond all others.
    query: Vec<(u64, f64)>,
    /// The two sides of eight pairs, `step` apart, and zero beyond `width`.
    sides: [Vec<f64>; 2],
    step: usize,
    width: usize,
    count: usize,
}

impl Pairs {
    pub fn set_query(&mut self, queries: &Rows, query: u32) {
        self.query.clear();
        queries.for_entries(query, |column, value| self.query.push((column, value)));
        self.query.push((u64::MAX, 0.0));
    }

    /// Lines up the query with each of at most eight rows, and returns those pairs.
    pub fn align(
        &mut self,
        rows: &Rows,
        picks: &[u32],
    ) -> impl Iterator<Item = (&mut [f64], &mut [f64])> {
        for side in &mut self.sides {
            (0..self.count).for_each(|lane| side[lane * self.step..][..self.width].fill(0.0));
        }
        // At worst all of a pair's columns share one accumulator.
        let longest = picks.iter().fold(0, |longest, &row| rows.entries(row).max(longest));
        let step = 8 * (self.query.len() + longest).min(rows.dim().div_ceil(8).max(1));
        if step > self.step {
            (self.step, self.sides) = (step, [vec![0.0; 8 * step], vec![0.0; 8 * step]]);
        }
        let [a, b] = &mut self.sides;
        (self.width, self.count) = (8, picks.len());
        for (lane, &row) in picks.iter().enumerate() {
            let (a, b) = (&mut a[lane * self.step..], &mut b[lane * self.step..]);
            let mut free: [usize; 8] = std::array::from_fn(|accumulator| accumulator);
            merge(&self.query, rows, row, |column, from_query, from_row| {
                let at = &mut free[column as usize % 8];
                (a[*at], b[*at]) = (from_query, from_row);
                *at += 8;
            });
            self.width = free.iter().fold(self.width, |width, at| width.max(at / 8 * 8));
        }
        let (width, pairs) =
            (self.width, a.chunks_exact_mut(self.step).zip(b.chunks_exact_mut(self.step)));
        pairs.take(picks.len()).map(move |(a, b)| (&mut a[..width], &mut b[..width]))
    }

    pub fn eight(&self) -> Eight<'_> {
        Eight {
            count: self.count,
            width: self.width,
            sides: self.sides.each_ref().map(|side| (&side[..], self.step)),
        }
    }

    /// How many columns are non-zero in both, in the query alone, and in the row alone.
    pub fn count(&self, rows: &Rows, row: u32) -> [f64; 3] {
        let mut counts = [0.0; 4];
        merge(&self.query, rows, row, |_, a, b| {
            counts[2 * usize::from(a == 0.0) + usize::from(b == 0.0)] += 1.0
        });
        [counts[0], counts[1], counts[2]]
    }
}

/// The entries of some sparse rows by column: each a column, a place among the rows, and a value.
pub(super) struct ByColumn {
    entries: Vec<(u64, usize, f64)>,
    spans: HashMap<u64, Range<usize>>,
}

impl ByColumn {
    pub fn of(side: Picked) -> Self {
        let mut entries = Vec::new();
        for (place, &row) in side.picks.iter().enumerate() {
            side.rows.for_entries(row, |column, value| entries.push((column, place, value)));
        }
        entries.sort_unstable_by_key(|entry| entry.0);
        let mut spans = HashMap::with_capacity(entries.len());
        for (at, entry) in entries.iter().enumerate() {
            spans.entry(entry.0).or_insert(at..at).end += 1;
        }
        Self { entries, spans }
    }

    #[inline(always)]
    pub fn get(&self, column: u64) -> &[(u64, usize, f64)] {
        self.spans.get(&column).map_or(&[], |span| &self.entries[span.clone()])
    }
}

/// Visits, in order, each column that either stores, with the query's value and the row's.
#[inline(always)]
fn merge(query: &[(u64, f64)], rows: &Rows, row: u32, mut visit: impl FnMut(u64, f64, f64)) {
    let mut next = 0;
    rows.for_entries(row, |column, value| {
        while query[next].0 < column {
            visit(query[next].0, query[next].1, 0.0);
            next += 1;
        }
        let shared = query[next].0 == column;
        visit(column, if shared { query[next].1 } else { 0.0 }, value);
        next += usize::from(shared);
    });
    for &(column, value) in &query[next..query.len() - 1] {
        visit(column, value, 0.0);
    }
}
