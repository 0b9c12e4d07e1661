//! The node as its store's [`Replicator`]: committing and forwarding writes.

use std::sync::atomic::Ordering::SeqCst;

use futures_channel::oneshot;
use openraft::{errors::ClientWriteError, impls::ProgressResponder};
use streambook::{
    Error, Format, LogIndex, Result, data,
    internal::replication::{Replicator, Term},
};
use tokio::time::{Instant, sleep, timeout_at};

use super::state::{NO_MAJORITY, Node, RETRY_INTERVAL, WRONG_CLOCK};
use crate::{
    error::closed,
    network::{CallError, Request, Response},
    types::{Blob, LeaderId},
};

impl Replicator for Node {
    fn await_leader(&self, deadline: std::time::Instant) -> Result<bool> {
        if let Some(is_leader) = self.known_leadership() {
            return Ok(is_leader);
        }
        self.block_on(|node| async move { node.wait_for_leadership(deadline.into()).await })
    }

    fn commit(&self, run: Vec<u8>, deadline: std::time::Instant) -> Result<()> {
        // The clock may have jumped since the group was begun.
        if self.has_wrong_clock(self.raft_id.node) {
            return Err(Error::Unavailable(WRONG_CLOCK.to_owned()));
        }
        // The id is put back only on success, so that nothing more is decided until the outcome of
        // this run is known.
        let leader = self.established_leader.lock().take().ok_or_else(leader_changed)?;
        self.block_on(
            |node| async move { node.propose(run.into(), leader, deadline.into()).await },
        )
        .map_err(unknown_if_closed)?;
        *self.established_leader.lock() = Some(leader);
        Ok(())
    }

    fn forward(&self, requests: Vec<u8>, deadline: std::time::Instant) -> Result<Vec<u8>> {
        self.outcomes_from_leader(Request::Forward(requests.into()), deadline.into()).wait()
    }

    fn call_leaders_storage(
        &self,
        request: data::Bytes,
        deadline: std::time::Instant,
    ) -> data::Call<Vec<u8>> {
        self.outcomes_from_leader(Request::CallStorage(Blob(request)), deadline.into())
    }

    fn confirmed_head(&self, deadline: std::time::Instant) -> data::Call<LogIndex> {
        data::Call::new(self.read_index(deadline.into()))
    }

    fn leading_term(&self) -> Option<Term> {
        let (leader, term) = self.leader_and_term()?;
        let leads = leader == self.raft_id
            && self.is_raft_leader()
            && !self.is_handing_over.load(SeqCst)
            && self.failure().is_none()
            && !self.has_wrong_clock(self.raft_id.node);
        leads.then_some(Term(term))
    }

    fn raise_format(&self, format: Format, dry_run: bool) -> Result<()> {
        self.block_on(|node| async move { node.raise_format_of_all(format, dry_run).await })
    }
}

impl Node {
    /// Sends a request at once. The call needs no runtime.
    fn outcomes_from_leader(&self, request: Request, deadline: Instant) -> data::Call<Vec<u8>> {
        let (sender, outcome) = oneshot::channel();
        if let Some(node) = self.this.upgrade() {
            self.runtime.spawn(async move {
                let _ = sender.send(node.call_leader(request, deadline).await);
            });
        }
        data::Call::new(async {
            match outcome.await.map_err(|_| unknown_if_closed(closed()))?? {
                Response::Outcomes(outcomes) => Ok(outcomes.0.into()),
                _ => Err(CallError::unexpected_response().into()),
            }
        })
    }

    /// Commits and applies a run, provided that `leader` is still the leader.
    async fn propose(&self, run: Blob, leader: LeaderId, deadline: Instant) -> Result<()> {
        let unknown = |cause: &str| Error::OutcomeUnknown(cause.to_owned());
        loop {
            let (responder, response) = ProgressResponder::complete_only();
            let write = self.raft.write(run.clone()).with_leader(leader).responder(responder);
            let completed = timeout_at(deadline, async { (write.await, response.await) }).await;
            let (Ok(()), Ok(outcome)) = completed.map_err(|_| unknown(NO_MAJORITY))? else {
                return Err(unknown("this member's Raft has stopped"));
            };
            match outcome {
                Ok(applied) if applied.data => return Ok(()),
                // The run was committed, but it was stale, so every member ignores it.
                Ok(_) => return Err(leader_changed()),
                // Raft refused the run before appending it, perhaps only for a late heartbeat.
                Err(ClientWriteError::ForwardToLeader(_)) => sleep(RETRY_INTERVAL).await,
                Err(_) => return Err(unknown("the leader changed")),
            }
            if !self.raft.as_leader().is_ok_and(|it| it.to_committed_leader_id() == leader) {
                return Err(leader_changed());
            }
            if Instant::now() + RETRY_INTERVAL >= deadline {
                return Err(Error::Unavailable(NO_MAJORITY.to_owned()));
            }
        }
    }
}

fn leader_changed() -> Error {
    Error::Unavailable("the leader has changed".to_owned())
}

/// A task that was dropped as the member closed may already have sent its write.
fn unknown_if_closed(error: Error) -> Error {
    if error == closed() {
        Error::OutcomeUnknown("this member has closed".to_owned())
    } else {
        error
    }
}
