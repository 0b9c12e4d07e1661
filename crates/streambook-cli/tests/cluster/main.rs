//! Clusters of real processes on loopback, which are killed, paused, cut off and wiped.
#![allow(clippy::unwrap_used, reason = "a test's helpers may panic too")]
#![allow(clippy::print_stdout, reason = "a long run reports what it did")]

mod clients;
mod commands;
mod faults;
mod history;
mod members;
#[path = "../cli/patience.rs"]
mod patience;
mod proxy;
#[path = "../cli/support.rs"]
#[allow(dead_code, reason = "the other suites use the rest")]
mod support;
