//! Rows of a segment that are searched together: all of them, a group, or those of a view or mask.

use std::sync::Arc;

use super::Recipe;
use super::choice::{Candidate, Verdict};
use crate::algorithm::{Method, Searcher, Training};
use crate::costs::*;
use crate::error::Result;
use crate::lazy::Lazy;
use crate::pool::Job;
use crate::storage::{Archive, Buffer, Rows};

/// A part shares the segment's rows, and has only codes and nodes of its own.
pub struct Part {
    points: Rows,
    /// Its rows, ascending, unless it has all.
    pub subset: Option<Buffer<u32>>,
    /// Built by the writer, as answers depend on it.
    pub approximate: Option<Arc<Searcher>>,
    exact: Lazy<Arc<Searcher>>,
    /// For a small table, until it has had enough queries to repay the trial of a tree.
    scan: Lazy<Arc<Searcher>>,
}

/// What a search wants of a part.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub queries: usize,
    pub k: Option<usize>,
    pub approximate: bool,
}

impl Part {
    pub fn new(points: &Rows, subset: Option<Buffer<u32>>) -> Self {
        let (exact, scan) = Default::default();
        Self { points: points.clone(), subset, approximate: None, exact, scan }
    }

    pub fn size(&self) -> usize {
        self.subset.as_ref().map_or(self.points.len(), |subset| subset.len())
    }

    /// The place in the segment of one of its rows.
    #[inline]
    pub fn place(&self, at: usize) -> u32 {
        self.subset.as_ref().map_or(at as u32, |subset| subset[at])
    }

    pub fn places(&self) -> impl Iterator<Item = u32> {
        (0..self.size()).map(|at| self.place(at))
    }

    fn candidate<'a>(&'a self, recipe: &'a Recipe) -> Candidate<'a> {
        Candidate { recipe, points: &self.points, subset: self.subset.as_ref() }
    }

    /// Adds an approximate searcher, if the recipe asks for one and that would be faster.
    pub fn approximated(
        mut self,
        job: &Job,
        recipe: &Recipe,
        earlier: Option<(&Searcher, &[u32])>,
    ) -> Result<Self> {
        let method = recipe.method.filter(|method| method.is_approximate());
        let Some(method) = method.filter(|_| self.size() >= LEAST_TO_APPROXIMATE) else {
            return Ok(self);
        };
        // Calibration makes up queries, and cannot give them the points of a lower bound.
        if self.points.originals().is_some() {
            return Ok(self);
        }
        // A tree that prunes is as fast, and exact. It is not tried again where it has lost.
        if earlier.is_none()
            && let Ok(tree) = self.candidate(recipe).tree(job)?
        {
            self.exact.force(|| Ok(tree.into()))?;
            return Ok(self);
        }
        let training =
            Training { seed: recipe.seed, queries: recipe.calibration.as_ref(), earlier };
        let store = recipe.store(&self.points, self.subset.as_ref())?;
        self.approximate = Searcher::approximate(job, store, method, training)?.map(Arc::new);
        Ok(self)
    }

    /// Whether some rows of an approximate segment should have an approximate searcher of their own.
    pub fn deserves_approximation(&self, whole: &Part) -> bool {
        whole.approximate.is_some() && self.size() * 100 <= whole.size() * MOST_APPROXIMATED_PERCENT
    }

    /// Its own approximate searcher or, if it has too many rows for one, that of the whole segment.
    /// This never depends on the batch or on earlier searches, as the answers do on it.
    pub fn approximate_searcher<'a>(&'a self, whole: &'a Part) -> Option<&'a Arc<Searcher>> {
        let borrowed = whole.approximate.as_ref().filter(|_| !self.deserves_approximation(whole));
        self.approximate.as_ref().or(borrowed)
    }

    /// Whether building it would stall a search for too long: see [`MOST_LAZY`].
    pub fn exceeds(&self, (rows, values): (usize, usize)) -> bool {
        let per_entry = if self.points.is_sparse() { VALUES_PER_ENTRY } else { 1 };
        self.size() > rows || self.size() * (self.points.weight() - 1) * per_entry > values
    }

    /// The searcher that usually answers, if it is built.
    pub fn built(&self) -> Option<&Arc<Searcher>> {
        self.approximate.as_ref().or(self.exact.get())
    }

    /// Builds the searcher that usually answers, unless there is one.
    pub fn prepare(&self, job: &Job, recipe: &Recipe, whole: &Part) -> Result {
        if self.approximate_searcher(whole).is_none() && self.is_worth_indexing() {
            self.exact.force(|| self.build_exact(job, recipe, whole))?;
        }
        Ok(())
    }

    /// A segment is always indexed, but there may be very many tiny groups.
    fn is_worth_indexing(&self) -> bool {
        self.subset.is_none() || self.size() >= LEAST_TO_INDEX
    }

    fn build_exact(&self, job: &Job, recipe: &Recipe, whole: &Part) -> Result<Arc<Searcher>> {
        Ok(Arc::new(match whole.exact.get() {
            // What won on all the rows is not tried again on some.
            Some(all) => self.candidate(recipe).build(job, all.method, all.reason.clone())?,
            None if whole.approximate.is_some() => {
                self.candidate(recipe).build(job, Method::Scan, "no tree prunes".into())?
            }
            None => self.candidate(recipe).choose(job)?,
        }))
    }

    /// Its method and the reason for that. Where only a trial can tell, it needs a job to run one,
    /// of which it keeps nothing.
    pub fn decision(&self, job: Option<&Job>, recipe: &Recipe) -> Result<Option<(Method, String)>> {
        let candidate = self.candidate(recipe);
        Ok(match (self.built(), candidate.verdict(), job) {
            (Some(searcher), ..) => Some((searcher.method, searcher.reason.clone())),
            (None, Verdict::Use(method, reason), _) => Some((method, reason)),
            (None, Verdict::Try(..), None) => None,
            (None, Verdict::Try(..), Some(job)) => Some(match candidate.tree(job)? {
                Ok(tree) => (tree.method, tree.reason),
                Err(reason) => (Method::Scan, reason),
            }),
        })
    }

    /// The size of the searchers that it has so far.
    pub fn size_in_bytes(&self) -> usize {
        let built = [self.approximate.as_ref(), self.exact.get(), self.scan.get()];
        built.into_iter().flatten().map(|searcher| searcher.save().bytes()).sum()
    }

    /// Saves the searcher that usually answers. If that is not built, it builds one to save.
    pub fn save(&self, job: &Job, recipe: &Recipe) -> Result<Archive> {
        match self.built() {
            Some(searcher) => Ok(searcher.save()),
            None => Ok(self.candidate(recipe).choose(job)?.save()),
        }
    }

    pub fn loaded(
        mut self,
        job: &Job,
        recipe: &Recipe,
        archive: &Archive,
        is_mapped: bool,
    ) -> Result<Self> {
        let mut store = recipe.store(&self.points, self.subset.as_ref())?;
        store.is_mapped = is_mapped;
        let searcher = Searcher::load(job, store, archive)?;
        if searcher.method.is_approximate() {
            self.approximate = Some(searcher.into());
        } else {
            self.exact.force(|| Ok(searcher.into()))?;
        }
        Ok(self)
    }

    /// The fastest searcher for this part's rows. It may be that of `whole`, the part with all the
    /// segment's rows, which then needs a mask.
    pub fn searcher(
        &self,
        job: &Job,
        recipe: &Recipe,
        whole: &Part,
        wanted: Wanted,
    ) -> Result<Arc<Searcher>> {
        let approximate = self.approximate_searcher(whole).filter(|_| wanted.approximate);
        if let Some(searcher) = approximate.or(self.exact.get()) {
            return Ok(searcher.clone());
        }
        // The exact codes of a mapped approximate index would outweigh all that processes share.
        if self.approximate.as_ref().is_some_and(|searcher| searcher.store.is_mapped) {
            let method =
                if wanted.queries < WORTH_PACKING { Method::Direct } else { Method::Stream };
            return self.candidate(recipe).build(job, method, String::new()).map(Arc::new);
        }
        let direct = direct_cost(&self.points, self.size(), wanted);
        let masked = whole.exact.get().map(|all| (all, masked_cost(all, self.size(), wanted)));
        let masked = masked.filter(|&(_, cost)| cost < direct);
        let built =
            self.pay(job, recipe, whole, masked.map_or(direct, |(_, cost)| cost), wanted)?;
        match built.or(masked.map(|(all, _)| all)) {
            Some(searcher) => Ok(searcher.clone()),
            None => self.candidate(recipe).build(job, Method::Direct, String::new()).map(Arc::new),
        }
    }

    /// Pays `rent` towards an exact searcher of its own, and returns the best that is paid for.
    fn pay(
        &self,
        job: &Job,
        recipe: &Recipe,
        whole: &Part,
        rent: f64,
        wanted: Wanted,
    ) -> Result<Option<&Arc<Searcher>>> {
        let (build, price) =
            (|| self.build_exact(job, recipe, whole), self.size() as f64 * index_row(&self.points));
        if !self.is_worth_indexing() {
            return Ok(None);
        }
        let is_open = recipe.method.is_none() && whole.exact.get().is_none();
        if !is_open || self.points.dim() <= FEW_COLUMNS || self.size() > SMALL_TABLE {
            return self.exact.pay(rent, price, build);
        }
        let trial_price = TRIAL_PRICE_IN_QUERIES * self.size() as f64;
        let trial_rent = (wanted.queries as f64 + WAITING_QUERIES) * self.size() as f64;
        match self.exact.pay(trial_rent, trial_price, build)? {
            None => self.scan.pay(rent, price, || {
                self.candidate(recipe).build(job, Method::Scan, String::new()).map(Arc::new)
            }),
            chosen => Ok(chosen),
        }
    }

    /// Whether it pays to list the rows that a mask allows, which are about `size` of this part's.
    /// The list makes a part that lasts for one search.
    pub fn should_narrow(&self, size: usize, whole: &Part, wanted: Wanted) -> bool {
        let approximate = self.approximate_searcher(whole).filter(|_| wanted.approximate);
        if let Some(Searcher { algorithm, store, .. }) = approximate.map(Arc::as_ref) {
            let (size, cycles) = (size as f64, algorithm.query_cost().unwrap_or(0.0));
            let share = size / self.size() as f64;
            return share <= MOST_SELECTIVE
                && size * algorithm.pair_cost(store) <= masked_query(cycles, share);
        }
        // Without an index, the rows that the mask forbids are skipped anyway.
        let Some(searcher) = self.exact.get() else { return 2 * size < self.size() };
        let apart =
            direct_cost(&self.points, size, wanted).min(size as f64 * index_row(&self.points));
        apart + self.size() as f64 * MASK_ENTRY < masked_cost(searcher, size, wanted)
    }
}

/// A search of `size` rows without any index.
fn direct_cost(points: &Rows, size: usize, wanted: Wanted) -> f64 {
    size as f64 * direct_pair(points) * (wanted.queries as f64 + WAITING_QUERIES)
}

/// What a searcher loses on rows that a mask forbids, if it allows `size`.
fn masked_cost(searcher: &Searcher, size: usize, wanted: Wanted) -> f64 {
    let (queries, store) = (wanted.queries as f64, &searcher.store);
    let forbidden = store.covered().len().saturating_sub(size) as f64;
    if searcher.method.is_tree() {
        // A query passes so many forbidden rows for each one that it can take.
        let passed = forbidden / size.max(1) as f64 * wanted.k.unwrap_or(10) as f64;
        passed.min(forbidden) * MASKED_OFFER * queries
    } else {
        forbidden * searcher.algorithm.pair_cost(store) * (queries + WAITING_SCAN_QUERIES)
    }
}
