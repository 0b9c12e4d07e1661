//! Confirming with a majority how far the log has got. Readers that wait together share one round.

use std::sync::{
    Arc,
    mpsc::{RecvTimeoutError, SyncSender, sync_channel},
};

use streambook::{Error, LogIndex, Result};
use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender},
    time::{Instant, sleep},
};

use super::{NO_MAJORITY, Node, RETRY_INTERVAL, closed};
use crate::network::{Answer, Call};

/// Each is a thread that is blocked, so their number is bounded.
pub(super) type Readers = UnboundedSender<Reader>;

pub(super) struct Reader {
    deadline: Instant,
    answer: SyncSender<Result<LogIndex>>,
}

impl Node {
    pub(super) fn await_confirmation(&self, deadline: std::time::Instant) -> Result<LogIndex> {
        let (answer, answered) = sync_channel(1);
        self.readers.send(Reader { deadline: deadline.into(), answer }).map_err(|_| closed())?;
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
            let outcome = match self.call_leader(Call::ConfirmHead, deadline).await {
                Ok(Answer::ConfirmedHead(head)) => Ok(head),
                Ok(_) => Err(NO_MAJORITY.to_owned()),
                Err(fault) => Err(fault.cause),
            };
            let is_final = outcome.is_ok() || self.fault().is_some();
            let too_late = Instant::now() + 2 * RETRY_INTERVAL;
            for reader in readers.extract_if(.., |it| is_final || it.deadline <= too_late) {
                drop(reader.answer.send(outcome.clone().map_err(Error::Unavailable)));
            }
            if !readers.is_empty() {
                sleep(RETRY_INTERVAL).await;
            }
        }
    }
}
