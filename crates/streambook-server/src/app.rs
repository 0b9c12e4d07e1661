//! Assembles the routes and the middleware around them.

use axum::{
    Router,
    http::{HeaderValue, header},
    middleware::{from_fn_with_state, map_response},
    response::Response,
};
use streambook::Store;

use crate::{
    access::middleware::{Authenticator, authenticate, check_public},
    api, health,
    metrics::{
        self,
        traffic::{Traffic, trace_and_measure},
    },
    options::Options,
    page,
};

/// Returns the API, `/openapi.json`, `/metrics`, `/healthz`, `/readyz` and the status page, behind
/// the access checks. The router can be nested under any path.
///
/// Without tokens it answers only requests that it knows to be from this machine, so serve it with
/// [`Server`](crate::Server) or `into_make_service_with_connect_info::<SocketAddr>()`.
pub fn router(store: Store, options: &Options) -> Router {
    router_with(store, options, Authenticator::for_network(options.tokens.clone()))
}

pub(crate) fn router_with(store: Store, options: &Options, authenticator: Authenticator) -> Router {
    let traffic = Traffic::new();
    let private = api::handler::router(store.clone(), options)
        .merge(metrics::routes(&store, traffic.clone(), options))
        .route_layer(from_fn_with_state(authenticator.clone(), authenticate));
    page::routes()
        .merge(health::routes(store, authenticator.clone(), options))
        .route_layer(from_fn_with_state(authenticator, check_public))
        .merge(private)
        .route_layer(map_response(add_security_headers))
        .route_layer(from_fn_with_state(traffic, trace_and_measure))
}

/// Forbids clients to cache a response, to guess its type, or to embed it in another origin.
async fn add_security_headers(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert("cross-origin-resource-policy", HeaderValue::from_static("same-origin"));
    response
}
