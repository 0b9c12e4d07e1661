//! Where a router meets its clients: a TCP port, or a socket in the store's directory.

mod connections;
#[cfg(feature = "cluster")]
mod lobby;
mod local;
mod server;
#[cfg(feature = "cluster")]
mod shared;
mod stall;
#[cfg(feature = "tls")]
mod tls;

#[cfg(feature = "cluster")]
pub use self::lobby::Lobby;
#[cfg(feature = "tls")]
pub use self::tls::Tls;
pub use self::{local::LocalSocket, server::Server};
