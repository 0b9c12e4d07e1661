//! `/healthz` and `/readyz`. Anyone may ask, so neither tells more than its verdict.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{Router, extract::State, http::StatusCode, routing::get};
use streambook::{Store, internal::StoreInternals};
use tokio::sync::Mutex;

use crate::{Options, access::Gate, dedicated::DedicatedThread};

/// On a member, a check asks the other members, which a stranger must not be able to do at will.
const CHECK_AT_MOST_EVERY: Duration = Duration::from_millis(250);
const UNREADABLE: &str = "the store is closed or unreadable";

/// Why the server is not ready, if it is not.
type Trouble = Option<&'static str>;

struct Readiness {
    store: Store,
    gate: Gate,
    options: Options,
    thread: DedicatedThread,
    last_check: Arc<Mutex<Option<(Instant, Trouble)>>>,
}

pub(crate) fn routes(store: Store, gate: Gate, options: &Options) -> Router {
    let thread = DedicatedThread::start("streambook-readiness");
    let readiness =
        Readiness { store, gate, options: options.clone(), thread, last_check: Arc::default() };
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
        readiness.recent_trouble().await
    };
    match trouble {
        None => (StatusCode::OK, "ready\n".to_owned()),
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {why}\n")),
    }
}

impl Readiness {
    async fn recent_trouble(self: &Arc<Self>) -> Trouble {
        let mut last_check = Arc::clone(&self.last_check).lock_owned().await;
        if let Some((at, trouble)) = *last_check
            && at.elapsed() < CHECK_AT_MOST_EVERY
        {
            return trouble;
        }
        // The check holds the lock, so that hanging up and asking again starts no second one.
        let readiness = Arc::clone(self);
        let check = self.thread.run(move || {
            let trouble = readiness.trouble();
            *last_check = Some((Instant::now(), trouble));
            trouble
        });
        check.await.unwrap_or(Some(UNREADABLE))
    }

    fn trouble(&self) -> Trouble {
        #[cfg(feature = "cluster")]
        if let Some(cluster) = &self.options.cluster {
            // Short enough to answer a probe that waits for a second.
            const TIMEOUT: Duration = Duration::from_millis(800);
            if cluster.must_be_replaced() {
                return Some(
                    "this member has diverged from its cluster or forgotten what it acknowledged, \
                     and must be replaced",
                );
            }
            return self.trouble_of_store().or_else(|| {
                let is_available = cluster.is_available(TIMEOUT);
                (!is_available).then_some("this member is not in step with a majority")
            });
        }
        self.trouble_of_store()
    }

    fn trouble_of_store(&self) -> Trouble {
        match self.store.faults() {
            Ok(faults) if faults.data_stopped.is_some() => Some("the partition logs are stopped"),
            Ok(faults) if faults.writes_stopped.is_some() => Some("writes are stopped"),
            Ok(faults) => faults.log_damage.map(|_| "the log is damaged"),
            Err(_) => Some(UNREADABLE),
        }
    }
}
