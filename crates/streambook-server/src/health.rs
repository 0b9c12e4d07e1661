//! `/healthz` and `/readyz`. Anyone may ask, so neither tells more than its verdict.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{Router, extract::State, http::StatusCode, routing::get};
use streambook::Store;
use tokio::sync::Mutex;

use crate::{Options, access::Gate};

/// The store's status reads every consumer, which a stranger must not be able to ask for at will.
const LOOK_AT_MOST_EVERY: Duration = Duration::from_millis(250);

struct Readiness {
    store: Store,
    gate: Gate,
    options: Options,
    last_look: Mutex<Option<(Instant, Option<&'static str>)>>,
}

pub(crate) fn routes(store: Store, gate: Gate, options: &Options) -> Router {
    let readiness =
        Readiness { store, gate, options: options.clone(), last_look: Mutex::default() };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .with_state(Arc::new(readiness))
}

async fn ready(State(readiness): State<Arc<Readiness>>) -> (StatusCode, String) {
    let trouble = if readiness.options.shutdown.is_cancelled() {
        Some("the server is stopping")
    } else if !readiness.gate.is_working().await {
        Some("the token file cannot be read")
    } else {
        // In a task of its own, so that hanging up and asking again starts no second look.
        let look = tokio::spawn(async move { readiness.trouble_of_store().await });
        look.await.unwrap_or(Some(UNREADABLE))
    };
    match trouble {
        None => (StatusCode::OK, "ready\n".to_owned()),
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {why}\n")),
    }
}

const UNREADABLE: &str = "the store is closed or unreadable";

impl Readiness {
    async fn trouble_of_store(&self) -> Option<&'static str> {
        let mut last_look = self.last_look.lock().await;
        if let Some((at, trouble)) = *last_look
            && at.elapsed() < LOOK_AT_MOST_EVERY
        {
            return trouble;
        }
        let store = self.store.clone();
        let trouble = match tokio::task::spawn_blocking(move || store.status()).await {
            Ok(Ok(status)) if status.writes_stopped.is_some() => Some("writes are stopped"),
            Ok(Ok(status)) => status.log_damage.map(|_| "the log is damaged"),
            _ => Some(UNREADABLE),
        };
        #[cfg(feature = "cluster")]
        let trouble = match &self.options.cluster {
            Some(cluster) if cluster.must_be_replaced() => Some(
                "this member has diverged from its cluster or forgotten what it acknowledged, \
                 and must be replaced",
            ),
            _ => trouble.or(self.trouble_of_cluster().await),
        };
        *last_look = Some((Instant::now(), trouble));
        trouble
    }

    #[cfg(feature = "cluster")]
    async fn trouble_of_cluster(&self) -> Option<&'static str> {
        // Short enough to answer a probe that waits for a second.
        const PATIENCE: Duration = Duration::from_millis(800);
        let cluster = self.options.cluster.clone()?;
        let is_available =
            tokio::task::spawn_blocking(move || cluster.is_available(PATIENCE)).await;
        (!is_available.unwrap_or(false)).then_some("this member is not in step with a majority")
    }
}
