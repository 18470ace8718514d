//! The ids of a segment's rows.

use std::ops::Range;

use super::{Archive, Buffer, Run};
use crate::error::{Result, intact};
use crate::memory;

/// Ascending, so that the order of places is the order of ids.
#[derive(Clone)]
pub enum Ids {
    Consecutive(Range<u64>),
    Listed(Buffer<i64>),
}

impl Ids {
    /// The ids of some runs of rows, which must be in order.
    pub fn gather(runs: &[Run<Self>]) -> Result<Self> {
        let len: usize = runs.iter().map(|(_, places)| places.len()).sum();
        let (Some((first, head)), Some((last, tail))) = (runs.first(), runs.last()) else {
            return Ok(Self::Consecutive(0..0));
        };
        let span = first.get(head.start as u32)..last.get(tail.end as u32 - 1) + 1;
        if span.end - span.start == len as u64 {
            return Ok(Self::Consecutive(span));
        }
        let mut listed = Vec::new();
        memory::reserve(&mut listed, len)?;
        for (ids, places) in runs {
            listed.extend(places.clone().map(|place| ids.get(place as u32) as i64));
        }
        Ok(Self::Listed(listed.into()))
    }

    #[inline(always)]
    pub fn get(&self, place: u32) -> u64 {
        match self {
            Self::Consecutive(ids) => ids.start + u64::from(place),
            Self::Listed(ids) => ids[place as usize] as u64,
        }
    }

    /// From the first id to just past the last.
    pub fn span(&self) -> Range<u64> {
        match self {
            Self::Consecutive(ids) => ids.clone(),
            Self::Listed(ids) => ids[0] as u64..ids[ids.len() - 1] as u64 + 1,
        }
    }

    pub fn place_of(&self, id: u64) -> Option<u32> {
        match self {
            Self::Consecutive(ids) => ids.contains(&id).then(|| (id - ids.start) as u32),
            Self::Listed(ids) => ids.binary_search(&(id as i64)).ok().map(|place| place as u32),
        }
    }

    pub fn save(&self, archive: &mut Archive) {
        match self {
            Self::Consecutive(ids) => archive.put_number("first_id", ids.start as i64),
            Self::Listed(ids) => archive.put("ids", ids.clone()),
        }
    }

    /// The ids of `len` rows, at least one.
    pub fn load(archive: &Archive, len: usize) -> Result<Self> {
        if archive.has("ids") {
            let ids = archive.sized::<i64>("ids", len)?;
            intact!(ids[0] >= 0 && ids.is_sorted_by(|a, b| a < b), "its ids are out of order");
            return Ok(Self::Listed(ids));
        }
        let first = archive.number::<i64>("first_id")?;
        intact!(first >= 0, "its ids are negative");
        Ok(Self::Consecutive(first as u64..first as u64 + len as u64))
    }
}
