//! The `streambook` library, through its public interface and on real RocksDB.
//!
//! The lifecycle cases also need the binary, so they are in
//! `crates/streambook-cli/tests/serve/cases`.
#![cfg(test)]

mod documents;
mod keys;
mod logical_names;
mod on_call;
mod protection;
mod resolution;
mod search;
mod secrets;
mod store;
mod support;
mod tables;
#[path = "../support/trace.rs"]
mod trace;
mod upkeep;
#[path = "../support/wait.rs"]
mod wait;
