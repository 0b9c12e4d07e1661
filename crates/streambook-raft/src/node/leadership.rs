//! Becoming ready to decide writes as the leader, and giving up the leadership.

use openraft::{Instant as _, ReadPolicy, async_runtime::WatchReceiver};
use streambook::{Error, Result};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::state::{FORMING, NO_LEADER, NO_MAJORITY, Node, RETRY_INTERVAL, WRONG_CLOCK};
use crate::types::RaftNodeId;

impl Node {
    /// Returns whether this member decides writes, or `None` if that takes waiting or asking peers.
    pub(super) fn known_leadership(&self) -> Option<bool> {
        if self.leader()? != self.raft_id {
            return Some(false);
        }
        let leader = self.raft.as_leader().ok()?;
        // A leader that was paused or cut off may have been replaced, and should then forward.
        let has_quorum = leader.last_quorum_acked()?.elapsed() < self.config.election_timeout;
        let is_established =
            *self.established_leader.lock() == Some(leader.to_committed_leader_id());
        if has_quorum && is_established && !self.has_wrong_clock(self.raft_id.node) {
            Some(true)
        } else {
            None
        }
    }

    /// Waits until another member leads, and returns false, or until this member leads and is ready
    /// to decide writes, and returns true.
    pub(super) async fn wait_for_leadership(&self, deadline: Instant) -> Result<bool> {
        let mut obstacle = NO_LEADER;
        let waiting = async {
            loop {
                if let Some(failure) = self.failure() {
                    return Err(failure);
                }
                match self.leader() {
                    None => obstacle = NO_LEADER,
                    Some(leader) if leader != self.raft_id => return Ok(false),
                    Some(_) if self.is_forming() => obstacle = FORMING,
                    Some(own) if self.has_wrong_clock(own.node) => obstacle = WRONG_CLOCK,
                    Some(_) => {
                        obstacle = NO_MAJORITY;
                        if self.establish_leadership().await {
                            return Ok(true);
                        }
                    }
                }
                sleep(RETRY_INTERVAL).await;
            }
        };
        let outcome = timeout_at(deadline, waiting).await;
        outcome.unwrap_or_else(|_| Err(Error::Unavailable(obstacle.to_owned())))
    }

    /// Has a majority confirm this member as the leader, and returns whether it did.
    ///
    /// A leader that is not yet established commits a blank entry. Once an entry of its own is
    /// applied, it knows the outcome of every entry before that one.
    async fn establish_leadership(&self) -> bool {
        let current = self.raft.as_leader().map(|it| it.to_committed_leader_id()).ok();
        if current.is_some() && current == *self.established_leader.lock() {
            return self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.is_ok();
        }
        let established = self.raft.write_blank().await.ok().map(|it| it.log_id.leader_id);
        *self.established_leader.lock() = established;
        established.is_some()
    }

    /// Makes another voter the leader if this member leads, so that writes need not wait for an
    /// election timeout.
    pub(super) async fn transfer_leadership(&self) {
        let membership = self.membership();
        let others = membership.voter_ids().filter(|&voter| voter != self.raft_id);
        if let Some(successor) = self.choose_successor(others) {
            self.transfer_leadership_to(successor).await;
        }
    }

    /// Returns once `successor` leads, or after an election timeout.
    pub(super) async fn transfer_leadership_to(&self, successor: RaftNodeId) {
        let mut metrics = self.server_metrics.clone();
        if !self.is_raft_leader() || self.raft.trigger().transfer_leader(successor).await.is_err() {
            return;
        }
        let transferred = async {
            while self.leader() != Some(successor) {
                if metrics.changed().await.is_err() {
                    break;
                }
            }
        };
        let _ = timeout(self.config.election_timeout, transferred).await;
    }

    /// Prefers a voter that has responded lately, then one whose clock is right, and then the one
    /// with the most entries.
    pub(super) fn choose_successor(
        &self,
        voters: impl Iterator<Item = RaftNodeId>,
    ) -> Option<RaftNodeId> {
        let progress = self.raft.metrics().borrow_watched().replication.clone().unwrap_or_default();
        voters.max_by_key(|voter| {
            let is_responsive =
                self.client.clocks.was_read_within(voter.node, self.config.election_timeout);
            (is_responsive, !self.has_wrong_clock(voter.node), progress.get(voter))
        })
    }

    /// Stops Raft, after transferring the leadership if this member has it.
    pub(crate) async fn shut_down_raft(&self) {
        self.transfer_leadership().await;
        let _ = self.raft.shutdown().await;
    }
}
