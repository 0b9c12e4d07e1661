//! The tree's arithmetic and the files' formats, with no store.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail as the test would")]

mod files;
#[path = "../../../../fuzz/src/proofs.rs"]
mod fuzz;
mod support;
mod tree;
mod vectors;
