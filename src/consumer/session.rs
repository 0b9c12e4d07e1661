//! One owner's time with a consumer's lease.

use std::{sync::OnceLock, time::Duration};

use futures_lite::{FutureExt, StreamExt, future::block_on};
use parking_lot::Mutex;
use streambook_model::{
    BoxError, Command, Cursor, Error, FenceToken, Follower, Generation, LogIndex, Result, Severity,
    contain,
};

use super::{Batch, ConsumerRunner, StopSignal};
use crate::{Delivery, Envelope, Start, WatchStream};

const BACKOFF_MAX: Duration = Duration::from_secs(30);
const BATCH_ENVELOPES_MAX: usize = 16 * 1024;
/// Entries that it does not follow are checkpointed only after this many, to keep a restart short.
/// Doing so at once would never end: a checkpoint is itself such an entry.
const UNMATCHED_ENTRIES_MAX: u64 = 1024;

type Handler<'a> = dyn FnMut(&Batch<'_>) -> Result<(), BoxError> + 'a;

#[derive(Debug)]
pub(super) struct Session<'a> {
    runner: &'a ConsumerRunner,
    pub(super) fence: FenceToken,
    pub(super) generation: Generation,
    checkpointed: Mutex<Option<Cursor>>,
    /// Raised when the run is over, or when the lease is found to be lost.
    over: StopSignal,
    lost: OnceLock<Error>,
}

impl<'a> Session<'a> {
    pub(super) fn new(runner: &'a ConsumerRunner, fence: FenceToken) -> Result<Self> {
        let consumer = runner.catalog.read(|view| view.load_consumer(&runner.id))?;
        let (generation, checkpointed) =
            (consumer.generation, Mutex::new(consumer.checkpoint.map(|it| it.cursor)));
        Ok(Self {
            runner,
            fence,
            generation,
            checkpointed,
            over: StopSignal::new(),
            lost: OnceLock::new(),
        })
    }

    pub(super) fn run(&self, handler: &mut Handler<'_>) -> Result<()> {
        // On a thread of its own, so that a handler may take longer than the lease.
        let outcome = std::thread::scope(|scope| {
            scope.spawn(|| self.renew_until_over());
            let outcome = self.follow(handler);
            self.over.stop();
            outcome
        });
        outcome.and(self.lost.get().cloned().map_or(Ok(()), Err))
    }

    pub(super) fn checkpoint(&self, cursor: &Cursor) -> Result<()> {
        let ConsumerRunner { catalog, id, software_version, .. } = self.runner;
        catalog.checkpoint(id, self.fence, cursor.clone(), software_version).run()?;
        *self.checkpointed.lock() = Some(cursor.clone());
        Ok(())
    }

    fn renew_until_over(&self) {
        let ConsumerRunner { catalog, id, lease, .. } = self.runner;
        while !self.over.wait(*lease / 2) {
            if let Err(error) = catalog.renew_lease(id, self.fence, *lease).run() {
                self.lost.get_or_init(|| error);
                self.over.stop();
            }
        }
    }

    fn follow(&self, handler: &mut Handler<'_>) -> Result<()> {
        let ConsumerRunner { catalog, subject, follow, .. } = self.runner;
        let start = self.checkpointed.lock().clone().map_or(Start::Beginning, Start::After);
        let watch = catalog.watch(subject.clone(), start)?;
        let mut stream = if *follow { watch } else { watch.until_head()? }.into_stream();
        while let Some(envelopes) = self.gather(&mut stream)? {
            if envelopes.is_empty() {
                let checkpointed =
                    self.checkpointed.lock().as_ref().map_or(LogIndex::ZERO, Cursor::index);
                if stream.cursor().index().since(checkpointed) >= UNMATCHED_ENTRIES_MAX {
                    self.checkpoint(stream.cursor())?;
                }
            } else if self.offer(&envelopes, handler)?.is_ok()
                || self.retry_singly(&envelopes, handler)?
            {
                self.checkpoint(stream.cursor())?;
            }
        }
        Ok(())
    }

    /// Waits for one delivery, and adds those that are ready behind it. `None` ends the run.
    fn gather(&self, stream: &mut WatchStream) -> Result<Option<Vec<Envelope>>> {
        let interrupted = async {
            self.runner.stop.raised().or(self.over.raised()).await;
            None
        };
        let Some(first) = block_on(interrupted.or(stream.next())) else { return Ok(None) };
        let (mut envelopes, mut next) = (Vec::new(), Some(first?));
        for taken in 1.. {
            let Some(Delivery::Entry(entry)) = next else { break };
            if !self.is_quarantined(&entry)? {
                envelopes.extend(entry);
            }
            let has_room =
                taken < self.runner.batch_entries_max && envelopes.len() < BATCH_ENVELOPES_MAX;
            next = if has_room { stream.next_if_ready() } else { None };
        }
        Ok(Some(envelopes))
    }

    /// Hands over what is not yet checkpointed. The inner result is the handler's own.
    fn offer(
        &self,
        envelopes: &[Envelope],
        handler: &mut Handler<'_>,
    ) -> Result<Result<(), BoxError>> {
        // An owner that has been replaced must not start on more work.
        let ConsumerRunner { catalog, id, .. } = self.runner;
        if catalog.get_consumer(id)?.and_then(|it| it.lease).is_none_or(|it| it.fence != self.fence)
        {
            return Err(Error::StaleFence { consumer: id.clone(), presented: self.fence });
        }
        let done = self.checkpointed.lock().clone();
        let envelopes = &envelopes[envelopes
            .partition_point(|it| done.as_ref().is_some_and(|done| done.covers(&it.cursor)))..];
        if envelopes.is_empty() {
            return Ok(Ok(()));
        }
        Ok(contain(|| handler(&Batch { envelopes, session: self })))
    }

    /// Finds the entry that a batch failed on, and checkpoints the ones before it. False means that
    /// the run was stopped first.
    fn retry_singly(&self, envelopes: &[Envelope], handler: &mut Handler<'_>) -> Result<bool> {
        let is_alone = envelopes.first().map(|it| it.index) == envelopes.last().map(|it| it.index);
        for entry in envelopes.chunk_by(|a, b| a.index == b.index) {
            let mut pause = self.runner.backoff;
            if is_alone && self.rest(&mut pause) {
                return Ok(false);
            }
            for attempt in 1.. {
                if self.is_quarantined(entry)? {
                    break;
                }
                let Err(failure) = self.offer(entry, handler)? else { break };
                self.diagnose(entry[0].index, attempt, &failure)?;
                if self.rest(&mut pause) {
                    return Ok(false);
                }
            }
            let end = &entry[entry.len() - 1].cursor;
            if self.checkpointed.lock().as_ref().is_none_or(|done| !done.covers(end)) {
                self.checkpoint(end)?;
            }
        }
        Ok(true)
    }

    /// Backs off, and tells whether the run was stopped meanwhile.
    fn rest(&self, pause: &mut Duration) -> bool {
        let is_stopped = self.runner.stop.wait((*pause).min(BACKOFF_MAX));
        *pause = pause.saturating_mul(2);
        is_stopped
    }

    /// Records the first failure and the last. The last also ends the run.
    fn diagnose(&self, index: LogIndex, attempt: u32, failure: &BoxError) -> Result<()> {
        let (follower, cause) = (self.follower(), failure.to_string());
        let is_last = attempt >= self.runner.attempts_max;
        if is_last || attempt == 1 {
            let severity = if is_last { Severity::Error } else { Severity::Warning };
            let (follower, message) = (follower.clone(), cause.clone());
            self.runner
                .catalog
                .execute(Command::RecordDiagnostic { follower, severity, index, message })
                .run()?;
        }
        if is_last {
            Err(Error::Poisoned { follower: follower.to_string(), index, cause })
        } else {
            Ok(())
        }
    }

    fn is_quarantined(&self, entry: &[Envelope]) -> Result<bool> {
        let Some(first) = entry.first() else { return Ok(false) };
        self.runner.catalog.read(|view| view.is_quarantined(&self.follower(), first.index))
    }

    fn follower(&self) -> Follower {
        Follower::Consumer(self.runner.id.clone())
    }
}
