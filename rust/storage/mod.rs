//! What an index holds, owned or mapped.

mod rows;

pub use rows::{Buffer, Columns, Rows, Stored, Values, sample};
