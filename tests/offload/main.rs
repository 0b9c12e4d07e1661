//! Offloading, trimming, snapshots and restores, against a bucket that fails on request.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail as the test would")]

mod bucket;
mod damage;
mod faults;
mod forks;
mod formats;
mod kills;
mod progress;
mod proofs;
mod restores;
mod snapshots;
mod support;
#[path = "../support/trace.rs"]
mod trace;
mod trims;
mod uploads;
#[path = "../support/wait.rs"]
mod wait;
