//! The blocking client of the `streambook` command.
//!
//! Internal to Streambook: any release may change anything here. The HTTP API is what is stable.
//!
//! A [`Client`] takes the types of `streambook-operations`. It runs them in this process, through
//! the socket in a store's directory, or over TCP, and gives the same answers in all three cases.
//! Given several URLs, it [fails over](Client::url) between them.

mod bidi_stream;
mod client;
mod connect;
mod download;
mod failover;
mod probe;
mod request;
mod response;
mod server_stream;
mod transport;

pub use self::client::Client;
