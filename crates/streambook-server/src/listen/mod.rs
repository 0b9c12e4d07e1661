//! Where a router meets its clients: a TCP port, or a socket in the store's directory.

mod connections;
mod local;
mod server;
mod stall;
#[cfg(feature = "tls")]
mod tls;

#[cfg(feature = "tls")]
pub use self::tls::Tls;
pub use self::{local::LocalSocket, server::Server};
