//! Pairs of sparse rows as short dense ones.
//!
//! Each column that either row stores keeps its accumulator (`column mod 8`) and its order there.
//! The columns left out would add zero, so the dense routine gives the dense answer, bit for bit.

use super::native::Eight;
use crate::rows::Rows;

#[derive(Default)]
pub(super) struct Pairs {
    /// The query's entries, ending in a column beyond all others.
    query: Vec<(u64, f64)>,
    sides: [(Vec<f64>, Vec<f64>); 8],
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
        let mut width = 8;
        for (lane, (a, b)) in self.sides.iter_mut().enumerate() {
            a.clear();
            b.clear();
            let Some(&row) = picks.get(lane) else { continue };
            let mut free: [usize; 8] = std::array::from_fn(|accumulator| accumulator);
            merge(&self.query, rows, row, |column, from_query, from_row| {
                let at = &mut free[column as usize % 8];
                if *at >= a.len() {
                    a.extend([0.0; 64]);
                    b.extend([0.0; 64]);
                }
                (a[*at], b[*at]) = (from_query, from_row);
                *at += 8;
            });
            width = free.iter().fold(width, |width, at| width.max(at / 8 * 8));
        }
        for (a, b) in &mut self.sides {
            a.resize(width, 0.0);
            b.resize(width, 0.0);
        }
        self.sides[..picks.len()].iter_mut().map(|(a, b)| (&mut a[..], &mut b[..]))
    }

    pub fn sides(&self) -> (Eight<'_>, Eight<'_>) {
        (
            self.sides.each_ref().map(|side| &side.0[..]),
            self.sides.each_ref().map(|side| &side.1[..]),
        )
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
