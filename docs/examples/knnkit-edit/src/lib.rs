//! An edit distance in which neighbouring symbols can swap places (optimal string alignment),
//! through version 2 of knnkit's block ABI.

use std::slice;

/// The cheapest way to turn `a` into `b`, or infinity once that is certain to exceed `cutoff`.
/// An insertion, a deletion or a substitution costs 1. `lines` is working memory.
fn edit(a: &[f64], b: &[f64], swap: f64, cutoff: f64, lines: &mut [Vec<f64>; 3]) -> f64 {
    // The costs of reaching each start of `b`, from the last three starts of `a`.
    let [older, above, line] = lines;
    line.clear();
    line.extend((0..=b.len()).map(|inserted| inserted as f64));
    for i in 0..a.len() {
        std::mem::swap(older, above);
        std::mem::swap(above, line);
        line.clear();
        line.push(above[0] + 1.0);
        for j in 0..b.len() {
            let mut cost =
                (above[j] + f64::from(a[i] != b[j])).min(above[j + 1].min(line[j]) + 1.0);
            if i > 0 && j > 0 && a[i] == b[j - 1] && a[i - 1] == b[j] {
                cost = cost.min(older[j - 1] + swap);
            }
            line.push(cost);
        }
        if above.iter().chain(&*line).all(|&cost| cost > cutoff) {
            return f64::INFINITY;
        }
    }
    line[b.len()]
}

/// # Safety
///
/// `offsets` must hold `count + 1` places in `values`, in order.
unsafe fn sequences<'a>(values: *const f64, offsets: *const i64, count: i64) -> Vec<&'a [f64]> {
    // SAFETY: these are the lengths that the caller vouches for.
    unsafe {
        let offsets = slice::from_raw_parts(offsets, count as usize + 1);
        let values = slice::from_raw_parts(values, offsets[count as usize] as usize);
        offsets.windows(2).map(|ends| &values[ends[0] as usize..ends[1] as usize]).collect()
    }
}

/// The block function. Its one parameter is the cost of a swap.
///
/// # Safety
///
/// The arguments must be as the block ABI describes them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edit_block(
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
) -> i64 {
    // SAFETY: the ABI promises these lengths.
    let (queries, rows, params, cutoffs, out) = unsafe {
        (
            sequences(queries, query_offsets, n_queries),
            sequences(rows, row_offsets, n_rows),
            slice::from_raw_parts(params, n_params as usize),
            slice::from_raw_parts(cutoffs, n_queries as usize),
            slice::from_raw_parts_mut(out, (n_queries * n_rows) as usize),
        )
    };
    let swap = match params {
        &[swap] if swap >= 0.0 && channels == 1 => swap,
        _ => return 0, // a failure: nothing was written
    };
    let mut lines = Default::default();
    for ((query, &cutoff), out) in queries.iter().zip(cutoffs).zip(out.chunks_mut(rows.len())) {
        for (row, out) in rows.iter().zip(out) {
            *out = edit(query, row, swap, cutoff, &mut lines);
        }
    }
    n_queries * n_rows
}
