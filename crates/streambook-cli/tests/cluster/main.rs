//! Clusters of real processes on loopback, which are killed, paused, cut off, wiped and damaged.
#![allow(clippy::unwrap_used, reason = "a test's helpers may panic too")]
#![allow(clippy::print_stdout, reason = "a long run reports what it did")]
// The simulated disk and clock need Linux, and some helpers serve only the tests that use them.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

#[cfg(feature = "cloud")]
mod appends;
#[path = "../../../../tests/support/bucket.rs"]
mod bucket;
mod clients;
mod commands;
#[cfg(target_os = "linux")]
mod creation;
mod damage;
#[path = "../../../../tests/crash/disk/simulated.rs"]
mod disk;
mod elections;
#[cfg(target_os = "linux")]
mod failures;
#[cfg(all(target_os = "linux", feature = "cloud"))]
mod faults;
#[path = "../../../../tests/damage/files.rs"]
mod files;
mod history;
mod losses;
mod machine;
mod members;
mod offload;
#[cfg(feature = "cloud")]
mod partitions;
mod proxy;
mod running;
mod signing;
#[path = "../cli/support.rs"]
#[allow(dead_code, reason = "the other suites use the rest")]
mod support;
mod tokens;
#[cfg(target_os = "linux")]
mod upgrades;
#[path = "../../../../tests/support/wait.rs"]
mod wait;
