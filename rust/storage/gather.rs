//! Copying runs of rows into one matrix, on every thread.

use std::ops::Range;

use bytemuck::Pod;

use super::rows::{Layout, Value, to_f64, with_columns, with_values};
use super::{Buffer, Columns, Draft, Originals, Rows, Values};
use crate::error::Result;
use crate::memory;
use crate::pool::Job;

/// Bytes that one task writes. Most of its time goes to touching fresh pages.
const TASK_BYTES: usize = 2 << 20;

/// Some consecutive rows of a matrix, or of a column.
pub type Run<'a, T> = (&'a T, Range<usize>);

impl Rows {
    /// A copy of some runs of rows, which are all of this matrix's width and layout. Values keep
    /// their type if they have this one's; otherwise they get the narrowest float that holds them.
    pub fn gather(&self, job: &Job, runs: &[Run<Self>]) -> Result<Self> {
        let spans =
            memory::collect(runs.iter().map(|(rows, run)| (*rows, rows.spans(run.clone()))))?;
        let sources = || runs.iter().map(|(rows, _)| *rows).chain([self]);
        let values = if sources().all(|rows| rows.has_type_of(self)) {
            with_values!(&self.values, like => copied(like, job, &spans)?)
        } else if sources().all(Self::is_narrow) {
            widened(job, &spans, |value| value as f32)?
        } else {
            widened(job, &spans, |value| value)?
        };
        let len = runs.iter().map(|(_, run)| run.len()).sum();
        let layout = match &self.layout {
            Layout::Sparse { .. } => sparse_layout(job, self.dim(), runs, &spans)?,
            Layout::Sequences { .. } => Layout::Sequences { starts: starts(runs)?.into() },
            fixed => fixed.clone(),
        };
        let gathered = Self::new(len, self.dim(), values, layout)?;
        let Some(own) = self.originals() else { return Ok(gathered) };
        let part = |of: fn(&Originals) -> &Rows| {
            let runs =
                runs.iter().filter_map(|(rows, run)| Some((of(rows.originals()?), run.clone())));
            of(own).gather(job, &runs.collect::<Vec<_>>())
        };
        gathered.bounding(Originals {
            rows: part(|all| &all.rows)?,
            unbounded: part(|all| &all.unbounded)?,
        })
    }

    /// A copy of some rows.
    pub fn pick(&self, job: &Job, picks: &[u32]) -> Result<Self> {
        let runs = picks.iter().map(|&row| (self, row as usize..row as usize + 1));
        self.gather(job, &memory::collect(runs)?)
    }

    /// Rows of these values that a metric takes as it does this dense or packed matrix: as bits, or
    /// as the floats that it would get. It undoes [`Rows::load`].
    pub fn like(&self, values: &[f64]) -> Result<Self> {
        if self.is_bits() {
            let bytes = values.chunks(self.dim()).flat_map(|row| row.chunks(8)).map(|bits| {
                bits.iter()
                    .zip((0..8).rev())
                    .map(|(&bit, place)| u8::from(bit != 0.0) << place)
                    .sum()
            });
            return Self::bits(bytes.collect::<Vec<u8>>().into(), self.dim());
        }
        Self::dense(self.as_floats(values)?, self.dim())
    }

    /// [`Rows::like`] for sequences.
    pub fn sequences_like(&self, starts: Buffer<i64>, values: &[f64]) -> Result<Self> {
        Self::sequences(starts, self.as_floats(values)?, self.dim())
    }

    fn as_floats(&self, values: &[f64]) -> Result<Values> {
        Ok(if self.is_narrow() {
            Values::F32(memory::collect(values.iter().map(|&value| value as f32))?.into())
        } else {
            Values::F64(memory::collect(values.iter().copied())?.into())
        })
    }
}

/// Joins values that are all of the type of `_like`.
fn copied<T: Value>(_like: &[T], job: &Job, spans: &[Run<Rows>]) -> Result<Values> {
    let copy = |rows: &Rows, span, out: &mut [T]| {
        out.copy_from_slice(&T::slice(&rows.values).expect("the types were compared")[span]);
    };
    Ok(T::values(concatenate(job, spans, copy)?.into()))
}

/// Joins values of any types in a float that holds them all.
fn widened<T: Value>(
    job: &Job,
    spans: &[Run<Rows>],
    convert: impl Fn(f64) -> T + Sync,
) -> Result<Values> {
    let copy = |rows: &Rows, span: Range<usize>, out: &mut [T]| {
        with_values!(&rows.values, values => for (out, &value) in out.iter_mut().zip(&values[span]) {
            *out = convert(to_f64(value));
        });
    };
    Ok(T::values(concatenate(job, spans, copy)?.into()))
}

/// Where each row will start, and where the last will end.
fn starts(runs: &[Run<Rows>]) -> Result<Vec<i64>> {
    let mut starts = vec![0];
    for (rows, run) in runs {
        memory::reserve(&mut starts, run.len())?;
        for row in run.clone() {
            starts.push(starts[starts.len() - 1] + rows.entries(row as u32) as i64);
        }
    }
    Ok(starts)
}

fn sparse_layout(job: &Job, dim: usize, runs: &[Run<Rows>], spans: &[Run<Rows>]) -> Result<Layout> {
    macro_rules! columns {
        ($type:ty) => {
            concatenate(job, spans, |rows, span, out: &mut [$type]| {
                if let Layout::Sparse { columns, .. } = &rows.layout {
                    with_columns!(columns, columns => for (out, &column) in out.iter_mut().zip(&columns[span]) {
                        *out = column as $type;
                    });
                }
            })?
            .into()
        };
    }
    let narrow = dim <= i32::MAX as usize;
    let columns = if narrow { Columns::I32(columns!(i32)) } else { Columns::I64(columns!(i64)) };
    Ok(Layout::Sparse { starts: starts(runs)?.into(), columns })
}

/// Joins spans of values, of which `copy` writes any part.
fn concatenate<T: Pod + Send>(
    job: &Job,
    spans: &[Run<Rows>],
    copy: impl Fn(&Rows, Range<usize>, &mut [T]) + Sync,
) -> Result<Draft<T>> {
    let mut total = 0;
    let ends = memory::collect(spans.iter().map(|(_, span)| {
        total += span.len();
        total
    }))?;
    let (mut joined, task) = (Draft::zeroed(job, total)?, TASK_BYTES / size_of::<T>());
    job.for_each(joined.chunks_mut(task).enumerate(), |(number, mut out)| {
        let mut at = number * task;
        let first = ends.partition_point(|&end| end <= at);
        for ((rows, span), &end) in spans[first..].iter().zip(&ends[first..]) {
            let (start, len) = (span.end - (end - at), out.len().min(end - at));
            let (own, rest) = out.split_at_mut(len);
            copy(rows, start..start + len, own);
            (out, at) = (rest, at + len);
            if out.is_empty() {
                break;
            }
        }
        Ok(())
    })?;
    Ok(joined)
}
