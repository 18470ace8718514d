//! What an index holds, owned or mapped: rows, their ids and labels, and which are removed.

mod archive;
mod buffer;
mod gather;
mod ids;
mod labels;
mod rows;
mod tombstones;

pub use archive::Archive;
pub use buffer::{Array, Buffer, Element};
pub use gather::Run;
pub use ids::Ids;
pub use labels::{Label, Labels, LabelsBuilder, Lookup};
pub use rows::{Columns, Layout, Originals, Rows, Stored, Values, sample};
pub use tombstones::Tombstones;
