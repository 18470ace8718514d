//! What a search asks for.

use std::ops::Range;

use crate::collect::{Goal, Ragged};
use crate::error::Result;
use crate::storage::{Label, Labels, Rows};

/// Makes the points of some consecutive queries.
pub type Convert<'a> = &'a (dyn Fn(Range<usize>) -> Result<Rows> + Sync);

#[derive(Clone, Copy)]
pub enum Queries<'a> {
    Ready(&'a Rows),
    /// So many queries, to be converted `step` at a time, which bounds the memory for that.
    Converted {
        len: usize,
        step: usize,
        convert: Convert<'a>,
    },
    /// The live rows, each of which leaves itself out.
    Stored,
    /// The live rows, each of which looks only among those with higher ids.
    Pairs,
}

#[derive(Clone, Copy)]
pub enum Group<'a> {
    Any,
    One(Label<'a>),
    /// One for each query.
    Each(&'a Labels),
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub queries: Queries<'a>,
    pub goal: Goal<'a>,
    /// Per id ever issued, zero if it is forbidden.
    pub allow: Option<&'a [u8]>,
    /// Per query, ids that it may not have.
    pub exclude: Option<Ragged<'a, i64>>,
    pub group: Group<'a>,
    /// Only the nearest row of each key.
    pub distinct: bool,
    /// What an approximate index must find. At one, it searches exactly.
    pub recall: f64,
}

impl<'a> Request<'a> {
    /// An exact search of every live row.
    pub fn new(queries: Queries<'a>, goal: Goal<'a>) -> Self {
        Self {
            queries,
            goal,
            allow: None,
            exclude: None,
            group: Group::Any,
            distinct: false,
            recall: 1.0,
        }
    }
}
