//! Runs the real binary against real stores.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod batch;
mod catalog;
mod changes;
mod documents;
mod follow;
mod keys;
mod manual;
mod on_call;
mod output;
mod presence;
mod remote;
mod secrets;
mod socket;
mod store;
mod support;
mod terminal;
#[path = "../../../../tests/support/wait.rs"]
mod wait;
