//! Work on plain bytes that NumPy and zlib would do several times slower.

use pyo3::prelude::*;

use super::arrays::Array;
use super::gil::run;
use crate::error::{Error, Result};
use crate::pool::Job;
use crate::simd::{Level, dispatch};
use crate::storage::{Bf16, Draft, F16, Roundable, Rows};

/// Values that one task rounds.
const TASK_VALUES: usize = 1 << 19;

/// A copy of some rows.
#[pyfunction]
pub fn copy(py: Python, rows: Rows, threads: usize) -> PyResult<Rows> {
    run(py, threads, None, |job| rows.gather(job, &[(&rows, 0..rows.len())]))
}

/// Dense rows in another type, and the place of the first value that this cannot hold.
#[pyfunction]
pub fn round_to(
    py: Python,
    rows: Rows,
    dtype: &str,
    threads: usize,
) -> PyResult<(Rows, Option<usize>)> {
    run(py, threads, None, |job| match dtype {
        "float64" => rounded::<f64>(job, &rows),
        "float32" => rounded::<f32>(job, &rows),
        "float16" => rounded::<F16>(job, &rows),
        "bfloat16" => rounded::<Bf16>(job, &rows),
        "int8" => rounded::<i8>(job, &rows),
        "uint8" => rounded::<u8>(job, &rows),
        _ => Err(Error::Invalid(format!("rows cannot be stored as {dtype}"))),
    })
}

fn rounded<T: Roundable>(job: &Job, rows: &Rows) -> Result<(Rows, Option<usize>)> {
    let values = rows.dense_values().ok_or_else(|| Error::Invalid("expected dense rows".into()))?;
    let (mut copy, level) = (Draft::<T>::zeroed(job, rows.len() * rows.dim())?, Level::fastest());
    let unfit = job.map(copy.chunks_mut(TASK_VALUES).enumerate(), |(number, out)| {
        let span = number * TASK_VALUES..number * TASK_VALUES + out.len();
        Ok(dispatch!(level, _simd => values.round_into(span, out)))
    })?;
    Ok((Rows::dense(T::values(copy.into()), rows.dim())?, unfit.into_iter().flatten().next()))
}

/// Continues a CRC-32, as `zlib.crc32` does but several times as fast.
#[pyfunction]
pub fn crc32(py: Python, bytes: Array<u8>, so_far: u32) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(so_far);
    py.detach(|| hasher.update(&bytes));
    hasher.finalize()
}
