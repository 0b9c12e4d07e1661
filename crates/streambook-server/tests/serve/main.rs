//! Access, connections and operation, against real servers.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod connections;
mod every_route;
mod fairness;
mod feed_metrics;
mod local_socket;
mod logged_tokens;
mod operation;
mod origins;
mod support;
#[cfg(feature = "tls")]
mod tls;
#[cfg(feature = "tls")]
#[path = "../../../../tests/support/tls.rs"]
mod tls_client;
mod tokens;
#[path = "../../../../tests/support/wait.rs"]
mod wait;
