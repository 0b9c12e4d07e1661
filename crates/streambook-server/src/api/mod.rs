//! The JSON API.
//!
//! Each route is one type in `operations`, which holds its arguments and runs it. The router, the
//! OpenAPI document and the command line's client are all made from those types.

pub(crate) mod cost;
pub(crate) mod http;
#[doc(hidden)]
pub mod json;
mod limits;
pub(crate) mod memory;
pub(crate) mod names;
mod openapi;
#[doc(hidden)]
pub mod operations;
pub(crate) mod pool;
#[allow(missing_docs, reason = "only the hidden `operations` shows it")]
pub(crate) mod route;
#[allow(missing_docs, reason = "only the hidden `operations` shows it")]
pub(crate) mod session;
pub(crate) mod threads;

use axum::Router;
use streambook::Store;
use tokio_util::sync::CancellationToken;

pub use self::{limits::Limits, memory::MemoryBudget, openapi::document};

/// Everything under `/v1`, and `/openapi.json`.
///
/// Each request under `/v1` must carry a [`Caller`](crate::Caller) in its extensions.
pub fn routes(store: Store, limits: Limits) -> Router {
    routes_until(store, limits, CancellationToken::new())
}

/// [`routes`], whose watches, tails, batches and consumers end once `shutdown` is cancelled.
#[doc(hidden)]
pub fn routes_until(store: Store, limits: Limits, shutdown: CancellationToken) -> Router {
    http::router(store, &crate::Options::default().with_limits(limits).with_shutdown(shutdown))
}

pub(crate) type Result<T, E = crate::Problem> = std::result::Result<T, E>;
