//! One state of an index, and what can be read from it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::segment::{Segment, Visible};
use super::{Catalog, Records};
use crate::algorithm::Method;
use crate::error::{Error, Result, ensure, intact};
use crate::memory;
use crate::plan::{Part, Recipe};
use crate::pool::Job;
use crate::storage::{Archive, Rows, Tombstones};

#[derive(Clone)]
pub struct Snapshot {
    pub(super) recipe: Arc<Recipe>,
    /// In order of id. Each has a live row.
    pub(super) segments: Vec<Visible>,
    /// The number of ids ever issued.
    pub issued: u64,
    /// Whether this snapshot or an earlier one has been searched. From then on, the writer builds
    /// more at once, so that searches do not stall.
    pub(super) in_use: Arc<AtomicBool>,
}

/// Which rows a view has.
pub enum Selection<'a> {
    /// Per id, zero if it is left out.
    Mask(&'a [u8]),
    Ids(&'a [i64]),
}

/// A segment as a file holds it.
pub struct SavedSegment {
    pub rows: Rows,
    pub transformed: Option<Rows>,
    pub archive: Archive,
}

impl Snapshot {
    pub fn empty(recipe: Recipe) -> Self {
        Self { recipe: recipe.into(), segments: Vec::new(), issued: 0, in_use: Arc::default() }
    }

    pub fn recipe(&self) -> &Recipe {
        &self.recipe
    }

    /// The number of live rows.
    pub fn live(&self) -> usize {
        self.segments.iter().map(Visible::live).sum()
    }

    /// The size of its rows, labels and searchers, mapped or not.
    pub fn size_in_bytes(&self) -> usize {
        self.segments.iter().map(|visible| visible.segment.size_in_bytes()).sum()
    }

    /// The live rows' ids, ascending.
    pub fn ids(&self) -> Result<Vec<i64>> {
        let mut ids = Vec::new();
        memory::reserve(&mut ids, self.live())?;
        for (records, run) in self.segments.iter().flat_map(Visible::runs) {
            ids.extend(run.map(|place| records.ids.get(place as u32) as i64));
        }
        Ok(ids)
    }

    /// The rows that are stored, removed or not, segment by segment.
    pub fn stored(&self) -> impl Iterator<Item = &Records> {
        self.segments.iter().map(|visible| &visible.segment.records)
    }

    /// Whether some of its rows lie in a file.
    pub fn is_mapped(&self) -> bool {
        self.segments.iter().any(|visible| visible.segment.is_mapped)
    }

    pub fn catalog(&self) -> Catalog {
        let keyed =
            self.stored().filter_map(|records| Some((records.ids.clone(), records.keys.clone()?)));
        Catalog { segments: keyed.collect() }
    }

    /// The segment and the place of a live row.
    pub(super) fn locate(&self, id: i64) -> Result<(usize, u32)> {
        let id = id as u64;
        let number =
            self.segments.partition_point(|visible| visible.segment.records.ids.span().end <= id);
        let place = self.segments.get(number).and_then(|visible| {
            visible
                .segment
                .records
                .ids
                .place_of(id)
                .filter(|&place| !visible.tombstones.contains(place))
        });
        Ok((number, place.ok_or(Error::RemovedId(id))?))
    }

    /// A copy of some live rows, or of their points if `column` picks those, in the widest type
    /// that any segment has.
    pub fn take(&self, job: &Job, ids: &[i64], column: fn(&Records) -> &Rows) -> Result<Rows> {
        // An empty run of each segment brings its type into that choice.
        let mut runs: Vec<_> = self.stored().map(|records| (column(records), 0..0)).collect();
        memory::reserve(&mut runs, ids.len())?;
        for &id in ids {
            let (number, place) = self.locate(id)?;
            runs.push((runs[number].0, place as usize..place as usize + 1));
        }
        ensure!(!runs.is_empty(), "the index has no rows");
        runs[0].0.gather(job, &runs)
    }

    /// The snapshot with only some of its live rows.
    pub fn view(&self, job: &Job, selection: Selection) -> Result<Self> {
        let mut chosen = vec![Vec::new(); self.segments.len()];
        match selection {
            Selection::Mask(mask) => {
                ensure!(mask.len() as u64 == self.issued, "expected a mask of {} ids", self.issued);
                chosen = self.segments.iter().map(|visible| visible.allowed(mask)).collect();
            }
            Selection::Ids(ids) => {
                for &id in ids {
                    let (number, place) = self.locate(id)?;
                    chosen[number].push(place);
                }
            }
        }
        let mut segments = Vec::new();
        for (visible, mut places) in self.segments.iter().zip(chosen) {
            places.sort_unstable();
            places.dedup();
            if places.len() == visible.live() {
                segments.push(visible.clone());
            } else if !places.is_empty() {
                let segment = visible.segment.clone();
                let tombstones = Tombstones::all_but(&places, segment.size());
                let mut part = Part::new(segment.records.points(), Some(places.into()));
                if part.deserves_approximation(&segment.whole) {
                    part = part.approximated(job, &self.recipe, None)?;
                }
                segments.push(Visible { segment, tombstones, part: part.into() });
            }
        }
        Ok(Self { segments, ..self.clone() })
    }

    /// Builds now what searches and removals by key would build later. It changes no answer.
    pub fn prepare(&self, job: &Job) -> Result {
        self.in_use.store(true, Relaxed);
        for Visible { segment, part, .. } in &self.segments {
            part.prepare(job, &self.recipe, &segment.whole)?;
            // The groups and keys of a view are those of its index, which prepares them.
            if part.subset.is_none() {
                segment.key_lookup(job)?;
                for number in segment.group_numbers() {
                    segment.group(number)?.prepare(job, &self.recipe, &segment.whole)?;
                }
            }
        }
        Ok(())
    }

    /// The method of the largest segment and the reason for it: see [`Part::decision`].
    pub fn decision(&self, job: Option<&Job>) -> Result<Option<(Method, String)>> {
        let largest = self.segments.iter().max_by_key(|visible| visible.live());
        largest.map_or(Ok(None), |visible| visible.part.decision(job, &self.recipe))
    }

    /// The share of the ten nearest rows that a search for `recall` finds.
    pub fn estimated_recall(&self, recall: f64) -> f64 {
        let missed = self.segments.iter().filter_map(|visible| {
            let searcher = visible.part.approximate_searcher(&visible.segment.whole)?;
            Some(visible.live() as f64 * (1.0 - searcher.algorithm.estimated_recall(recall)))
        });
        1.0 - missed.sum::<f64>() / self.live().max(1) as f64
    }

    /// The live rows and their structures. Segments with removed rows are rebuilt, as copies.
    pub fn save(&self, job: &Job) -> Result<Vec<SavedSegment>> {
        let save = |visible: &Visible| {
            let has_removed = !visible.tombstones.is_empty();
            let rebuilt = has_removed
                .then(|| self.merged(job, std::slice::from_ref(visible), None))
                .transpose()?;
            let segment = rebuilt.as_ref().unwrap_or(&visible.segment);
            let Records { rows, transformed, .. } = segment.records.clone();
            Ok(SavedSegment { rows, transformed, archive: segment.save(job, &self.recipe)? })
        };
        self.segments.iter().map(save).collect()
    }

    pub fn load(
        job: &Job,
        recipe: Recipe,
        saved: Vec<SavedSegment>,
        issued: u64,
        is_mapped: bool,
    ) -> Result<Self> {
        let (mut snapshot, mut next_id) = (Self { issued, ..Self::empty(recipe) }, 0);
        for SavedSegment { rows, transformed, archive } in saved {
            let records = Records::load(rows, transformed, &archive)?;
            records.check(snapshot.stored().next())?;
            snapshot.recipe.check(records.points())?;
            let ids = records.ids.span();
            intact!(next_id <= ids.start && ids.end <= issued, "its ids overlap");
            next_id = ids.end;
            snapshot
                .segments
                .push(Segment::load(job, &snapshot.recipe, records, &archive, is_mapped)?.into());
        }
        Ok(snapshot)
    }
}
