//! Assembles the routes and the middleware around them.

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderMap, HeaderName, HeaderValue, header},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
};
use streambook::Store;
use tracing::Instrument;

use crate::{
    access::middleware::{Access, Authenticator},
    api, health,
    metrics::{self, traffic::Traffic},
    options::Options,
    page,
};

/// Returns the API, `/openapi.json`, `/metrics`, `/healthz`, `/readyz` and the browser, behind
/// the access checks. The router can be nested under any path.
///
/// Without tokens it answers only requests that it knows to be from this machine, so serve it with
/// [`Server`](crate::Server) or `into_make_service_with_connect_info::<SocketAddr>()`.
pub fn router(store: Store, options: &Options) -> Router {
    let authenticator = Authenticator::for_network(&store, options);
    router_with(store, options, authenticator)
}

pub(crate) fn router_with(store: Store, options: &Options, authenticator: Authenticator) -> Router {
    let traffic = Traffic::new();
    let layer = |access| {
        let state =
            Middleware { traffic: traffic.clone(), authenticator: authenticator.clone(), access };
        from_fn_with_state(Arc::new(state), serve_route)
    };
    let private = api::handler::router(store.clone(), options)
        .merge(metrics::routes(&store, traffic.clone(), options))
        .route_layer(layer(Access::Private));
    page::routes()
        .merge(health::routes(store, authenticator.clone(), options))
        .route_layer(layer(Access::Public))
        .merge(private)
}

struct Middleware {
    traffic: Traffic,
    authenticator: Authenticator,
    access: Access,
}

/// Everything around a route is one layer, because axum clones and boxes each layer for each request.
async fn serve_route(
    State(state): State<Arc<Middleware>>,
    request: Request,
    next: Next,
) -> Response {
    let measurement = state.traffic.start(&request);
    let guarded = state.authenticator.guard(state.access, request, next);
    let mut response = guarded.instrument(measurement.span()).await.into_response();
    add_security_headers(response.headers_mut());
    measurement.finish(response.status());
    response
}

/// Forbids clients to cache a response, to guess its type, or to embed it in another origin.
fn add_security_headers(headers: &mut HeaderMap) {
    const RESOURCE_POLICY: HeaderName = HeaderName::from_static("cross-origin-resource-policy");
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(RESOURCE_POLICY, HeaderValue::from_static("same-origin"));
}
