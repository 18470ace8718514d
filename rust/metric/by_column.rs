//! A few sparse queries by column, so that a stored row meets them all in one pass.

use std::ops::Range;

use hashbrown::HashMap;

use super::Picked;

/// One stored value of a query.
#[derive(Clone, Copy)]
pub struct Entry {
    pub column: u64,
    /// The query's place among the few.
    pub q: usize,
    pub value: f64,
}

#[derive(Default)]
pub struct ByColumn {
    /// In order of column.
    pub entries: Vec<Entry>,
    spans: HashMap<u64, Range<usize>>,
}

impl ByColumn {
    pub fn set(&mut self, queries: Picked) {
        self.entries.clear();
        for (q, &query) in queries.picks.iter().enumerate() {
            queries.rows.for_entries(query, |column, value| {
                self.entries.push(Entry { column, q, value });
            });
        }
        self.entries.sort_unstable_by_key(|entry| entry.column);
        self.spans.clear();
        self.spans.reserve(2 * self.entries.len());
        for (at, entry) in self.entries.iter().enumerate() {
            self.spans.entry(entry.column).or_insert(at..at).end += 1;
        }
    }

    /// The place of the first entry in this column or a later one.
    #[inline(always)]
    pub fn first_from(&self, column: u64) -> usize {
        self.entries.partition_point(|entry| entry.column < column)
    }

    #[inline(always)]
    pub fn get(&self, column: u64) -> &[Entry] {
        self.spans.get(&column).map_or(&[], |span| &self.entries[span.clone()])
    }
}
