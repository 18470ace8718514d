//! Close pairs and kernel sums: questions about very many pairs, answered without neighbour lists.

use super::segment::Visible;
use super::{Queries, Request, Snapshot};
use crate::collect::{Goal, Profile, Sum, Summand, Sums, fill_counts, fill_table};
use crate::error::{Result, ensure};
use crate::memory;
use crate::plan::Wanted;
use crate::pool::{Job, blocks};
use crate::storage::Rows;

/// Values in the queries whose sums are made at one time. They always fit in one wave, where a
/// query's number is its place among them.
const SUMMED_VALUES: usize = 1 << 19;

/// A weighted sum of a kernel over a snapshot's live rows.
pub struct KernelSum<'a> {
    snapshot: &'a Snapshot,
    profile: Profile,
    bandwidth: f64,
    /// The logarithm of the largest weight, and per id that of its weight over the largest.
    log_largest: f64,
    log_weights: Option<Vec<f64>>,
    /// Per id whether it has any weight, unless all have.
    allow: Option<Vec<u8>>,
}

impl Snapshot {
    /// The ids of every pair of live rows within a radius, the lower first. `None` if it has no
    /// faster way to them than [`Queries::Pairs`].
    pub fn pairs(&self, job: &Job, radius: f64) -> Result<Option<Vec<[i64; 2]>>> {
        let [Visible { segment, part, .. }] = &self.segments[..] else { return Ok(None) };
        let wanted = Wanted { queries: self.live(), k: None, approximate: false };
        let searcher = part.searcher(job, &self.recipe, &segment.whole, wanted)?;
        if searcher.store.covered().len() != self.live() {
            return Ok(None);
        }
        let pairs = searcher.algorithm.pairs(job, &searcher.store, radius)?;
        pairs.map(|pairs| pairs.ids(job, &searcher.store, &segment.records.ids)).transpose()
    }
}

impl<'a> KernelSum<'a> {
    /// `weights` has one for every id.
    pub fn new(
        snapshot: &'a Snapshot,
        profile: Profile,
        bandwidth: f64,
        weights: Option<&[f64]>,
    ) -> Result<Self> {
        ensure!(bandwidth > 0.0 && bandwidth.is_finite(), "expected a bandwidth above 0");
        let log_largest = if snapshot.live() == 0 { f64::NEG_INFINITY } else { 0.0 };
        let plain =
            Self { snapshot, profile, bandwidth, log_largest, log_weights: None, allow: None };
        let Some(weights) = weights else { return Ok(plain) };
        // Read once, as the caller's array may change meanwhile.
        let mut logs = memory::collect(weights.iter().map(|&weight| libm::log(weight)))?;
        let valid =
            logs.len() as u64 == snapshot.issued && logs.iter().all(|&log| log < f64::INFINITY);
        ensure!(valid, "expected a weight of 0 or more for every id");
        let live = snapshot.ids()?.into_iter().map(|id| logs[id as usize]);
        let log_largest = live.fold(f64::NEG_INFINITY, f64::max);
        let allow = logs
            .contains(&f64::NEG_INFINITY)
            .then(|| memory::collect(logs.iter().map(|log| u8::from(log.is_finite()))));
        logs.iter_mut().for_each(|log| *log -= log_largest);
        Ok(Self { log_largest, log_weights: Some(logs), allow: allow.transpose()?, ..plain })
    }

    /// Writes the logarithm of each query's sum.
    pub fn fill(&self, job: &Job, queries: &Rows, logs: &mut [f64]) -> Result {
        logs.fill(f64::NEG_INFINITY);
        if self.log_largest == f64::NEG_INFINITY {
            return Ok(());
        }
        blocks(0..queries.len(), SUMMED_VALUES / queries.weight() + 1)
            .try_for_each(|some| self.fill_wave(job, &queries.slice(some.clone()), &mut logs[some]))
    }

    /// Finds each query's nearest row, which bounds its terms, and then sums within the radius
    /// where they matter. A sum whose bound proves too loose goes round again with a tighter one.
    fn fill_wave(&self, job: &Job, queries: &Rows, logs: &mut [f64]) -> Result {
        let Self { snapshot, profile, bandwidth, .. } = *self;
        let summand = Summand { profile, bandwidth, log_weights: self.log_weights.as_deref() };
        let (mut nearest, mut unused) = (vec![0.0; logs.len()], vec![0; logs.len()]);
        let search = snapshot.search(job, self.request(queries, Goal::nearest(1)), None)?;
        fill_table(&search, 1, &mut nearest, &mut unused)?;
        ensure!(
            nearest.iter().all(|&distance| distance >= 0.0),
            "a kernel needs distances of 0 or more"
        );

        let begun = nearest
            .iter()
            .enumerate()
            .filter_map(|(query, &distance)| Some((query, summand.begin(distance)?)));
        let mut unfinished: (Vec<usize>, Vec<Sum>) = begun.unzip();
        while !unfinished.0.is_empty() {
            let (numbers, each) = std::mem::take(&mut unfinished);
            let runs: Vec<_> = numbers.iter().map(|&query| (queries, query..query + 1)).collect();
            let points = queries.gather(job, &runs)?;
            let radii: Vec<_> = each.iter().map(|sum| summand.radius(sum)).collect();
            let sums = Sums { summand, each: &each };
            let goal = Goal { radii: &radii, sums: Some(&sums), ..Goal::default() };
            fill_counts(&snapshot.search(job, self.request(&points, goal), None)?, &mut unused)?;
            for (query, sum) in numbers.into_iter().zip(each) {
                match summand.finish(sum, snapshot.live()) {
                    Ok(log) => logs[query] = log + self.log_largest,
                    Err(again) => unfinished.extend([(query, again)]),
                }
            }
        }
        Ok(())
    }

    fn request<'b>(&'b self, queries: &'b Rows, goal: Goal<'b>) -> Request<'b> {
        Request { allow: self.allow.as_deref(), ..Request::new(Queries::Ready(queries), goal) }
    }
}
