//! Finds out who a request is from. Each route then decides what that caller may do.

mod cache;
mod log;
pub(crate) mod middleware;
pub(crate) mod origin;
mod revocable;
mod verifier;
