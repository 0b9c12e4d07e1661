//! The data plane, through its public interface.

#![expect(clippy::unwrap_used, reason = "a test's helpers fail by panicking")]

mod conditions;
mod conformance;
mod cursors;
mod disk;
mod lifecycle;
mod logs;
mod messages;
mod minimal;
mod model;
mod planted;
mod sharing;
mod support;
mod tails;
#[path = "../../../../tests/support/wait.rs"]
mod wait;
