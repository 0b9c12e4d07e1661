//! Counting, timing and logging requests.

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

use super::Labels;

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

/// Logs the route's pattern. Paths, queries, headers and bodies may all hold secrets.
pub(crate) async fn measure(
    State(traffic): State<Traffic>,
    request: Request,
    next: Next,
) -> Response {
    let (started, path) = (Instant::now(), request.extensions().get::<MatchedPath>().cloned());
    let method = USUAL_METHODS.into_iter().find(|usual| usual == request.method());
    let response = next.run(request).await;

    let method = method.as_ref().map_or("other", Method::as_str);
    let route = path.as_ref().map_or("none", MatchedPath::as_str);
    let (status, seconds) = (response.status(), started.elapsed().as_secs_f64());
    let labels = [("method", method), ("route", route), ("status", status.as_str())];
    traffic.requests.get_or_create(&super::labels(labels)).inc();
    traffic.seconds.observe(seconds);
    if status.is_server_error() {
        tracing::warn!(method, route, status = status.as_u16(), seconds, "a request failed");
    } else {
        tracing::debug!(method, route, status = status.as_u16(), seconds, "answered a request");
    }
    response
}
