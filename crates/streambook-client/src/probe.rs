//! Finds out whether one of several servers is there, from its `/readyz`.
//!
//! A request has no timeout, since a verification may take hours. While one waits, probes on another
//! connection tell a slow server from one that is paused or cut off.

use std::{sync::Arc, time::Duration};

use futures_lite::future::or;
use futures_util::{StreamExt, stream};
use http::Uri;
use http_body_util::{BodyExt, Limited};
use streambook::StoreId;
use streambook_operations::{
    operation::ItemStream,
    problem::{Code, Problem},
    wire,
};
use tokio::time::{Instant, sleep, timeout};

use crate::{request::Request, transport::Transport};

/// A member takes up to 800 ms to find that it has no majority, so this leaves room for a busy one.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// A server is probed whenever a request has heard nothing from it for this long.
const PROBE_INTERVAL: Duration = Duration::from_secs(2);
/// A server that refuses connections may be draining, and gets this long to finish a request.
const DRAIN_WAIT_MAX: Duration = Duration::from_mins(1);
const VERDICT_BYTES_MAX: usize = 1024;

/// What a probe found.
pub(crate) enum Probe {
    /// The server has a store. One that is not ready is stopping, or has no majority, for example.
    Serving { store_id: StoreId, is_ready: bool },
    /// Something answered that has no store, such as a member that has not joined yet.
    NoStore(Problem),
    /// The connection was refused, or was lost.
    Refused(Problem),
    /// Nothing came back in time.
    Silent(Problem),
}

impl Transport {
    pub(crate) async fn probe(&self) -> Probe {
        timeout(PROBE_TIMEOUT, self.ask_readiness()).await.unwrap_or_else(|_| {
            let seconds = PROBE_TIMEOUT.as_secs();
            Probe::Silent(unreachable(format!("{self} did not answer within {seconds} s")))
        })
    }

    /// Returns once the server will not finish the requests that it has.
    pub(crate) async fn until_gone(&self) -> Problem {
        let mut answered_at = Instant::now();
        loop {
            sleep(PROBE_INTERVAL).await;
            match self.probe().await {
                Probe::Silent(problem) => return problem,
                Probe::Refused(problem) if answered_at.elapsed() > DRAIN_WAIT_MAX => {
                    return problem;
                }
                Probe::Refused(_) => {}
                Probe::Serving { .. } | Probe::NoStore(_) => answered_at = Instant::now(),
            }
        }
    }

    /// Makes `items` fail if they pause while one of several servers is not ready. A follower of a
    /// member that is cut off from its cluster would otherwise just go quiet.
    pub(crate) fn while_ready<T: Send + 'static>(
        self: &Arc<Self>,
        items: ItemStream<T>,
    ) -> ItemStream<T> {
        if !self.is_one_of_several {
            return items;
        }
        let watched = stream::unfold((Arc::clone(self), items), |(transport, mut items)| async {
            let not_ready = async { Some(Err(transport.until_not_ready().await)) };
            let item = transport.in_runtime(or(items.next(), not_ready)).await?;
            Some((item, (transport, items)))
        });
        watched.boxed()
    }

    async fn until_not_ready(&self) -> Problem {
        loop {
            sleep(PROBE_INTERVAL).await;
            if let Probe::Serving { is_ready: false, .. } = self.probe().await {
                return unreachable(format!("{self} is not ready"));
            }
        }
    }

    async fn ask_readiness(&self) -> Probe {
        let mut request = Request::default();
        *request.uri_mut() = Uri::from_static("/readyz");
        let (head, body) = match self.request(request).await {
            Ok(response) => response.into_parts(),
            Err(failed) => return Probe::Refused(failed.problem),
        };
        // Reading the body also frees the connection for the request that follows.
        let verdict = Limited::new(body, VERDICT_BYTES_MAX).collect().await;
        let verdict = verdict.map(|it| it.to_bytes()).unwrap_or_default();
        let store_id = head.headers.get(wire::STORE).and_then(|it| it.to_str().ok()?.parse().ok());
        if let Some(store_id) = store_id {
            return Probe::Serving { store_id, is_ready: head.status.is_success() };
        }
        Probe::NoStore(unreachable(match str::from_utf8(&verdict) {
            Ok(text) if text.starts_with("not ready: ") => format!("{self} is {}", text.trim_end()),
            _ => format!("{self} answered /readyz with {}, and named no store", head.status),
        }))
    }
}

fn unreachable(detail: String) -> Problem {
    Problem::new(Code::Unreachable, detail)
}
