//! Which searcher answers a search: the choice of algorithm, and of a way to apply its filters.

mod choice;
mod part;
mod recipe;

pub use part::{Part, Wanted};
pub use recipe::Recipe;
