//! Which rows a query may return.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::Store;
use super::duplicates::Duplicates;
use crate::error::{Result, ensure};

/// A list of numbers for each query.
#[derive(Clone, Copy)]
pub struct Ragged<'a> {
    offsets: &'a [i64],
    items: &'a [i64],
}

impl<'a> Ragged<'a> {
    /// Each list must be ascending and without repeats.
    pub fn new(offsets: &'a [i64], items: &'a [i64], queries: usize) -> Result<Self> {
        ensure!(delimits(offsets, queries, items.len()), "expected one list of rows per query");
        Ok(Self { offsets, items })
    }

    #[inline(always)]
    pub fn of(&self, query: usize) -> &'a [i64] {
        &self.items[self.offsets[query] as usize..self.offsets[query + 1] as usize]
    }
}

/// Whether `offsets` mark out `lists` lists among `len` items.
pub fn delimits(offsets: &[i64], lists: usize, len: usize) -> bool {
    offsets.len() == lists + 1
        && offsets[0] >= 0
        && offsets.is_sorted()
        && offsets[lists] as usize <= len
}

/// The rows that no query may return.
#[derive(Clone, Copy, Default)]
pub struct Mask<'a> {
    /// Per row, zero if it is forbidden.
    pub allow: Option<&'a [u8]>,
    /// Per row, zero or the version at which it was removed; and the version being searched. Another
    /// thread may be stamping later versions meanwhile.
    pub removed: Option<(&'a [AtomicU32], u32)>,
}

impl Mask<'_> {
    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.allow.is_none() && self.removed.is_none()
    }

    #[inline(always)]
    fn allows(&self, row: u32) -> bool {
        let present = |(stamps, version): (&[AtomicU32], u32)| {
            !(1..=version).contains(&stamps[row as usize].load(Relaxed))
        };
        self.allow.is_none_or(|allow| allow[row as usize] != 0) && self.removed.is_none_or(present)
    }
}

pub struct Eligible<'a> {
    mask: Mask<'a>,
    exclude: Option<Ragged<'a>>,
    duplicates: Option<&'a Duplicates>,
    /// Stands in for `duplicates`, with the mask already applied.
    allowed_duplicates: Option<Duplicates>,
}

impl<'a> Eligible<'a> {
    pub fn new(
        store: &'a Store,
        mask: Mask<'a>,
        exclude: Option<Ragged<'a>>,
        queries: usize,
    ) -> Result<Self> {
        let len = store.rows.len();
        let fits = mask.allow.is_none_or(|allow| allow.len() == len)
            && mask.removed.is_none_or(|(stamps, _)| stamps.len() == len);
        ensure!(fits, "expected a mask of {len} rows");
        let duplicates = store.duplicates.as_ref();
        let allowed_duplicates = match duplicates {
            Some(duplicates) if !mask.is_empty() => {
                duplicates.restricted(|row| mask.allows(row), queries)?
            }
            _ => None,
        };
        Ok(Self {
            mask: if allowed_duplicates.is_some() { Mask::default() } else { mask },
            exclude,
            duplicates,
            allowed_duplicates,
        })
    }

    /// What ungrouped rows are restricted by, for a search of these queries alone.
    pub fn restrictions(&self, queries: Range<usize>) -> (Mask<'a>, Option<Ragged<'a>>) {
        let own = |lists: Ragged<'a>| Ragged {
            offsets: &lists.offsets[queries.start..=queries.end],
            ..lists
        };
        (self.mask, self.exclude.map(own))
    }

    /// Whether all queries are denied some row.
    #[inline(always)]
    pub fn is_masked(&self) -> bool {
        !self.mask.is_empty() || self.allowed_duplicates.is_some()
    }

    /// Whether any query is denied any row.
    #[inline(always)]
    pub fn is_restricted(&self) -> bool {
        self.is_masked() || self.exclude.is_some()
    }

    /// The rows that an indexed row stands for.
    #[inline(always)]
    pub fn group<'b>(&'b self, row: &'b u32) -> &'b [u32] {
        self.allowed_duplicates
            .as_ref()
            .or(self.duplicates)
            .map_or(std::slice::from_ref(row), |duplicates| duplicates.led_by(*row))
    }

    #[inline(always)]
    pub fn permits(&self, query: u32, member: u32) -> bool {
        let excluded =
            |lists: Ragged| lists.of(query as usize).binary_search(&member.into()).is_ok();
        self.mask.allows(member) && !self.exclude.is_some_and(excluded)
    }

    /// Whether some query may return a row of this group.
    #[inline(always)]
    pub fn allows_any(&self, row: u32) -> bool {
        self.group(&row).iter().any(|&member| self.mask.allows(member))
    }

    #[inline(always)]
    pub fn permits_any(&self, query: u32, row: u32) -> bool {
        match self.group(&row) {
            [only] => self.permits(query, *only),
            members => members.iter().any(|&member| self.permits(query, member)),
        }
    }

    /// How many rows of this group the query may return, without a walk through a large group.
    #[inline(always)]
    pub fn count(&self, query: u32, row: u32) -> usize {
        let group = self.group(&row);
        let excluded = self.exclude.map_or(&[][..], |lists| lists.of(query as usize));
        if !self.mask.is_empty() || group.len() <= excluded.len() {
            return group.iter().filter(|&&member| self.permits(query, member)).count();
        }
        group.len()
            - excluded
                .iter()
                .filter(|&&row| group.binary_search_by_key(&row, |&x| x.into()).is_ok())
                .count()
    }
}
