//! Work on plain bytes that NumPy and zlib would do several times slower.

use pyo3::prelude::*;

use super::arrays::Array;
use super::gil::run;
use crate::storage::Rows;

/// A copy of some rows.
#[pyfunction]
pub fn copy(py: Python, rows: Rows, threads: usize) -> PyResult<Rows> {
    run(py, threads, None, |job| rows.gather(job, &[(&rows, 0..rows.len())]))
}

/// Continues a CRC-32, as `zlib.crc32` does but several times as fast.
#[pyfunction]
pub fn crc32(py: Python, bytes: Array<u8>, so_far: u32) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(so_far);
    py.detach(|| hasher.update(&bytes));
    hasher.finalize()
}
