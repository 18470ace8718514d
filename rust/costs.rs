//! The cost model: every constant that chooses between two ways to the same answer.
//!
//! Times are CPU cycles on one core. None is measured at run time, so no choice depends on timing.

use crate::storage::Rows;

// Threads.

/// Work below this is not worth waking another thread for.
pub const WORTH_A_THREAD: f64 = 2e5;

// The choice of algorithm. `benchmarks/auto.py` shows how well these choose.

/// Up to this many columns a kd-tree wins on any data, and floats are as fast as bytes.
pub const FEW_COLUMNS: usize = 8;
/// Beyond this many, a tree is not worth trying. Higher finds more trees, and wastes more trials.
pub const MOST_TREE_COLUMNS: usize = 512;
/// In a small table a trial costs more beside what it can save, so it stops at fewer columns.
pub const SMALL_TABLE: usize = 4096;
pub const MOST_SMALL_TREE_COLUMNS: usize = 128;
/// Up to this many columns, a tree of few rows that prunes none is still as fast as the scan.
pub const MOST_UNPRUNED_COLUMNS: usize = 64;
/// Fewer rows than this make too few leaves to prune.
pub const FEW_ROWS: usize = 400;
/// A trial tree holds one row in this many, if that still makes `LEAST_TRIAL_ROWS`.
pub const TRIAL_SHARE: usize = 16;
pub const LEAST_TRIAL_ROWS: usize = 1500;
/// Its leaves are coarser, so it visits up to this many times the share that the whole tree would.
pub const TRIAL_EXCESS: f64 = 6.0;
/// Stored rows that try a tree as queries. More judge it better, and lengthen the build.
pub const TRIAL_QUERIES: usize = 32;
/// A tree that visits more than this share of the rows does not prune, whatever the costs say.
pub const MOST_VISITED: f64 = 0.9;
/// Under a plugin, a row costs a ball tree about twice what it costs the scan.
pub const MOST_VISITED_BY_PLUGIN: f64 = 0.5;

/// The share of `len` rows that a kd-tree may visit before the scan is as fast.
pub fn tree_break_even(len: usize, dim: usize, value_bytes: usize) -> f64 {
    let (len, dim) = (len as f64, dim as f64);
    // Nanoseconds per row, from a fit to `benchmarks/auto.py`.
    let scan = 0.06 + 0.0023 * dim + (300.0 + 4.0 * dim) * libm::log(len / 100.0) / len;
    let tree = 0.05 + 0.0026 * dim * value_bytes as f64;
    // The less a tree visits, the fewer queries share each leaf that comes from memory.
    let exponent = 1.0 - (0.25 * libm::log10(len / 2500.0)).clamp(0.0, 0.7);
    libm::pow(scan / tree, 1.0 / exponent)
}

// Trees.

/// A query with only a radius is taken to cost this many times one for a few neighbours, so that a
/// batch with long answers is shared out.
pub const RADIUS_EXCESS: f64 = 4.0;
/// Rows that a kernel sum scores at once. More repay the call, and fewer prune better.
pub const SUMMED_TOGETHER: usize = 128;

// Approximate search. Answers depend on these, so they hold for every CPU and size of batch.

/// With fewer rows, choosing partitions or candidates takes as long as the scan.
pub const LEAST_TO_APPROXIMATE: usize = 4000;
/// An approximate searcher is kept if an ordinary query takes at most this many times as long as in
/// a large exact batch. A single query, which waits for memory, is then several times as fast.
pub const MOST_APPROXIMATE_COST: f64 = 1.2;
/// A group or view with more of a segment's rows uses the segment's approximate searcher under a
/// mask. Higher makes such searches a little faster, and takes more memory and time to build.
pub const MOST_APPROXIMATED_PERCENT: usize = 75;
/// A mask that allows more of the rows than this is never searched exactly, as one query would take
/// far longer that way.
pub const MOST_SELECTIVE: f64 = 1.0 / 6.0;

/// What any query spends besides its filter, mostly on finding and scoring its ten best rows.
pub fn best_rows(rows: &Rows) -> f64 {
    8000.0 + 24.0 * rows.weight() as f64
}

/// One pair in the scan's byte filter.
pub fn byte_pair(dim: usize) -> f64 {
    (dim + 16) as f64 / 128.0
}

/// A query that ranks so many centres, and meets the coarse codes of `visited` rows in partitions
/// of `size`.
pub fn quantized_query(dim: usize, centres: usize, size: f64, visited: f64) -> f64 {
    centres as f64 * byte_pair(dim + 48) + visited * (0.5 + dim as f64 / 192.0 + 250.0 / size)
}

/// A query that ranks so many medoids, visits some, and meets rows that cost the scan `filtering` cycles.
pub fn medoid_query(rows: &Rows, medoids: usize, visits: f64, filtering: f64) -> f64 {
    medoids as f64 * direct_pair(rows) + 500.0 * visits + 3.0 * filtering
}

/// An approximate query that takes `cycles`, under a mask that allows this share of the rows.
pub fn masked_query(cycles: f64, share: f64) -> f64 {
    cycles / share.sqrt()
}

// The scan's chain of filters.

/// Scoring one row takes about as long as this many pairs do in a finer filter.
pub const PAIRS_PER_SCORE: f64 = 32.0;
/// Scoring one row counts as this many pairs in bytes, which is what shorts add. It takes about 128,
/// but a larger `k` than the trial's scores more rows, and shorts at worst double the time.
pub const BYTE_PAIRS_PER_SCORE: f64 = 192.0;
/// Scoring one row that a lower bound has let through takes as long as this many pairs of a block.
pub const BLOCK_PAIRS_PER_SCORE: usize = 8;
/// A shortlist is scored early, so that its filter can be judged, if that cannot tell more than one
/// row in this many from the nearest. With fewer, a finer filter saves too little to hurry for.
pub const CROWDED_SHARE: usize = 8;
/// A finer filter packs rows as it goes, which fewer queries than this do not repay.
pub const WORTH_PACKING: usize = 6;
/// Points are rotated before they are rounded to bytes if their largest value is so many times
/// their root mean square. A rotation brings that to between 3 and 4, and slows the build.
pub const LEAST_ROTATED_PEAK: f64 = 5.0;
/// With fewer columns, distances vary so much that coarser bytes let few more rows through.
pub const LEAST_ROTATED_COLUMNS: usize = 256;

// What is built lazily: see `lazy`.

/// Each search waits for the rows to come from memory, as long as this many more queries take.
pub const WAITING_QUERIES: f64 = 3.0;
/// The same for a scan's codes, which take far less arithmetic.
pub const WAITING_SCAN_QUERIES: f64 = 10.0;
/// A group or view of fewer rows is scored whole, as fast as any index could spare them.
pub const LEAST_TO_INDEX: usize = 32;
/// In a small table, trying a tree takes longer than it could save this many queries of the scan.
pub const TRIAL_PRICE_IN_QUERIES: f64 = 1000.0;
/// Finding a prefix's components takes as long as projecting this many rows, and fewer gain little.
pub const LEAST_FOR_PREFIX: usize = 12_000;
/// Projecting a row onto one component takes as long as the prefix saves this many queries on it.
pub const QUERIES_PER_COMPONENT: usize = 30;
/// Under a mask, each row that a tree offers in vain to a query.
pub const MASKED_OFFER: f64 = 160.0;
/// Reading one entry of a mask, to list the rows that it allows.
pub const MASK_ENTRY: f64 = 0.3;

/// One pair in the reference routine, without a filter.
pub fn direct_pair(rows: &Rows) -> f64 {
    8.0 + rows.weight() as f64 * if rows.is_sparse() { 4.0 } else { 0.4 }
}

/// Indexing one row, for the scan or for a tree of few columns.
pub fn index_row(rows: &Rows) -> f64 {
    direct_pair(rows) * if rows.dim() <= FEW_COLUMNS { 48.0 } else { 16.0 }
}

/// The search that pays for a build stalls, so the writer builds what has more rows or values than
/// this: a tenth of a second before the first search, and a few milliseconds after it.
pub const MOST_LAZY: (usize, usize) = (1 << 20, 1 << 26);
pub const MOST_LAZY_IN_USE: (usize, usize) = (1 << 15, 1 << 22);
/// An entry of a sparse row takes as long to index as this many dense values.
pub const VALUES_PER_ENTRY: usize = 16;

// Segments. Fewer make searches faster and updates slower.

/// A segment of up to this many values joins any new rows.
pub const TINY_SEGMENT: usize = 1 << 12;
/// A segment joins the later ones once they have as many rows. One of wide rows with more values
/// than this waits for `WIDE_MERGE_RATIO` times as many: it is dear to copy, and a scan of so many
/// hardly notices another segment.
pub const LARGE_SEGMENT: usize = 1 << 18;
pub const WIDE_MERGE_RATIO: usize = 7;
/// A segment is rebuilt once more than one row in this many is removed.
pub const REMOVED_SHARE: usize = 4;
/// A mapped segment with more than one row in this many is never copied by an update.
pub const MAPPED_SHARE: usize = 32;

// Building an index on disk. Larger segments make searches faster, and take more memory to build.

/// A segment's build may take one byte of memory for this many of all the rows, or `LEAST_BUILD_BYTES`.
pub const BUILD_MEMORY_SHARE: usize = 4;
pub const LEAST_BUILD_BYTES: usize = 32 << 20;
/// The memory that a build takes for each row, besides what it keeps on disk.
pub const BUILD_BYTES_PER_ROW: usize = 64;
/// A build reads its rows in no order, which slows down once they far outgrow the system's cache.
pub const MOST_BUILT_ROWS: usize = 1 << 24;
