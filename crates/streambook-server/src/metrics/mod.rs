//! `/metrics`, in the OpenMetrics text form.

mod commits;
mod feeds;
mod gauges;
mod readings;
pub(crate) mod traffic;
mod unhealthy;

use std::sync::Arc;

use axum::{Extension, Router, extract::State, http::header, response::IntoResponse, routing::get};
use prometheus_client::{encoding::text, registry::Registry};
use streambook::{Error, Store, internal::StoreInternals};
use streambook_operations::{
    caller::{Caller, CallerInternals, Scope},
    memory::{self, Account, MemoryBudget},
    pool::Pool,
    problem::{Code, Problem},
};
use tokio::time::Instant;

use self::{readings::Readings, traffic::Traffic};
use crate::options::Options;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// Each scrape reads every feed, consumer and diagnostic in its scope, so only this many run at once.
const SCRAPES_MAX: usize = 4;

#[derive(Clone)]
struct Sources {
    store: Store,
    traffic: Traffic,
    #[cfg(feature = "cluster")]
    cluster: Option<streambook_raft::Cluster>,
    scrapes: Arc<Pool>,
    memory: MemoryBudget,
}

pub(crate) fn routes(store: &Store, traffic: Traffic, options: &Options) -> Router {
    let sources = Sources {
        // A member that has lost its cluster must still be able to report that.
        store: store.for_diagnostics(),
        traffic,
        #[cfg(feature = "cluster")]
        cluster: options.cluster.clone(),
        scrapes: Arc::new(Pool::new("scrapes", SCRAPES_MAX)),
        memory: options.limits.memory.clone(),
    };
    Router::new().route("/metrics", get(scrape)).with_state(sources)
}

async fn scrape(
    State(sources): State<Sources>,
    Extension(caller): Extension<Caller>,
) -> Result<impl IntoResponse, Problem> {
    let permit = sources.scrapes.acquire(&caller.scope, 1).await;
    let account = Account::for_read(&sources.memory, &caller.scope);
    let read = tokio::task::spawn_blocking(move || {
        let text = sources.read(&caller.scope).map_err(|error| caller.redact(error.into()))?;
        Ok::<_, Problem>((text, permit))
    });
    // The permit bounds the text until the account does.
    let (text, _permit) =
        read.await.map_err(|_| Problem::new(Code::Internal, "the scrape failed"))??;
    account.add_until(text.len(), Instant::now() + memory::WAIT_MAX).await?;
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], account.hold_until_sent(text)))
}

impl Sources {
    fn read(&self, scope: &Scope) -> streambook::Result<String> {
        let mut registry = Registry::with_prefix("streambook");
        if let Scope::Tenant(tenant) = scope {
            Readings::of_tenant(&self.store, tenant)?.register(&mut registry);
        } else if *scope == Scope::Operator {
            self.traffic.register(&mut registry);
            commits::register(&self.store, &mut registry);
            #[cfg(feature = "cluster")]
            if let Some(cluster) = &self.cluster {
                Readings::of_cluster(cluster).register(&mut registry);
            }
            Readings::of_store(&self.store)?.register(&mut registry);
        }
        let mut text = String::new();
        text::encode(&mut text, &registry)
            .map_err(|cause| Error::io_from("encode metrics", cause))?;
        Ok(text)
    }
}
