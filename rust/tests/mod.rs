//! The crate's own tests. They need no Python, so they also run for other CPUs under an emulator.

mod kernels;
mod pool;
mod search;
