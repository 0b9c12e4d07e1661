//! `/metrics`, in the OpenMetrics text form.

mod commits;
mod readings;
mod traffic;

use std::sync::Arc;

use axum::{Extension, Router, extract::State, http::header, response::IntoResponse, routing::get};
use prometheus_client::{encoding::text, registry::Registry};
use streambook::{Error, Reads, Store};
use tokio::sync::Semaphore;

use self::readings::Readings;
pub(crate) use self::traffic::{Traffic, measure};
use crate::{Caller, Code, Problem, Scope};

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
    turns: Arc<Semaphore>,
}

#[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
pub(crate) fn routes(store: &Store, traffic: Traffic, options: &crate::Options) -> Router {
    let sources = Sources {
        // A member that has lost its cluster must still be able to tell of that.
        store: store.reading(Reads::Diagnostic),
        traffic,
        #[cfg(feature = "cluster")]
        cluster: options.cluster.clone(),
        turns: Arc::new(Semaphore::new(SCRAPES_MAX)),
    };
    Router::new().route("/metrics", get(scrape)).with_state(sources)
}

async fn scrape(
    State(sources): State<Sources>,
    Extension(caller): Extension<Caller>,
) -> Result<impl IntoResponse, Problem> {
    let turn = Arc::clone(&sources.turns).acquire_owned().await;
    let read = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        sources.read(&caller.scope).map_err(|error| Problem::from(error).shown_to(&caller))
    });
    let text = read.await.map_err(|_| Problem::new(Code::Internal, "the scrape failed"))??;
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], text))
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
