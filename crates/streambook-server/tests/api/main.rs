//! The JSON API, through real connections.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod presence;
#[allow(dead_code)]
mod support;
