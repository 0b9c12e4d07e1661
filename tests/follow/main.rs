//! Everything that follows the log: watches, consumers, custom projections, rebuilds and status.
#![expect(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod catch_up;
mod checkers;
mod consumers;
mod guarantees;
mod kills;
mod lag;
mod poison;
mod projections;
mod rebuilds;
mod status;
mod support;
#[path = "../support/trace.rs"]
mod trace;
#[path = "../support/wait.rs"]
mod wait;
mod watches;
