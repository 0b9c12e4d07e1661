//! `/healthz` and `/readyz`. They need no token, so they reveal only a verdict and the
//! store's id, by which a client checks that its addresses belong together.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{Router, extract::State, http::StatusCode, response::IntoResponse, routing::get};
use streambook::{Store, internal::StoreInternals};
use streambook_operations::wire;
use tokio::sync::Mutex;

use crate::{access::middleware::Authenticator, dedicated::DedicatedThread, options::Options};

/// On a member, a check contacts the other members, so a stranger must not cause one at will.
const CHECK_INTERVAL_MIN: Duration = Duration::from_millis(250);
const UNREADABLE: &str = "the store is closed or unreadable";

/// The error says why the server is not ready.
type Readiness = Result<(), &'static str>;

struct ReadinessProbe {
    store: Store,
    authenticator: Authenticator,
    options: Options,
    thread: DedicatedThread,
    last_check: Arc<Mutex<Option<(Instant, Readiness)>>>,
}

pub(crate) fn routes(store: Store, authenticator: Authenticator, options: &Options) -> Router {
    let probe = ReadinessProbe {
        store,
        authenticator,
        options: options.clone(),
        thread: DedicatedThread::start("streambook-readiness"),
        last_check: Arc::default(),
    };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .with_state(Arc::new(probe))
}

async fn ready(State(probe): State<Arc<ReadinessProbe>>) -> impl IntoResponse {
    let readiness = if probe.options.shutdown.is_cancelled() {
        Err("the server is stopping")
    } else if !probe.authenticator.is_working().await {
        Err("the token file cannot be read")
    } else {
        probe.check_or_reuse().await
    };
    let store = [(wire::STORE, probe.store.id().to_string())];
    match readiness {
        Ok(()) => (StatusCode::OK, store, "ready\n".to_owned()),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, store, format!("not ready: {why}\n")),
    }
}

impl ReadinessProbe {
    async fn check_or_reuse(self: &Arc<Self>) -> Readiness {
        let mut last_check = Arc::clone(&self.last_check).lock_owned().await;
        if let Some((checked_at, readiness)) = *last_check
            && checked_at.elapsed() < CHECK_INTERVAL_MIN
        {
            return readiness;
        }
        // The check holds the lock, so a client that hangs up and asks again starts no second one.
        let probe = Arc::clone(self);
        let check = self.thread.run(move || {
            let readiness = probe.check();
            *last_check = Some((Instant::now(), readiness));
            readiness
        });
        check.await.unwrap_or(Err(UNREADABLE))
    }

    fn check(&self) -> Readiness {
        #[cfg(feature = "cluster")]
        if let Some(cluster) = &self.options.cluster {
            return self.check_member(cluster);
        }
        self.check_store()
    }

    #[cfg(feature = "cluster")]
    fn check_member(&self, cluster: &streambook_raft::Cluster) -> Readiness {
        // This is short enough to answer a probe that waits for one second.
        const TIMEOUT: Duration = Duration::from_millis(800);
        if cluster.must_be_replaced() {
            return Err(
                "this member has diverged from its cluster or forgotten what it acknowledged, and \
                 must be replaced",
            );
        }
        self.check_store()?;
        if !cluster.is_available(TIMEOUT) {
            return Err("this member is not in step with a majority");
        }
        Ok(())
    }

    fn check_store(&self) -> Readiness {
        match self.store.faults() {
            Ok(faults) if faults.data_stopped.is_some() => Err("the partition logs are stopped"),
            Ok(faults) if faults.writes_stopped.is_some() => Err("writes are stopped"),
            Ok(faults) if faults.log_damage.is_some() => Err("the log is damaged"),
            Ok(_) => Ok(()),
            Err(_) => Err(UNREADABLE),
        }
    }
}
