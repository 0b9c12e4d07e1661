//! Clusters inside one process, through the API that an embedder has. Kills, pauses and partitions
//! need real processes, and are among the tests of the command line.
#![allow(clippy::unwrap_used, reason = "a test's helpers may panic too")]

mod calls;
mod disks;
mod forming;
mod hand_over;
mod keys;
mod membership;
mod on_call;
mod support;
mod upgrades;
#[path = "../../../../tests/support/wait.rs"]
mod wait;
