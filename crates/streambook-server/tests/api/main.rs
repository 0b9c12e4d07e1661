//! The JSON API, through real connections.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod batches;
mod callers;
mod catalog;
mod conditions;
mod entries;
mod keys;
mod limits;
mod memory;
mod openapi;
mod pages;
mod presence;
mod secrets;
mod support;
mod times;
mod tour;
#[path = "../../../../tests/support/wait.rs"]
mod wait;
mod watches;
