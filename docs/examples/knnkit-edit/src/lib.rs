//! Edit distance between rows of symbols, through version 1 of knnkit's block ABI.

use std::ffi::c_void;
use std::slice;

/// The cheapest way to turn `a` into `b`, or infinity once that is certain to exceed `cutoff`.
/// An insertion or a deletion costs 1. `costs` is working memory.
fn edit<T: PartialEq>(a: &[T], b: &[T], swap: f64, cutoff: f64, costs: &mut Vec<f64>) -> f64 {
    costs.clear();
    costs.extend((0..=b.len()).map(|inserted| inserted as f64));
    for from in a {
        let mut diagonal = costs[0];
        costs[0] += 1.0;
        for (j, to) in b.iter().enumerate() {
            let matched = if from == to { diagonal } else { diagonal + swap };
            diagonal = costs[j + 1];
            costs[j + 1] = matched.min(diagonal.min(costs[j]) + 1.0);
        }
        if costs.iter().all(|&cost| cost > cutoff) {
            return f64::INFINITY;
        }
    }
    costs[b.len()]
}

/// Fills `out`, query by query.
///
/// # Safety
///
/// `queries` must hold a row of `dim` values for each cutoff, and `rows` one for each of a
/// query's places in `out`.
unsafe fn fill<T: PartialEq>(
    queries: *const T,
    rows: *const T,
    dim: usize,
    swap: f64,
    cutoffs: &[f64],
    out: &mut [f64],
) {
    let n_rows = out.len() / cutoffs.len();
    // SAFETY: these are the lengths that the caller vouches for.
    let (queries, rows) = unsafe {
        (
            slice::from_raw_parts(queries, cutoffs.len() * dim),
            slice::from_raw_parts(rows, n_rows * dim),
        )
    };
    let mut costs = Vec::new();
    for ((query, &cutoff), out) in queries.chunks(dim).zip(cutoffs).zip(out.chunks_mut(n_rows)) {
        for (row, out) in rows.chunks(dim).zip(out) {
            *out = edit(query, row, swap, cutoff, &mut costs);
        }
    }
}

/// The block function. Its one parameter is the cost of a substitution.
///
/// # Safety
///
/// The arguments must be as the block ABI describes them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edit_block(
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
) -> i64 {
    // SAFETY: the ABI promises these lengths, and `itemsize` tells the type of the rows.
    unsafe {
        let swap = match slice::from_raw_parts(params, n_params as usize) {
            &[swap] if swap >= 0.0 => swap,
            _ => return 0, // a failure: nothing was written
        };
        let cutoffs = slice::from_raw_parts(cutoffs, n_queries as usize);
        let out = slice::from_raw_parts_mut(out, (n_queries * n_rows) as usize);
        match itemsize {
            4 => fill::<f32>(queries.cast(), rows.cast(), dim as usize, swap, cutoffs, out),
            _ => fill::<f64>(queries.cast(), rows.cast(), dim as usize, swap, cutoffs, out),
        }
    }
    n_queries * n_rows
}
