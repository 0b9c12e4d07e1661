//! What Streambook's own crates need from this one, beyond its public API.
//!
//! **Unstable.** Any release may change or remove anything here, so other programs must not use it.
//! A trait whose name ends in `Internals` adds methods to a public type.

pub use crate::{config::ConfigInternals, listener::PeerListener, member::MemberInternals};
