//! Handling the requests of other members.

use std::{fmt::Display, sync::Arc};

use openraft::async_runtime::WatchReceiver;
use streambook::{Error, Position, internal::StoreInternals};

use super::{
    hand_over::HANDING_OVER,
    state::{FORMING, NO_MAJORITY, Node},
};
use crate::{
    blocking::run_blocking,
    network::{CallError, Request, Response},
    storage::Snapshot,
    types::{AppliedState, Blob, RaftNodeId, Vote},
};

type Handled = Result<Response, CallError>;

impl Node {
    pub(crate) async fn handle(&self, caller: RaftNodeId, request: Request) -> Response {
        self.dispatch(caller, request).await.unwrap_or_else(Response::from)
    }

    async fn dispatch(&self, caller: RaftNodeId, request: Request) -> Handled {
        let raft = &self.raft;
        if let Some(cause) = self.replica.halted() {
            return Err(CallError::not_run(cause));
        }
        match request {
            Request::Append(request, acknowledged) => {
                self.check_append(&request, acknowledged).await?;
                let outcome = raft.append_entries(request).await;
                respond(outcome, |it| Response::Append(it.map_err(Into::into)))
            }
            Request::Vote(request) => respond(raft.vote(request).await, Response::Vote),
            Request::PreVote(request) => respond(raft.pre_vote(request).await, Response::Vote),
            Request::TransferLeader(request) => {
                respond(raft.handle_transfer_leader(request).await, Response::TransferLeader)
            }
            Request::Head => self.handle_head(),
            Request::Entries(run) => self.handle_entries(run).await,
            Request::InstallSnapshot(vote, applied, head) => {
                self.handle_install_snapshot(vote, applied, head).await
            }
            Request::Forward(requests) => {
                self.require_leader_of(caller)?;
                self.network.commit_notices.mark_urgent(caller.node);
                self.handle_forward(requests).await
            }
            Request::CallStorage(call) => {
                self.require_leader_of(caller)?;
                self.handle_storage_call(call).await
            }
            Request::ConfirmHead(callers_head, vote) => {
                self.require_leader_of(caller)?;
                self.network.commit_notices.mark_urgent(caller.node);
                self.handle_confirm_head(caller, callers_head, vote).await
            }
            Request::ChangeMembership(change) => {
                self.require_leader_of(caller)?;
                self.handle_membership_change(change).await
            }
            Request::Verify(at, anchors) => {
                respond(self.verify_own_store(at, anchors).await, Response::Verified)
            }
            Request::CheckFormat(format) => Self::handle_check_format(format),
            Request::RaiseFormat(format) => self.handle_raise_format(format).await,
            Request::HandOver(successor) => {
                self.require_leader_of(caller)?;
                self.handle_hand_over(successor).await
            }
        }
    }

    /// Refuses a request unless this member is the leader and `caller` is a member.
    fn require_leader_of(&self, caller: RaftNodeId) -> Result<(), CallError> {
        if !self.is_raft_leader() {
            return Err(CallError::not_run("it no longer leads"));
        }
        // A removed member is sent no more entries, so it would never see what it wrote.
        if self.server_metrics.borrow_watched().membership_config.get_node(&caller).is_none() {
            return Err(CallError::not_run("the caller has been removed"));
        }
        Ok(())
    }

    async fn handle_forward(&self, requests: Blob) -> Handled {
        let _in_flight =
            self.forwarded_writes.try_read().map_err(|_| CallError::not_run(HANDING_OVER))?;
        let replica = Arc::clone(&self.replica);
        // Decoding large requests may take longer than an election timeout.
        let queued = run_blocking(move || Ok(replica.decide(&requests.0))).await;
        let outcomes = queued.map_err(CallError::outcome_unknown)?.await;
        respond(outcomes, |it| Response::Outcomes(it.into()))
    }

    async fn handle_storage_call(&self, call: Blob) -> Handled {
        let store = self.store.clone();
        let started = run_blocking(move || Ok(store.serve_storage_call(&call.0))).await;
        let answer = match started.map_err(CallError::outcome_unknown)? {
            Ok(answer) => answer.await,
            Err(Error::Unavailable(cause)) => return Err(CallError::not_run(cause)),
            Err(refusal) => return Err(CallError::not_run(refusal)),
        };
        respond(answer, |it| Response::Outcomes(it.into()))
    }

    async fn handle_confirm_head(
        &self,
        caller: RaftNodeId,
        callers_head: Position,
        vote: Option<Vote>,
    ) -> Handled {
        if self.is_forming() {
            return Err(CallError::not_run(FORMING));
        }
        if !self.confirm_own_head(caller, vote).await {
            return Err(CallError::not_run(NO_MAJORITY));
        }
        // This log has all that was committed before the request, so it should hold the caller's head.
        let head = self.replica.head();
        if callers_head == head
            || self.replica.contains(callers_head).map_err(CallError::not_run)?
        {
            return Ok(Response::ConfirmedHead(head.index));
        }
        Ok(Response::Diverged)
    }

    fn handle_head(&self) -> Handled {
        match self.failure() {
            Some(failure) => Err(CallError::not_run(failure)),
            None => Ok(Response::Head(self.replica.head())),
        }
    }

    /// Appends a chunk of a snapshot. Its entries come from the sender's source log, so they are
    /// committed whether or not the sender still leads.
    async fn handle_entries(&self, run: Blob) -> Handled {
        let replica = Arc::clone(&self.replica);
        let accepted = run_blocking(move || replica.apply(&[&run.0], None)).await;
        if accepted.map_err(CallError::not_run)? != [true] {
            return Err(CallError::not_run("its log has other entries there"));
        }
        self.handle_head()
    }

    async fn handle_install_snapshot(
        &self,
        vote: Vote,
        meta: AppliedState,
        head: Position,
    ) -> Handled {
        self.check_leaders_entries(&vote, meta.last_log_id).await?;
        if !self.replica.contains(head).map_err(CallError::not_run)? {
            return Err(CallError::not_run(format!("its log does not have {head}")));
        }
        let snapshot = Snapshot { meta, snapshot: head };
        respond(self.raft.install_full_snapshot(vote, snapshot).await, Response::SnapshotInstalled)
    }
}

/// Wraps the outcome of work that may have had an effect even if it failed.
fn respond<T>(outcome: Result<T, impl Display>, wrap: fn(T) -> Response) -> Handled {
    outcome.map(wrap).map_err(CallError::outcome_unknown)
}
