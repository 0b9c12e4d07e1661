//! The data plane, through its public interface.

#![expect(clippy::unwrap_used, reason = "a test's helpers fail by panicking")]

mod conformance;
