//! A *wave*: the queries that are searched at one time, sorted by group, with their radii and
//! filters.

use std::borrow::Cow;
use std::ops::Range;

use super::{Group, Queries, Records, Request, Snapshot};
use crate::collect::IdLists;
use crate::error::{Result, ensure};
use crate::memory;
use crate::pool::Job;
use crate::storage::{Label, Labels, Lookup, Rows};

/// Its queries are numbered from zero.
pub struct Wave<'a> {
    pub points: Cow<'a, Rows>,
    /// None, one for all queries, or one for each.
    pub radii: Cow<'a, [f64]>,
    pub exclude: Option<IdLists>,
    /// Per query, an id that those of its rows must exceed.
    pub above: Option<Vec<i64>>,
    /// The request's number for the first query.
    first: usize,
    /// If each query has a group: those, and per group its queries, as they were before sorting.
    groups: Option<(&'a Labels, Lookup)>,
}

impl<'a> Wave<'a> {
    /// `stored` has the live ids, if the queries are the live rows.
    pub fn new(
        job: &Job,
        snapshot: &Snapshot,
        request: &Request<'a>,
        stored: &[i64],
        queries: Range<usize>,
    ) -> Result<Self> {
        let points = match request.queries {
            Queries::Ready(points) if points.len() == queries.len() => Cow::Borrowed(points),
            Queries::Ready(points) => Cow::Owned(points.slice(queries.clone())),
            Queries::Converted { convert, .. } => Cow::Owned(convert(queries.clone())?),
            Queries::Stored | Queries::Pairs => {
                Cow::Owned(stored_points(job, snapshot, &stored[queries.clone()])?)
            }
        };
        let is_alike =
            snapshot.stored().next().is_none_or(|records| records.points().is_like(&points));
        ensure!(
            is_alike && points.len() == queries.len(),
            "the queries must be of the rows' width and kind"
        );
        let radii = request.goal.radii;
        let radii = Cow::Borrowed(if radii.len() > 1 { &radii[queries.clone()] } else { radii });
        let mut wave =
            Self { points, radii, exclude: None, above: None, first: queries.start, groups: None };
        if let Group::Each(labels) = request.group {
            wave.sort(job, labels, queries.clone())?;
        }
        let leaves_itself = matches!(request.queries, Queries::Stored);
        if leaves_itself || request.exclude.is_some() {
            let mut lists = IdLists::default();
            for query in (0..queries.len()).map(|query| wave.original(query)) {
                let given = request.exclude.map_or(&[][..], |lists| lists.of(query));
                lists.push(given, leaves_itself.then(|| stored[query]))?;
            }
            wave.exclude = Some(lists);
        }
        if let Queries::Pairs = request.queries {
            let ids = (0..queries.len()).map(|query| stored[wave.original(query)]);
            // A row that the filters leave out has no partners: no id is above the largest.
            let above = |id| if passes(snapshot, request, id) { id } else { i64::MAX };
            wave.above = Some(memory::collect(ids.map(above))?);
        }
        Ok(wave)
    }

    fn sort(&mut self, job: &Job, labels: &'a Labels, queries: Range<usize>) -> Result {
        let lookup = Lookup::new(job, &Labels::gather(&[(labels, queries)])?)?;
        let order = lookup.places.members().iter().map(|&query| query as usize);
        let runs = memory::collect(order.clone().map(|query| (&*self.points, query..query + 1)))?;
        self.points = Cow::Owned(self.points.gather(job, &runs)?);
        if self.radii.len() > 1 {
            self.radii = memory::collect(order.map(|query| self.radii[query]))?.into();
        }
        self.groups = Some((labels, lookup));
        Ok(())
    }

    /// The request's number for a query.
    #[inline]
    pub fn original(&self, query: usize) -> usize {
        let unsorted = |(_, lookup): &(_, Lookup)| lookup.places.members()[query] as usize;
        self.first + self.groups.as_ref().map_or(query, unsorted)
    }

    /// The runs of queries that have one group, if each query has its own.
    pub fn runs(&self) -> Option<impl Iterator<Item = (Label<'a>, Range<usize>)>> {
        let ((labels, lookup), mut end) = (self.groups.as_ref()?, 0);
        Some(lookup.places.iter().map(move |queries| {
            end += queries.len();
            (labels.get(self.first as u32 + queries[0]), end - queries.len()..end)
        }))
    }
}

/// The points of some live rows, in order of id: without a copy, if they lie together.
fn stored_points(job: &Job, snapshot: &Snapshot, ids: &[i64]) -> Result<Rows> {
    let (number, first) = snapshot.locate(ids[0])?;
    if snapshot.locate(ids[ids.len() - 1])? == (number, first + ids.len() as u32 - 1) {
        let points = snapshot.segments[number].segment.records.points();
        return Ok(points.slice(first as usize..first as usize + ids.len()));
    }
    snapshot.take(job, ids, Records::points)
}

/// Whether a live row passes the filters that hold for all queries.
fn passes(snapshot: &Snapshot, request: &Request, id: i64) -> bool {
    let group = |(number, place): (usize, u32)| {
        snapshot.segments[number].segment.records.groups.as_ref().map(|groups| groups.get(place))
    };
    request.allow.is_none_or(|allow| allow[id as usize] != 0)
        && !matches!(request.group, Group::One(wanted) if snapshot.locate(id).ok().and_then(group) != Some(wanted))
}
