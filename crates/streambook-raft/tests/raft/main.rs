//! Clusters inside one process, through the API that an embedder has. Kills, pauses and partitions
//! need real processes, and are among the tests of the command line.
#![allow(clippy::unwrap_used, reason = "a test's helpers may panic too")]

mod calls;
mod disks;
mod forming;
mod membership;
#[path = "../../../streambook-cli/tests/cli/patience.rs"]
#[allow(dead_code, reason = "the other suites use the rest")]
mod patience;
mod support;
