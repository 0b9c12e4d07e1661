//! What a port serves until its member has a store.

use std::time::Duration;

use axum::{
    Router,
    extract::{Request, State},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use streambook::Error;
use streambook_operations::problem::Problem;
use tokio::{sync::watch, time::timeout};
use tower::ServiceExt;

/// A request that arrives just before the store does waits this long, rather than being refused.
const WAIT_MAX: Duration = Duration::from_secs(5);
const NOT_JOINED: &str = "this member has not joined a cluster yet; its log says what it waits for";

/// Stands in for the [`router`](crate::router) of a new member.
///
/// Such a member gets its store only once it has contacted its peers, perhaps on this very port.
/// Until then it is healthy, but not ready.
#[derive(Clone, Debug, Default)]
pub struct StartupRouter(watch::Sender<Option<Router>>);

impl StartupRouter {
    /// Returns the router to serve, both before and after [`switch_to`](Self::switch_to).
    pub fn router(&self) -> Router {
        Router::new().fallback(route).with_state(self.0.subscribe())
    }

    /// Sends all waiting and later requests to `router`.
    pub fn switch_to(&self, router: Router) {
        self.0.send_replace(Some(router));
    }
}

async fn route(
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
            _ => drop(timeout(WAIT_MAX, inner.wait_for(Option::is_some)).await),
        }
    }
    let router = inner.borrow().clone();
    match router {
        Some(router) => router.oneshot(request).await.into_response(),
        None => Problem::from(Error::Unavailable(NOT_JOINED.to_owned())).into_response(),
    }
}
