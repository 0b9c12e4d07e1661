//! Runs the real binary against real stores.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod store;
mod support;
