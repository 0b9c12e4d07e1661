//! Confirming with a majority how far the log has got. Readers that wait together share one round.

use std::sync::{
    Arc,
    mpsc::{RecvTimeoutError, sync_channel},
};

use streambook::{Error, LogIndex, Result};
use tokio::{
    sync::{
        mpsc::{UnboundedReceiver, UnboundedSender},
        oneshot,
    },
    time::{Instant, sleep, timeout_at},
};

use super::{NO_MAJORITY, Node, RETRY_INTERVAL, closed};
use crate::network::{Answer, Call};

/// Each is a few bytes, and leaves by its deadline.
pub(super) type Readers = UnboundedSender<Reader>;

pub(super) struct Reader {
    deadline: Instant,
    answer: Box<dyn FnOnce(Result<LogIndex>) + Send>,
}

impl Node {
    /// Has `answer` called with the outcome of a later round, or dropped if the member closes.
    pub(super) fn request_confirmation(
        &self,
        deadline: Instant,
        answer: impl FnOnce(Result<LogIndex>) + Send + 'static,
    ) {
        drop(self.readers.send(Reader { deadline, answer: Box::new(answer) }));
    }

    /// The future needs no runtime, since its timer runs on this member's.
    pub(super) fn confirmation(
        &self,
        deadline: Instant,
    ) -> impl Future<Output = Result<LogIndex>> + use<> {
        let (answer, answered) = oneshot::channel();
        self.request_confirmation(deadline, |outcome| drop(answer.send(outcome)));
        // Not Tokio's channel, which can stall a caller that blocks on it inside a Tokio task.
        let (reply, outcome) = futures_channel::oneshot::channel();
        self.runtime.spawn(async move {
            let _ = reply.send(match timeout_at(deadline, answered).await {
                Ok(answered) => answered.unwrap_or_else(|_| Err(closed())),
                Err(_) => Err(Error::Unavailable(NO_MAJORITY.to_owned())),
            });
        });
        async { outcome.await.map_err(|_| closed())? }
    }

    pub(super) fn await_confirmation(&self, deadline: std::time::Instant) -> Result<LogIndex> {
        let (answer, answered) = sync_channel(1);
        self.request_confirmation(deadline.into(), move |outcome| drop(answer.send(outcome)));
        let patience = deadline.saturating_duration_since(std::time::Instant::now());
        answered.recv_timeout(patience).map_err(|cause| match cause {
            RecvTimeoutError::Timeout => Error::Unavailable(NO_MAJORITY.to_owned()),
            RecvTimeoutError::Disconnected => closed(),
        })?
    }

    pub(super) async fn confirm_reads(self: Arc<Self>, mut arriving: UnboundedReceiver<Reader>) {
        let mut readers = Vec::new();
        while !readers.is_empty() || arriving.recv_many(&mut readers, usize::MAX).await > 0 {
            // A reader that comes once the round has begun has to wait for the next.
            readers.extend(std::iter::from_fn(|| arriving.try_recv().ok()));
            let deadline =
                Instant::now() + self.config.timeout.min(2 * self.config.election_timeout);
            let own = self.replica.head();
            let outcome = match self.call_leader(Call::ConfirmHead(own), deadline).await {
                Ok(Answer::ConfirmedHead(head)) => Ok(head),
                Ok(Answer::Diverged) => Err(self.halt_as_diverged(own).await.cause),
                Ok(_) => Err(NO_MAJORITY.to_owned()),
                Err(fault) => Err(fault.cause),
            };
            let is_final = outcome.is_ok() || self.fault().is_some();
            let too_late = Instant::now() + 2 * RETRY_INTERVAL;
            for reader in readers.extract_if(.., |it| is_final || it.deadline <= too_late) {
                (reader.answer)(outcome.clone().map_err(Error::Unavailable));
            }
            if !readers.is_empty() {
                sleep(RETRY_INTERVAL).await;
            }
        }
    }
}
