//! Which rows a query may return.
//!
//! Only rows that pass a filter's test are asked about, so a restriction costs nothing up front.

use super::{Duplicates, Store};
use crate::error::{Result, ensure};
use crate::memory;
use crate::storage::{Ids, Tombstones};

/// A list of numbers for each query, as the caller gave them.
#[derive(Clone, Copy)]
pub struct Ragged<'a, T> {
    offsets: &'a [i64],
    items: &'a [T],
}

impl<'a, T> Ragged<'a, T> {
    pub fn new(offsets: &'a [i64], items: &'a [T], queries: usize) -> Result<Self> {
        let delimits = offsets.len() == queries + 1
            && offsets[0] >= 0
            && offsets.is_sorted()
            && offsets[queries] as usize <= items.len();
        ensure!(delimits, "expected one list for each of {queries} queries");
        Ok(Self { offsets, items })
    }

    pub fn total(&self) -> usize {
        self.items.len()
    }

    pub fn start(&self, query: usize) -> usize {
        self.offsets[query] as usize
    }

    #[inline(always)]
    pub fn of(&self, query: usize) -> &'a [T] {
        &self.items[self.offsets[query] as usize..self.offsets[query + 1] as usize]
    }
}

/// For each query some ids, ascending and without repeats.
#[derive(Default)]
pub struct IdLists {
    ends: Vec<usize>,
    ids: Vec<i64>,
}

impl IdLists {
    /// Adds the next query's list: `ids` and `another`.
    pub fn push(&mut self, ids: &[i64], another: Option<i64>) -> Result {
        memory::reserve(&mut self.ends, 1)?;
        memory::reserve(&mut self.ids, ids.len() + 1)?;
        let start = self.ids.len();
        self.ids.extend(ids.iter().chain(&another));
        self.ids[start..].sort_unstable();
        let mut end = start;
        for at in start..self.ids.len() {
            self.ids[end] = self.ids[at];
            end += usize::from(end == start || self.ids[end - 1] != self.ids[end]);
        }
        self.ids.truncate(end);
        self.ends.push(end);
        Ok(())
    }

    #[inline(always)]
    pub fn of(&self, query: usize) -> &[i64] {
        &self.ids[query.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[query]]
    }
}

/// The restrictions that are the same for every query.
#[derive(Clone, Copy, Default)]
pub struct Mask<'a> {
    pub tombstones: Option<&'a Tombstones>,
    /// Per id, zero if it is forbidden.
    pub allow: Option<&'a [u8]>,
    /// Per row its group, and the group that is wanted.
    pub group: Option<(&'a [u32], u32)>,
}

impl Mask<'_> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.tombstones.is_none() && self.allow.is_none() && self.group.is_none()
    }

    #[inline(always)]
    pub fn allows(&self, ids: &Ids, row: u32) -> bool {
        // Here and below, `Option`'s methods would not be inlined into vector code.
        !matches!(self.tombstones, Some(tombstones) if tombstones.contains(row))
            && !matches!(self.group, Some((groups, wanted)) if groups[row as usize] != wanted)
            && !matches!(self.allow, Some(allow) if allow[ids.get(row) as usize] == 0)
    }
}

/// All the restrictions of a search in one store.
#[derive(Clone, Copy)]
pub struct Eligible<'a> {
    pub ids: &'a Ids,
    pub mask: Mask<'a>,
    /// Per query, ids that it may not have.
    pub exclude: Option<&'a IdLists>,
    /// Per query, an id that those of its rows must exceed.
    pub above: Option<&'a [i64]>,
    /// The store's, or those of them that the mask allows.
    pub duplicates: Option<&'a Duplicates>,
}

impl<'a> Eligible<'a> {
    /// Every row of a store, with its place as its id.
    pub fn all(store: &'a Store) -> Self {
        static PLACES: Ids = Ids::Consecutive(0..u32::MAX as u64);
        let duplicates = store.duplicates.as_ref();
        Self { ids: &PLACES, mask: Mask::default(), exclude: None, above: None, duplicates }
    }

    /// Whether any query is denied any row.
    #[inline(always)]
    pub fn is_restricted(&self) -> bool {
        !self.mask.is_empty() || self.exclude.is_some() || self.above.is_some()
    }

    /// The rows that an indexed row stands for, ascending: itself, and its duplicates.
    #[inline(always)]
    pub fn copies<'b>(&'b self, row: &'b u32) -> &'b [u32] {
        let Some(duplicates) = self.duplicates else { return std::slice::from_ref(row) };
        duplicates.led_by(*row).unwrap_or(std::slice::from_ref(row))
    }

    #[inline(always)]
    pub fn permits(&self, query: u32, row: u32) -> bool {
        let (query, id) = (query as usize, || self.ids.get(row) as i64);
        self.mask.allows(self.ids, row)
            && !matches!(self.above, Some(above) if id() <= above[query])
            && !matches!(self.exclude, Some(lists) if lists.of(query).binary_search(&id()).is_ok())
    }

    /// Whether some query may return a copy of this row.
    #[inline(always)]
    pub fn allows_any(&self, row: u32) -> bool {
        match self.copies(&row) {
            [only] => self.mask.allows(self.ids, *only),
            copies => copies.iter().any(|&copy| self.mask.allows(self.ids, copy)),
        }
    }

    /// The first copy of this row that the query may return.
    #[inline(always)]
    pub fn first_permitted(&self, query: u32, row: u32) -> Option<u32> {
        match self.copies(&row) {
            [only] => self.permits(query, *only).then_some(*only),
            copies => copies.iter().copied().find(|&copy| self.permits(query, copy)),
        }
    }

    /// How many copies of this row the query may return, without a walk through very many.
    #[inline(always)]
    pub fn count(&self, query: u32, row: u32) -> usize {
        let copies = self.copies(&row);
        if let [only] = copies {
            return self.permits(query, *only).into();
        }
        let excluded = self.exclude.map_or(&[][..], |lists| lists.of(query as usize));
        let all_allowed =
            self.mask.is_empty() || self.duplicates.is_some_and(|sets| sets.is_masked);
        if !all_allowed || self.above.is_some() || copies.len() <= excluded.len() + 1 {
            return copies.iter().filter(|&&copy| self.permits(query, copy)).count();
        }
        let is_copy = |&&id: &&i64| {
            copies.binary_search_by_key(&(id as u64), |&copy| self.ids.get(copy)).is_ok()
        };
        copies.len() - excluded.iter().filter(is_copy).count()
    }
}
