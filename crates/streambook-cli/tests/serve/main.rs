//! `streambook serve` and `streambook token`, as real processes.

#![allow(clippy::unwrap_used)]

mod cases;
mod handover;
mod load;
#[path = "../cli/patience.rs"]
mod patience;
mod process;
mod resources;
mod served;
#[cfg(target_os = "linux")]
mod storage;
#[allow(dead_code, reason = "the other test binary uses the rest")]
#[path = "../cli/support.rs"]
mod support;
mod tokens;
