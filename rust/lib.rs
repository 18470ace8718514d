//! The search core of knnkit. Each module uses only those listed before it.

pub mod error;

pub mod memory;

mod groups;

pub mod rows;

pub mod pool;

pub mod simd;

mod kernel;

pub mod metric;

pub mod collect;

mod filter;

pub mod index;

#[cfg(feature = "python")]
mod bindings;

#[cfg(test)]
mod tests;
