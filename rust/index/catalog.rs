//! From ids to keys. A result holds this, so it keeps the keys alive and not the rows.

use crate::collect::Keys;
use crate::storage::{Ids, Label, Labels};

pub struct Catalog {
    /// In order of id.
    pub segments: Vec<(Ids, Labels)>,
}

impl Catalog {
    /// `None` if the row is no longer stored.
    pub fn get(&self, id: u64) -> Option<Label<'_>> {
        let (ids, keys) =
            self.segments.get(self.segments.partition_point(|(ids, _)| ids.span().end <= id))?;
        Some(keys.get(ids.place_of(id)?))
    }

    pub fn are_integers(&self) -> bool {
        self.segments.iter().all(|(_, keys)| keys.are_integers())
    }
}

impl Keys for Catalog {
    fn key(&self, id: u64) -> Label<'_> {
        self.get(id).expect("a search finds only stored rows")
    }
}
