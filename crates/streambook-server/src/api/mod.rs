//! The JSON API on its own, for an embedder that authenticates callers itself.

// Each route is a type in `streambook-operations`. `endpoints` lists those types, and both the
// router in `handler` and the OpenAPI document are made from that list.

mod bidi_stream;
mod conditions;
mod endpoint;
mod endpoints;
mod framing;
pub(crate) mod freshness;
pub(crate) mod handler;
mod openapi;
mod request;
mod request_body;
mod response_body;
mod server_stream;
mod state;
mod unary;

use axum::Router;
use streambook::Store;
pub use streambook_operations::{limits::Limits, memory::MemoryBudget};

pub use self::openapi::document;
use crate::options::Options;

/// Returns a router for everything under `/v1`, and for `/openapi.json`.
///
/// Each request under `/v1` must carry a [`Caller`](crate::Caller) in its extensions.
pub fn routes(store: Store, limits: Limits) -> Router {
    handler::router(store, &Options::default().with_limits(limits))
}
