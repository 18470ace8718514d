//! *Probes*: the queries that calibration is done on. Users' queries are not known yet, so hard ones
//! are made up from the rows. (Elsewhere, to probe often means to visit a partition. Not here.)

use super::Partitions;
use crate::collect::{IdLists, Store};
use crate::error::Result;
use crate::memory;
use crate::metric::Norm;
use crate::pool::Job;
use crate::storage::Rows;

/// Rows that stand for all, in a mean or as a source of values.
const TYPICAL_ROWS: usize = 64;
/// The allowance of probes that stand for a family of queries, some of which are harder than they.
const ORDINARY: f64 = 0.4;
/// That of probes which are about as hard as any real queries that have been tried.
const HARD: f64 = 0.9;
/// That of details. Parts of words and gibberish, embedded and sent to sentences, need this.
const DETAILS: f64 = 0.66;
/// One row in this many is an outlier.
const ROWS_PER_OUTLIER: usize = 20;
/// The columns that a spike is made of.
const SPIKE_COLUMNS: usize = 2;

/// Queries of one kind.
pub struct Probes {
    pub queries: Rows,
    /// The row that each was made from, where finding that would prove nothing.
    pub exclude: Option<IdLists>,
    /// The part that they may use of the misses that a recall allows.
    pub allowance: f64,
    pub is_made_up: bool,
}

impl Probes {
    pub fn given(queries: &Rows) -> Self {
        Self { queries: queries.clone(), exclude: None, allowance: 1.0, is_made_up: false }
    }

    /// Some of the rows, each looking for the others.
    pub fn stored(job: &Job, store: &Store, rows: &[u32]) -> Result<Self> {
        Ok(Self {
            queries: store.rows.pick(job, rows)?,
            exclude: Some(one_each(rows)?),
            allowance: ORDINARY,
            is_made_up: false,
        })
    }

    /// Up to `count` rows that fit their partitions least, as those on a rare topic do. Such a topic
    /// has no partition of its own, so its rows are scattered.
    pub(super) fn outliers(
        job: &Job,
        store: &Store,
        partitions: &dyn Partitions,
        shuffled: &[u32],
        count: usize,
    ) -> Result<Self> {
        let sample = &shuffled[..shuffled.len().min(count * ROWS_PER_OUTLIER)];
        let mut ranked =
            Vec::from_iter(sample.iter().zip(partitions.remoteness(job, store, sample)?));
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranked.truncate(sample.len() / ROWS_PER_OUTLIER);
        let rows = Vec::from_iter(ranked.into_iter().map(|(&row, _)| row));
        Ok(Self { allowance: HARD, ..Self::stored(job, store, &rows)? })
    }

    fn made_up(queries: Rows) -> Self {
        Self { queries, exclude: None, allowance: ORDINARY, is_made_up: true }
    }
}

/// Makes up queries that are unlike the rows: one of each kind for each of `rows`.
pub(super) struct ProbeMaker<'a> {
    store: &'a Store,
    partitions: &'a dyn Partitions,
    rows: &'a [u32],
    typical: Vec<u32>,
    random: fastrand::Rng,
}

impl<'a> ProbeMaker<'a> {
    pub fn new(
        store: &'a Store,
        partitions: &'a dyn Partitions,
        rows: &'a [u32],
        seed: u64,
    ) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        let mut maker = Self { store, partitions, rows, typical: Vec::new(), random };
        maker.typical = (0..TYPICAL_ROWS).map(|_| maker.any_row()).collect();
        maker
    }

    fn any_row(&mut self) -> u32 {
        self.store.order[self.random.usize(..self.store.order.len())]
    }

    pub fn all(mut self) -> Result<Vec<Probes>> {
        if self.store.rows.is_sequences() {
            return self.sequences();
        }
        let kinds = [
            self.means(2),
            self.means(20),
            self.covered(),
            self.shifted(),
            self.details(),
            self.spikes(),
        ];
        kinds.into_iter().collect()
    }

    fn values(&self) -> Result<Vec<f64>> {
        combine(self.store, self.rows.iter().map(|&row| vec![(row, 1.0)]))
    }

    /// The mean of two rows has neighbours in two places, as a query on two topics has. That of many
    /// is far from all rows, as a user's profile is, or a query whose topic is masked out.
    fn means(&mut self, count: usize) -> Result<Probes> {
        let store = self.store;
        let terms = self.rows.iter().map(|&row| {
            let others = (1..count).map(|_| self.any_row());
            shares(&others.chain([row]).collect::<Vec<_>>(), 1.0).collect()
        });
        let values = combine(store, terms)?;
        self.acceptable(values)
    }

    /// A row with a run of half its columns set to zero, as in a picture that is partly covered.
    fn covered(&self) -> Result<Probes> {
        let dim = self.store.rows.dim();
        let mut values = self.values()?;
        for (at, values) in values.chunks_exact_mut(dim).enumerate() {
            let starts = [0, dim / 4, dim / 2];
            values[starts[at % starts.len()]..][..dim / 2].fill(0.0);
        }
        self.acceptable(values)
    }

    /// A row with its values moved along its columns, as in a picture or a histogram that is shifted.
    /// It has large values where few rows have.
    fn shifted(&mut self) -> Result<Probes> {
        let (dim, mut values) = (self.store.rows.dim(), self.values()?);
        for values in values.chunks_exact_mut(dim) {
            values.rotate_left(self.random.usize(..dim));
        }
        self.acceptable(values)
    }

    /// A row less what it shares with its partition. Its neighbours resemble it in detail and not in
    /// topic, as those of a keyword or a question do.
    fn details(&self) -> Result<Probes> {
        let companions = self.partitions.companions(self.store, self.rows);
        let terms = self.rows.iter().zip(companions).map(|(&row, mut companions)| {
            companions.truncate(TYPICAL_ROWS);
            shares(&companions, -1.0)
                .chain(shares(&self.typical, 1.0))
                .chain([(row, 1.0)])
                .collect()
        });
        let probes = self.acceptable(combine(self.store, terms)?)?;
        Ok(Probes { exclude: Some(one_each(self.rows)?), allowance: DETAILS, ..probes })
    }

    /// A point as far from the mean as a row is, but in a few columns only. Where values have heavy
    /// tails, its neighbours are the rows with extremes there, whatever their partitions.
    fn spikes(&mut self) -> Result<Probes> {
        let (store, dim) = (self.store, self.store.rows.dim());
        let mean = combine(store, [shares(&self.typical, 1.0).collect()].into_iter())?;
        let mut values = self.values()?;
        for values in values.chunks_exact_mut(dim) {
            let gaps = values.iter().zip(&mean).map(|(value, mean)| value - mean);
            let length = gaps.fold(0.0, libm::hypot);
            values.copy_from_slice(&mean);
            for _ in 0..SPIKE_COLUMNS {
                values[self.random.usize(..dim)] += length * self.random.f64().sqrt();
            }
        }
        Ok(Probes { allowance: HARD, ..self.acceptable(values)? })
    }

    /// Made-up values as rows. Only a norm over numbers is sure to take any value: for other metrics,
    /// each moves to the nearest that its column has among the typical rows.
    fn acceptable(&self, mut values: Vec<f64>) -> Result<Probes> {
        let (store, dim) = (self.store, self.store.rows.dim());
        let norm = store.geometry().map(|geometry| geometry.norm);
        if matches!(norm, None | Some(Norm::Mismatch | Norm::Mixed)) {
            let mut known = memory::zeroed(self.typical.len() * dim)?;
            store.rows.load(&self.typical, dim, &mut known);
            for column in 0..dim {
                let mut known: Vec<f64> = known[column..].iter().step_by(dim).copied().collect();
                known.sort_unstable_by(f64::total_cmp);
                known.dedup();
                for value in values.iter_mut().skip(column).step_by(dim) {
                    let above = known.partition_point(|known| known < value).min(known.len() - 1);
                    let (low, high) = (known[above.saturating_sub(1)], known[above]);
                    *value = if *value - low < high - *value { low } else { high };
                }
            }
        }
        store.rows.like(&values).map(Probes::made_up)
    }

    /// The kinds for strings and series:
    ///
    /// - two rows, and six, spliced together;
    /// - a row with a quarter of its steps taken from anywhere, as in a bad misspelling;
    /// - half of a row, stretched;
    /// - a row backwards.
    ///
    /// Each has the length of its row and only steps that occur, which a plugin may rely on.
    fn sequences(&mut self) -> Result<Vec<Probes>> {
        let Self { store, rows, typical, random, .. } = self;
        let kind = |source: &mut dyn FnMut(usize, f64) -> (u32, f64)| {
            resample(&store.rows, rows, source).map(Probes::made_up)
        };
        let spliced = |pieces: f64| {
            kind(&mut |at, way| match (way * pieces) as usize {
                0 => (rows[at], way),
                piece => (typical[(at + piece) % TYPICAL_ROWS], way),
            })
        };
        let mut misspelt = |at: usize, way| match random.u8(..4) {
            0 => (typical[random.usize(..TYPICAL_ROWS)], random.f64()),
            _ => (rows[at], way),
        };
        Ok(vec![
            spliced(2.0)?,
            spliced(6.0)?,
            kind(&mut misspelt)?,
            kind(&mut |at, way| (rows[at], (way + (at % 2) as f64) / 2.0))?,
            kind(&mut |at, way| (rows[at], 1.0 - way))?,
        ])
    }
}

/// Sequences as long as those in `rows`. For the place of one in `rows`, and how far along it a step
/// is, from 0 to 1, `source` says which row to take the step from and how far along that.
fn resample(
    all: &Rows,
    rows: &[u32],
    source: &mut dyn FnMut(usize, f64) -> (u32, f64),
) -> Result<Rows> {
    let (dim, mut values, mut starts) = (all.dim(), Vec::new(), vec![0]);
    let steps = |row| all.entries(row) / dim;
    for (at, &row) in rows.iter().enumerate() {
        memory::reserve(&mut values, all.entries(row))?;
        for step in 0..steps(row) {
            let (from, way) = source(at, (step as f64 + 0.5) / steps(row) as f64);
            let from = if steps(from) > 0 { from } else { row };
            let first = (way * steps(from) as f64) as usize * dim;
            all.for_values(from, first..first + dim, |value| values.push(value));
        }
        starts.push(values.len() as i64);
    }
    all.sequences_like(starts.into(), &values)
}

fn one_each(rows: &[u32]) -> Result<IdLists> {
    let mut lists = IdLists::default();
    rows.iter().try_for_each(|&row| lists.push(&[row.into()], None))?;
    Ok(lists)
}

/// Equal weights for some rows.
fn shares(rows: &[u32], total: f64) -> impl Iterator<Item = (u32, f64)> {
    rows.iter().map(move |&row| (row, total / rows.len() as f64))
}

/// For each list of rows and weights, their weighted sum.
fn combine(
    store: &Store,
    sums: impl ExactSizeIterator<Item = Vec<(u32, f64)>>,
) -> Result<Vec<f64>> {
    let dim = store.rows.dim();
    let (mut values, mut term) = (memory::zeroed::<f64>(sums.len() * dim)?, vec![0.0; dim]);
    for (terms, sum) in sums.zip(values.chunks_exact_mut(dim)) {
        for (row, weight) in terms {
            store.rows.load(&[row], dim, &mut term);
            sum.iter_mut().zip(&term).for_each(|(sum, value)| *sum += weight * value);
        }
    }
    Ok(values)
}
