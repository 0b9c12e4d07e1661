//! Handing over the lead on request, without failing a write.

use std::sync::{Arc, atomic::Ordering::SeqCst};

use streambook::{Error, Result, internal::StoreInternals};
use tokio::time::{Instant, sleep, timeout};

use super::{
    probe::Probe,
    state::{NO_LEADER, Node, RETRY_INTERVAL},
};
use crate::{
    blocking::run_blocking,
    config::NodeId,
    error::closed,
    network::{CallError, Request, Response, Successor},
    types::RaftNodeId,
};

pub(super) const HANDING_OVER: &str = "the leader is handing over";

impl Node {
    /// Asks whichever member leads to hand over, until the one that answers is a wanted successor.
    /// The request names its goal, so it is safe to repeat whatever became of it.
    pub(crate) async fn request_hand_over(&self, to: Option<NodeId>) -> Result<()> {
        let deadline = Instant::now() + self.config.timeout;
        let mut successor = to.map(Successor::Member);
        loop {
            if let Some(failure) = self.failure() {
                return Err(failure);
            }
            successor = successor.or(self.leader().map(|it| Successor::AnyBut(it.node)));
            // The leader may have to probe the members, and to finish its writes first.
            let call_deadline = Instant::now() + 3 * self.config.timeout;
            let outcome = match successor {
                Some(it) => self.call_leader(Request::HandOver(it), call_deadline).await,
                None => Err(CallError::not_run(NO_LEADER)),
            };
            match outcome {
                Ok(Response::HandedOver(outcome)) => return outcome.map_err(Error::invalid),
                Ok(_) => return Err(CallError::unexpected_response().into()),
                Err(error) if Instant::now() >= deadline => {
                    return Err(Error::Unavailable(format!("no successor took over: {error}")));
                }
                Err(_) => sleep(RETRY_INTERVAL).await,
            }
        }
    }

    /// The leader's side of a request. Only the successor reports success, once it can decide writes.
    pub(super) async fn handle_hand_over(&self, wanted: Successor) -> Result<Response, CallError> {
        let refuse = |reason| Ok(Response::HandedOver(Err(reason)));
        let members = self.members();
        if members.len() == 1 {
            return refuse("the cluster has only one member, so no other can lead".to_owned());
        }
        if wanted.includes(self.raft_id.node) {
            return match self.wait_for_leadership(Instant::now() + self.config.timeout).await {
                Ok(true) => Ok(Response::HandedOver(Ok(()))),
                Ok(false) => Err(CallError::not_run("the leader has changed")),
                Err(error) => Err(CallError::not_run(error)),
            };
        }
        if let Successor::Member(node) = wanted
            && !members.contains_key(&node)
        {
            return refuse(format!("the cluster has no member {node}"));
        }

        let mut candidates = Vec::new();
        let mut obstacles = Vec::new();
        for probe in self.probe_members().await.iter().filter(|it| wanted.includes(it.node)) {
            match self.check_candidate(probe) {
                Ok(candidate) => candidates.push(candidate),
                Err(obstacle) => obstacles.push(obstacle),
            }
        }
        if candidates.is_empty() {
            return refuse(format!("the lead cannot be handed over: {}", obstacles.join("; ")));
        }
        // Writes would wait for as long as the successor takes to catch up.
        let caught_up = self.caught_up();
        let successor = self
            .choose_successor(candidates.into_iter().filter(|it| caught_up.contains(it)))
            .ok_or_else(|| CallError::not_run("it has not caught up"))?;

        // The task outlives a caller that gives up, so that writes are always let through again.
        let node = self.this.upgrade().ok_or_else(|| CallError::not_run(closed()))?;
        let _ = tokio::spawn(node.transfer_between_writes(successor)).await;
        Err(CallError::not_run(format!("member {} has not won an election", successor.node)))
    }

    /// Returns the voter that answered a probe, or why it cannot lead.
    fn check_candidate(&self, probe: &Probe) -> Result<RaftNodeId, String> {
        let node = probe.node;
        let membership = self.membership();
        let voter = membership.voter_ids().find(|it| it.node == node);
        match (voter, &probe.outcome) {
            (Some(_), Err(cause)) => Err(format!("member {node} is out of reach ({cause})")),
            _ if self.has_wrong_clock(node) => Err(format!("member {node} has a wrong clock")),
            (Some(voter), Ok(reply)) if reply.raft_id == voter => Ok(voter),
            _ => Err(format!("member {node} is still joining")),
        }
    }

    /// Transfers the leadership at a moment when no write is in flight. Later writes wait in their
    /// own members' queues, and then go to the successor.
    async fn transfer_between_writes(self: Arc<Self>, successor: RaftNodeId) {
        // A bucket that is away must not keep the lead here.
        let _no_appends = timeout(self.config.timeout / 2, self.store.pause_storage_writes()).await;
        // Forwarded writes end first, because their senders stop waiting when the leader changes.
        let _no_forwarded_writes = self.forwarded_writes.write().await;
        tracing::info!(successor = %successor.node, "handing over the lead");
        let node = Arc::clone(&self);
        let held_back = run_blocking(move || {
            node.replica.between_groups(|| node.is_handing_over.store(true, SeqCst));
            Ok(())
        });
        if held_back.await.is_ok() {
            self.transfer_leadership_to(successor).await;
        }
        self.is_handing_over.store(false, SeqCst);
    }
}
