//! What a port serves until its member has a store.

use std::time::Duration;

use axum::{
    Router,
    extract::{Request, State},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use streambook::Error;
use tokio::{sync::watch, time::timeout};
use tower::ServiceExt;

use crate::Problem;

/// A request that comes just before the store does is held, rather than turned away.
const PATIENCE: Duration = Duration::from_secs(5);
const NOT_JOINED: &str = "this member has not joined a cluster yet; its log says what it waits for";

/// Stands in for the [`router`](crate::router) of a new member, which gets its store only once it
/// has met its peers, perhaps on this very port. Until then it is healthy, but not ready.
#[derive(Clone, Debug, Default)]
pub struct Lobby(watch::Sender<Option<Router>>);

impl Lobby {
    /// What to serve, before and after.
    pub fn router(&self) -> Router {
        Router::new().fallback(usher).with_state(self.0.subscribe())
    }

    /// Sends every request to `router` from now on.
    pub fn lead_to(&self, router: Router) {
        self.0.send_replace(Some(router));
    }
}

async fn usher(
    State(mut inner): State<watch::Receiver<Option<Router>>>,
    request: Request,
) -> Response {
    if inner.borrow().is_none() {
        match request.uri().path() {
            "/healthz" => return "ok\n".into_response(),
            "/readyz" => {
                let verdict = format!("not ready: {NOT_JOINED}\n");
                return (StatusCode::SERVICE_UNAVAILABLE, verdict).into_response();
            }
            _ => drop(timeout(PATIENCE, inner.wait_for(Option::is_some)).await),
        }
    }
    let router = inner.borrow().clone();
    match router {
        Some(router) => router.oneshot(request).await.into_response(),
        None => Problem::from(Error::Unavailable(NOT_JOINED.to_owned())).into_response(),
    }
}
