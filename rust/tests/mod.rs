//! The crate's own tests. They need no Python, so they also run for other CPUs under an emulator.

mod approximate;
mod codes;
mod kernels;
mod oracle;
mod pool;
mod requests;
mod search;
