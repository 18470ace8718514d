//! Updates. Each makes a new snapshot, or fails and leaves nothing behind.
//!
//! Added rows form a segment, which merges with those before it once they are no larger. So there
//! are few segments, and a row is copied few times: both grow as the logarithm of the rows. Removed
//! rows get tombstones, and are dropped once they make up a fixed share of their segment.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::segment::{Segment, Visible};
use super::{Records, Snapshot};
use crate::algorithm::Training;
use crate::costs::*;
use crate::error::{Error, Result};
use crate::memory;
use crate::plan::Recipe;
use crate::pool::Job;
use crate::storage::{Labels, Rows};

#[derive(Clone, Copy, Default)]
pub enum Removal<'a> {
    #[default]
    None,
    /// Rows that must be live.
    Ids(&'a [i64]),
    /// Every row with one of these keys, each of which some live row must have.
    Keys(&'a Labels),
    /// Every row with the key of an added one.
    Replaced,
}

#[derive(Default)]
pub struct Update<'a> {
    pub removal: Removal<'a>,
    /// Their ids must be the next to be issued.
    pub added: Option<Records>,
    /// Whether to index the added rows now, however few they are.
    pub eager: bool,
}

impl Snapshot {
    pub fn updated(&self, job: &Job, update: Update) -> Result<Self> {
        let admitted = update.added.as_ref().map(|added| self.admitting(added));
        let mut next = admitted.unwrap_or_else(|| Ok(self.clone()))?;
        for (number, place) in self.to_remove(job, &update)? {
            next.segments[number].tombstones.insert(place);
        }
        next.segments.retain(|visible| visible.live() > 0);
        let tail = update.added.map(|added| {
            let joining = next.segments.split_off(next.first_to_merge(&added));
            next.indexed(job, next.merged(job, &joining, Some(added))?, update.eager)
        });
        let tail = tail.transpose()?;
        for number in 0..next.segments.len() {
            let visible = &next.segments[number];
            let has_lost_many = visible.tombstones.len() * REMOVED_SHARE > visible.segment.size();
            if has_lost_many && !next.stays_on_disk(visible) {
                let rebuilt = next.merged(job, &next.segments[number..=number], None)?;
                next.segments[number] = next.indexed(job, rebuilt, false)?;
            }
        }
        next.segments.extend(tail);
        Ok(next)
    }

    /// A copy that has issued the ids of some rows, if they suit it. It does not hold them yet.
    pub(super) fn admitting(&self, added: &Records) -> Result<Self> {
        added.check(self.stored().next())?;
        self.recipe.check(added.points())?;
        Ok(Self { issued: added.ids.span().end, ..self.clone() })
    }

    /// The snapshot as one segment without removed rows.
    pub fn compacted(&self, job: &Job) -> Result<Self> {
        if self.segments.len() <= 1 && self.segments.iter().all(|only| only.tombstones.is_empty()) {
            return Ok(self.clone());
        }
        let only = self.indexed(job, self.merged(job, &self.segments, None)?, true)?;
        Ok(Self { segments: vec![only], ..self.clone() })
    }

    /// The snapshot whose approximate searchers are calibrated on these queries too.
    pub fn calibrated(&self, job: &Job, queries: Rows) -> Result<Self> {
        let recipe = Arc::new(Recipe { calibration: Some(queries), ..Recipe::clone(&self.recipe) });
        let mut next = Self { recipe, ..self.clone() };
        for visible in &mut next.segments {
            let Segment { records, whole, is_mapped, .. } = &*visible.segment;
            if whole.approximate.is_some() {
                let places = memory::collect(0..whole.size() as u32)?;
                let mut segment = Segment::new(
                    job,
                    &next.recipe,
                    records.clone(),
                    Some((&visible.segment, &places)),
                )?;
                segment.is_mapped = *is_mapped;
                *visible = Visible { tombstones: visible.tombstones.clone(), ..segment.into() };
            }
        }
        Ok(next)
    }

    /// The segment and the place of each row that an update removes.
    fn to_remove(&self, job: &Job, update: &Update) -> Result<Vec<(usize, u32)>> {
        let (keys, must_exist) = match update.removal {
            Removal::None => (None, false),
            Removal::Ids(ids) => return ids.iter().map(|&id| self.locate(id)).collect(),
            Removal::Keys(keys) => (Some(keys), true),
            Removal::Replaced => {
                (update.added.as_ref().and_then(|added| added.keys.as_ref()), false)
            }
        };
        // A document's rows repeat its key, which would list its old rows once for each.
        let (mut removed, mut seen) = (Vec::new(), hashbrown::HashSet::new());
        for (at, key) in keys
            .iter()
            .flat_map(|keys| keys.iter())
            .enumerate()
            .filter(|&(_, key)| seen.insert(key))
        {
            let before = removed.len();
            for (number, Visible { segment, tombstones, .. }) in self.segments.iter().enumerate() {
                let live = segment
                    .places_of(job, key)?
                    .iter()
                    .filter(|&&place| !tombstones.contains(place));
                removed.extend(live.map(|&place| (number, place)));
            }
            if must_exist && removed.len() == before {
                return Err(Error::UnknownKey(at));
            }
            if at % 4096 == 4095 {
                job.check()?;
            }
        }
        Ok(removed)
    }

    /// Whether a segment's rows lie in a file, and are too many to be copied into memory.
    fn stays_on_disk(&self, visible: &Visible) -> bool {
        visible.segment.is_mapped && visible.live() * MAPPED_SHARE > self.live()
    }

    /// The first of the segments that should join some added rows.
    fn first_to_merge(&self, added: &Records) -> usize {
        let (weight, is_wide) = (added.points().weight(), added.points().dim() > FEW_COLUMNS);
        let (mut first, mut later) = (self.segments.len(), added.rows.len());
        let owned = self
            .segments
            .iter()
            .enumerate()
            .rev()
            .take_while(|(_, visible)| !self.stays_on_disk(visible));
        for (number, visible) in owned {
            let (live, values) = (visible.live(), visible.live() * weight);
            let ratio = if is_wide && values > LARGE_SEGMENT { WIDE_MERGE_RATIO } else { 1 };
            if later + live >= u32::MAX as usize {
                break;
            }
            if values <= TINY_SEGMENT || later >= ratio * live {
                first = number;
            }
            later += live;
        }
        first
    }

    /// One segment of the live rows of some, and of added rows.
    pub(super) fn merged(
        &self,
        job: &Job,
        joining: &[Visible],
        added: Option<Records>,
    ) -> Result<Segment> {
        let records = match added {
            Some(added) if joining.is_empty() => added,
            added => {
                let all = added.as_ref().map(|added| (added, 0..added.rows.len()));
                Records::gather(
                    job,
                    &joining.iter().flat_map(Visible::runs).chain(all).collect::<Vec<_>>(),
                )?
            }
        };
        // Its training comes from the largest approximate segment that joins, or else that stays.
        fn largest(segments: &[Visible]) -> Option<&Visible> {
            let trained =
                segments.iter().filter(|visible| visible.segment.whole.approximate.is_some());
            trained.max_by_key(|visible| visible.live())
        }
        let Some(teacher) =
            largest(joining).or(largest(&self.segments)).map(|visible| &visible.segment)
        else {
            return Segment::new(job, &self.recipe, records, None);
        };
        let place =
            |row| teacher.records.ids.place_of(records.ids.get(row)).unwrap_or(Training::ADDED);
        let places = memory::collect((0..records.rows.len() as u32).map(place))?;
        Segment::new(job, &self.recipe, records, Some((teacher, &places)))
    }

    /// Builds a new segment's searcher, unless a search can do that without a long stall.
    fn indexed(&self, job: &Job, segment: Segment, eager: bool) -> Result<Visible> {
        let most = if self.in_use.load(Relaxed) { MOST_LAZY_IN_USE } else { MOST_LAZY };
        if eager || segment.whole.exceeds(most) {
            segment.whole.prepare(job, &self.recipe, &segment.whole)?;
        }
        Ok(segment.into())
    }
}
