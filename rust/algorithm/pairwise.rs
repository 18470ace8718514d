//! The whole matrix of distances.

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
    let (most_queries, most_rows) = metric.routine.block_shape(rows);
    let threads = threads_for(job, (out.len() * (4 + rows.weight() / 2)) as f64);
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
    job.for_each(tasks.into_iter(), |(some_queries, some_rows, mut lines)| {
        let (mut scratch, mut distances) = (Scratch::default(), Vec::new());
        for (tile_queries, lines) in
            blocks(some_queries, most_queries).zip(lines.chunks_mut(most_queries))
        {
            let query_picks: Vec<_> = tile_queries.map(|query| query as u32).collect();
            for tile_rows in blocks(some_rows.clone(), most_rows) {
                let row_picks: Vec<_> = tile_rows.clone().map(|row| row as u32).collect();
                distances.resize(query_picks.len() * row_picks.len(), 0.0);
                metric.score(
                    &Block::new(job, (queries, &query_picks), (rows, &row_picks)),
                    &mut distances,
                    &mut scratch,
                )?;
                for (line, distances) in lines.iter_mut().zip(distances.chunks(row_picks.len())) {
                    line[tile_rows.start - some_rows.start..][..distances.len()]
                        .copy_from_slice(distances);
                }
                job.check()?;
            }
        }
        Ok(())
    })
}
