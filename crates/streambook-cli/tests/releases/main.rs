//! Stores, archives and members' directories that released binaries wrote, under today's binary.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod members;
#[path = "../cli/patience.rs"]
#[allow(dead_code, reason = "the other suites use the rest")]
mod patience;
mod release;
mod stores;
#[path = "../cli/support.rs"]
#[allow(dead_code, reason = "the other suites use the rest")]
mod support;
