//! Work on plain bytes that NumPy would do on one thread. Most of it is touching fresh pages.

use std::path::PathBuf;

use numpy::{IntoPyArray, PyArray1};
use positioned_io::ReadAt;
use pyo3::prelude::*;

use super::arrays::Array;
use super::run;
use crate::error::ensure;
use crate::memory;

/// Bytes in one task.
const RUN: usize = 2 << 20;

#[pyfunction]
pub fn copy(py: Python, source: Array<u8>, out: Array<u8>, threads: usize) -> PyResult<()> {
    out.fill(py, |out| {
        run(py, threads, None, |job| {
            ensure!(source.len() == out.len(), "expected arrays of one size");
            job.for_each(source.chunks(RUN).zip(out.chunks_mut(RUN)), |(source, out)| {
                out.copy_from_slice(source);
                Ok(())
            })
        })
    })
}

/// A whole file.
#[pyfunction]
pub fn read(py: Python<'_>, path: PathBuf, threads: usize) -> PyResult<Bound<'_, PyArray1<u8>>> {
    let file = std::fs::File::open(path)?;
    let mut bytes = memory::zeroed(file.metadata()?.len().try_into().unwrap_or(usize::MAX))?;
    run(py, threads, None, |job| {
        job.for_each(bytes.chunks_mut(RUN).enumerate(), |(number, out)| {
            Ok(file.read_exact_at((number * RUN) as u64, out).map_err(PyErr::from)?)
        })
    })?;
    Ok(bytes.into_pyarray(py))
}

/// Continues a CRC-32, as `zlib.crc32` does but several times as fast.
#[pyfunction]
pub fn crc32(py: Python, bytes: Array<u8>, so_far: u32) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(so_far);
    py.detach(|| hasher.update(&bytes));
    hasher.finalize()
}
