//! Traces, counts, times and logs requests.

use std::time::Instant;

use axum::{
    extract::{MatchedPath, Request},
    http::StatusCode,
};
use prometheus_client::{
    encoding::EncodeLabelSet,
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use tracing::Span;

const USUAL_METHODS: [&str; 6] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"];

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Series {
    method: &'static str,
    route: String,
    status: u16,
}

/// What one router has served. No label holds a client's own text, so the series are bounded.
#[derive(Clone)]
pub(crate) struct Traffic {
    requests: Family<Series, Counter>,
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

    pub(crate) fn start(&self, request: &Request) -> Measurement<'_> {
        let method = USUAL_METHODS.into_iter().find(|usual| request.method() == usual);
        Measurement {
            traffic: self,
            started: Instant::now(),
            method: method.unwrap_or("other"),
            route: request.extensions().get::<MatchedPath>().cloned(),
        }
    }
}

/// One request. Only its route's pattern is recorded, since paths, queries, headers and bodies may
/// hold secrets.
pub(crate) struct Measurement<'a> {
    traffic: &'a Traffic,
    started: Instant,
    method: &'static str,
    route: Option<MatchedPath>,
}

impl Measurement<'_> {
    pub(crate) fn span(&self) -> Span {
        tracing::debug_span!("request", method = self.method, route = self.route())
    }

    /// Counts and logs the request.
    pub(crate) fn finish(self, status: StatusCode) {
        let method = self.method;
        let route = self.route();
        let seconds = self.started.elapsed().as_secs_f64();
        let series = Series { method, route: route.to_owned(), status: status.as_u16() };
        self.traffic.requests.get_or_create(&series).inc();
        self.traffic.seconds.observe(seconds);
        if status.is_server_error() {
            tracing::warn!(method, route, status = status.as_u16(), seconds, "a request failed");
        } else {
            tracing::debug!(method, route, status = status.as_u16(), seconds, "answered a request");
        }
    }

    fn route(&self) -> &str {
        self.route.as_ref().map_or("none", MatchedPath::as_str)
    }
}
