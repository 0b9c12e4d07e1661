//! `/metrics`, in the OpenMetrics text form.

mod commits;
mod readings;
mod traffic;

use std::sync::Arc;

use axum::{Extension, Router, extract::State, http::header, response::IntoResponse, routing::get};
use prometheus_client::{encoding::text, registry::Registry};
use streambook::{Error, Store, internal::StoreInternals};
use tokio::time::Instant;

use self::readings::Readings;
pub(crate) use self::traffic::{Traffic, measure};
use crate::{
    Caller, Code, Problem, Scope,
    api::{MemoryBudget, memory, pool::Pool},
};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// Each reads every consumer and diagnostic in its scope. Further ones wait their turn.
const SCRAPES_MAX: usize = 4;

type Labels = Vec<(&'static str, String)>;

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.map(|(name, value)| (name, value.to_owned())).into()
}

#[derive(Clone)]
struct Sources {
    store: Store,
    traffic: Traffic,
    #[cfg(feature = "cluster")]
    cluster: Option<streambook_raft::Cluster>,
    turns: Arc<Pool>,
    memory: MemoryBudget,
}

pub(crate) fn routes(store: &Store, traffic: Traffic, options: &crate::Options) -> Router {
    let sources = Sources {
        // A member that has lost its cluster must still be able to tell of that.
        store: store.for_diagnostics(),
        traffic,
        #[cfg(feature = "cluster")]
        cluster: options.cluster.clone(),
        turns: Arc::new(Pool::new("scrapes", SCRAPES_MAX)),
        memory: options.limits.memory.clone(),
    };
    Router::new().route("/metrics", get(scrape)).with_state(sources)
}

async fn scrape(
    State(sources): State<Sources>,
    Extension(caller): Extension<Caller>,
) -> Result<impl IntoResponse, Problem> {
    let turn = sources.turns.take(&caller.scope, 1).await;
    let account = sources.memory.for_read(&caller.scope);
    let read = tokio::task::spawn_blocking(move || {
        let text = sources.read(&caller.scope).map_err(|it| Problem::from(it).shown_to(&caller))?;
        Ok::<_, Problem>((text, turn))
    });
    let (text, _turn) =
        read.await.map_err(|_| Problem::new(Code::Internal, "the scrape failed"))??;
    account.add_by(text.len(), Instant::now() + memory::WAIT_MAX).await?;
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], account.hold_until_sent(text)))
}

impl Sources {
    fn read(&self, scope: &Scope) -> streambook::Result<String> {
        let (mut registry, mut text) = (Registry::with_prefix("streambook"), String::new());
        match scope {
            Scope::Tenant(tenant) => Readings::of_tenant(&self.store, tenant)?,
            Scope::Operator => {
                self.traffic.register(&mut registry);
                commits::register(&self.store, &mut registry);
                #[cfg(feature = "cluster")]
                self.cluster.iter().for_each(|it| Readings::of_cluster(it).register(&mut registry));
                Readings::of_store(&self.store)?
            }
        }
        .register(&mut registry);
        text::encode(&mut text, &registry).map_err(|cause| Error::io("encode metrics", cause))?;
        Ok(text)
    }
}
