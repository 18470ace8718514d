//! Metrics written as native functions, called through the block ABI.

use std::ffi::c_void;
use std::mem::transmute;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::{Block, Gathered, Picked, Routine, Scratch};
use crate::error::{Result, ensure};
use crate::memory::Aligned;
use crate::pool::blocks;
use crate::simd::{Level, dispatch};
use crate::storage::{Rows, Values};

/// Calls shrink until they take less than this, so that Ctrl-C is noticed.
const LONGEST_CALL: Duration = Duration::from_millis(20);

/// Version 1, for rows of one length. Like version 2, it fills `out[query * n_rows + row]`, and
/// returns how many distances it wrote.
type RowsFunction = unsafe extern "C" fn(
    queries: *const c_void,
    n_queries: i64,
    rows: *const c_void,
    n_rows: i64,
    dim: i64,
    itemsize: i64,
    params: *const f64,
    n_params: i64,
    cutoffs: *const f64,
    out: *mut f64,
) -> i64;

/// Version 2, for sequences.
type SequencesFunction = unsafe extern "C" fn(
    queries: *const f64,
    query_offsets: *const i64,
    n_queries: i64,
    rows: *const f64,
    row_offsets: *const i64,
    n_rows: i64,
    channels: i64,
    params: *const f64,
    n_params: i64,
    cutoffs: *const f64,
    out: *mut f64,
) -> i64;

#[derive(Clone, Copy)]
pub enum BlockFunction {
    Rows(RowsFunction),
    Sequences(SequencesFunction),
}

impl BlockFunction {
    /// `None` for a null address, or an unknown version.
    ///
    /// # Safety
    ///
    /// Any other address must be that of a function which follows this version of the ABI.
    pub unsafe fn at(address: usize, abi: u8) -> Option<Self> {
        // SAFETY: zero becomes `None`, and the caller vouches for the rest.
        unsafe {
            match abi {
                1 => transmute::<usize, Option<RowsFunction>>(address).map(Self::Rows),
                2 => transmute::<usize, Option<SequencesFunction>>(address).map(Self::Sequences),
                _ => None,
            }
        }
    }
}

/// Called with a block that the function failed on, and with whether it got `f32` rows. It may
/// return a better error than the bare count.
type Explain = Box<dyn Fn(&Block, bool) -> Result + Send + Sync>;

pub struct Compiled {
    name: String,
    function: BlockFunction,
    params: Vec<f64>,
    /// Whether the function gets `f32` rows, when the queries fit that too.
    narrow: bool,
    /// Starts at one, and adapts to how long calls take.
    pairs_per_call: AtomicUsize,
    explain: Explain,
}

impl Compiled {
    /// # Safety
    ///
    /// `function` must follow the ABI, be safe to call from several threads at once, and stay
    /// loaded while `explain` lives.
    pub unsafe fn new(
        name: String,
        function: BlockFunction,
        params: Vec<f64>,
        narrow: bool,
        explain: Explain,
    ) -> Self {
        Self { name, function, params, narrow, pairs_per_call: 1.into(), explain }
    }
}

/// The picked rows, one after another, as `f32` if `narrow`.
fn gather<'a>(
    level: Level,
    Picked { rows, picks }: Picked,
    narrow: bool,
    scratch: &'a mut Aligned<f64>,
) -> Result<&'a [u8]> {
    let dim = rows.dim();
    let (one_row, all) = scratch.scratch((picks.len() + 1) * dim)?.split_at_mut(dim);
    dispatch!(level, _simd => if narrow {
        rows.prefetch(picks.iter().copied());
        for (&row, out) in picks.iter().zip(bytemuck::cast_slice_mut(all).chunks_exact_mut(dim)) {
            if let Some(Values::F32(_)) = rows.dense_values() {
                out.copy_from_slice(bytemuck::cast_slice(rows.bytes(row)));
            } else {
                rows.load(&[row], dim, one_row);
                out.iter_mut().zip(&*one_row).for_each(|(out, &value)| *out = value as f32);
            }
        }
    } else {
        rows.load(picks, dim, all);
    });
    Ok(bytemuck::cast_slice(all))
}

impl Routine for Compiled {
    fn score(&self, level: Level, block: &Block, out: &mut [f64], scratch: &mut Scratch) -> Result {
        let takes_sequences = matches!(self.function, BlockFunction::Sequences(_));
        let suits = |side: Picked| side.rows.is_sequences() == takes_sequences;
        ensure!(
            suits(block.queries) && suits(block.rows),
            "metric '{}' takes other rows",
            self.name
        );
        let narrow = self.narrow && block.queries.rows.is_narrow() && block.rows.rows.is_narrow();
        let (dim, params) = (block.rows.rows.dim(), &self.params);
        let cutoffs = scratch.registers.scratch(block.queries.picks.len())?;
        cutoffs.iter_mut().enumerate().for_each(|(q, cutoff)| *cutoff = block.cutoff(q));
        match self.function {
            BlockFunction::Rows(function) => {
                let itemsize = if narrow { 4 } else { 8 };
                let queries = gather(level, block.queries, narrow, &mut scratch.queries)?;
                let rows = gather(level, block.rows, narrow, &mut scratch.rows)?;
                // SAFETY: each pointer covers what the ABI says it does; `new`'s caller vouches for
                // the function.
                self.in_parts(block, narrow, out, |some_queries, some_rows, out| unsafe {
                    function(
                        queries[some_queries.start * dim * itemsize..].as_ptr().cast(),
                        some_queries.len() as i64,
                        rows[some_rows.start * dim * itemsize..].as_ptr().cast(),
                        some_rows.len() as i64,
                        dim as i64,
                        itemsize as i64,
                        params.as_ptr(),
                        params.len() as i64,
                        cutoffs[some_queries].as_ptr(),
                        out.as_mut_ptr(),
                    )
                })
            }
            BlockFunction::Sequences(function) => {
                let (queries, rows) = (Gathered::new(block.queries)?, Gathered::new(block.rows)?);
                // SAFETY: as above.
                self.in_parts(block, false, out, |some_queries, some_rows, out| unsafe {
                    function(
                        queries.values.as_ptr(),
                        queries.offsets[some_queries.start..].as_ptr(),
                        some_queries.len() as i64,
                        rows.values.as_ptr(),
                        rows.offsets[some_rows.start..].as_ptr(),
                        some_rows.len() as i64,
                        dim as i64,
                        params.as_ptr(),
                        params.len() as i64,
                        cutoffs[some_queries].as_ptr(),
                        out.as_mut_ptr(),
                    )
                })
            }
        }
    }

    /// Few rows, so that cutoffs are fresh.
    fn block_shape(&self, rows: &Rows) -> (usize, usize) {
        let weight = rows.weight();
        (((1 << 15) / weight).clamp(4, 64), 64)
    }
}

impl Compiled {
    /// Has `call` score the block in parts that take little time each, and checks what it reports.
    fn in_parts(
        &self,
        block: &Block,
        narrow: bool,
        out: &mut [f64],
        call: impl Fn(Range<usize>, Range<usize>, &mut [f64]) -> i64,
    ) -> Result {
        let (n_queries, n_rows) = (block.queries.picks.len(), block.rows.picks.len());
        // A function that fails inside numba or cffi returns 0 and leaves the output alone.
        out.fill(f64::NAN);
        let pairs = self.pairs_per_call.load(Relaxed);
        for some_queries in blocks(0..n_queries, (pairs / n_rows).max(1)) {
            for some_rows in blocks(0..n_rows, pairs) {
                let expected = some_queries.len() * some_rows.len();
                let out = &mut out[some_queries.start * n_rows + some_rows.start..][..expected];
                let started = Instant::now();
                let written = call(some_queries.clone(), some_rows, out);
                if written != expected as i64 {
                    (self.explain)(block, narrow)?;
                }
                ensure!(
                    written == expected as i64,
                    "metric '{}' failed: its block function reported {written} of {expected} distances",
                    self.name
                );
                let took = started.elapsed();
                if took > LONGEST_CALL {
                    self.pairs_per_call.store(expected.div_ceil(4), Relaxed);
                } else if took < LONGEST_CALL / 16 && 2 * expected > pairs && pairs < 1 << 20 {
                    self.pairs_per_call.store(4 * pairs, Relaxed);
                }
                block.job.check()?;
            }
        }
        Ok(())
    }
}
