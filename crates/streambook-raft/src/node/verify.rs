//! Collecting each member's verification of its own store.

use std::{collections::BTreeMap, time::Duration};

use futures_util::future::join_all;
use streambook::{Position, Reads, Result, limits::WAIT_MAX};
use tokio::time::{Instant, sleep};

use super::state::Node;
use crate::{
    blocking::run_blocking,
    config::NodeId,
    network::{CallError, Request, Response},
    types::NodeInfo,
    verify::{MemberReport, verify_store},
};

/// A verification may take hours, so it has no timeout. Instead its member is probed this often.
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
const FAILED_PROBES_IN_A_ROW_MAX: usize = 3;

impl Node {
    /// Has all members verify their stores at `head`, at the same time.
    pub(crate) async fn verify_members(
        &self,
        head: Position,
        anchors: &[Position],
    ) -> BTreeMap<NodeId, MemberReport> {
        let reports = self.members().into_iter().map(|(node, info)| async move {
            let report = self.verify_member(node, &info, head, anchors).await;
            (node, report.unwrap_or_else(|error| MemberReport::failed(node, "unreachable", error)))
        });
        join_all(reports).await.into_iter().collect()
    }

    async fn verify_member(
        &self,
        node: NodeId,
        info: &NodeInfo,
        head: Position,
        anchors: &[Position],
    ) -> Result<MemberReport, CallError> {
        let request = Request::Verify(head, anchors.to_vec());
        let verifying = self.call_member(node, info, request, Instant::now() + WAIT_MAX);
        let gone = async {
            let mut failed_probes = 0;
            while failed_probes < FAILED_PROBES_IN_A_ROW_MAX {
                sleep(PROBE_INTERVAL).await;
                match self.probe(node, info).await {
                    Ok(_) => failed_probes = 0,
                    Err(_) => failed_probes += 1,
                }
            }
        };
        tokio::select! {
            outcome = verifying => match outcome? {
                (Response::Verified(report), _) => Ok(report),
                _ => Err(CallError::unexpected_response()),
            },
            () = gone => Err(CallError::outcome_unknown(format!("member {node} stopped answering"))),
        }
    }

    /// Waits until this member has applied `at`, and verifies its store.
    pub(super) async fn verify_own_store(
        &self,
        at: Position,
        anchors: Vec<Position>,
    ) -> Result<MemberReport> {
        let node = self.raft_id.node;
        let store = self.store.reading(Reads::Local);
        let timeout = self.config.timeout;
        run_blocking(move || match store.wait_for(at.index, timeout) {
            Ok(()) => Ok(verify_store(node, &store, at, anchors)),
            Err(error) => Ok(MemberReport::failed(node, "lagging", error)),
        })
        .await
    }
}
