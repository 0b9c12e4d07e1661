//! Signing keys, signed heads, proofs and the monitor.

pub mod check;
pub mod files;
pub mod monitor;
pub mod prove;
mod remote;
pub mod sign;
