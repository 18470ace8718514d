//! The Levenshtein distance, by Myers' bit-vector algorithm with one stored row in each lane.
//!
//! The plain algorithm fills a table, where `D[i][j]` is the distance between the first `i` symbols
//! of the row and the first `j` of the query. The answer is the last cell.
//!
//! ```text
//! D[i][0] = i,  D[0][j] = j
//! D[i][j] = min(D[i-1][j] + 1,  D[i][j-1] + 1,  D[i-1][j-1] + (row[i] != query[j]))
//! ```
//!
//! 1. **Differences.** Neighbouring cells differ by -1, 0 or 1. So a column is two bit masks: where
//!    it *rises* from one cell to the one below, and where it *falls*. The distance is the top of
//!    the last column, which is the query's length, plus its rises, less its falls.
//! 2. **A column at a time.** A cell equals the one diagonally before it if the symbols match, if
//!    the previous column falls there, or if the cell above does and the previous column rises into
//!    that. The last case is a chain, which the carries of one addition follow for all bits at
//!    once. The new masks take a few more operations: see [`band`].
//! 3. **Lanes.** A lane holds the masks for 32 symbols of one row, so a vector works on 16 rows.
//! 4. **Shared matches.** Each step needs the places where a row has the query's next symbol. These
//!    masks are made once for a tile of rows, and serve every query of the block.
//! 5. **Bands.** Longer rows go 32 symbols at a time. Each such band of the table leaves the
//!    differences along its last line for the next.
//! 6. **Cutoffs.** A path that costs at most the cutoff stays that near the diagonal, so a band
//!    skips the other columns, as if every step there cost 1. Rows whose length alone rules them
//!    out are skipped.

use hashbrown::HashMap;

use super::{Block, Picked, Routine, Scratch};
use crate::error::{Result, ensure};
use crate::memory::Aligned;
use crate::simd::*;
use crate::storage::Rows;

const LANES: usize = 16;
/// Symbols of a row in one band.
const BAND: usize = 32;
/// Queries are taken in groups of about this many symbols, whose masks stay in the L2 cache.
const GROUP_SYMBOLS: usize = 4096;

pub struct Levenshtein {
    /// Whether to divide by the longer length.
    pub normalize: bool,
}

/// Numbers the queries' distinct symbols from 1. Any other symbol is 0.
struct Alphabet {
    bytes: [u32; 256],
    others: HashMap<u64, u32>,
    len: u32,
}

impl Alphabet {
    /// A symbol's number, which is the next free one if it is new.
    fn learn(&mut self, symbol: f64) -> u32 {
        let number = match as_byte(symbol) {
            Some(byte) => &mut self.bytes[byte],
            None => self.others.entry(symbol.to_bits()).or_default(),
        };
        if *number == 0 {
            self.len += 1;
            *number = self.len;
        }
        *number
    }

    #[inline(always)]
    fn number(&self, symbol: f64) -> u32 {
        match as_byte(symbol) {
            Some(byte) => self.bytes[byte],
            None => self.others.get(&symbol.to_bits()).copied().unwrap_or(0),
        }
    }
}

#[inline(always)]
fn as_byte(symbol: f64) -> Option<usize> {
    (f64::from(symbol as u8) == symbol).then_some(symbol as u8 as usize)
}

/// A query, as a range of its group's symbols, and the most edits that are of interest.
#[derive(Clone, Copy)]
struct Query {
    start: usize,
    len: usize,
    most: usize,
}

/// A stored row's length, and its place in the block.
#[derive(Clone, Copy)]
struct Row {
    len: usize,
    place: usize,
}

/// Some queries against a block's rows.
struct Group<'a> {
    block: &'a Block<'a>,
    alphabet: Alphabet,
    symbols: Vec<u32>,
    queries: Vec<Query>,
    /// The distances so far, query by query.
    out: &'a mut [f64],
}

impl Levenshtein {
    #[simd]
    fn score_group<S: Backend>(
        &self,
        simd: S,
        block: &Block,
        out: &mut [f64],
        scratch: &mut Scratch,
    ) -> Result {
        let Picked { rows: stored, picks } = block.rows;
        let row = |(place, &row)| Row { len: stored.entries(row), place };
        let mut rows: Vec<_> = picks.iter().enumerate().map(row).collect();
        let longest = rows.iter().map(|row| row.len).fold(0, usize::max);
        let mut group = self.group(block, longest, out);

        let reach = |query: &Query| (query.len.saturating_sub(query.most), query.len + query.most);
        let (least, most) = group
            .queries
            .iter()
            .map(reach)
            .fold((usize::MAX, 0), |a, b| (a.0.min(b.0), a.1.max(b.1)));
        for row in rows.extract_if(.., |row| !(least..=most).contains(&row.len)) {
            group.rule_out(0..group.queries.len(), &[row]);
        }
        // A tile takes as many bands as its longest row.
        let mut long: Vec<_> = rows.extract_if(.., |row| row.len > BAND).collect();
        long.sort_unstable_by_key(|row| row.len);
        // Several vectors at once hide the wait for each step's result.
        let together = if S::WIDE { 4 } else { 2 };
        for tile in rows.chunks(together * LANES).chain(long.chunks(together * LANES)) {
            match tile.len().div_ceil(LANES) {
                1 => group.tile::<S, 1>(simd, tile, scratch)?,
                2 => group.tile::<S, 2>(simd, tile, scratch)?,
                _ => group.tile::<S, 4>(simd, tile, scratch)?,
            }
        }
        if self.normalize {
            for (query, out) in group.queries.iter().zip(group.out.chunks_mut(picks.len())) {
                for (distance, &row) in out.iter_mut().zip(picks) {
                    *distance /= stored.entries(row).max(query.len).max(1) as f64;
                }
            }
        }
        Ok(())
    }

    /// Reads the queries, and starts each distance at its query's length.
    fn group<'a>(&self, block: &'a Block, longest: usize, out: &'a mut [f64]) -> Group<'a> {
        let Picked { rows, picks } = block.queries;
        let mut alphabet = Alphabet { bytes: [0; 256], others: HashMap::new(), len: 0 };
        let (mut symbols, mut queries) = (Vec::new(), Vec::with_capacity(picks.len()));
        for (q, (&query, out)) in
            picks.iter().zip(out.chunks_mut(block.rows.picks.len())).enumerate()
        {
            let (start, len) = (symbols.len(), rows.entries(query));
            symbols.reserve(len);
            rows.for_values(query, 0..len, |symbol| symbols.push(alphabet.learn(symbol)));
            let (cutoff, all) = (block.cutoff(q), len.max(longest));
            let most = if self.normalize { cutoff * all as f64 + 1.0 } else { cutoff };
            queries.push(Query { start, len, most: (most as usize).min(all) });
            out.fill(len as f64);
        }
        Group { block, alphabet, symbols, queries, out }
    }
}

impl Group<'_> {
    fn rule_out(&mut self, queries: std::ops::Range<usize>, rows: &[Row]) {
        for q in queries {
            for row in rows {
                self.out[q * self.block.rows.picks.len() + row.place] = f64::INFINITY;
            }
        }
    }

    /// Scores up to `V` vectors of rows.
    #[inline(always)]
    fn tile<S: Backend, const V: usize>(
        &mut self,
        simd: S,
        rows: &[Row],
        scratch: &mut Scratch,
    ) -> Result {
        debug_assert!(rows.len() <= V * LANES, "each row needs a lane");
        let (shortest, longest) = rows
            .iter()
            .fold((usize::MAX, 0), |(low, high), row| (row.len.min(low), row.len.max(high)));
        let masks = lanes::<V>(&mut scratch.rows, self.alphabet.len as usize + 1)?;
        let is_long = longest > BAND;
        let carries =
            lanes::<V>(&mut scratch.registers, if is_long { self.symbols.len() } else { 0 })?;
        carries.fill([[RISES; LANES]; V]);
        for first in (0..longest).step_by(BAND) {
            let in_row = self.find_symbols(rows, first, masks);
            for q in 0..self.queries.len() {
                let Query { start, len, most } = self.queries[q];
                if shortest > len + most || longest + most < len {
                    if first == 0 {
                        self.rule_out(q..q + 1, rows);
                    }
                    continue;
                }
                // The query's symbols whose columns are within `most` of the diagonal in this band.
                let near = start + first.saturating_sub(most).min(len)
                    ..start + len.min(first + BAND + most);
                let sums = if is_long {
                    band::<S, V, true>(
                        simd,
                        &self.symbols[near.clone()],
                        masks,
                        &mut carries[near],
                        &in_row,
                    )
                } else {
                    band::<S, V, false>(simd, &self.symbols[near], masks, &mut [], &in_row)
                };
                let out = &mut self.out[q * self.block.rows.picks.len()..];
                for (row, &sum) in rows.iter().zip(sums.as_flattened()) {
                    out[row.place] += f64::from(sum);
                }
            }
            if is_long {
                self.block.job.check()?;
            }
        }
        Ok(())
    }

    /// Marks, for each symbol, its places in the band of each row that starts at `first`. Returns
    /// which places the rows have.
    #[inline(always)]
    fn find_symbols<const V: usize>(
        &self,
        rows: &[Row],
        first: usize,
        masks: &mut [Lanes<V>],
    ) -> Lanes<V> {
        let (Picked { rows: stored, picks }, mut in_row) = (self.block.rows, [[0; LANES]; V]);
        masks.fill(in_row);
        for (lane, row) in rows.iter().enumerate().take(V * LANES) {
            let (band, mut bit) = (first.min(row.len)..row.len.min(first + BAND), 1u32);
            let mut mark = |number: u32| {
                masks[number as usize].as_flattened_mut()[lane] |= bit as i32;
                bit <<= 1;
            };
            match stored.byte_values(picks[row.place]) {
                Some(bytes) => {
                    bytes[band].iter().for_each(|&byte| mark(self.alphabet.bytes[byte as usize]))
                }
                None => stored.for_values(picks[row.place], band, |symbol| {
                    mark(self.alphabet.number(symbol))
                }),
            }
            in_row.as_flattened_mut()[lane] = bit.wrapping_sub(1) as i32;
        }
        in_row
    }
}

/// A word for each row of a tile.
type Lanes<const V: usize> = [[i32; LANES]; V];

fn lanes<const V: usize>(scratch: &mut Aligned<f64>, len: usize) -> Result<&mut [Lanes<V>]> {
    Ok(bytemuck::cast_slice_mut(scratch.scratch(len * V * LANES / 2)?))
}

/// Between two bands, bit 0 says that the table rises along the line, and bit 1 that it falls.
const RISES: i32 = 1;

/// Runs one band over some of a query's symbols, and returns how much its last column rises. With
/// `CARRY` it reads the line above from `carries`, and leaves its own last line there.
///
/// In the literature's usual notation, `rises` and `falls` are VP and VN, `rise` and `fall` are HP
/// and HN, `matches` is Eq, and `level` is D0.
#[inline(always)]
fn band<S: Backend, const V: usize, const CARRY: bool>(
    simd: S,
    symbols: &[u32],
    masks: &[Lanes<V>],
    carries: &mut [Lanes<V>],
    in_row: &Lanes<V>,
) -> Lanes<V> {
    debug_assert!(!CARRY || carries.len() == symbols.len(), "each column needs a carry");
    // Where the current column rises, and where it falls, from one cell to the one below.
    let (mut rises, mut falls) = ([splat(simd, -1); V], [splat(simd, 0); V]);
    for (column, &symbol) in symbols.iter().enumerate() {
        let masks = &masks[symbol as usize];
        for v in 0..V {
            let carry = if CARRY { load(simd, &carries[column][v]) } else { splat(simd, RISES) };
            let (rise_above, fall_above) = (carry & 1, carry >> 1);
            let matches = load(simd, &masks[v]) | fall_above;
            // Where a cell equals the one diagonally before it.
            let level = (((matches & rises[v]) + rises[v]) ^ rises[v]) | matches | falls[v];
            // Where a cell is one more, and one less, than the one to its left.
            let (rise, fall) = (falls[v] | !(level | rises[v]), level & rises[v]);
            if CARRY {
                (rise >> 31 & 1 | fall >> 30 & 2).store_slice(&mut carries[column][v]);
            }
            // Shifted down one line, with the line above the band coming in at the top.
            let (rise, fall) = ((rise + rise) | rise_above, (fall + fall) | fall_above);
            (rises[v], falls[v]) = (fall | !(level | rise), level & rise);
            debug_assert!(*(rises[v] & falls[v]) == [0; LANES], "no cell both rises and falls");
        }
    }
    let mut sums = [[0; LANES]; V];
    for v in 0..V {
        let in_row = load(simd, &in_row[v]);
        ((rises[v] & in_row).count_ones() - (falls[v] & in_row).count_ones())
            .store_slice(&mut sums[v]);
    }
    sums
}

impl Routine for Levenshtein {
    fn score(&self, level: Level, block: &Block, out: &mut [f64], scratch: &mut Scratch) -> Result {
        let Picked { rows: queries, picks } = block.queries;
        let suits = |rows: &Rows| rows.is_sequences() && rows.dim() == 1;
        ensure!(
            suits(queries) && suits(block.rows.rows),
            "levenshtein needs sequences of one channel"
        );
        let (mut start, stride) = (0, block.rows.picks.len());
        while start < picks.len() {
            let mut symbols = 0;
            let fits = |&&query: &&u32| {
                symbols += queries.entries(query);
                symbols <= GROUP_SYMBOLS
            };
            let end = start + picks[start..].iter().take_while(fits).count().max(1);
            let (group, out) =
                (block.of_queries(start..end), &mut out[start * stride..end * stride]);
            dispatch!(level, simd => self.score_group(simd, &group, out, scratch))?;
            start = end;
        }
        Ok(())
    }

    /// Many queries repay the masks.
    fn block_shape(&self, rows: &Rows) -> (usize, usize) {
        ((GROUP_SYMBOLS / rows.weight()).clamp(8, 192), 256)
    }
}
