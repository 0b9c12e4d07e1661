//! Damages the files of real stores. Each answer must then be whole, or say that there is damage.
//!
//! `docs/contribute/crash-testing.md` says how to run the long matrix, and how to replay a failure.
#![cfg(unix)]
#![allow(clippy::unwrap_used)]
#![allow(clippy::print_stdout, reason = "the matrix reports what it did")]

mod derived;
mod files;
mod losses;
mod matrix;
mod support;
#[path = "../support/wait.rs"]
mod wait;
mod workload;
