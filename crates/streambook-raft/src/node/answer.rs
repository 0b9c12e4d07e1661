//! Answering the other members.

use std::{fmt::Display, sync::Arc};

use openraft::{ReadPolicy, async_runtime::WatchReceiver};
use streambook::Position;
use tokio::time::timeout;

use super::{FORMING, NO_MAJORITY, Node};
use crate::{
    network::{Answer, Call, Fault},
    storage::Snapshot,
    types::{Applied, Blob, Seat, Vote, blocking},
};

impl Node {
    pub(crate) async fn answer(&self, caller: Seat, call: Call) -> Answer {
        self.try_answer(caller, call).await.unwrap_or_else(|Fault { cause, may_have_run }| {
            if may_have_run { Answer::Failed(cause) } else { Answer::Declined(cause) }
        })
    }

    async fn try_answer(&self, caller: Seat, call: Call) -> Result<Answer, Fault> {
        let raft = &self.raft;
        if let Some(cause) = self.replica.halted() {
            return Err(Fault::unsent(cause));
        }
        match call {
            Call::Append(request, acknowledged) => {
                self.check_append(&request, acknowledged).await?;
                answer(raft.append_entries(request).await, |it| {
                    Answer::Append(it.map_err(Into::into))
                })
            }
            Call::Vote(request) => answer(raft.vote(request).await, Answer::Vote),
            Call::PreVote(request) => answer(raft.pre_vote(request).await, Answer::Vote),
            Call::TransferLeader(request) => {
                answer(raft.handle_transfer_leader(request).await, Answer::TransferLeader)
            }
            Call::Head => self.head(),
            Call::Entries(run) => self.take_entries(run).await,
            Call::Install(vote, applied, head) => self.install(vote, applied, head).await,
            Call::Forward(requests) => {
                self.require_leading(caller)?;
                answer(self.replica.decide(&requests.0).await, |it| Answer::Outcomes(it.into()))
            }
            Call::ConfirmHead(theirs) => {
                self.require_leading(caller)?;
                self.confirm_head(theirs).await
            }
            Call::Reshape(change) => {
                self.require_leading(caller)?;
                self.reshape(change).await.map(Answer::Reshaped)
            }
            Call::Verify(at, anchors) => answer(self.check(at, anchors).await, Answer::Verified),
        }
    }

    fn require_leading(&self, caller: Seat) -> Result<(), Fault> {
        if !self.leads() {
            return Err(Fault::unsent("it no longer leads"));
        }
        // It is sent no more entries, so it would never see what it wrote.
        let is_member = self.server.borrow_watched().membership_config.get_node(&caller).is_some();
        is_member.then_some(()).ok_or_else(|| Fault::unsent("the caller has been removed"))
    }

    async fn confirm_head(&self, theirs: Position) -> Result<Answer, Fault> {
        if self.is_forming() {
            return Err(Fault::unsent(FORMING));
        }
        let confirming = self.raft.ensure_linearizable(ReadPolicy::ReadIndex);
        if !matches!(timeout(self.config.timeout, confirming).await, Ok(Ok(_))) {
            return Err(Fault::unsent(NO_MAJORITY));
        }
        // This log now has all that was committed before the call, and so should have their head.
        let head = self.replica.head();
        if theirs == head || self.replica.contains(theirs).map_err(Fault::unsent)? {
            return Ok(Answer::ConfirmedHead(head.index));
        }
        Ok(Answer::Diverged)
    }

    fn head(&self) -> Result<Answer, Fault> {
        self.fault()
            .map_or_else(|| Ok(Answer::Head(self.replica.head())), |it| Err(Fault::unsent(it)))
    }

    /// They come from the sender's source log, so they are committed, whether or not it still leads.
    async fn take_entries(&self, run: Blob) -> Result<Answer, Fault> {
        let replica = Arc::clone(&self.replica);
        let fitted = blocking(move || replica.apply(&[&run.0], None)).await;
        if fitted.map_err(Fault::unsent)? != [true] {
            return Err(Fault::unsent("its log has other entries there"));
        }
        self.head()
    }

    async fn install(&self, vote: Vote, meta: Applied, head: Position) -> Result<Answer, Fault> {
        self.check_leaders_entries(&vote, meta.last_log_id).await?;
        if !self.replica.contains(head).map_err(Fault::unsent)? {
            return Err(Fault::unsent(format!("its log does not have {head}")));
        }
        let snapshot = Snapshot { meta, snapshot: head };
        answer(self.raft.install_full_snapshot(vote, snapshot).await, Answer::Installed)
    }
}

fn answer<T>(outcome: Result<T, impl Display>, wrap: fn(T) -> Answer) -> Result<Answer, Fault> {
    outcome.map(wrap).map_err(Fault::unknown)
}
