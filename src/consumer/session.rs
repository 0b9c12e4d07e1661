//! Delivers batches and writes checkpoints for as long as one owner holds a consumer's lease.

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
    BoxError, Command, Cursor, Error, FenceToken, Follower, Format, Generation, LogIndex, Place,
    Result, Severity,
    internal::{CommandInternals, catch_panic, check_name, require_format, whole_ms},
};
use streambook_sync::Latch;

use super::{Attempt, ConsumerRunner, Handled, LazyBatch};
use crate::{
    engine::{Freshness, StoreRef},
    mutation::reply,
    watch::{Start, WatchInternals, WatchStream, undelivered::Undelivered},
};

const FIRST_GENERATION: Generation = Generation::new(1);
const BATCH_ENVELOPES_MAX: usize = 16 * 1024;
/// A consumer checkpoints after this many entries that it does not follow, to keep a restart short.
const UNMATCHED_ENTRIES_MAX: u64 = 1024;

type Handler<'a> = dyn FnMut(LazyBatch<'_>) -> Handled + 'a;

/// One run of a consumer under one lease.
#[derive(Debug)]
pub(super) struct Session<'a> {
    runner: &'a ConsumerRunner,
    pub(super) fence: FenceToken,
    pub(super) generation: Generation,
    checkpointed: Mutex<Option<Cursor>>,
    /// The receipt for the next checkpoint.
    receipt: Mutex<Option<String>>,
    /// Whether the lease was taken or renewed since the last checkpoint.
    has_renewed: AtomicBool,
    /// This is set when the run is over, or when renewing the lease has failed.
    ended: Latch,
    lease_fault: OnceLock<Error>,
}

/// The entries that were collected for one call of the handler.
#[derive(Default)]
struct Collected {
    entries: VecDeque<Undelivered>,
    envelopes: usize,
    /// The number of matching entries that were taken, quarantined ones included.
    taken: usize,
}

impl<'a> Session<'a> {
    /// Loads the consumer. If it is new and `start` is given, that becomes its first checkpoint.
    pub(super) fn new(
        runner: &'a ConsumerRunner,
        fence: FenceToken,
        start: Option<Cursor>,
    ) -> Result<Self> {
        let consumer = runner.retry(|| runner.lookup(|view| view.load_consumer(&runner.id)))?;
        let is_new = consumer.checkpoint.is_none() && consumer.generation == FIRST_GENERATION;
        let session = Self {
            runner,
            fence,
            generation: consumer.generation,
            checkpointed: Mutex::new(consumer.checkpoint.map(|it| it.cursor)),
            receipt: Mutex::default(),
            has_renewed: AtomicBool::new(true),
            ended: Latch::default(),
            lease_fault: OnceLock::new(),
        };
        if is_new && let Some(start) = start {
            session.checkpoint(&start)?;
        }
        Ok(session)
    }

    pub(super) fn run(&self, handler: &mut Handler<'_>) -> Result<()> {
        // The lease is renewed on a thread of its own, so that a handler may outlast its duration.
        let outcome = thread::scope(|scope| {
            thread::Builder::new()
                .name("streambook-lease".to_owned())
                .spawn_scoped(scope, || self.renew_until_ended())
                .map_err(|cause| Error::io_from("start a thread", cause))?;
            let outcome = self.follow(handler);
            self.ended.set();
            outcome
        });
        outcome?;
        match self.lease_fault.get() {
            Some(fault) => Err(fault.clone()),
            None => Ok(()),
        }
    }

    pub(super) fn store(&self) -> &StoreRef {
        &self.runner.store
    }

    pub(super) fn checkpoint(&self, cursor: &Cursor) -> Result<()> {
        let mut checkpointed = self.checkpointed.lock();
        let mut receipt = self.receipt.lock();
        let reached = match checkpointed.as_ref().filter(|done| done.covers(cursor)) {
            Some(_) if receipt.is_none() => return Ok(()),
            done => done.unwrap_or(cursor).clone(),
        };
        let command = Command::checkpoint(
            self.runner.id.clone(),
            self.fence,
            reached.clone(),
            self.runner.software_version.clone(),
            receipt.clone(),
        );
        self.runner.retry(|| self.runner.write(command.clone(), reply::done))?;
        *checkpointed = Some(reached);
        *receipt = None;
        self.has_renewed.store(false, SeqCst);
        Ok(())
    }

    /// Refuses now what the checkpoint would be refused for, so that it counts as the handler's failure.
    pub(super) fn set_receipt(&self, receipt: String) -> Result<()> {
        check_name("receipt", &receipt)?;
        require_format(Format::V2, self.store().engine.state.format()?)?;
        *self.receipt.lock() = Some(receipt);
        Ok(())
    }

    fn renew_until_ended(&self) {
        let runner = self.runner;
        let command = Command::RenewLease {
            consumer: runner.id.clone(),
            fence: self.fence,
            duration_ms: whole_ms(runner.lease),
        };
        while !self.ended.wait_timeout(runner.lease / 2) {
            self.has_renewed.store(true, SeqCst);
            if let Err(error) = runner.retry(|| runner.write(command.clone(), reply::lease)) {
                self.lease_fault.get_or_init(|| error);
                self.ended.set();
            }
        }
    }

    /// Delivers batches until the run ends. A batch that fails is delivered again one entry at a
    /// time, to find the entry at fault.
    fn follow(&self, handler: &mut Handler<'_>) -> Result<()> {
        let mut stream = self.watch()?;
        // The entries through this cursor were in a batch that failed.
        let mut failed_through = None::<Cursor>;
        // This entry has failed on its own, this many times.
        let mut failed_entry = LogIndex::ZERO;
        let mut failures = 0_u32;
        loop {
            let start = stream.cursor().clone();
            let is_retry = failed_through.as_ref().is_some_and(|end| !start.covers(end));
            let entries_max = if is_retry { 1 } else { self.runner.batch_entries_max };
            let Some(Collected { entries, taken, .. }) =
                self.collect_batch(&mut stream, entries_max)?
            else {
                return Ok(());
            };
            let only_entry = if entries.len() == 1 { Some(entries[0].index()) } else { None };
            let attempt = only_entry.map(|index| {
                let earlier = if index == failed_entry { failures } else { 0 };
                self.runner.attempt(earlier + 1)
            });
            let Err(failure) = self.call_handler(entries, attempt, &mut stream, handler)? else {
                if taken > 0 || self.needs_idle_checkpoint(&stream) {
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
            if let Some((index, attempt)) = only_entry.zip(attempt) {
                failed_entry = index;
                failures = attempt.number;
                self.report_failure(index, attempt, &failure)?;
                let pause = Duration::from_millis(attempt.retry_after_ms.unwrap_or_default());
                self.runner.stop.wait_timeout(pause);
            }
        }
    }

    fn watch(&self) -> Result<WatchStream> {
        let ConsumerRunner { store, follow, .. } = self.runner;
        let start = self.checkpointed.lock().clone().map_or(Start::Beginning, Start::After);
        let watch = self.runner.watch(&start)?;
        // A server holds one envelope at a time, so its meter need not count them all.
        let watch = if store.meter.is_some() { watch.in_parts_of(1) } else { watch };
        let watch = if *follow { watch } else { watch.until_head()? };
        Ok(watch.into_stream())
    }

    /// Returns whether to checkpoint past entries that the consumer does not follow. Other
    /// checkpoints never count, or enough idle consumers would keep each other writing for ever.
    fn needs_idle_checkpoint(&self, stream: &WatchStream) -> bool {
        let done = self.checkpointed.lock().as_ref().map_or(LogIndex::ZERO, Cursor::index);
        stream.cursor().index().since(done) >= UNMATCHED_ENTRIES_MAX
            && (stream.last_change() > done || self.has_renewed.load(SeqCst))
    }

    /// Waits for one entry or for progress, and adds the entries that are ready behind it. `None`
    /// ends the run.
    fn collect_batch(
        &self,
        stream: &mut WatchStream,
        entries_max: usize,
    ) -> Result<Option<Collected>> {
        let interrupted = async {
            self.runner.stop.raised().or(self.ended.wait()).await;
            None
        };
        let ready = block_on(interrupted.or(poll_fn(|context| stream.poll_ready(context))));
        let Some(ready) = ready else { return Ok(None) };
        if let Err(fault) = ready {
            self.report_damage(&fault);
            return Err(fault);
        }
        self.read_barrier()?;
        let mut collected = Collected::default();
        while let Some(entry) = stream.take_entry() {
            collected.taken += 1;
            if !self.is_quarantined(entry.index())? {
                collected.envelopes += entry.len();
                collected.entries.push_back(entry);
            }
            let has_room =
                collected.taken < entries_max && collected.envelopes < BATCH_ENVELOPES_MAX;
            if !has_room || !stream.has_more_for_batch() {
                break;
            }
        }
        Ok(Some(collected))
    }

    /// Calls the handler. The inner result is the handler's, and the outer one is the store's.
    fn call_handler(
        &self,
        entries: VecDeque<Undelivered>,
        attempt: Option<Attempt>,
        stream: &mut WatchStream,
        handler: &mut Handler<'_>,
    ) -> Result<Result<(), BoxError>> {
        if entries.is_empty() {
            return Ok(Ok(()));
        }
        self.require_lease()?;
        let Self { fence, generation, .. } = *self;
        let handled = catch_panic(|| {
            let batch = LazyBatch { fence, generation, attempt, entries, stream, session: self };
            if let Some(receipt) = handler(batch)? {
                self.set_receipt(receipt)?;
            }
            Ok(())
        });
        Ok(handled.inspect_err(|_| *self.receipt.lock() = None))
    }

    /// Fails if another owner has taken over, since this one must then neither start more work nor
    /// record diagnostics.
    fn require_lease(&self) -> Result<()> {
        let runner = self.runner;
        let consumer = runner.retry(|| runner.lookup(|view| view.consumer(&runner.id)))?;
        match consumer.and_then(|consumer| consumer.lease) {
            Some(lease) if lease.fence == self.fence => Ok(()),
            _ => Err(Error::StaleFence { consumer: runner.id.clone(), presented: self.fence }),
        }
    }

    /// Records a diagnostic for the first attempt and for the last. The last also ends the run.
    fn report_failure(&self, index: LogIndex, attempt: Attempt, failure: &BoxError) -> Result<()> {
        let cause = failure.to_string();
        let is_last = attempt.retry_after_ms.is_none();
        if is_last || attempt.number == 1 {
            let severity = if is_last { Severity::Error } else { Severity::Warning };
            self.record_diagnostic(severity, index, cause.clone())?;
        }
        if is_last {
            Err(Error::Poisoned { follower: self.follower(), index, cause })
        } else {
            Ok(())
        }
    }

    fn report_damage(&self, fault: &Error) {
        if let Error::Damaged { place: Place::Entry(index), .. } = fault {
            // The caller is told of the damage even if this cannot be logged.
            let _ = self.record_diagnostic(Severity::Error, *index, fault.to_string());
        }
    }

    fn record_diagnostic(
        &self,
        severity: Severity,
        index: LogIndex,
        message: String,
    ) -> Result<()> {
        self.require_lease()?;
        let command =
            Command::RecordDiagnostic { follower: self.follower(), severity, index, message };
        self.runner.write(command, reply::any).map(drop)
    }

    fn read_barrier(&self) -> Result<()> {
        let store = self.store();
        self.runner.retry(|| store.engine.read_barrier(store.freshness))
    }

    /// This is a local read, because a read barrier for each entry would be too slow in a cluster.
    fn is_quarantined(&self, index: LogIndex) -> Result<bool> {
        self.store().engine.lookup(Freshness::Local, &self.runner.tenant, |view| {
            view.is_quarantined(&self.follower(), index)
        })
    }

    fn follower(&self) -> Follower {
        Follower::Consumer(self.runner.id.clone())
    }
}
