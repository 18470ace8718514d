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
const CAUTIOUS: f64 = 0.65;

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
            allowance: CAUTIOUS,
            is_made_up: false,
        })
    }

    /// Kinds of query that are unlike the rows, one of each kind for each of `rows`:
    ///
    /// - the mean of two rows, which has neighbours in two places, as a query on two topics has;
    /// - those of six and twenty, which are far from all rows, as a user's profile is, or a query
    ///   whose topic is masked out;
    /// - a row with a run of half its columns set to zero, as in a picture that is partly covered;
    /// - a row less what it shares with its partition. Its neighbours resemble it in detail and not
    ///   in topic, as those of a keyword or a question do.
    ///
    /// Sequences have kinds of their own: see [`Probes::made_up_sequences`].
    pub(super) fn made_up(
        store: &Store,
        partitions: &dyn Partitions,
        rows: &[u32],
        seed: u64,
    ) -> Result<[Self; 5]> {
        let mut random = fastrand::Rng::with_seed(seed);
        if store.rows.is_sequences() {
            return Self::made_up_sequences(store, rows, &mut random);
        }
        let mut any_row = || store.order[random.usize(..store.order.len())];
        let typical: Vec<_> = (0..TYPICAL_ROWS).map(|_| any_row()).collect();
        let probes = |values: Vec<f64>, exclude| -> Result<Self> {
            Ok(Self {
                queries: acceptable(store, values, &typical)?,
                exclude,
                allowance: CAUTIOUS,
                is_made_up: true,
            })
        };
        let mut means = |count: usize| {
            let terms = rows.iter().map(|&row| {
                let others = (1..count).map(|_| any_row());
                shares(&others.chain([row]).collect::<Vec<_>>(), 1.0).collect()
            });
            probes(combine(store, terms)?, None)
        };
        let (dim, mut covered) =
            (store.rows.dim(), combine(store, rows.iter().map(|&row| vec![(row, 1.0)]))?);
        for (at, values) in covered.chunks_exact_mut(dim).enumerate() {
            let starts = [0, dim / 4, dim / 2];
            values[starts[at % starts.len()]..][..dim / 2].fill(0.0);
        }
        let terms =
            rows.iter().zip(partitions.companions(store, rows)).map(|(&row, mut companions)| {
                companions.truncate(TYPICAL_ROWS);
                shares(&companions, -1.0).chain(shares(&typical, 1.0)).chain([(row, 1.0)]).collect()
            });
        let details = probes(combine(store, terms)?, Some(one_each(rows)?))?;
        // These are as hard as any real queries that have been tried.
        let details = Self { allowance: 1.0, ..details };
        Ok([means(2)?, means(6)?, means(20)?, probes(covered, None)?, details])
    }

    /// The same for strings and series, one of each kind for each of `rows`:
    ///
    /// - two rows, and six, spliced together;
    /// - a row with a quarter of its steps taken from anywhere, as in a bad misspelling;
    /// - half of a row, stretched;
    /// - a row backwards.
    ///
    /// Each has the length of its row and only steps that occur, which a plugin may rely on.
    fn made_up_sequences(
        store: &Store,
        rows: &[u32],
        random: &mut fastrand::Rng,
    ) -> Result<[Self; 5]> {
        let others: Vec<_> =
            (0..TYPICAL_ROWS).map(|_| store.order[random.usize(..store.order.len())]).collect();
        let other = |number: usize| others[number % others.len()];
        let kind = |source: &mut dyn FnMut(usize, f64) -> (u32, f64)| -> Result<Self> {
            let queries = resample(&store.rows, rows, source)?;
            Ok(Self { queries, exclude: None, allowance: CAUTIOUS, is_made_up: true })
        };
        let spliced = |pieces: f64| {
            kind(&mut |at, way| match (way * pieces) as usize {
                0 => (rows[at], way),
                piece => (other(at + piece * (1 + at / TYPICAL_ROWS)), way),
            })
        };
        let mut misspelt = |at, way| match random.u8(..4) {
            0 => (other(random.usize(..TYPICAL_ROWS)), random.f64()),
            _ => (rows[at], way),
        };
        Ok([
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

/// Made-up values as rows. Only a norm over numbers is sure to take any value: for other metrics,
/// each moves to the nearest that its column has among the `typical` rows.
fn acceptable(store: &Store, mut values: Vec<f64>, typical: &[u32]) -> Result<Rows> {
    let dim = store.rows.dim();
    if store.geometry().is_none_or(|geometry| matches!(geometry.norm, Norm::Mismatch | Norm::Mixed))
    {
        let mut known = memory::zeroed(typical.len() * dim)?;
        store.rows.load(typical, dim, &mut known);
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
    store.rows.like(&values)
}
