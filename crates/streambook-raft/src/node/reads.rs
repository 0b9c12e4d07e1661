//! Raft's read index: the head of the log as a majority confirms it, which a linearizable read
//! must wait for. Reads that wait together share one round of confirmation.

use std::sync::Arc;

use crossbeam_channel::RecvTimeoutError;
use streambook::{Error, LogIndex, Result};
use tokio::{
    sync::{mpsc::UnboundedReceiver, oneshot},
    time::{Instant, sleep, timeout_at},
};

use super::state::{NO_MAJORITY, Node, PendingRead, RETRY_INTERVAL};
use crate::{
    error::closed,
    network::{Request, Response},
};

impl Node {
    /// Has `reply` called with the outcome of a later round, or dropped if the member closes.
    pub(super) fn request_read_index(
        &self,
        deadline: Instant,
        reply: impl FnOnce(Result<LogIndex>) + Send + 'static,
    ) {
        let _ = self.pending_reads.send(PendingRead { deadline, reply: Box::new(reply) });
    }

    /// The returned future needs no runtime, since its timer runs on the member's.
    pub(super) fn read_index(
        &self,
        deadline: Instant,
    ) -> impl Future<Output = Result<LogIndex>> + use<> {
        let (confirm, confirmed) = oneshot::channel();
        self.request_read_index(deadline, |outcome| drop(confirm.send(outcome)));
        // Tokio's own channel could stall a caller that blocks on it inside a Tokio task.
        let (reply, replied) = futures_channel::oneshot::channel();
        self.runtime.spawn(async move {
            let outcome = match timeout_at(deadline, confirmed).await {
                Ok(Ok(outcome)) => outcome,
                Ok(Err(_)) => Err(closed()),
                Err(_) => Err(Error::Unavailable(NO_MAJORITY.to_owned())),
            };
            let _ = reply.send(outcome);
        });
        async { replied.await.map_err(|_| closed())? }
    }

    pub(super) fn read_index_blocking(&self, deadline: std::time::Instant) -> Result<LogIndex> {
        let (confirm, confirmed) = crossbeam_channel::bounded(1);
        self.request_read_index(deadline.into(), move |outcome| drop(confirm.send(outcome)));
        match confirmed.recv_deadline(deadline) {
            Ok(outcome) => outcome,
            Err(RecvTimeoutError::Timeout) => Err(Error::Unavailable(NO_MAJORITY.to_owned())),
            Err(RecvTimeoutError::Disconnected) => Err(closed()),
        }
    }

    /// The task that serves the pending reads, one round at a time.
    pub(super) async fn confirm_reads(self: Arc<Self>, mut queue: UnboundedReceiver<PendingRead>) {
        let mut reads = Vec::new();
        loop {
            if reads.is_empty() && queue.recv_many(&mut reads, usize::MAX).await == 0 {
                return;
            }
            // A read that arrives after this point has to wait for the next round.
            while let Ok(read) = queue.try_recv() {
                reads.push(read);
            }
            let outcome = self.confirm_head_with_leader().await;

            // After a failed round, the reads that have time for another one stay.
            let is_final = outcome.is_ok() || self.failure().is_some();
            let retry_cutoff = Instant::now() + 2 * RETRY_INTERVAL;
            for read in reads.extract_if(.., |read| is_final || read.deadline <= retry_cutoff) {
                (read.reply)(outcome.clone());
            }
            if !reads.is_empty() {
                sleep(RETRY_INTERVAL).await;
            }
        }
    }

    async fn confirm_head_with_leader(&self) -> Result<LogIndex> {
        let deadline = Instant::now() + self.config.timeout.min(2 * self.config.election_timeout);
        let own_head = self.replica.head();
        let cause = match self.call_leader(Request::ConfirmHead(own_head), deadline).await {
            Ok(Response::ConfirmedHead(head)) => return Ok(head),
            Ok(Response::Diverged) => self.halt_as_diverged(own_head).await.cause,
            Ok(_) => NO_MAJORITY.to_owned(),
            Err(error) => error.cause,
        };
        Err(Error::Unavailable(cause))
    }
}
