//! Algorithms: which slots each query meets, and how the work is divided.

mod approximate;
mod pairwise;
mod scan;
mod tree;

use std::ops::Range;

use approximate::Approximate;
pub use pairwise::{condensed, pairwise};
pub use tree::Pairs;

use crate::collect::{Search, Sink, Store};
use crate::costs::WORTH_A_THREAD;
use crate::error::{Error, Result, intact};
use crate::filter::Filter;
use crate::memory;
use crate::pool::Job;
use crate::storage::{Archive, Rows};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// The reference routine on every row, which takes no time to build.
    Direct,
    /// A scan that keeps no codes, and so makes them anew for each batch.
    Stream,
    Scan,
    KdTree,
    BallTree,
    Ivf,
    Lsh,
}

impl Method {
    /// Its name for users, and in files.
    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Scan | Self::Stream => "brute",
            Self::KdTree => "kd_tree",
            Self::BallTree => "ball_tree",
            Self::Ivf => "ivf",
            Self::Lsh => "lsh",
        }
    }

    pub fn named(name: &str) -> Result<Self> {
        let all = [Self::Scan, Self::KdTree, Self::BallTree, Self::Ivf, Self::Lsh];
        let method = all.into_iter().find(|method| method.name() == name);
        method.ok_or_else(|| Error::Invalid(format!("there is no algorithm '{name}'")))
    }

    pub fn is_tree(self) -> bool {
        matches!(self, Self::KdTree | Self::BallTree)
    }

    pub fn is_approximate(self) -> bool {
        matches!(self, Self::Ivf | Self::Lsh)
    }
}

pub trait Algorithm: Send + Sync {
    /// A chance to pay for what only many queries repay, before so many are searched.
    fn adapt(&self, _: &Search, _queries: usize) -> Result {
        Ok(())
    }

    /// How many of these queries make one thread's task.
    fn block(&self, search: &Search, queries: usize) -> usize;
    fn search(&self, search: &Search, queries: Range<usize>, sink: &mut dyn Sink) -> Result;
    /// Every pair of the store's rows within a radius, if it has a faster way than a search for each.
    fn pairs(&self, _: &Job, _: &Store, _radius: f64) -> Result<Option<Pairs>> {
        Ok(None)
    }

    /// Adds what it has worked out about the rows, in a form that no CPU shapes.
    fn save(&self, store: &Store, archive: &mut Archive);
    /// The name of the first filter that this search's rows go through.
    fn filter_name(&self, search: &Search) -> &'static str;
    /// About how many cycles a query spends on a row in that filter.
    fn pair_cost(&self, store: &Store) -> f64;

    /// For an approximate algorithm, about how many cycles an ordinary query takes.
    fn query_cost(&self) -> Option<f64> {
        None
    }

    /// The share of the ten nearest rows that it finds when it is asked for `recall`.
    fn estimated_recall(&self, _recall: f64) -> f64 {
        1.0
    }
}

/// How to build an approximate algorithm.
#[derive(Clone, Copy)]
pub struct Training<'a> {
    pub seed: u64,
    /// The user's own queries, to calibrate on.
    pub queries: Option<&'a Rows>,
    /// A searcher whose training it may take over, and for each of the store's `rows` its place in
    /// that one's, or [`Training::ADDED`].
    pub earlier: Option<(&'a Searcher, &'a [u32])>,
}

impl Training<'_> {
    pub const ADDED: u32 = u32::MAX;
}

/// An immutable set of rows, ready to be searched.
pub struct Searcher {
    pub store: Store,
    pub algorithm: Box<dyn Algorithm>,
    pub method: Method,
    /// Why it is of this kind, for users.
    pub reason: String,
}

impl Searcher {
    pub fn exact(job: &Job, mut store: Store, method: Method, reason: String) -> Result<Self> {
        match method {
            Method::Direct => {}
            Method::Stream => store.condense(job, Some(false))?,
            _ => store.condense(job, None)?,
        }
        Self::new(job, store, method, reason, None)
    }

    /// `None` where approximation would not be faster than the scan.
    pub fn approximate(
        job: &Job,
        mut store: Store,
        method: Method,
        training: Training,
    ) -> Result<Option<Self>> {
        store.condense(
            job,
            training
                .earlier
                .map(|(earlier, _)| earlier.store.duplicates.is_some())
                .filter(|&had| had),
        )?;
        let built = Approximate::build(job, &mut store, method, training)?;
        Ok(built.map(|built| Self {
            store,
            algorithm: Box::new(built),
            method,
            reason: "as asked".into(),
        }))
    }

    fn new(
        job: &Job,
        mut store: Store,
        method: Method,
        reason: String,
        saved: Option<&Archive>,
    ) -> Result<Self> {
        let algorithm: Box<dyn Algorithm> = match method {
            Method::Direct => Box::new(scan::Scan::direct()),
            Method::Stream => Box::new(scan::Scan::streaming(job, &mut store)?),
            Method::KdTree => Box::new(tree::kd::build(job, &mut store, saved)?),
            Method::BallTree => Box::new(tree::ball::build(job, &mut store, saved)?),
            Method::Scan => Box::new(scan::Scan::new(job, &mut store, saved)?),
            Method::Ivf | Method::Lsh => {
                let saved = saved.expect("`approximate` builds the others");
                Box::new(Approximate::load(job, &mut store, saved)?)
            }
        };
        Ok(Self { store, algorithm, method, reason })
    }

    pub fn save(&self) -> Archive {
        let mut archive = Archive::default();
        archive.put_text("algorithm", self.method.name());
        archive.put_text("reason", &self.reason);
        archive.put_number("deduplicated", u8::from(self.store.duplicates.is_some()));
        self.algorithm.save(&self.store, &mut archive);
        archive
    }

    pub fn load(job: &Job, mut store: Store, archive: &Archive) -> Result<Self> {
        let method = Method::named(&archive.text("algorithm")?)?;
        store.condense(job, Some(archive.number::<u8>("deduplicated")? != 0))?;
        store.codes = archive.nested("codes");
        let mut searcher = Self::new(job, store, method, archive.text("reason")?, Some(archive))?;
        searcher.store.codes = None;
        Ok(searcher)
    }
}

/// Equal blocks of at most `most` queries that take `cycles` each, as many for every thread.
fn even_block(job: &Job, queries: usize, cycles: f64, most: usize) -> usize {
    let threads = threads_for(job, queries as f64 * cycles);
    queries.div_ceil(queries.div_ceil(most).max(1).next_multiple_of(threads)).max(1)
}

fn threads_for(job: &Job, cycles: f64) -> usize {
    ((cycles / WORTH_A_THREAD) as usize).clamp(1, job.threads())
}

/// Adds a filter's codes, with the order and the space that they depend on.
fn save_codes(store: &Store, filter: &dyn Filter, archive: &mut Archive) {
    let mut codes = Archive::default();
    store.space.iter().for_each(|space| codes.put("space", space.placement()));
    filter.save(&mut codes);
    archive.put_nested("codes", codes);
    archive.put("order", store.order.clone());
}

/// Puts a saved order in place of the store's own, if it holds the same rows.
fn adopt_order(store: &mut Store, order: &[u32]) -> Result {
    let mut unplaced: Vec<u64> = memory::zeroed(store.rows.len().div_ceil(64))?;
    for run in store.order.chunk_by(|a, b| a / 64 == b / 64) {
        unplaced[run[0] as usize / 64] |= run.iter().fold(0, |bits, row| bits | 1 << (row % 64));
    }
    // As many flips as there are bits set clear them all only if each is flipped once.
    for row in order {
        if let Some(bits) = unplaced.get_mut(*row as usize / 64) {
            *bits ^= 1 << (row % 64);
        }
    }
    let same = order.len() == store.order.len() && unplaced.iter().all(|&bits| bits == 0);
    intact!(same, "its order does not list each row once");
    store.order.copy_from_slice(order);
    Ok(())
}
