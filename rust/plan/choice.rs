//! Which exact algorithm should answer fastest: by a rule where one is clear, or else by a trial.

use std::sync::atomic::Ordering::Relaxed;

use super::Recipe;
use crate::algorithm::{Method, Searcher};
use crate::collect::{Effort, Goal, Neighbor, Search};
use crate::costs::*;
use crate::error::Result;
use crate::metric::{Geometry, Norm};
use crate::pool::Job;
use crate::storage::{Buffer, Rows, sample};

/// The k that the choice is tuned for.
const USUAL_K: usize = 10;

/// Some points that are to be indexed.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub recipe: &'a Recipe,
    pub points: &'a Rows,
    pub subset: Option<&'a Buffer<u32>>,
}

pub enum Verdict {
    /// A method, and the reason for it.
    Use(Method, String),
    /// This tree, if sample queries visit less than this share of its rows.
    Try(Method, f64),
}

impl Candidate<'_> {
    pub fn len(&self) -> usize {
        self.subset.map_or(self.points.len(), |subset| subset.len())
    }

    pub fn build(&self, job: &Job, method: Method, reason: String) -> Result<Searcher> {
        Searcher::exact(job, self.recipe.store(self.points, self.subset)?, method, reason)
    }

    /// What can be said without a look at the values.
    pub fn verdict(&self) -> Verdict {
        let (recipe, points, len, dim) = (self.recipe, self.points, self.len(), self.points.dim());
        let settled = |method, reason: &str| Verdict::Use(method, reason.into());
        if let Some(method) = recipe.method.filter(|method| !method.is_approximate()) {
            return settled(method, "as asked");
        }
        let has_boxes = recipe.obstacle(Method::KdTree, points).is_none();
        let tree = if has_boxes { Method::KdTree } else { Method::BallTree };
        if let Some(obstacle) = recipe.obstacle(tree, points) {
            return settled(Method::Scan, &format!("no tree: {obstacle}"));
        }
        if points.is_bits() || recipe.norm() == Some(Norm::Mismatch) {
            return settled(Method::Scan, "bits and categories scan faster than a tree prunes");
        }
        // Then a tree's leaves score rows just as the scan does, so it gains as under a plugin.
        let is_scanned_as_floats =
            recipe.metric.routine.geometry().is_some_and(Geometry::needs_floats);
        if !has_boxes || (is_scanned_as_floats && dim > FEW_COLUMNS) {
            return match len {
                ..FEW_ROWS => settled(Method::Scan, "too few rows for a tree"),
                _ => Verdict::Try(tree, MOST_VISITED_BY_PLUGIN),
            };
        }
        if dim <= FEW_COLUMNS {
            return settled(tree, &format!("a tree prunes well in {dim} dimensions"));
        }
        if dim > if len > SMALL_TABLE { MOST_TREE_COLUMNS } else { MOST_SMALL_TREE_COLUMNS } {
            return settled(Method::Scan, "too many columns for a tree");
        }
        if len < FEW_ROWS {
            // Its leaves hold floats, which spares each query the rounding to bytes.
            return settled(Method::BallTree, "a few leaves scan few rows fastest");
        }
        let most = tree_break_even(len, dim, if points.is_narrow() { 4 } else { 8 });
        if most >= 1.0 && dim <= MOST_UNPRUNED_COLUMNS {
            return settled(tree, "with so few rows, a tree is as fast even if it prunes none");
        }
        Verdict::Try(tree, most)
    }

    /// The fastest exact searcher.
    pub fn choose(&self, job: &Job) -> Result<Searcher> {
        self.tree(job)?.or_else(|reason| self.build(job, Method::Scan, reason))
    }

    /// A tree that beats the scan, or else the reason to scan.
    pub fn tree(&self, job: &Job) -> Result<Result<Searcher, String>> {
        let (tree, most) = match self.verdict() {
            Verdict::Use(Method::Scan, reason) => return Ok(Err(reason)),
            Verdict::Use(tree, reason) => return self.build(job, tree, reason).map(Ok),
            Verdict::Try(tree, most) => (tree, most),
        };
        let mut visited = 0.0;
        if self.len() >= TRIAL_SHARE * LEAST_TRIAL_ROWS {
            let some = self.pick(sample(self.len(), self.len() / TRIAL_SHARE)).into();
            let trial =
                Candidate { subset: Some(&some), ..*self }.build(job, tree, String::new())?;
            // The nearest row in the trial is about as far as the tenth nearest of all.
            visited = self.share_visited(job, &trial, 1)?;
        }
        if visited < (TRIAL_EXCESS * most).min(MOST_VISITED) {
            let searcher = self.build(job, tree, String::new())?;
            visited = self.share_visited(job, &searcher, USUAL_K + 1)?;
            if visited <= most.min(MOST_VISITED) {
                let reason = format!("sample queries visit {:.1}% of the rows", 100.0 * visited);
                return Ok(Ok(Searcher { reason, ..searcher }));
            }
        }
        Ok(Err(format!("in a tree, sample queries visit {:.0}% of the rows", 100.0 * visited)))
    }

    /// The rows at these places among the candidate's.
    fn pick(&self, places: impl IntoIterator<Item = usize>) -> Vec<u32> {
        places.into_iter().map(|at| self.subset.map_or(at as u32, |subset| subset[at])).collect()
    }

    /// The share of a tree's rows that stored rows visit as queries.
    fn share_visited(&self, job: &Job, tree: &Searcher, k: usize) -> Result<f64> {
        let picks = self.pick((1..self.len()).step_by(self.len() / TRIAL_QUERIES));
        let runs: Vec<_> =
            picks.iter().map(|&row| (self.points, row as usize..row as usize + 1)).collect();
        let (queries, effort) = (self.points.gather(job, &runs)?, Effort::default());
        let search = Search::new(job, &tree.store, &queries, Goal::nearest(k), &effort);
        tree.algorithm.search(&search, 0..queries.len(), &mut |_, _: &mut [Neighbor], _| Ok(()))?;
        let pairs = queries.len() * tree.store.covered().len();
        Ok((effort.visited.load(Relaxed) as f64 / pairs as f64).min(1.0))
    }
}
