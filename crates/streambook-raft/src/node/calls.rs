//! Sending a request to the leader or to a given member, either of which may be this one.

use std::{sync::Arc, time::Duration};

use openraft::async_runtime::WatchReceiver;
use tokio::time::{Instant, sleep, timeout_at};

use super::state::{NO_LEADER, NO_MAJORITY, Node};
use crate::{
    config::NodeId,
    network::{CallError, Request, Response},
    types::{NodeInfo, RaftNodeId},
};

/// A call waits this long after the leader has changed, since a response may still be on its way.
const LEADER_CHANGE_GRACE: Duration = Duration::from_millis(200);

impl Node {
    /// Sends a request to the leader. It gives up when the leader changes, because a leader that is
    /// paused or cut off would never respond.
    pub(super) async fn call_leader(
        &self,
        request: Request,
        deadline: Instant,
    ) -> Result<Response, CallError> {
        let mut metrics = self.server_metrics.clone();
        let (vote, leader, membership) = {
            let now = metrics.borrow_watched();
            (now.vote, now.current_leader, Arc::clone(&now.membership_config))
        };
        let no_leader = || CallError::not_run(NO_LEADER);
        let leader = leader.ok_or_else(no_leader)?;
        let info = membership.get_node(&leader).ok_or_else(no_leader)?;
        let leader_changed = async {
            loop {
                let has_changed = metrics.borrow_watched().vote != vote;
                if has_changed || metrics.changed().await.is_err() {
                    break;
                }
            }
            sleep(LEADER_CHANGE_GRACE).await;
        };
        tokio::select! {
            outcome = self.call_member(leader.node, info, request, deadline) => {
                outcome.map(|(response, _)| response)
            }
            () = leader_changed => Err(CallError::outcome_unknown("the leader changed")),
        }
    }

    /// Sends a request to a member. Returns the response and the incarnation that sent it.
    pub(super) async fn call_member(
        &self,
        node: NodeId,
        info: &NodeInfo,
        request: Request,
        deadline: Instant,
    ) -> Result<(Response, RaftNodeId), CallError> {
        if node != self.raft_id.node {
            return self.client.call(self.network.target(node, info), request, deadline).await;
        }
        // This member has just become the leader. The thread that forwards writes is the one that
        // would have to decide them, so it would wait for itself.
        if matches!(request, Request::Forward(_)) {
            return Err(CallError::not_run("the leader has changed"));
        }
        // The future is boxed because a handler may itself call members.
        let handled = timeout_at(deadline, Box::pin(self.handle(self.raft_id, request))).await;
        let response = handled.map_err(|_| CallError::outcome_unknown(NO_MAJORITY))?;
        Ok((response.into_result()?, self.raft_id))
    }
}
