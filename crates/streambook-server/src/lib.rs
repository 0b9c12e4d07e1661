//! Streambook's HTTP API, status page and metrics.
//!
//! [`router`] is all of it, to mount in your own axum server. [`Server`] gives it a port of its
//! own, and [`LocalSocket`] lets `streambook --dir` reach a store that your process holds.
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
mod caller;
#[doc(hidden)]
pub mod client;
mod dedicated;
mod health;
mod listen;
mod metrics;
mod options;
mod page;
mod problem;

pub use axum::Router;
use axum::{
    http::{HeaderValue, header},
    middleware::{from_fn_with_state, map_response},
    response::Response,
};
use streambook::Store;
pub use tokio_util::sync::CancellationToken;

#[cfg(feature = "cluster")]
#[doc(hidden)]
pub use self::listen::Lobby;
#[cfg(feature = "tls")]
pub use self::listen::Tls;
use self::{access::Gate, metrics::Traffic};
pub use self::{
    access::{Secret, Token, TokenFile},
    caller::{Caller, Grant, Scope},
    listen::{LocalSocket, Server},
    options::Options,
    problem::{Code, Problem},
};

/// The API, `/openapi.json`, `/metrics`, `/healthz`, `/readyz` and the status page, behind the
/// checks of access. It can be nested under any path.
///
/// Without tokens it answers only requests that it knows to be from this machine, so serve it with
/// [`Server`] or `into_make_service_with_connect_info::<SocketAddr>()`.
pub fn router(store: Store, options: &Options) -> Router {
    assemble(store, options, Gate::network(options.tokens.clone()))
}

fn assemble(store: Store, options: &Options, gate: Gate) -> Router {
    let traffic = Traffic::new();
    let private = api::http::router(store.clone(), options)
        .merge(metrics::routes(&store, traffic.clone(), options))
        .route_layer(from_fn_with_state(gate.clone(), access::identify));
    page::routes()
        .merge(health::routes(store, gate.clone(), options))
        .route_layer(from_fn_with_state(gate, access::admit_anyone))
        .merge(private)
        .route_layer(map_response(shield))
        .route_layer(from_fn_with_state(traffic, metrics::measure))
}

/// No answer is to be cached, guessed to be of another type, or embedded by another origin.
async fn shield(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert("cross-origin-resource-policy", HeaderValue::from_static("same-origin"));
    response
}
