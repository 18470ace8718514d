//! The rows of a segment that are still stored, but may not be returned.

use std::ops::Range;
use std::sync::Arc;

/// Rows in a page. Smaller pages are quicker to change, and make a longer table to copy.
const PAGE: usize = 1 << 15;

/// A set of places. A copy shares its pages until it changes them, so each snapshot has its own.
#[derive(Clone, Default)]
pub struct Tombstones {
    pages: Vec<Option<Arc<[u64; PAGE / 64]>>>,
    len: usize,
}

impl Tombstones {
    /// Every place below `len` other than `places`, which must be distinct.
    pub fn all_but(places: &[u32], len: usize) -> Self {
        let mut pages = vec![[u64::MAX; PAGE / 64]; len.div_ceil(PAGE)];
        let words = pages.as_flattened_mut();
        places.iter().for_each(|&place| words[place as usize / 64] ^= 1 << (place % 64));
        let pages = pages.into_iter().map(|page| Some(Arc::new(page))).collect();
        Self { pages, len: len - places.len() }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The bits of the 64 places from `64 * number`.
    #[inline(always)]
    fn word(&self, number: usize) -> u64 {
        let page = self.pages.get(number / (PAGE / 64)).and_then(Option::as_ref);
        page.map_or(0, |page| page[number % (PAGE / 64)])
    }

    #[inline(always)]
    pub fn contains(&self, place: u32) -> bool {
        self.word(place as usize / 64) >> (place % 64) & 1 == 1
    }

    pub fn insert(&mut self, place: u32) {
        self.len += usize::from(!self.contains(place));
        let (page, place) = (place as usize / PAGE, place as usize % PAGE);
        self.pages.resize(self.pages.len().max(page + 1), None);
        let page = self.pages[page].get_or_insert_with(|| Arc::new([0; PAGE / 64]));
        Arc::make_mut(page)[place / 64] |= 1 << (place % 64);
    }

    /// The runs of places below `len` that are not in the set.
    pub fn gaps(&self, len: usize) -> impl Iterator<Item = Range<usize>> {
        // The first place from `start` whose bit, after `flip`, is set.
        let seek = move |start: usize, flip: u64| {
            let mut place = start;
            while place < len {
                let ahead = (self.word(place / 64) ^ flip) >> (place % 64);
                if ahead != 0 {
                    return len.min(place + ahead.trailing_zeros() as usize);
                }
                place = (place / 64 + 1) * 64;
            }
            len
        };
        let mut end = 0;
        std::iter::from_fn(move || {
            let start = seek(end, u64::MAX);
            end = seek(start, 0);
            (start < len).then_some(start..end)
        })
    }
}
