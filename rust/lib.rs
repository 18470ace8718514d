//! The search core of knnkit. Each module uses only those listed before it.

pub mod error;

pub mod memory;

pub mod buckets;

pub mod pool;

pub mod storage;

mod costs;

pub mod lazy;

pub mod simd;

pub mod linalg;

mod kernel;

pub mod metric;

pub mod collect;

mod filter;

pub mod algorithm;

pub mod plan;

pub mod index;

#[cfg(feature = "python")]
mod bindings;

#[cfg(test)]
mod tests;
