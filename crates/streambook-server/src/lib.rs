//! Streambook's HTTP API, browser and metrics.
//!
//! [`router`] serves all of them, and can be mounted in your own axum server. [`Server`] gives it
//! a port of its own, and [`LocalSocket`] lets `streambook --dir` reach a store that your process
//! holds.
//!
//! ```
//! use streambook_server::{Options, TokenFile, router};
//!
//! let store = streambook::Store::temporary()?;
//! let options = Options::default().with_tokens(TokenFile::new("/etc/node/tokens.json"));
//! let app = axum::Router::new().nest("/catalog", router(store, &options));
//! # Ok::<(), streambook::Error>(())
//! ```

mod access;
pub mod api;
mod app;
mod dedicated;
mod health;
pub mod internal;
mod listen;
mod metrics;
mod options;
mod page;
#[cfg(feature = "tls")]
mod tls;

pub use axum::Router;
pub use streambook_operations::{
    caller::{Caller, Grant, Scope},
    problem::{Code, Problem},
    token_file::{Secret, Token, TokenFile},
};
pub use tokio_util::sync::CancellationToken;

#[cfg(feature = "tls")]
pub use self::tls::Tls;
pub use self::{
    app::router,
    listen::{local::LocalSocket, server::Server},
    options::Options,
};
