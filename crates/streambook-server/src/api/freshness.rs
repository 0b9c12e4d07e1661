//! How up to date a member of a cluster must be when it checks the token of a request.

use std::{collections::HashMap, sync::LazyLock};

use axum::{
    extract::{MatchedPath, Request},
    http,
};
use streambook_operations::{caller::Grant, route::Method};

use super::{
    endpoint::{Endpoint, Work},
    endpoints,
};

/// In a request's extensions, this says that the member passed a read barrier after it arrived.
#[derive(Clone, Copy)]
pub(crate) struct PassedBarrier;

/// When a route's token is checked after a read barrier.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Freshness {
    /// Never, because the route must answer without a majority.
    Local,
    /// Unless the member serves local reads.
    Read,
    /// Always.
    Write,
    /// Always, and again for each part of the body, which brings further writes.
    Stream,
}

impl Freshness {
    /// `/metrics` and the answers to unknown routes are local.
    pub(crate) fn of(request: &Request) -> Self {
        static BY_PATH: LazyLock<HashMap<String, Vec<(Method, Freshness)>>> = LazyLock::new(|| {
            let mut by_path = HashMap::<_, Vec<_>>::new();
            for endpoint in endpoints::all() {
                let methods = by_path.entry(endpoint.route.path()).or_default();
                methods.push((endpoint.route.method, Freshness::of_endpoint(&endpoint)));
            }
            by_path
        });
        let Some(matched) = request.extensions().get::<MatchedPath>() else { return Self::Write };
        // An embedder may have nested the router under a prefix.
        let path = matched.as_str().rfind("/v1/").map(|start| &matched.as_str()[start..]);
        let asked = match request.method() {
            &http::Method::HEAD => "get",
            method => method.as_str(),
        };
        let methods = path.and_then(|path| BY_PATH.get(path)).into_iter().flatten();
        let mut found = methods.filter(|(method, _)| asked.eq_ignore_ascii_case(method.into()));
        found.next().map_or(Self::Local, |&(_, freshness)| freshness)
    }

    fn of_endpoint(Endpoint { route, work, .. }: &Endpoint) -> Self {
        if route.is_always_local {
            Self::Local
        } else if matches!(work, Work::BidiStream(_)) {
            Self::Stream
        } else if route.is_read() || route.grant == Grant::Read {
            Self::Read
        } else {
            Self::Write
        }
    }
}
