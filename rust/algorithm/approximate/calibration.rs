//! Measures the thresholds at which queries may stop.
//!
//! A probe walks through all partitions, which gives its true neighbours. On the way it notes, for
//! each row that enters its best `k`, the most evidence for stopping that it had seen before. Any
//! lower threshold would have lost that row. So one walk tells the recall at every threshold.
//! Each kind of probe is measured apart, and the one that needs the highest threshold decides.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::probes::{ProbeMaker, Probes};
use super::stopping::{Evidence, Thresholds};
use super::walk::Walk;
use super::{LEAST_K, Partitions, answer};
use crate::algorithm::Training;
use crate::collect::{Batch, Effort, Eligible, Goal, Neighbor, Search, Store};
use crate::costs::best_rows;
use crate::error::{Error, Result};
use crate::pool::{Job, blocks};
use crate::storage::Archive;

/// The most probes of each kind. More allow thresholds with less of a margin, and lengthen the build.
const MOST_PROBES: usize = 432;
/// A smaller store gets one for this many of its rows.
const ROWS_PER_PROBE: usize = 96;
/// The most probes that walk together, so that each kind gives every thread some.
const MOST_TOGETHER: usize = 36;
/// The recall that codes are asked for while the true neighbours are sought.
const THOROUGH: f64 = 0.996;
/// A probe ends its walk once the next partition is about three times as far as its k-th row, if it
/// has also gone six times as far since its last find. That spares most of it in few dimensions.
const OVERWHELMING_GAP: f32 = 1.0;
const LONG_IDLE: usize = 6;
/// The recalls at which ordinary queries are tried, and the one at which their cost is taken.
const TRIED: [f64; 6] = [0.3, 0.6, 0.8, 0.9, 0.95, 0.99];
const USUAL: f64 = 0.95;

pub struct Calibration {
    /// For the nearest row alone, and for `LEAST_K` rows.
    thresholds: [Thresholds; 2],
    /// What ordinary queries reached at each recall that was tried, and the cycles that each took.
    reached: [f64; TRIED.len()],
    pub cycles: f64,
}

/// A true neighbour of a probe, and the least threshold under which it is found.
#[derive(Clone, Copy)]
struct Find {
    neighbor: Neighbor,
    need: f32,
}

/// The partitions that are being calibrated.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub job: &'a Job<'a>,
    pub store: &'a Store,
    pub partitions: &'a dyn Partitions,
}

impl Calibration {
    pub fn new() -> Self {
        Self { thresholds: [Thresholds::LOWEST; 2], reached: TRIED, cycles: 0.0 }
    }

    /// How many of so many rows should become probes.
    pub fn probe_count(rows: usize) -> usize {
        rows.div_ceil(ROWS_PER_PROBE).min(MOST_PROBES)
    }

    /// The evidence that a query must have more than. With a larger `k` its k-th row is further and is
    /// found later, so that it goes further for the same evidence.
    pub fn threshold(&self, k: usize, recall: f64) -> f32 {
        let [for_one, for_least] = self.thresholds.each_ref().map(|table| table.for_recall(recall));
        if k < LEAST_K { for_least.max(for_one) } else { for_least }
    }

    /// Interpolates between the recalls that were tried, and one.
    pub fn estimated_recall(&self, recall: f64) -> f64 {
        let mut below = (0.0, self.reached[0]);
        for above in TRIED.into_iter().zip(self.reached).chain([(1.0, 1.0)]) {
            if recall <= above.0 {
                return above.1 - (above.1 - below.1) * (above.0 - recall) / (above.0 - below.0);
            }
            below = above;
        }
        1.0
    }

    /// Raises the thresholds to suit probes made from the first of the `shuffled` rows, and the
    /// user's queries.
    pub(super) fn run(&mut self, subject: Subject, shuffled: &[u32], training: Training) -> Result {
        let Subject { job, store, partitions } = subject;
        let rows = &shuffled[..shuffled.len().min(Self::probe_count(store.order.len()))];
        self.raise(subject, &Probes::outliers(job, store, partitions, shuffled, rows.len())?)?;
        for probes in ProbeMaker::new(store, partitions, rows, training.seed).all()? {
            self.raise(subject, &probes)?;
        }
        let mut ordinary = Probes::stored(job, store, rows)?;
        let mut truth = self.raise(subject, &ordinary)?;
        if let Some(queries) = training.queries {
            ordinary = Probes::given(queries);
            truth = self.raise(subject, &ordinary)?;
        }
        for (recall, at) in TRIED.into_iter().zip(0..) {
            let cycles;
            (self.reached[at], cycles) = self.measure(subject, &ordinary, &truth, recall)?;
            if recall == USUAL {
                self.cycles = cycles;
            }
        }
        Ok(())
    }

    /// Raises the thresholds to suit some probes, and returns their `LEAST_K` true neighbours.
    fn raise(&mut self, subject: Subject, probes: &Probes) -> Result<Vec<Vec<Find>>> {
        let [for_one, for_least] = &mut self.thresholds;
        let needs = |truth: &[Vec<Find>], k: usize| -> Vec<Vec<f32>> {
            truth.iter().map(|finds| finds.iter().take(k).map(|find| find.need).collect()).collect()
        };
        let truth = subject.walk(probes)?;
        // The nearest row is usually found first. This is for where it is not, and needs no margin
        // but that for its small sample.
        for_one.raise(&needs(&truth, 1), 1.0);
        for_least.raise(&needs(&truth, LEAST_K), probes.allowance);
        Ok(truth)
    }

    /// Searches for some probes' neighbours as a user would. Returns their recall and their cycles.
    fn measure(
        &self,
        subject: Subject,
        probes: &Probes,
        truth: &[Vec<Find>],
        recall: f64,
    ) -> Result<(f64, f64)> {
        let (Subject { job, store, partitions }, effort) = (subject, Effort::default());
        let search = Search { recall, ..subject.search(probes, &effort) };
        let threshold = self.threshold(LEAST_K, recall);
        let missed = job.map(subject.batches(probes), |queries| {
            let mut missed = 0;
            answer(
                partitions,
                threshold,
                &search,
                queries,
                &mut |query: usize, found: &mut [Neighbor], _| {
                    missed +=
                        truth[query].iter().filter(|find| !found.contains(&find.neighbor)).count();
                    Ok(())
                },
            )?;
            Ok(missed)
        })?;
        let (missed, probes) = (missed.iter().sum::<usize>() as f64, truth.len() as f64);
        let visited = effort.visited.load(Relaxed) as f64 / probes;
        // A sample without a miss does not show that there are none.
        let reached = 1.0 - missed.max(0.5) / (probes * LEAST_K as f64);
        Ok((reached, best_rows(&store.rows) + partitions.query_cost(store, visited)))
    }

    pub fn save(&self, archive: &mut Archive) {
        archive.put("thresholds", bytemuck::cast_slice::<_, f32>(&self.thresholds).to_vec());
        archive.put("reached", self.reached.to_vec());
        archive.put_number("cycles", self.cycles);
    }

    pub fn load(archive: &Archive) -> Result<Self> {
        let mut thresholds = [Thresholds::HIGHEST; 2];
        let values = bytemuck::cast_slice_mut::<_, f32>(&mut thresholds);
        values.copy_from_slice(&archive.sized("thresholds", values.len())?);
        let reached = archive.sized("reached", TRIED.len())?;
        Ok(Self {
            thresholds,
            reached: std::array::from_fn(|at| reached[at]),
            cycles: archive.number("cycles")?,
        })
    }
}

impl<'a> Subject<'a> {
    fn batches(self, probes: &Probes) -> impl ExactSizeIterator<Item = Range<usize>> + Send {
        blocks(0..probes.queries.len(), self.partitions.batch_size().min(MOST_TOGETHER))
    }

    fn search(self, probes: &'a Probes, effort: &'a Effort) -> Search<'a> {
        let eligible = Eligible { exclude: probes.exclude.as_ref(), ..Eligible::all(self.store) };
        let plain =
            Search::new(self.job, self.store, &probes.queries, Goal::nearest(LEAST_K), effort);
        Search { eligible, recall: THOROUGH, ..plain }
    }

    /// Each probe's `LEAST_K` true neighbours, in order.
    fn walk(self, probes: &Probes) -> Result<Vec<Vec<Find>>> {
        let effort = Effort::default();
        let search = self.search(probes, &effort);
        let walk = |queries: Range<usize>| {
            let mut walks = vec![ProbeWalk::new(); queries.len()];
            Walk::new(self.partitions, &search).run(
                &mut Batch::new(&search),
                queries,
                |batch, q, evidence| Ok(walks[q].note(batch.nearest_so_far(q)?, evidence)),
            )?;
            Ok(Vec::from_iter(walks.into_iter().map(|walk| walk.finds)))
        };
        // A plugin may raise, or give NaN, for a row that it was never meant for.
        let is_refusal = |walked: &Result<_>| {
            probes.is_made_up && matches!(walked, Err(Error::Invalid(_) | Error::Plugin(_)))
        };
        let truth = self.job.map(self.batches(probes), |queries| {
            let together = walk(queries.clone());
            if !is_refusal(&together) {
                return together;
            }
            let alone = queries.clone().map(|query| walk(query..query + 1));
            let accepted: Vec<_> = alone.filter(|one| !is_refusal(one)).collect::<Result<_>>()?;
            // An error that no probe repeats, such as a timeout, was not about any of them.
            if accepted.len() == queries.len() { together } else { Ok(accepted.concat()) }
        })?;
        Ok(truth.concat())
    }
}

/// One probe's walk so far.
#[derive(Clone)]
struct ProbeWalk {
    /// Its best rows, in order.
    finds: Vec<Find>,
    most_evidence: f32,
    /// Rounds since a row entered them.
    idle_rounds: usize,
}

impl ProbeWalk {
    fn new() -> Self {
        Self { finds: Vec::new(), most_evidence: f32::NEG_INFINITY, idle_rounds: 0 }
    }

    /// Notes how a round ended, and returns whether the rest of the walk can be spared.
    fn note(&mut self, nearest: &[Neighbor], evidence: Evidence) -> bool {
        self.idle_rounds += 1;
        let find = |&neighbor: &Neighbor| match self
            .finds
            .binary_search_by(|find| find.neighbor.order(&neighbor))
        {
            Ok(known) => self.finds[known],
            Err(_) => {
                self.idle_rounds = 0;
                Find { neighbor, need: self.most_evidence }
            }
        };
        self.finds = nearest.iter().map(find).collect();
        self.most_evidence = self.most_evidence.max(evidence.total);
        evidence.gap > OVERWHELMING_GAP && self.idle_rounds >= LONG_IDLE
    }
}
