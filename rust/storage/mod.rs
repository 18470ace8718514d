//! What an index holds, owned or mapped: rows, their ids and labels, and which are removed.

mod archive;
mod buffer;
mod draft;
mod gather;
mod half;
mod ids;
mod labels;
mod rounding;
mod rows;
mod tombstones;

pub use archive::Archive;
pub use buffer::{Array, Buffer, Element};
pub use draft::Draft;
pub use gather::Run;
pub use half::{Bf16, F16};
pub use ids::Ids;
pub use labels::{Label, Labels, LabelsBuilder, Lookup};
pub use rounding::Roundable;
pub(crate) use rows::with_values;
pub use rows::{Columns, Layout, Originals, Rows, Values, sample};
pub use tombstones::Tombstones;
