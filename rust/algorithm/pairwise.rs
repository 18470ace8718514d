//! The whole matrix of distances, or its upper triangle.

use std::ops::Range;

use super::threads_for;
use crate::error::{Result, ensure};
use crate::metric::{Block, Metric, Scratch};
use crate::pool::{Job, blocks};
use crate::storage::Rows;

/// Fills `out`, query by query.
pub fn pairwise(
    job: &Job,
    metric: &Metric,
    queries: &Rows,
    rows: &Rows,
    out: &mut [f64],
) -> Result {
    ensure!(queries.is_like(rows), "the queries must be of the rows' width and kind");
    ensure!(out.len() == queries.len() * rows.len(), "expected room for every pair");
    if out.is_empty() {
        return Ok(());
    }
    let (most_queries, _) = metric.routine.block_shape(rows);
    let threads = threads_to_fill(job, out, rows);
    // A task takes a band of queries, and a part of the rows if bands are too few to share out.
    let band = if threads > 1 { most_queries } else { queries.len() };
    let part =
        if queries.len() >= 4 * threads * band { rows.len() } else { rows.len().div_ceil(threads) };
    let bands = blocks(0..queries.len(), band).zip(out.chunks_mut(band * rows.len()));
    let mut tasks = Vec::new();
    for (some_queries, out) in bands {
        let mut lines: Vec<_> =
            out.chunks_mut(rows.len()).map(|line| line.chunks_mut(part)).collect();
        for some_rows in blocks(0..rows.len(), part) {
            let lines: Vec<_> = lines.iter_mut().flat_map(Iterator::next).collect();
            tasks.push((some_queries.clone(), some_rows, lines));
        }
    }
    job.for_each(tasks.into_iter(), |(some_queries, some_rows, lines)| {
        fill_lines(job, metric, (queries, some_queries), (rows, some_rows), lines)
    })
}

/// Fills `out` with the distances from each row to the rows after it, row by row.
pub fn condensed(job: &Job, metric: &Metric, rows: &Rows, mut out: &mut [f64]) -> Result {
    let (count, last) = (rows.len(), rows.len().saturating_sub(1));
    ensure!(out.len() == count * last / 2, "expected room for every pair");
    let (most_queries, _) = metric.routine.block_shape(rows);
    let band = if threads_to_fill(job, out, rows) > 1 { most_queries } else { last.max(1) };
    let mut tasks = Vec::new();
    for queries in blocks(0..last, band) {
        let lines = queries.clone().flat_map(|query| out.split_off_mut(..last - query));
        tasks.push((queries, lines.collect()));
    }
    job.for_each(tasks.into_iter(), |(queries, lines)| {
        let later = queries.start + 1..count;
        fill_lines(job, metric, (rows, queries), (rows, later), lines)
    })
}

fn threads_to_fill(job: &Job, out: &[f64], rows: &Rows) -> usize {
    threads_for(job, (out.len() * (4 + rows.weight() / 2)) as f64)
}

/// Fills a line for each query with its distances to the rows, tile by tile.
///
/// A line that is too short for all the rows gets the last of them. No line is longer than the one
/// before it.
fn fill_lines(
    job: &Job,
    metric: &Metric,
    (queries, some_queries): (&Rows, Range<usize>),
    (rows, some_rows): (&Rows, Range<usize>),
    mut lines: Vec<&mut [f64]>,
) -> Result {
    let (most_queries, most_rows) = metric.routine.block_shape(rows);
    let (mut scratch, mut distances) = (Scratch::default(), Vec::new());
    for (tile_queries, lines) in
        blocks(some_queries, most_queries).zip(lines.chunks_mut(most_queries))
    {
        let query_picks: Vec<_> = tile_queries.map(|query| query as u32).collect();
        for tile_rows in blocks(some_rows.end - lines[0].len()..some_rows.end, most_rows) {
            let row_picks: Vec<_> = tile_rows.clone().map(|row| row as u32).collect();
            distances.resize(query_picks.len() * row_picks.len(), 0.0);
            metric.score(
                &Block::new(job, (queries, &query_picks), (rows, &row_picks)),
                &mut distances,
                &mut scratch,
            )?;
            for (line, distances) in lines.iter_mut().zip(distances.chunks(row_picks.len())) {
                let first_row = some_rows.end - line.len();
                let skipped = first_row.saturating_sub(tile_rows.start).min(distances.len());
                let wanted = &distances[skipped..];
                line[tile_rows.start.saturating_sub(first_row)..][..wanted.len()]
                    .copy_from_slice(wanted);
            }
            job.check()?;
        }
    }
    Ok(())
}
