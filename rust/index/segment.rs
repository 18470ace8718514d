//! An immutable run of rows, with the structures that search them.

use std::ops::Range;
use std::sync::Arc;

use super::Records;
use crate::algorithm::Searcher;
use crate::error::Result;
use crate::lazy::Lazy;
use crate::plan::{Part, Recipe};
use crate::pool::Job;
use crate::simd::*;
use crate::storage::{Archive, Buffer, Ids, Label, Lookup, Run, Tombstones};

pub struct Segment {
    pub records: Records,
    /// The part that holds all its rows.
    pub whole: Arc<Part>,
    pub groups: Option<Groups>,
    /// Whether its rows lie in a file.
    pub is_mapped: bool,
    /// Built by the first removal by key.
    by_key: Lazy<Lookup>,
}

pub struct Groups {
    pub lookup: Lookup,
    /// By group number. Each is made when it is first searched, unless it is approximate.
    parts: Vec<Lazy<Arc<Part>>>,
}

/// A segment whose training a new one may take over, and each new row's place in it.
pub type Earlier<'a> = Option<(&'a Segment, &'a [u32])>;

impl Segment {
    /// Builds what approximate answers depend on, and leaves the rest for later.
    pub fn new(job: &Job, recipe: &Recipe, records: Records, earlier: Earlier) -> Result<Self> {
        let approximated = |part: Part, group: Option<Label>| {
            let earlier = earlier.and_then(|(old, places)| Some((old.approximate(group)?, places)));
            part.approximated(job, recipe, earlier)
        };
        let whole = approximated(Part::new(records.points(), None), None)?;
        let segment = Self::with_whole(job, records, whole, false)?;
        for number in segment.group_numbers().filter(|_| segment.whole.approximate.is_some()) {
            let part = Part::new(segment.records.points(), Some(segment.members(number)));
            if part.deserves_approximation(&segment.whole) {
                let label = segment.records.groups.as_ref().map(|labels| labels.get(part.place(0)));
                segment.set_group(number, approximated(part, label)?)?;
            }
        }
        Ok(segment)
    }

    /// The approximate searcher of a group, or of all rows, if there is one.
    fn approximate(&self, group: Option<Label>) -> Option<&Searcher> {
        let part = match (group, &self.groups) {
            (None, _) => &self.whole,
            (Some(label), Some(groups)) => {
                groups.parts[groups.lookup.number_of(label)? as usize].get()?
            }
            (Some(_), None) => return None,
        };
        part.approximate.as_deref()
    }

    /// Rows that wait for a merge, and must not be searched meanwhile.
    pub fn staged(records: Records, is_mapped: bool) -> Self {
        let whole = Part::new(records.points(), None).into();
        Self { records, whole, groups: None, is_mapped, by_key: Lazy::default() }
    }

    fn with_whole(job: &Job, records: Records, whole: Part, is_mapped: bool) -> Result<Self> {
        let lookup = records.groups.as_ref().map(|labels| Lookup::new(job, labels)).transpose()?;
        let groups = lookup.map(|lookup| Groups {
            parts: lookup.places.iter().map(|_| Lazy::default()).collect(),
            lookup,
        });
        Ok(Self { records, whole: whole.into(), groups, is_mapped, by_key: Lazy::default() })
    }

    pub fn size(&self) -> usize {
        self.records.rows.len()
    }

    pub fn size_in_bytes(&self) -> usize {
        let groups = self.groups.iter().flat_map(|groups| &groups.parts).filter_map(Lazy::get);
        let searchers: usize = groups.chain([&self.whole]).map(|part| part.size_in_bytes()).sum();
        self.records.size_in_bytes() + self.records.save().bytes() + searchers
    }

    pub fn group_numbers(&self) -> Range<u32> {
        0..self.groups.as_ref().map_or(0, |groups| groups.parts.len() as u32)
    }

    fn grouping(&self) -> &Groups {
        self.groups.as_ref().expect("a group's number comes from the segment's groups")
    }

    fn members(&self, group: u32) -> Buffer<u32> {
        self.grouping().lookup.places.get(group).to_vec().into()
    }

    fn set_group(&self, number: u32, part: Part) -> Result {
        self.grouping().parts[number as usize].force(|| Ok(part.into())).map(drop)
    }

    /// The part that holds a group's rows.
    pub fn group(&self, number: u32) -> Result<&Arc<Part>> {
        let make = || Ok(Part::new(self.records.points(), Some(self.members(number))).into());
        self.grouping().parts[number as usize].force(make)
    }

    /// The rows with this key, removed or not.
    pub fn places_of(&self, job: &Job, key: Label) -> Result<&[u32]> {
        Ok(self.key_lookup(job)?.map_or(&[], |lookup| lookup.places_of(key)))
    }

    pub fn key_lookup(&self, job: &Job) -> Result<Option<&Lookup>> {
        self.records
            .keys
            .as_ref()
            .map(|keys| self.by_key.force(|| Lookup::new(job, keys)))
            .transpose()
    }

    pub fn save(&self, job: &Job, recipe: &Recipe) -> Result<Archive> {
        let mut archive = self.records.save();
        archive.put_nested("search", self.whole.save(job, recipe)?);
        for number in self.group_numbers() {
            let part = self.grouping().parts[number as usize].get();
            if let Some(searcher) = part.and_then(|part| part.approximate.as_ref()) {
                archive.put_nested(&format!("group.{number}"), searcher.save());
            }
        }
        Ok(archive)
    }

    /// Without a saved searcher, it is indexed afresh.
    pub fn load(
        job: &Job,
        recipe: &Recipe,
        records: Records,
        archive: &Archive,
        is_mapped: bool,
    ) -> Result<Self> {
        let Some(saved) = archive.nested("search") else {
            return Ok(Self { is_mapped, ..Self::new(job, recipe, records, None)? });
        };
        let whole = Part::new(records.points(), None).loaded(job, recipe, &saved, is_mapped)?;
        let segment = Self::with_whole(job, records, whole, is_mapped)?;
        for number in segment.group_numbers() {
            if let Some(saved) = archive.nested(&format!("group.{number}")) {
                let part = Part::new(segment.records.points(), Some(segment.members(number)));
                segment.set_group(number, part.loaded(job, recipe, &saved, is_mapped)?)?;
            }
        }
        Ok(segment)
    }
}

/// A segment as one snapshot sees it.
#[derive(Clone)]
pub struct Visible {
    pub segment: Arc<Segment>,
    /// Rows that are removed, or outside the view.
    pub tombstones: Tombstones,
    /// Holds every live row: the segment's whole, or the rows of a view.
    pub part: Arc<Part>,
}

impl From<Segment> for Visible {
    fn from(segment: Segment) -> Self {
        Self {
            part: segment.whole.clone(),
            segment: segment.into(),
            tombstones: Tombstones::default(),
        }
    }
}

impl Visible {
    pub fn live(&self) -> usize {
        self.segment.size() - self.tombstones.len()
    }

    /// The live rows.
    pub fn runs(&self) -> impl Iterator<Item = Run<'_, Records>> {
        self.tombstones.gaps(self.segment.size()).map(|run| (&self.segment.records, run))
    }

    /// The live rows that a mask over ids allows.
    pub fn allowed(&self, allow: &[u8]) -> Vec<u32> {
        let mut places = Vec::new();
        match (&self.part.subset, &self.segment.records.ids) {
            (None, Ids::Consecutive(ids)) => {
                let (vectors, rest) = allow[ids.start as usize..ids.end as usize].as_chunks::<64>();
                dispatch!(Level::fastest(), simd => for (number, entries) in vectors.iter().enumerate() {
                    let set = !u8x64::from_slice(simd, entries).simd_eq(0).to_bitmask();
                    for at in set_bits(set) {
                        places.push((64 * number + at) as u32);
                    }
                });
                let rest = rest.iter().zip(64 * vectors.len() as u32..);
                places.extend(rest.filter(|(entry, _)| **entry != 0).map(|(_, place)| place));
            }
            (_, ids) => places
                .extend(self.part.places().filter(|&place| allow[ids.get(place) as usize] != 0)),
        }
        if !self.tombstones.is_empty() {
            places.retain(|&place| !self.tombstones.contains(place));
        }
        places
    }
}
