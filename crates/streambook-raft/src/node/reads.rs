//! Raft's read index: the head of the log as a majority confirms it, which a linearizable read
//! must wait for. Reads that wait together share one round of confirmation.

use std::{iter, mem, pin::pin, sync::Arc};

use futures_channel::oneshot;
use streambook::{Error, LogIndex, Result};
use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{Instant, MissedTickBehavior, interval, sleep},
};

use super::state::{NO_MAJORITY, Node, PendingRead, RETRY_INTERVAL};
use crate::{
    error::closed,
    network::{Request, Response},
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
        let cause = match self.call_leader(Request::ConfirmHead(own_head), deadline).await {
            Ok(Response::ConfirmedHead(head)) => return Ok(head),
            Ok(Response::Diverged) => self.halt_as_diverged(own_head).await.cause,
            Ok(_) => NO_MAJORITY.to_owned(),
            Err(error) => error.cause,
        };
        Err(Error::Unavailable(cause))
    }
}

fn fail_overdue(reads: &mut Vec<PendingRead>) {
    let now = Instant::now();
    for read in reads.extract_if(.., |read| read.deadline <= now) {
        let _ = read.reply.send(Err(Error::Unavailable(NO_MAJORITY.to_owned())));
    }
}
