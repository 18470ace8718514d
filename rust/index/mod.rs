//! The index: segments of rows, in snapshots that never change.
//!
//! An update makes a new [`Snapshot`], which shares with the old one whatever it leaves alone. So a
//! search needs no lock, and sees either all of an update or none of it.

mod bulk;
mod catalog;
mod records;
mod request;
mod route;
mod search;
mod segment;
mod snapshot;
mod staging;
mod wave;
mod writer;

pub use bulk::KernelSum;
pub use catalog::Catalog;
pub use records::Records;
pub use request::{Convert, Group, Queries, Request};
pub use route::Step;
pub use search::Answerer;
pub use snapshot::{SavedSegment, Selection, Snapshot};
pub use writer::{Removal, Update};
