//! What released binaries have written, under today's binary.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod buckets;
mod members;
mod proofs;
mod release;
mod stores;
#[path = "../cli/support.rs"]
#[allow(dead_code, reason = "the other suites use the rest")]
mod support;
#[path = "../../../../tests/support/wait.rs"]
mod wait;
