//! One owner's time with a consumer's lease.

use std::{
    collections::VecDeque,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use futures_lite::{
    FutureExt,
    future::{block_on, poll_fn},
};
use parking_lot::Mutex;
use streambook_model::{
    BoxError, Command, Cursor, Error, FenceToken, Follower, Generation, LogIndex, Place, Result,
    Severity, internal::contain,
};

use super::{ConsumerRunner, LazyBatch, StopSignal};
use crate::{
    Reads, Start, Store, WatchStream,
    watch::{Undelivered, WatchInternals},
};

const BACKOFF_MAX: Duration = Duration::from_secs(30);
const BATCH_ENVELOPES_MAX: usize = 16 * 1024;
/// Entries that it does not follow are checkpointed only after this many, to keep a restart short.
const UNMATCHED_ENTRIES_MAX: u64 = 1024;

type Handler<'a> = dyn FnMut(LazyBatch<'_>) -> Result<(), BoxError> + 'a;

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
    entries: VecDeque<Undelivered>,
    envelopes: usize,
    /// The matching entries that were taken, quarantined ones included.
    taken: usize,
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

    pub(super) fn store(&self) -> &Store {
        self.runner.catalog.store()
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

    /// A batch that fails is read again one entry at a time, which finds the one at fault.
    fn follow(&self, handler: &mut Handler<'_>) -> Result<()> {
        let mut stream = self.watch()?;
        // The end of the last batch that failed, and the last entry that failed alone, with how often.
        let (mut failed_through, mut failed) = (None::<Cursor>, (LogIndex::ZERO, 0));
        loop {
            let start = stream.cursor().clone();
            let is_retry = failed_through.as_ref().is_some_and(|end| !start.covers(end));
            let entries_max = if is_retry { 1 } else { self.runner.batch_entries_max };
            let Some(Gathered { entries, taken, .. }) = self.gather(&mut stream, entries_max)?
            else {
                return Ok(());
            };
            let alone = entries.front().filter(|_| entries.len() == 1).map(Undelivered::index);
            let Err(failure) = self.offer(entries, &mut stream, handler)? else {
                if taken > 0 || self.has_drifted(&stream) {
                    self.checkpoint(stream.cursor())?;
                }
                continue;
            };
            if !is_retry {
                failed_through = Some(stream.cursor().clone());
            }
            // The handler may have checkpointed a part of the batch.
            let done = self.checkpointed.lock().clone().filter(|done| done.covers(&start));
            stream.rewind(done.unwrap_or(start));
            if let Some(index) = alone {
                let attempt = if failed.0 == index { failed.1 + 1 } else { 1 };
                failed = (index, attempt);
                self.diagnose(index, attempt, &failure)?;
                let pause = self.runner.backoff.saturating_mul(2_u32.saturating_pow(attempt - 1));
                self.runner.stop.wait(pause.min(BACKOFF_MAX));
            }
        }
    }

    fn watch(&self) -> Result<WatchStream> {
        let ConsumerRunner { catalog, subject, follow, .. } = self.runner;
        let start = self.checkpointed.lock().clone().map_or(Start::Beginning, Start::After);
        let watch = self.runner.persist(|| catalog.watch(subject.clone(), start.clone()))?;
        // A server holds one envelope at a time, so its meter need not count them all.
        let watch = if self.store().meter.is_some() { watch.in_parts_of(1) } else { watch };
        Ok(if *follow { watch } else { watch.until_head()? }.into_stream())
    }

    /// Whether to checkpoint past entries that it does not follow. Checkpoints alone are never the
    /// cause, or enough idle consumers would keep each other writing for ever.
    fn has_drifted(&self, stream: &WatchStream) -> bool {
        let done = self.checkpointed.lock().as_ref().map_or(LogIndex::ZERO, Cursor::index);
        stream.cursor().index().since(done) >= UNMATCHED_ENTRIES_MAX
            && (stream.last_change() > done || self.has_renewed.load(SeqCst))
    }

    /// Waits for one entry or for progress, and adds the entries that are ready behind it. `None`
    /// ends the run.
    fn gather(&self, stream: &mut WatchStream, entries_max: usize) -> Result<Option<Gathered>> {
        let interrupted = async {
            self.runner.stop.raised().or(self.over.raised()).await;
            None
        };
        let ready = block_on(interrupted.or(poll_fn(|context| stream.poll_ready(context))));
        let Some(ready) = ready else { return Ok(None) };
        ready.inspect_err(|fault| self.report_damage(fault))?;
        self.freshen()?;
        let mut gathered = Gathered::default();
        while let Some(entry) = stream.take_entry() {
            gathered.taken += 1;
            if !self.is_quarantined(entry.index())? {
                gathered.envelopes += entry.len();
                gathered.entries.push_back(entry);
            }
            let has_room = gathered.taken < entries_max && gathered.envelopes < BATCH_ENVELOPES_MAX;
            if !has_room || !stream.has_more_for_batch() {
                break;
            }
        }
        Ok(Some(gathered))
    }

    /// The inner result is the handler's own.
    fn offer(
        &self,
        entries: VecDeque<Undelivered>,
        stream: &mut WatchStream,
        handler: &mut Handler<'_>,
    ) -> Result<Result<(), BoxError>> {
        if entries.is_empty() {
            return Ok(Ok(()));
        }
        self.require_lease()?;
        let (fence, generation) = (self.fence, self.generation);
        Ok(contain(|| handler(LazyBatch { fence, generation, entries, stream, session: self })))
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
        self.runner.persist(|| self.store().freshen())
    }

    /// As of the last [`freshen`](Self::freshen), which in a cluster is too slow to do for each entry.
    fn is_quarantined(&self, index: LogIndex) -> Result<bool> {
        let catalog = self.runner.catalog.reading(Reads::Local);
        catalog.read(|view| view.is_quarantined(&self.follower(), index))
    }

    fn follower(&self) -> Follower {
        Follower::Consumer(self.runner.id.clone())
    }
}
