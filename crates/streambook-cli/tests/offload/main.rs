//! Offloads, trims and restores with the real binary, as an operator would.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[path = "../../../../tests/support/bucket.rs"]
mod bucket;
#[cfg(feature = "cloud")]
mod cloud;
mod commands;
#[cfg(feature = "cloud")]
mod fences;
mod incidents;
#[allow(dead_code, reason = "the other tests use more of it")]
#[path = "../serve/server_process.rs"]
mod server_process;
#[allow(dead_code, reason = "the other tests use more of it")]
#[path = "../cli/support.rs"]
mod support;
#[path = "../../../../tests/support/wait.rs"]
mod wait;
