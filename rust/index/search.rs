//! The one search: a request is cut into waves, a wave into routes, and a route into tasks.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use super::route::{Context, Route, Step};
use super::segment::Visible;
use super::wave::Wave;
use super::{Catalog, Group, Queries, Request, Snapshot};
use crate::collect::{Goal, Keys, Output, Sink, Source, Task};
use crate::error::{Result, ensure};
use crate::plan::{Part, Wanted};
use crate::pool::{Job, blocks};

/// Queries in a wave, each of which has some tens of bytes of bookkeeping.
const MOST_QUERIES: usize = 1 << 20;
/// Values in a wave whose queries are copied.
const MOST_COPIED: usize = 1 << 23;
/// The share that a mask allows is estimated from so many runs of so many rows.
const MASK_SAMPLE: (usize, usize) = (32, 8);

/// Answers a request, for one of the functions in [`crate::collect`] to draw on.
pub struct Answerer<'a> {
    job: &'a Job<'a>,
    snapshot: &'a Snapshot,
    request: Request<'a>,
    /// The live ids, if the queries are the live rows.
    stored: Vec<i64>,
    /// For a search for distinct keys.
    catalog: Option<Catalog>,
    /// See [`Context::narrowed`].
    narrowed: Vec<Option<Part>>,
    trace: Option<&'a Mutex<Vec<Step>>>,
}

impl Snapshot {
    /// The number of queries in a request.
    pub fn count(&self, queries: &Queries) -> usize {
        match queries {
            Queries::Ready(points) => points.len(),
            Queries::Converted { len, .. } => *len,
            Queries::Stored | Queries::Pairs => self.live(),
        }
    }

    /// Begins a search. `trace` gets a record of what it does.
    pub fn search<'a>(
        &'a self,
        job: &'a Job<'a>,
        request: Request<'a>,
        trace: Option<&'a Mutex<Vec<Step>>>,
    ) -> Result<Answerer<'a>> {
        let (Request { goal, allow, .. }, queries) = (request, self.count(&request.queries));
        ensure!(goal.k != Some(0), "k must be at least 1");
        ensure!(
            goal.radii.len() <= 1 || goal.radii.len() == queries,
            "expected a radius per query"
        );
        ensure!(
            allow.is_none_or(|mask| mask.len() as u64 == self.issued),
            "expected a mask of every id"
        );
        let fits = !matches!(request.group, Group::Each(labels) if labels.len() != queries);
        ensure!(fits, "expected a group per query");
        ensure!(
            !request.distinct || self.stored().all(|records| records.keys.is_some()),
            "expected keys"
        );
        if !self.in_use.load(Relaxed) {
            self.in_use.store(true, Relaxed);
        }
        let is_own = matches!(request.queries, Queries::Stored | Queries::Pairs);
        let wanted = Context::wanted(&goal, request.recall, queries);
        let narrow =
            |allow| self.segments.iter().map(|visible| narrowed(visible, allow, wanted)).collect();
        Ok(Answerer {
            job,
            snapshot: self,
            request,
            stored: if is_own { self.ids()? } else { Vec::new() },
            catalog: request.distinct.then(|| self.catalog()),
            narrowed: allow.map(narrow).unwrap_or_default(),
            trace,
        })
    }
}

/// The rows of a segment that a mask allows, if searching them apart is faster.
fn narrowed(visible: &Visible, allow: &[u8], wanted: Wanted) -> Option<Part> {
    let (Visible { segment, part, .. }, (runs, run)) = (visible, MASK_SAMPLE);
    // A sample, as reading the whole mask takes longer than one query in a tree.
    let (size, run) = (part.size(), run.min(part.size() / runs).max(1));
    let starts = (0..runs).map(|number| number * size / runs);
    let is_allowed = |&at: &usize| {
        let place = part.place(at);
        (allow[segment.records.ids.get(place) as usize] != 0) & !visible.tombstones.contains(place)
    };
    let allowed: usize = starts.map(|start| (start..start + run).filter(is_allowed).count()).sum();
    let pays = |size| part.should_narrow(size, &segment.whole, wanted);
    let places = pays(allowed * size / (runs * run)).then(|| visible.allowed(allow))?;
    pays(places.len()).then(|| Part::new(segment.records.points(), Some(places.into())))
}

impl Source for Answerer<'_> {
    fn queries(&self) -> usize {
        self.snapshot.count(&self.request.queries)
    }

    fn wave(&self) -> usize {
        let Request { queries, group, .. } = self.request;
        let lies_together = self.snapshot.stored().next().is_some_and(|first| {
            self.snapshot.segments.len() == 1 && first.rows.len() == self.stored.len()
        });
        let weight = match queries {
            Queries::Converted { step, .. } => return step.clamp(1, MOST_QUERIES),
            Queries::Ready(points) if matches!(group, Group::Each(_)) => points.weight(),
            Queries::Stored | Queries::Pairs
                if !lies_together || matches!(group, Group::Each(_)) =>
            {
                self.snapshot.stored().map(|records| records.points().weight()).fold(1, usize::max)
            }
            _ => 1,
        };
        (MOST_COPIED / weight).clamp(1, MOST_QUERIES)
    }

    fn answer(&self, queries: Range<usize>, output: &dyn Output) -> Result {
        let Self { job, snapshot, request, narrowed, .. } = self;
        let wave = Wave::new(job, snapshot, request, &self.stored, queries.clone())?;
        let distinct = self.catalog.as_ref().map(|catalog| catalog as &dyn Keys);
        // Distinct keys can only be counted from a list.
        let counting = request.goal.counting && distinct.is_none();
        let goal = Goal { radii: &wave.radii, first: 0, distinct, counting, ..request.goal };
        let Request { recall, allow, .. } = *request;
        let context = Context { job, snapshot, wave: &wave, goal, recall, allow, narrowed };

        let plan = |group, queries| Route::plan(&context, group, queries);
        let routes = match (wave.runs(), request.group) {
            (Some(runs), _) => {
                runs.map(|(group, run)| plan(Some(group), run)).collect::<Result<_>>()?
            }
            (None, Group::One(group)) => vec![plan(Some(group), 0..queries.len())?],
            (None, _) => vec![plan(None, 0..queries.len())?],
        };
        let tasks = routes.iter().flat_map(|route| {
            blocks(route.queries.clone(), route.block()).map(move |block| (route, block))
        });
        let total = self.queries() as f64;
        job.for_each(tasks.collect::<Vec<_>>().into_iter(), |(route, block)| {
            let answer = |sink: &mut dyn Sink| route.answer(block.clone(), sink);
            let original = |query| wave.original(query);
            output.collect(Task {
                queries: block.clone(),
                original: &original,
                answer: &answer,
            })?;
            job.advance(block.len() as f64 / total);
            Ok(())
        })?;
        if let Some(Ok(mut trace)) = self.trace.map(Mutex::lock) {
            trace.extend(routes.iter().flat_map(Route::steps));
        }
        Ok(())
    }
}
