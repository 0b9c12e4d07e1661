//! The `streambook` library, through its public interface and on real RocksDB.
#![cfg(test)]

mod lifecycle;
mod resolution;
mod store;
mod support;
#[path = "../support/trace.rs"]
mod trace;
mod upkeep;
#[path = "../support/wait.rs"]
mod wait;
