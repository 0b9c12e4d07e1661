//! The `streambook` library, through its public interface and on real RocksDB.
#![cfg(test)]

mod lifecycle;
mod resolution;
mod store;
mod support;
mod upkeep;
