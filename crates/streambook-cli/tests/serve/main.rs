//! `streambook serve` and `streambook token`, as real processes.

#![allow(clippy::unwrap_used)]

mod cases;
mod handover;
mod load;
mod observer;
mod pager;
mod process;
mod proofs;
mod resources;
mod server_process;
#[cfg(target_os = "linux")]
mod storage;
#[allow(dead_code, reason = "the other test binary uses the rest")]
#[path = "../cli/support.rs"]
mod support;
mod tokens;
#[path = "../../../../tests/support/wait.rs"]
mod wait;
