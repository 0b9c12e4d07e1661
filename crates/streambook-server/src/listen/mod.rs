//! Accepts connections, on a TCP port or on the socket in a store's directory.

mod connections;
pub(crate) mod local;
pub(crate) mod server;
#[cfg(feature = "cluster")]
pub(crate) mod shared;
#[cfg(feature = "cluster")]
pub(crate) mod startup;
