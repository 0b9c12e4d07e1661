//! `streambook serve` and `streambook token`, as real processes.

#![allow(clippy::unwrap_used)]
#![allow(clippy::print_stdout, reason = "a case says when it has run on a cluster")]

#[path = "../../../../tests/support/bucket.rs"]
mod bucket;
mod cases;
mod config;
mod deployment;
#[allow(dead_code, reason = "the tests of clusters use the rest")]
#[path = "../../../../tests/crash/disk/simulated.rs"]
mod disk;
mod handover;
#[allow(dead_code, reason = "the tests of clusters use the rest")]
#[path = "../../../streambook-raft/tests/raft/support.rs"]
mod in_process;
mod load;
#[allow(dead_code, reason = "the tests of clusters use the rest")]
#[path = "../cluster/machine.rs"]
mod machine;
#[allow(dead_code, reason = "the tests of clusters use the rest")]
#[path = "../cluster/members.rs"]
mod members;
mod observer;
mod pager;
mod process;
mod proofs;
#[allow(dead_code, reason = "the tests of clusters use the rest")]
#[path = "../cluster/proxy.rs"]
mod proxy;
mod resources;
mod server_process;
#[cfg(target_os = "linux")]
mod storage;
#[allow(dead_code, reason = "the other test binary uses the rest")]
#[path = "../cli/support.rs"]
mod support;
mod systemd;
#[path = "../../../../tests/support/tls.rs"]
mod tls_client;
mod tokens;
#[path = "../../../../tests/support/wait.rs"]
mod wait;
