//! Verification, time travel, archives and backups, on real stores that are really damaged.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail as the test would")]

mod archives;
mod copies;
mod fixtures;
mod invariants;
mod keys;
mod past;
mod payloads;
mod proofs;
mod salvage;
mod seeds;
mod signing;
mod support;
mod tampering;
mod upgrades;
mod verify;
#[path = "../support/wait.rs"]
mod wait;
