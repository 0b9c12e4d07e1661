//! The thread that passes a member's writes on in order, and takes the storage over when it leads.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use async_lock::RwLockReadGuardArc;
use futures_lite::future::block_on;
use streambook_data::{
    Bytes, Call, Change, Changed, LogKey,
    message::{self, Request, SentError, Written},
    queue::{CloseOnExit, GROUP_MAX, Job, fail_all},
};
use streambook_model::{Error, LogId, Result};

use super::{Member, RETRY_INTERVAL, not_ready};
use crate::{logs::takeover, workers::note_outcome};

/// How often an idle member looks whether it has gained or lost the lead.
const LEADERSHIP_INTERVAL: Duration = Duration::from_millis(50);

impl Member {
    pub(super) fn run_writes(self: &Arc<Self>) {
        let _close_on_exit = CloseOnExit(&self.writes);
        let mut had_outage = false;
        let mut last_error = None;
        while self.writes.wait(LEADERSHIP_INTERVAL) {
            let jobs = Vec::from(self.writes.take(GROUP_MAX));
            if jobs.is_empty() {
                note_outcome(
                    "taking over the log storage",
                    &mut last_error,
                    self.track_leadership(),
                );
            } else {
                self.dispatch(jobs);
            }
            // A write whose outcome was unknown may have landed as the outage ended.
            let has_outage = self.storage.outage().is_some();
            if had_outage && !has_outage {
                self.changes.record_everything();
            }
            had_outage = has_outage;
        }
    }

    /// Takes the storage over if this member has become the leader, and releases it if another has.
    fn track_leadership(&self) -> Result<()> {
        let Some(storage) = self.storage.single_writer() else { return Ok(()) };
        let leading = self.replication.leading_term();
        if leading == *self.held.lock() {
            return Ok(());
        }
        // The storage goes on with both steps, and reports a failure to the calls that need it.
        if self.held.lock().take().is_some() {
            drop(storage.release());
        }
        let Some(term) = leading else { return Ok(()) };
        self.replication.read_barrier()?;
        if self.replication.leading_term() == leading {
            drop(storage.take_over(takeover::claim(&self.engine, term)?));
            self.changes.start_term(term);
            *self.held.lock() = leading;
        }
        Ok(())
    }

    fn dispatch(self: &Arc<Self>, jobs: Vec<Job<Call<Changed>>>) {
        let (changes, replies): (Vec<_>, Vec<_>) = jobs.into_iter().unzip();
        match self.start_writes(changes) {
            Ok(calls) => {
                for (reply, call) in replies.into_iter().zip(calls) {
                    let _ = reply.send(Ok(call));
                }
            }
            Err(error) => {
                fail_all(replies, &error);
                // The writes behind these would otherwise each wait as long again.
                let waiting = self.writes.take_all().into_iter().map(|(_, reply)| reply);
                let cause = match error {
                    Error::Unavailable(cause) | Error::OutcomeUnknown(cause) => cause,
                    other => other.to_string(),
                };
                fail_all(waiting, &Error::Unavailable(cause));
            }
        }
    }

    /// Waits for a leader, and returns a call for each change. One group at a time is forwarded, since
    /// two could overtake each other.
    fn start_writes(
        self: &Arc<Self>,
        changes: Vec<(LogKey, Change)>,
    ) -> Result<Vec<Call<Changed>>> {
        let deadline = self.replication.deadline();
        let mut changes: Vec<_> = changes.into_iter().map(|(key, it)| (key.log, it)).collect();
        loop {
            let is_leader = self.replication.await_leader(deadline)?;
            self.track_leadership()?;
            let refusal = if !is_leader {
                let request = Request::Write(changes);
                let encoded = Bytes::from(message::encode(&request)?);
                match (block_on(self.forward::<Written>(&encoded)), request) {
                    (Err(refusal @ Error::Unavailable(_)), Request::Write(unsent)) => {
                        changes = unsent;
                        refusal
                    }
                    (outcomes, _) => {
                        let outcomes = outcomes?.into_iter();
                        return Ok(outcomes.map(|it| Call::ready(it.map_err(|it| it.0))).collect());
                    }
                }
            } else if let Some(admitted) = self.admit() {
                return Ok(self.write_as_leader(changes, admitted));
            } else {
                not_ready()
            };
            if Instant::now() >= deadline || self.stopping.is_set() {
                return Err(refusal);
            }
            thread::sleep(RETRY_INTERVAL);
        }
    }

    /// Starts the writes of another member at once, so that they keep their order.
    pub(super) fn serve_writes(
        self: &Arc<Self>,
        changes: Vec<(LogId, Change)>,
    ) -> Result<impl Future<Output = Written> + use<>> {
        let calls = self.write_as_leader(changes, self.admit().ok_or_else(not_ready)?);
        Ok(async {
            let mut outcomes = Vec::with_capacity(calls.len());
            for call in calls {
                outcomes.push(call.await.map_err(SentError));
            }
            outcomes
        })
    }

    /// Returns `None` unless this member holds the storage, and is not handing over.
    fn admit(&self) -> Option<RwLockReadGuardArc<()>> {
        self.in_flight.try_read_arc().filter(|_| self.held_term().is_some())
    }

    fn write_as_leader(
        self: &Arc<Self>,
        changes: Vec<(LogId, Change)>,
        admitted: RwLockReadGuardArc<()>,
    ) -> Vec<Call<Changed>> {
        let admitted = Arc::new(admitted);
        let start = |(log, change): (LogId, Change)| {
            let call = change.make(&*self.storage, self.key(log));
            let (member, admitted) = (Arc::clone(self), Arc::clone(&admitted));
            Call::new(async move {
                let outcome = call.await;
                drop(admitted);
                member.changes.record(log);
                outcome
            })
        };
        changes.into_iter().map(start).collect()
    }
}
