//! A *route* is the plan for some queries: one *stop* for each segment that has rows for them.
//!
//! Segments are searched one after another, and each query's k-th distance so far is its radius in
//! the next. So a small segment after a large one costs little more than the call.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Snapshot;
use super::segment::Visible;
use super::wave::Wave;
use crate::algorithm::Searcher;
use crate::collect::{
    Answers, Duplicates, Effort, Eligible, Goal, Keys, Mask, Neighbor, Search, Sink,
};
use crate::error::Result;
use crate::plan::{Part, Wanted};
use crate::pool::Job;
use crate::storage::Label;

/// Neighbours that all threads may keep from earlier segments.
const MOST_CARRIED: usize = 1 << 21;

/// What every stop of a search has in common.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub job: &'a Job<'a>,
    pub snapshot: &'a Snapshot,
    pub wave: &'a Wave<'a>,
    /// In terms of ids.
    pub goal: Goal<'a>,
    pub recall: f64,
    pub allow: Option<&'a [u8]>,
    /// Per segment, the rows that `allow` leaves, where it paid to list them. May be empty.
    pub narrowed: &'a [Option<Part>],
}

/// One segment's searcher, and what it must leave out.
struct Stop<'a> {
    visible: &'a Visible,
    searcher: Arc<Searcher>,
    mask: Mask<'a>,
    /// If given, it stands in for the store's sets of duplicates: see [`Duplicates::masked`].
    duplicates: Option<Duplicates>,
    effort: Effort,
}

/// What a search did in one segment.
#[derive(Clone, Debug)]
pub struct Step {
    pub algorithm: &'static str,
    /// The first filter that rows went through.
    pub filter: &'static str,
    /// The rows that the searcher holds, and whether a mask hid some of them.
    pub rows: usize,
    pub masked: bool,
    pub queries: usize,
    /// See [`Effort`].
    pub visited: usize,
    pub scored: usize,
}

pub struct Route<'a> {
    context: &'a Context<'a>,
    pub queries: Range<usize>,
    stops: Vec<Stop<'a>>,
}

impl Context<'_> {
    pub fn wanted(goal: &Goal, recall: f64, queries: usize) -> Wanted {
        Wanted { queries, k: goal.k, approximate: recall < 1.0 && goal.k.is_some() }
    }
}

impl<'a> Route<'a> {
    /// Chooses each segment's searcher, and pays towards whatever would serve these queries better.
    pub fn plan(
        context: &'a Context<'a>,
        group: Option<Label>,
        queries: Range<usize>,
    ) -> Result<Self> {
        let mut stops = Vec::with_capacity(context.snapshot.segments.len());
        for number in 0..context.snapshot.segments.len() {
            stops.extend(Stop::plan(context, number, group, queries.len())?);
        }
        // Segments come largest first, which gives the best bound. Without a k there is no bound to
        // share, and the longest lists should be copied last.
        if context.goal.k.is_none() {
            stops.reverse();
        }
        Ok(Self { context, queries, stops })
    }

    /// The queries in one thread's task.
    pub fn block(&self) -> usize {
        let Context { job, goal, .. } = self.context;
        let Some(largest) = self.stops.iter().max_by_key(|stop| stop.searcher.store.order.len())
        else {
            return self.queries.len();
        };
        let block = largest
            .searcher
            .algorithm
            .block(&largest.search(self.context, *goal), self.queries.len());
        let carried = if self.stops.len() > 1 {
            job.threads().saturating_mul(goal.k.unwrap_or(1))
        } else {
            1
        };
        block.min(MOST_CARRIED / carried + 1)
    }

    /// Answers some of its queries.
    pub fn answer(&self, queries: Range<usize>, sink: &mut dyn Sink) -> Result {
        let job = self.context.job;
        let Some((last, earlier)) = self.stops.split_last() else {
            return queries.into_iter().try_for_each(|query| sink.put(query, &mut [], 0));
        };
        let mut so_far = None;
        for stop in earlier {
            let answer = |sink: &mut dyn Sink| {
                stop.answer(self.context, so_far.take(), queries.clone(), sink)
            };
            so_far = Some(Answers::record(job, queries.clone(), answer)?);
        }
        last.answer(self.context, so_far, queries, sink)
    }

    pub fn steps(&self) -> impl Iterator<Item = Step> {
        self.stops.iter().map(|stop| Step {
            algorithm: stop.searcher.method.name(),
            filter: stop
                .searcher
                .algorithm
                .filter_name(&stop.search(self.context, self.context.goal)),
            rows: stop.searcher.store.covered().len(),
            masked: !stop.mask.is_empty(),
            queries: self.queries.len(),
            visited: stop.effort.visited.load(Relaxed),
            scored: stop.effort.scored.load(Relaxed),
        })
    }
}

impl<'a> Stop<'a> {
    /// `None` if the segment has no row for these queries.
    fn plan(
        context: &Context<'a>,
        number: usize,
        group: Option<Label>,
        queries: usize,
    ) -> Result<Option<Self>> {
        let Context { job, snapshot, goal, recall, allow, narrowed, .. } = *context;
        let visible = &snapshot.segments[number];
        let Visible { segment, tombstones, part } = visible;
        let tombstones = Some(tombstones).filter(|tombstones| !tombstones.is_empty());
        let mut mask = Mask { tombstones, allow, group: None };
        if let (Some(label), Some(groups)) = (group, &segment.groups) {
            let Some(group) = groups.lookup.number_of(label) else { return Ok(None) };
            mask.group = Some((&groups.lookup.numbers, group));
        }

        // Each restriction may have a part of its own. The smallest is searched, under the others.
        let in_view = part.subset.is_some();
        let mut best = (&**part, Mask { tombstones: tombstones.filter(|_| !in_view), ..mask });
        if let Some(allowed) = narrowed.get(number).and_then(Option::as_ref) {
            best = (allowed, Mask { tombstones: None, allow: None, ..mask });
        }
        if let Some((_, group)) = mask.group {
            let members = segment.group(group)?;
            if members.size() <= best.0.size() {
                best = (members, Mask { group: None, ..mask });
            }
        }
        let (part, remaining) = best;
        if part.size() == 0 {
            return Ok(None);
        }
        let searcher = part.searcher(
            job,
            &snapshot.recipe,
            &segment.whole,
            Context::wanted(&goal, recall, queries),
        )?;
        // Until a part has earned a searcher of its own it gets the segment's, and then needs the
        // whole mask.
        if searcher.store.covered().len() == part.size() {
            mask = remaining;
        }

        let allows = |row| mask.allows(&segment.records.ids, row);
        let duplicates = searcher.store.duplicates.as_ref().filter(|_| !mask.is_empty());
        let duplicates = duplicates.map(|all| all.masked(allows, queries)).transpose()?.flatten();
        let stop = Self { visible, searcher, mask, duplicates, effort: Effort::default() };
        stop.searcher.algorithm.adapt(&stop.search(context, goal), queries)?;
        Ok(Some(stop))
    }

    /// `goal` is in terms of ids, and the search in terms of the segment's places.
    fn search<'b>(&'b self, context: &Context<'b>, goal: Goal<'b>) -> Search<'b> {
        let (Context { job, wave, recall, .. }, records) =
            (*context, &self.visible.segment.records);
        let store = &self.searcher.store;
        let eligible = Eligible {
            ids: &records.ids,
            mask: self.mask,
            exclude: wave.exclude.as_ref(),
            above: wave.above.as_deref(),
            duplicates: self.duplicates.as_ref().or(store.duplicates.as_ref()),
        };
        let distinct = goal.distinct.and(records.keys.as_ref()).map(|keys| keys as &dyn Keys);
        let goal = Goal { distinct, ..goal };
        Search { job, store, queries: &wave.points, goal, eligible, recall, effort: &self.effort }
    }

    /// Answers from this segment and, if there are answers so far, from the earlier ones.
    fn answer(
        &self,
        context: &Context,
        so_far: Option<Answers>,
        queries: Range<usize>,
        sink: &mut dyn Sink,
    ) -> Result {
        let Some(mut so_far) = so_far else {
            return self.answer_alone(context, context.goal, queries, sink);
        };
        let radii = so_far.radii(&context.goal)?;
        let goal = Goal { radii: &radii, first: queries.start, ..context.goal };
        self.answer_alone(context, goal, queries, &mut so_far.merging(&context.goal, sink))?;
        so_far.release(context.job);
        Ok(())
    }

    fn answer_alone(
        &self,
        context: &Context,
        goal: Goal,
        queries: Range<usize>,
        sink: &mut dyn Sink,
    ) -> Result {
        let ids = &self.visible.segment.records.ids;
        let mut by_id = |query: usize, neighbors: &mut [Neighbor], count: usize| {
            neighbors.iter_mut().for_each(|neighbor| neighbor.row = ids.get(neighbor.row as u32));
            sink.put(query, neighbors, count)
        };
        self.searcher.algorithm.search(&self.search(context, goal), queries, &mut by_id)
    }
}
