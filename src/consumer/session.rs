//! One owner's time with a consumer's lease.

use std::{
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use futures_lite::{FutureExt, StreamExt, future::block_on};
use parking_lot::Mutex;
use streambook_model::{
    BoxError, Command, Cursor, Error, FenceToken, Follower, Generation, LogIndex, Place, Result,
    Severity, contain,
};

use super::{Batch, ConsumerRunner, StopSignal};
use crate::{Delivery, Envelope, Reads, Start, WatchStream};

const BACKOFF_MAX: Duration = Duration::from_secs(30);
const BATCH_ENVELOPES_MAX: usize = 16 * 1024;
/// Entries that it does not follow are checkpointed only after this many, to keep a restart short.
const UNMATCHED_ENTRIES_MAX: u64 = 1024;

type Handler<'a> = dyn FnMut(&Batch<'_>) -> Result<(), BoxError> + 'a;

#[derive(Debug)]
pub(super) struct Session<'a> {
    runner: &'a ConsumerRunner,
    pub(super) fence: FenceToken,
    pub(super) generation: Generation,
    checkpointed: Mutex<Option<Cursor>>,
    /// Whether the lease was taken or renewed since the last checkpoint.
    has_renewed: AtomicBool,
    /// Raised when the run is over, or when the lease is found to be lost.
    over: StopSignal,
    lost: OnceLock<Error>,
}

#[derive(Default)]
struct Gathered {
    envelopes: Vec<Envelope>,
    /// The matching entries that were taken, quarantined ones included.
    entries: usize,
}

impl<'a> Session<'a> {
    pub(super) fn new(runner: &'a ConsumerRunner, fence: FenceToken) -> Result<Self> {
        let load = || runner.catalog.read(|view| view.load_consumer(&runner.id));
        let consumer = runner.persist(load)?;
        let (generation, checkpointed) =
            (consumer.generation, Mutex::new(consumer.checkpoint.map(|it| it.cursor)));
        Ok(Self {
            runner,
            fence,
            generation,
            checkpointed,
            has_renewed: AtomicBool::new(true),
            over: StopSignal::new(),
            lost: OnceLock::new(),
        })
    }

    pub(super) fn run(&self, handler: &mut Handler<'_>) -> Result<()> {
        // On a thread of its own, so that a handler may take longer than the lease.
        let outcome = thread::scope(|scope| {
            thread::Builder::new()
                .name("streambook-lease".to_owned())
                .spawn_scoped(scope, || self.renew_until_over())
                .map_err(|cause| Error::io("start a thread", cause))?;
            let outcome = self.follow(handler);
            self.over.stop();
            outcome
        });
        outcome.and(self.lost.get().cloned().map_or(Ok(()), Err))
    }

    pub(super) fn checkpoint(&self, cursor: &Cursor) -> Result<()> {
        let ConsumerRunner { catalog, id, software_version, .. } = self.runner;
        let mut checkpointed = self.checkpointed.lock();
        if checkpointed.as_ref().is_none_or(|done| !done.covers(cursor)) {
            let write =
                || catalog.checkpoint(id, self.fence, cursor.clone(), software_version).run();
            self.runner.persist(write)?;
            *checkpointed = Some(cursor.clone());
            self.has_renewed.store(false, SeqCst);
        }
        Ok(())
    }

    fn renew_until_over(&self) {
        let ConsumerRunner { catalog, id, lease, .. } = self.runner;
        while !self.over.wait(*lease / 2) {
            self.has_renewed.store(true, SeqCst);
            let renew = || catalog.renew_lease(id, self.fence, *lease).run();
            if let Err(error) = self.runner.persist(renew) {
                self.lost.get_or_init(|| error);
                self.over.stop();
            }
        }
    }

    fn follow(&self, handler: &mut Handler<'_>) -> Result<()> {
        let ConsumerRunner { catalog, subject, follow, .. } = self.runner;
        let start = self.checkpointed.lock().clone().map_or(Start::Beginning, Start::After);
        let watch = self.runner.persist(|| catalog.watch(subject.clone(), start.clone()))?;
        let mut stream = if *follow { watch } else { watch.until_head()? }.into_stream();
        while let Some(Gathered { envelopes, entries }) = self.gather(&mut stream)? {
            if !self.deliver(&envelopes, handler)? {
                break;
            }
            if entries > 0 || self.has_drifted(&stream) {
                self.checkpoint(stream.cursor())?;
            }
        }
        Ok(())
    }

    /// Whether to checkpoint past entries that it does not follow. Checkpoints alone are never the
    /// cause, or enough idle consumers would keep each other writing for ever.
    fn has_drifted(&self, stream: &WatchStream) -> bool {
        let done = self.checkpointed.lock().as_ref().map_or(LogIndex::ZERO, Cursor::index);
        stream.cursor().index().since(done) >= UNMATCHED_ENTRIES_MAX
            && (stream.last_change() > done || self.has_renewed.load(SeqCst))
    }

    /// Waits for one delivery, and adds those that are ready behind it. `None` ends the run.
    fn gather(&self, stream: &mut WatchStream) -> Result<Option<Gathered>> {
        let interrupted = async {
            self.runner.stop.raised().or(self.over.raised()).await;
            None
        };
        let Some(first) = block_on(interrupted.or(stream.next())) else { return Ok(None) };
        let (mut gathered, mut next) =
            (Gathered::default(), Some(first.inspect_err(|it| self.report_damage(it))?));
        self.freshen()?;
        while let Some(Delivery::Entry(entry)) = next {
            gathered.entries += 1;
            if !self.is_quarantined(&entry)? {
                gathered.envelopes.extend(entry);
            }
            let has_room = gathered.entries < self.runner.batch_entries_max
                && gathered.envelopes.len() < BATCH_ENVELOPES_MAX;
            next = if has_room { stream.next_if_ready() } else { None };
        }
        Ok(Some(gathered))
    }

    /// Has the handler make these entries durable: together or, failing that, one by one, which finds
    /// the one at fault. False means that the run was stopped first.
    fn deliver(&self, envelopes: &[Envelope], handler: &mut Handler<'_>) -> Result<bool> {
        let entries = envelopes.chunk_by(|a, b| a.index == b.index);
        if entries.clone().nth(1).is_some() && self.offer(envelopes, handler)?.is_ok() {
            return Ok(true);
        }
        let mut entries = entries.peekable();
        while let Some(entry) = entries.next() {
            if !self.insist(entry, handler)? {
                return Ok(false);
            }
            if let Some(end) = entry.last().filter(|_| entries.peek().is_some()) {
                self.checkpoint(&end.cursor)?;
                if self.runner.stop.is_stopped() {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Tries one entry until it is done or quarantined. False means that the run was stopped first.
    fn insist(&self, entry: &[Envelope], handler: &mut Handler<'_>) -> Result<bool> {
        let (mut attempt, mut pause) = (1, self.runner.backoff);
        while !self.freshen().and_then(|()| self.is_quarantined(entry))?
            && let Err(failure) = self.offer(entry, handler)?
        {
            self.diagnose(entry[0].index, attempt, &failure)?;
            if self.runner.stop.wait(pause.min(BACKOFF_MAX)) {
                return Ok(false);
            }
            (attempt, pause) = (attempt + 1, pause.saturating_mul(2));
        }
        Ok(true)
    }

    /// Hands over what is not yet checkpointed. The inner result is the handler's own.
    fn offer(
        &self,
        envelopes: &[Envelope],
        handler: &mut Handler<'_>,
    ) -> Result<Result<(), BoxError>> {
        self.require_lease()?;
        let done = self.checkpointed.lock().clone();
        let is_done = |it: &Envelope| done.as_ref().is_some_and(|done| done.covers(&it.cursor));
        let envelopes = &envelopes[envelopes.partition_point(is_done)..];
        if envelopes.is_empty() {
            return Ok(Ok(()));
        }
        Ok(contain(|| handler(&Batch { envelopes, session: self })))
    }

    /// An owner that has been replaced must neither start on more work nor report on it.
    fn require_lease(&self) -> Result<()> {
        let ConsumerRunner { catalog, id, .. } = self.runner;
        match self.runner.persist(|| catalog.get_consumer(id))?.and_then(|consumer| consumer.lease)
        {
            Some(lease) if lease.fence == self.fence => Ok(()),
            _ => Err(Error::StaleFence { consumer: id.clone(), presented: self.fence }),
        }
    }

    /// Records the first failure and the last. The last also ends the run.
    fn diagnose(&self, index: LogIndex, attempt: u32, failure: &BoxError) -> Result<()> {
        let (cause, is_last) = (failure.to_string(), attempt >= self.runner.attempts_max);
        if is_last || attempt == 1 {
            let severity = if is_last { Severity::Error } else { Severity::Warning };
            self.record(severity, index, cause.clone())?;
        }
        if is_last {
            Err(Error::Poisoned { follower: self.follower(), index, cause })
        } else {
            Ok(())
        }
    }

    fn report_damage(&self, fault: &Error) {
        if let Error::Damaged { place: Place::Entry(index), .. } = fault {
            // The caller hears of the damage even if this cannot be logged.
            let _ = self.record(Severity::Error, *index, fault.to_string());
        }
    }

    fn record(&self, severity: Severity, index: LogIndex, message: String) -> Result<()> {
        self.require_lease()?;
        let command =
            Command::RecordDiagnostic { follower: self.follower(), severity, index, message };
        self.runner.catalog.execute(command).run().map(drop)
    }

    fn freshen(&self) -> Result<()> {
        self.runner.persist(|| self.runner.catalog.store().freshen())
    }

    /// As of the last [`freshen`](Self::freshen), which in a cluster is too slow to do for each entry.
    fn is_quarantined(&self, entry: &[Envelope]) -> Result<bool> {
        let Some(first) = entry.first() else { return Ok(false) };
        let catalog = self.runner.catalog.reading(Reads::Local);
        catalog.read(|view| view.is_quarantined(&self.follower(), first.index))
    }

    fn follower(&self) -> Follower {
        Follower::Consumer(self.runner.id.clone())
    }
}
