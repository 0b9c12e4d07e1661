//! Raft's read index: the head of the log as a majority confirms it, which a linearizable read
//! must wait for. Reads that wait together share one round of confirmation.

use std::{collections::BTreeSet, iter, mem, pin::pin, sync::Arc};

use futures_channel::oneshot;
use openraft::{ReadPolicy, ServerState};
use streambook::{Error, LogIndex, Result};
use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{Instant, MissedTickBehavior, interval, sleep, timeout},
};

use super::state::{NO_MAJORITY, Node, PendingRead, RETRY_INTERVAL};
use crate::{
    error::closed,
    network::{Request, Response},
    types::{RaftNodeId, Vote, is_quorum},
};

impl Node {
    /// Asks for the outcome of a later round. The returned future needs no runtime, and the round
    /// takes place even if it is dropped.
    pub(super) fn read_index(
        &self,
        deadline: Instant,
    ) -> impl Future<Output = Result<LogIndex>> + use<> {
        // Tokio's own channel could stall a caller that blocks on it inside a Tokio task.
        let (reply, replied) = oneshot::channel();
        let _ = self.pending_reads.send(PendingRead { deadline, reply });
        async { replied.await.map_err(|_| closed())? }
    }

    /// The task that serves the pending reads, one round at a time. It also fails those that are
    /// overdue, so that a read needs no timer of its own.
    pub(super) async fn confirm_reads(self: Arc<Self>, mut queue: UnboundedReceiver<PendingRead>) {
        let mut expiry = interval(RETRY_INTERVAL);
        expiry.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut next_reads = Vec::new();
        loop {
            if next_reads.is_empty() && queue.recv_many(&mut next_reads, usize::MAX).await == 0 {
                return;
            }
            next_reads.extend(iter::from_fn(|| queue.try_recv().ok()));
            // A read that arrives after this point has to wait for the next round.
            let mut reads = mem::take(&mut next_reads);
            let mut round = pin!(self.confirm_head_with_leader());
            let outcome = loop {
                tokio::select! {
                    outcome = &mut round => break outcome,
                    _ = expiry.tick() => {
                        next_reads.extend(iter::from_fn(|| queue.try_recv().ok()));
                        fail_overdue(&mut reads);
                        fail_overdue(&mut next_reads);
                    }
                }
            };

            // After a failed round, the reads that have time for another one stay.
            let is_final = outcome.is_ok() || self.failure().is_some();
            let retry_cutoff = Instant::now() + 2 * RETRY_INTERVAL;
            for read in reads.extract_if(.., |read| is_final || read.deadline <= retry_cutoff) {
                let _ = read.reply.send(outcome.clone());
            }
            if !reads.is_empty() {
                next_reads.append(&mut reads);
                sleep(RETRY_INTERVAL).await;
            }
        }
    }

    async fn confirm_head_with_leader(&self) -> Result<LogIndex> {
        let deadline = Instant::now() + self.config.timeout.min(2 * self.config.election_timeout);
        let own_head = self.replica.head();
        let request = Request::ConfirmHead(own_head, self.log.vote());
        let cause = match self.call_leader(request, deadline).await {
            Ok(Response::ConfirmedHead(head)) => return Ok(head),
            Ok(Response::Diverged) => self.halt_as_diverged(own_head).await.cause,
            Ok(_) => NO_MAJORITY.to_owned(),
            Err(error) => error.cause,
        };
        Err(Error::Unavailable(cause))
    }

    /// The leader's side of a round. Returns whether a majority confirms that this member's source log
    /// has all that was committed before the caller's reads began.
    pub(super) async fn confirm_own_head(&self, caller: RaftNodeId, vote: Option<Vote>) -> bool {
        if self.is_confirmed_by(caller, vote).await {
            return true;
        }
        let confirming = self.raft.ensure_linearizable(ReadPolicy::ReadIndex);
        matches!(timeout(self.config.timeout, confirming).await, Ok(Ok(_)))
    }

    /// Whether the caller's vote is confirmation enough, which saves a round of heartbeats.
    ///
    /// A vote for this leader says what the response to a heartbeat would: the caller had voted for no
    /// later one when its reads began. If the two members are a majority, no later leader existed
    /// then. No clock is involved.
    async fn is_confirmed_by(&self, caller: RaftNodeId, vote: Option<Vote>) -> bool {
        let Some(vote) = vote else { return false };
        let pair = BTreeSet::from([self.raft_id, caller]);
        let committed = self.raft.with_raft_state(move |state| {
            let is_leader = state.server_state == ServerState::Leader && *state.vote_ref() == vote;
            let is_confirmed =
                is_leader && is_quorum(state.membership_state.effective().membership(), &pair);
            state.local_committed().copied().filter(|_| is_confirmed)
        });
        let Ok(Some(committed)) = committed.await else { return false };
        // A leader knows all that its predecessors committed only once it has committed an entry itself.
        committed.leader_id == vote.leader_id && Some(committed) <= self.machine.last_applied()
    }
}

fn fail_overdue(reads: &mut Vec<PendingRead>) {
    let now = Instant::now();
    for read in reads.extract_if(.., |read| read.deadline <= now) {
        let _ = read.reply.send(Err(Error::Unavailable(NO_MAJORITY.to_owned())));
    }
}
