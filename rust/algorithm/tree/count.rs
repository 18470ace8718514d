//! Counting the rows of a node that lies inside a query's radius, without visiting them.

use crate::collect::{Eligible, Neighbor, Search, Sink};
use crate::error::Result;
use crate::metric::{Block, Scratch};
use crate::pool::blocks;

/// Excluded ids that are scored at once.
const SCORED_TOGETHER: usize = 512;

/// Whether a search can count whole nodes.
pub fn counts_nodes(search: &Search) -> bool {
    search.goal.counting && search.eligible.above.is_none() && search.store.space.is_some()
}

/// Has `count` answer a search as if it excluded no ids, and takes those off afterwards. That way a
/// node has one size for all queries.
pub fn less_excluded(
    search: &Search,
    sink: &mut dyn Sink,
    count: impl FnOnce(&Search, &mut dyn Sink) -> Result,
) -> Result {
    let Search { job, store, queries, goal, eligible, .. } = *search;
    let Some(exclude) = eligible.exclude else { return count(search, sink) };
    let (mut rows, mut distances, mut scratch) = (Vec::new(), Vec::new(), Scratch::default());
    let mut subtract = |query: usize, _: &mut [Neighbor], mut count: usize| {
        let (ids, picked) = (exclude.of(query), [query as u32]);
        for some in blocks(0..ids.len(), SCORED_TOGETHER) {
            let places = ids[some].iter().filter_map(|&id| eligible.ids.place_of(id as u64));
            rows.clear();
            rows.extend(
                places.filter(|&row| store.covers(row) && eligible.mask.allows(eligible.ids, row)),
            );
            distances.resize(rows.len(), 0.0);
            let block = Block::new(job, (queries, &picked), (&store.rows, &rows));
            store.metric.score(&block, &mut distances, &mut scratch)?;
            let within = distances.iter().filter(|&&distance| distance <= goal.radius(query));
            // The caller's mask may have changed meanwhile.
            count = count.saturating_sub(within.count());
            if ids.len() > SCORED_TOGETHER {
                job.check()?;
            }
        }
        sink.put(query, &mut [], count)
    };
    count(&Search { eligible: Eligible { exclude: None, ..eligible }, ..*search }, &mut subtract)
}
