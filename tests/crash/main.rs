//! Crashes real processes in the middle of a seeded workload, and checks what they leave behind.
//!
//! `docs/contribute/crash-testing.md` says how to run these, and how to replay a failure.
#![cfg(unix)]
#![allow(clippy::print_stdout, clippy::print_stderr, reason = "the harness reports what it did")]
// The simulated disk needs Linux, and parts of the harness serve only its tests.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

/// Fails with a message unless the condition holds.
macro_rules! ensure {
    ($holds:expr, $($message:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($message)+).into());
        }
    };
}

mod copies;
mod disk;
#[cfg(target_os = "linux")]
mod failing_disks;
mod failpoints;
mod harness;
mod kills;
#[cfg(target_os = "linux")]
mod power_cuts;
#[path = "../support/trace.rs"]
mod trace;
mod workload;

type Outcome<T = ()> = Result<T, streambook::BoxError>;
