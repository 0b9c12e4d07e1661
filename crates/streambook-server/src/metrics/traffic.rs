//! Traces, counts, times and logs requests.

use std::time::Instant;

use axum::{
    extract::{MatchedPath, Request, State},
    http::Method,
    middleware::Next,
    response::Response,
};
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use tracing::Instrument;

use super::labels::{Labels, labels};

const USUAL_METHODS: [Method; 6] =
    [Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];

/// What one router has served. No label holds a client's own text, so the series are bounded.
#[derive(Clone)]
pub(crate) struct Traffic {
    requests: Family<Labels, Counter>,
    seconds: Histogram,
}

impl Traffic {
    pub(crate) fn new() -> Self {
        let seconds = Histogram::new(exponential_buckets(0.000_25, 2.0, 17));
        Self { requests: Family::default(), seconds }
    }

    pub(super) fn register(&self, registry: &mut Registry) {
        registry.register("http_requests", "Requests answered", self.requests.clone());
        let help = "From the head of a request to the head of its response";
        registry.register("http_response_seconds", help, self.seconds.clone());
    }
}

/// Runs a request in a `request` span at the debug level, and then counts and logs it.
///
/// It records only the route's pattern, since paths, queries, headers and bodies may hold secrets.
pub(crate) async fn trace_and_measure(
    State(traffic): State<Traffic>,
    request: Request,
    next: Next,
) -> Response {
    let started = Instant::now();
    let method = USUAL_METHODS.into_iter().find(|usual| usual == request.method());
    let method = method.as_ref().map_or("other", Method::as_str);
    let route = request.extensions().get::<MatchedPath>().cloned();
    let route = route.as_ref().map_or("none", MatchedPath::as_str);
    let span = tracing::debug_span!("request", method, route);
    let response = next.run(request).instrument(span).await;

    let status = response.status();
    let seconds = started.elapsed().as_secs_f64();
    let series = [("method", method), ("route", route), ("status", status.as_str())];
    traffic.requests.get_or_create(&labels(series)).inc();
    traffic.seconds.observe(seconds);
    if status.is_server_error() {
        tracing::warn!(method, route, status = status.as_u16(), seconds, "a request failed");
    } else {
        tracing::debug!(method, route, status = status.as_u16(), seconds, "answered a request");
    }
    response
}
