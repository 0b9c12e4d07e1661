//! What the store asks of its cluster.

use openraft::{
    Instant as _, ReadPolicy, async_runtime::WatchReceiver, errors::ClientWriteError,
    impls::ProgressResponder,
};
use streambook::{Error, LogIndex, Result, data, internal::replication::Replicator};
use tokio::time::{Instant, sleep, timeout_at};

use super::{FORMING, NO_LEADER, NO_MAJORITY, Node, RETRY_INTERVAL, WRONG_CLOCK, closed};
use crate::{
    network::{Answer, Call, Fault},
    types::{Blob, Reign},
};

impl Replicator for Node {
    fn await_leader(&self, deadline: std::time::Instant) -> Result<bool> {
        match self.known_role() {
            Some(leads) => Ok(leads),
            None => self.block_on(|node| async move { node.find_role(deadline.into()).await }),
        }
    }

    fn commit(&self, run: Vec<u8>, deadline: std::time::Instant) -> Result<()> {
        // The clock may have jumped since the group was begun.
        if self.has_wrong_clock(self.seat.node) {
            return Err(Error::Unavailable(WRONG_CLOCK.to_owned()));
        }
        // Taken, so that nothing more is decided until the fate of this run is known.
        let reign = self.settled.lock().take().ok_or_else(deposed)?;
        self.block_on(|node| async move { node.propose(run.into(), reign, deadline.into()).await })
            .map_err(unknown_if_cut_off)?;
        *self.settled.lock() = Some(reign);
        Ok(())
    }

    fn forward(&self, requests: Vec<u8>, deadline: std::time::Instant) -> Result<Vec<u8>> {
        let forwarded = self.block_on(|node| async move {
            match node.call_leader(Call::Forward(requests.into()), deadline.into()).await? {
                Answer::Outcomes(outcomes) => Ok(outcomes.0.into()),
                _ => Err(Fault::misfit().into()),
            }
        });
        forwarded.map_err(unknown_if_cut_off)
    }

    fn confirmed_head(&self, deadline: std::time::Instant) -> Result<LogIndex> {
        self.await_confirmation(deadline)
    }

    fn confirmed_head_async(&self, deadline: std::time::Instant) -> data::Call<LogIndex> {
        data::Call::new(self.confirmation(deadline.into()))
    }

    fn is_leader(&self) -> bool {
        self.leads() && self.fault().is_none() && !self.has_wrong_clock(self.seat.node)
    }
}

impl Node {
    /// Whether this member decides writes, if that can be told without asking anyone.
    fn known_role(&self) -> Option<bool> {
        if self.leader().0? != self.seat {
            return Some(false);
        }
        let leader = self.raft.as_leader().ok()?;
        // One that was paused or cut off may have been replaced, and should rather forward.
        let is_heard = leader.last_quorum_acked()?.elapsed() < self.config.election_timeout;
        let is_settled = *self.settled.lock() == Some(leader.to_committed_leader_id());
        (is_heard && is_settled && !self.has_wrong_clock(self.seat.node)).then_some(true)
    }

    async fn find_role(&self, deadline: Instant) -> Result<bool> {
        let mut cause = NO_LEADER;
        let search = async {
            loop {
                self.fault().map_or(Ok(()), Err)?;
                match self.leader().0 {
                    None => cause = NO_LEADER,
                    Some(leader) if leader != self.seat => return Ok(false),
                    Some(_) if self.is_forming() => cause = FORMING,
                    Some(own) if self.has_wrong_clock(own.node) => cause = WRONG_CLOCK,
                    Some(_) => {
                        cause = NO_MAJORITY;
                        if self.settle().await {
                            return Ok(true);
                        }
                    }
                }
                sleep(RETRY_INTERVAL).await;
            }
        };
        let found = timeout_at(deadline, search).await;
        found.unwrap_or_else(|_| Err(Error::Unavailable(cause.to_owned())))
    }

    /// A founder is at first the only voter. Whatever it acknowledged then would be on one disk.
    pub(crate) fn is_forming(&self) -> bool {
        let server = self.server.borrow_watched();
        let members = server.committed_membership_config.membership();
        let mut learners = members.non_write_voter_ids().filter_map(|seat| members.get_node(&seat));
        members.voter_ids().count() == 1 && learners.any(|post| post.is_founding)
    }

    /// Once an entry of its own is applied, a leader knows the fate of every entry before it.
    async fn settle(&self) -> bool {
        let reign = self.raft.as_leader().map(|it| it.to_committed_leader_id()).ok();
        if reign.is_some() && reign == *self.settled.lock() {
            return self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.is_ok();
        }
        let reign = self.raft.write_blank().await.ok().map(|it| it.log_id.leader_id);
        *self.settled.lock() = reign;
        reign.is_some()
    }

    async fn propose(&self, run: Blob, reign: Reign, deadline: Instant) -> Result<()> {
        let unknown = |cause: &str| Error::OutcomeUnknown(cause.to_owned());
        loop {
            let (responder, outcome) = ProgressResponder::complete_only();
            let write = self.raft.write(run.clone()).with_leader(reign).responder(responder);
            let outcome = timeout_at(deadline, async { write.await.ok().zip(outcome.await.ok()) });
            match outcome.await.map_err(|_| unknown(NO_MAJORITY))?.map(|((), outcome)| outcome) {
                Some(Ok(applied)) => return applied.data.then_some(()).ok_or_else(deposed),
                // Turned down before it was appended, perhaps only for a late heartbeat.
                Some(Err(ClientWriteError::ForwardToLeader(_))) => sleep(RETRY_INTERVAL).await,
                Some(Err(_)) => return Err(unknown("the leader changed")),
                None => return Err(unknown("this member's Raft has stopped")),
            }
            if !self.raft.as_leader().is_ok_and(|it| it.to_committed_leader_id() == reign) {
                return Err(deposed());
            }
            if Instant::now() + RETRY_INTERVAL >= deadline {
                return Err(Error::Unavailable(NO_MAJORITY.to_owned()));
            }
        }
    }
}

fn deposed() -> Error {
    Error::Unavailable("the leader has changed".to_owned())
}

/// A task that was dropped as the member closed may have sent its write.
fn unknown_if_cut_off(error: Error) -> Error {
    if error == closed() {
        Error::OutcomeUnknown("this member has closed".to_owned())
    } else {
        error
    }
}
