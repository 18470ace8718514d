//! The search core of knnkit. Each module uses only those listed before it.

pub mod error;

pub mod memory;

mod buckets;

pub mod storage;

pub mod pool;

pub mod simd;

pub mod linalg;

mod kernel;

pub mod metric;

pub mod collect;

mod filter;

pub mod algorithm;

#[cfg(feature = "python")]
mod bindings;

#[cfg(test)]
mod tests;
