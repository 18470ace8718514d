//! A formula on wide sparse rows, which are never expanded.
//!
//! Every value counts as one of the pair, so registers hold a few columns at a time, read straight
//! from the rows' entries. Most columns are zero in both rows. If one such column leaves a fold's
//! result as it was, so will the next, and the fold goes on at the next entry.

use std::ops::Range;

use super::program::{CONSTANT, LEAST_LANES, PAIR, Pass, Program, QUERY, ROW, Step};
use crate::error::Result;
use crate::metric::by_column::ByColumn;
use crate::metric::{Block, Picked, Scratch};
use crate::pool::Job;
use crate::simd::*;

/// Chunks between checks for cancellation.
const CHECK_EVERY: usize = 1024;

/// One query, and a row for each lane.
#[derive(Default)]
struct Entries {
    query: ByColumn,
    rows: ByColumn,
}

impl Entries {
    /// The first column from this one on in which the query or a row has an entry.
    fn next_column(&self, from: usize) -> Option<usize> {
        let next = |side: &ByColumn| {
            side.entries.get(side.first_from(from as u64)).map(|entry| entry.column as usize)
        };
        next(&self.query).into_iter().chain(next(&self.rows)).min()
    }

    /// Does a [`Step::Load`], and tells whether it met an entry.
    #[inline(always)]
    fn load(&self, side: usize, table: &[f64], out: &mut [[f64; LEAST_LANES]]) -> bool {
        let mut any = false;
        for (out, &value) in out.iter_mut().zip(table) {
            *out = [if side == CONSTANT { value } else { 0.0 }; LEAST_LANES];
            let entries = match side {
                QUERY => self.query.get(value as u64),
                ROW => self.rows.get(value as u64),
                _ => &[],
            };
            for entry in entries {
                if side == QUERY {
                    out.fill(entry.value)
                } else {
                    out[entry.q] = entry.value
                }
                any = true;
            }
        }
        any
    }
}

impl Program {
    #[simd]
    pub(super) fn score_sparse<S: Backend>(
        &self,
        simd: S,
        block: &Block,
        out: &mut [f64],
        scratch: &mut Scratch,
    ) -> Result {
        let (queries, rows, mut entries) = (block.queries, block.rows, Entries::default());
        let registers = scratch.registers.scratch(self.size)?;
        self.set_constants(simd, registers);
        for (number, picks) in rows.picks.chunks(LEAST_LANES).enumerate() {
            entries.rows.set(Picked { picks, ..rows });
            for (query, out) in queries.picks.chunks(1).zip(out.chunks_mut(rows.picks.len())) {
                entries.query.set(Picked { picks: query, ..queries });
                for pass in &self.passes[PAIR] {
                    self.run_sparse(simd, block.job, pass, &entries, registers)?;
                }
                let distances = &registers[self.result..][..picks.len()];
                out[number * LEAST_LANES..][..picks.len()].copy_from_slice(distances);
            }
            block.job.check()?;
        }
        Ok(())
    }

    #[inline(always)]
    fn run_sparse<S: Backend>(
        &self,
        simd: S,
        job: &Job,
        pass: &Pass,
        entries: &Entries,
        registers: &mut [f64],
    ) -> Result {
        let result = |registers: &[f64]| -> Option<[u64; LEAST_LANES]> {
            let fold = pass.uniform_fold?;
            Some(std::array::from_fn(|lane| registers[fold.start + lane].to_bits()))
        };
        let (mut start, mut chunk, mut chunks) = (0, self.chunk, 0);
        while start < pass.width {
            let (columns, before) = (start..pass.width.min(start + chunk), result(registers));
            let is_empty = !self.run_chunk(simd, pass, entries, &columns, registers);
            start = columns.end;
            if is_empty && before.is_some() && columns.start > 0 {
                // Single columns waste least while skipping works, and whole chunks otherwise.
                (start, chunk) = match result(registers) == before {
                    true => (entries.next_column(start).unwrap_or(pass.width), 1),
                    false => (start, self.chunk),
                };
            }
            chunks += 1;
            if chunks % CHECK_EVERY == 0 {
                job.check()?;
            }
        }
        self.repeat(simd, pass, registers);
        Ok(())
    }

    /// Runs a pass's steps on some columns, and tells whether they met an entry.
    #[inline(always)]
    fn run_chunk<S: Backend>(
        &self,
        simd: S,
        pass: &Pass,
        entries: &Entries,
        columns: &Range<usize>,
        registers: &mut [f64],
    ) -> bool {
        let mut any = false;
        for step in &pass.steps {
            if let Step::Load { side, table, out } = *step {
                let out = registers[out.start..].as_chunks_mut().0;
                any |= entries.load(side, &self.tables[table][columns.clone()], out);
            } else {
                step.run(simd, self, columns, 0, registers);
            }
        }
        any
    }
}
