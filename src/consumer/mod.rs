//! Runs a consumer so that its checkpoint never gets ahead of its work.

mod session;

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use derive_setters::Setters;
use serde::{Deserialize, Serialize};
use streambook_model::{
    Actor, BoxError, Command, ConsumerId, Cursor, Error, FenceToken, Generation, Lease, Owner,
    Result, Subject, TenantName,
    internal::{View, check_limit, whole_ms},
    limits::NAME_BYTES_MAX,
};
use streambook_sync::Latch;

use self::session::Session;
use crate::{
    engine::StoreRef,
    mutation::{
        Mutation,
        reply::{self, Extract},
    },
    watch::{Start, Watch, WatchStream, envelope::Envelope, undelivered::Undelivered},
};

const BACKOFF_MAX: Duration = Duration::from_secs(30);

/// Runs one consumer: takes its lease, resumes at its checkpoint, hands batches to a handler, and
/// checkpoints only what the handler has made durable.
///
/// Delivery is at least once: after a crash, the events since the last checkpoint come again. An
/// output that stores each envelope's cursor with its effect, and refuses a lower
/// [fence](Batch::fence) than it has seen, applies each event exactly once.
///
/// ```
/// # use streambook::*;
/// # let store = Store::temporary()?;
/// # let catalog = store.catalog();
/// catalog.create_stream(StreamIdentifier::new("web", "clicks")).run()?;
///
/// let mut seen = Vec::new();
/// let runner = catalog.consumer(&"mirror".parse()?, Family::Streams).with_follow(false);
/// for _ in 0..2 {
///     runner.run(|batch| {
///         seen.extend(batch.envelopes().iter().map(|envelope| envelope.object.clone()));
///         Ok(())
///     })?;
/// }
/// assert_eq!(seen, ["/streams/web/clicks"]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, Setters)]
#[setters(prefix = "with_", strip_option)]
#[must_use = "a consumer does nothing until you `run` it"]
pub struct ConsumerRunner {
    #[setters(skip)]
    store: StoreRef,
    #[setters(skip)]
    tenant: TenantName,
    #[setters(skip)]
    actor: Actor,
    #[setters(skip)]
    id: ConsumerId,
    #[setters(skip)]
    subject: Subject,
    /// Names this owner; by default each run gets a name of its own. A run with the name of the
    /// current owner takes over at once, so a fixed name lets a restart skip the wait for the
    /// lease.
    owner: Option<Owner>,
    /// How long the lease lasts: 60 s by default. It is renewed when half of that has passed.
    lease: Duration,
    /// Whether to wait for another owner's lease to end, rather than fail with `lease_held`.
    standby: bool,
    /// Whether to wait for new entries, which is the default, or to return at the head.
    follow: bool,
    /// Whether a consumer that has no checkpoint yet starts at the head, and not at the beginning.
    /// That start is checkpointed at once, so a restart skips nothing. A consumer that was
    /// [rebuilt](crate::Catalog::rebuild_consumer) still starts at the beginning.
    from_head: bool,
    /// The most entries in one batch: 256 by default. An entry is never split.
    batch_entries_max: usize,
    /// How often an entry is tried on its own before the consumer stops: 5 by default. With
    /// `u32::MAX` it outlasts any outage of its output.
    attempts_max: u32,
    /// The pause after the first failure: 100 ms by default. It doubles with each, up to 30 s.
    backoff: Duration,
    /// The version of the handler's software, which each checkpoint records.
    #[setters(into)]
    software_version: String,
    /// Ends the run from another thread.
    stop: StopSignal,
}

/// Tells runners to return after the current batch. Clones share one signal.
#[derive(Clone, Debug, Default)]
pub struct StopSignal(Arc<Latch>);

/// Whole entries for a handler to make durable.
#[derive(Debug)]
pub struct Batch<'a> {
    envelopes: &'a [Envelope],
    attempt: Option<Attempt>,
    session: &'a Session<'a>,
}

/// One try of a single entry, and what follows if it fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Attempt {
    /// Which try of this entry it is in this run, from 1.
    pub number: u32,
    /// The pause before the next try, or `None` if a failure stops the consumer.
    pub retry_after_ms: Option<u64>,
}

/// A batch that makes its envelopes one at a time. Dropping it frees its entries.
#[derive(Debug)]
pub struct LazyBatch<'a> {
    /// The token of this owner's lease, as in [`Batch::fence`].
    pub fence: FenceToken,
    /// The consumer's generation, as in [`Batch::generation`].
    pub generation: Generation,
    /// Which try this is, as in [`Batch::attempt`].
    pub attempt: Option<Attempt>,
    entries: VecDeque<Undelivered>,
    stream: &'a mut WatchStream,
    session: &'a Session<'a>,
}

impl ConsumerRunner {
    pub(crate) fn new(
        store: StoreRef,
        tenant: &TenantName,
        actor: &Actor,
        id: &ConsumerId,
        subject: Subject,
    ) -> Self {
        Self {
            store,
            tenant: tenant.clone(),
            actor: actor.clone(),
            id: id.clone(),
            subject,
            owner: None,
            lease: Duration::from_mins(1),
            standby: false,
            follow: true,
            from_head: false,
            batch_entries_max: 256,
            attempts_max: 5,
            backoff: Duration::from_millis(100),
            software_version: String::new(),
            stop: StopSignal::default(),
        }
    }

    /// Runs on this thread until it is stopped, and then releases the lease. The handler returns
    /// `Ok` to say that its output for the whole batch is durable.
    ///
    /// If the handler fails or panics, the batch is retried entry by entry, with backoff.
    ///
    /// # Errors
    /// `poisoned` when an entry has used up its attempts: the checkpoint stands just before it, and
    /// a diagnostic says why. `stale_fence` if another owner took over. Also `lease_held`,
    /// `consumer_held`, `invalid_cursor` and `closed`.
    pub fn run(&self, mut handler: impl FnMut(&Batch<'_>) -> Result<(), BoxError>) -> Result<()> {
        self.run_lazily(|batch| {
            let LazyBatch { attempt, session, .. } = batch;
            handler(&Batch { envelopes: &Vec::from_iter(batch), attempt, session }).map(|()| None)
        })
    }

    /// Acquires the lease. It returns `None` if the runner was stopped while it was on standby.
    fn acquire(&self) -> Result<Option<Lease>> {
        let command = Command::AcquireLease {
            consumer: self.id.clone(),
            subject: self.subject.clone(),
            owner: match &self.owner {
                Some(owner) => owner.clone(),
                None => unique_owner()?,
            },
            duration_ms: whole_ms(self.lease),
        };
        loop {
            match self.retry(|| self.write(command.clone(), reply::lease)) {
                Err(Error::LeaseHeld { .. }) if self.standby => {
                    // A refusal writes nothing, so asking often is cheap.
                    if self.stop.wait_timeout((self.lease / 10).min(Duration::from_secs(1))) {
                        return Ok(None);
                    }
                }
                outcome => return outcome.map(Some),
            }
        }
    }

    fn watch(&self, start: &Start) -> Result<Watch> {
        self.retry(|| {
            Watch::new(self.store.clone(), &self.tenant, self.subject.clone(), start.clone())
        })
    }

    /// Describes the try of an entry that has this number. The pause doubles with each.
    fn attempt(&self, number: u32) -> Attempt {
        let pause = self.backoff.saturating_mul(2_u32.saturating_pow(number - 1)).min(BACKOFF_MAX);
        Attempt { number, retry_after_ms: (number < self.attempts_max).then(|| whole_ms(pause)) }
    }

    /// Retries a call through a cluster's change of leader, for as long as a lease would last.
    fn retry<T>(&self, call: impl Fn() -> Result<T>) -> Result<T> {
        let started = Instant::now();
        let is_member = self.store.engine.replication.is_some();
        loop {
            let outcome = call();
            let is_transient = matches!(
                outcome,
                Err(Error::Unavailable(_) | Error::OutcomeUnknown(_) | Error::Lagging { .. })
            );
            if !is_transient || !is_member || started.elapsed() >= self.lease {
                return outcome;
            }
            if self.stop.wait_timeout(self.backoff) {
                return outcome;
            }
        }
    }

    fn write<T>(&self, command: Command, extract: Extract<T>) -> Result<T> {
        let steps = vec![command.into()];
        Mutation::by_caller(&self.store.engine, &self.tenant, &self.actor, steps, extract).run()
    }

    fn lookup<T>(&self, read: impl FnOnce(&View<'_>) -> Result<T>) -> Result<T> {
        self.store.engine.lookup(self.store.freshness, &self.tenant, read)
    }
}

fn unique_owner() -> Result<Owner> {
    let nonce = getrandom::u32().map_err(|cause| Error::io_from("get random bytes", cause))?;
    Owner::new(format!("process-{}-{nonce:08x}", std::process::id()))
}

impl StopSignal {
    /// Creates a signal that has not been raised.
    pub fn new() -> Self {
        Self::default()
    }

    /// Raises the signal. It cannot be lowered again.
    pub fn stop(&self) {
        self.0.set();
    }

    /// Returns whether the signal has been raised.
    pub fn is_stopped(&self) -> bool {
        self.0.is_set()
    }

    /// Blocks until the signal has been raised, and returns false if `timeout` passes first.
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        self.0.wait_timeout(timeout)
    }

    /// Completes once the signal has been raised.
    pub async fn raised(&self) {
        self.0.wait().await;
    }
}

impl Batch<'_> {
    /// Returns the events in log order. There is at least one.
    pub fn envelopes(&self) -> &[Envelope] {
        self.envelopes
    }

    /// The token of this owner's lease. An output that refuses a lower token than it has seen is
    /// safe from an owner that was replaced but has not noticed.
    pub fn fence(&self) -> FenceToken {
        self.session.fence
    }

    /// The consumer's generation. If it is higher than the output has seen, the output must start
    /// again from empty.
    pub fn generation(&self) -> Generation {
        self.session.generation
    }

    /// Returns which try this is, if the batch is a single entry. A batch of several entries has
    /// none, because after a failure each of them is tried on its own, without a pause.
    pub fn attempt(&self) -> Option<Attempt> {
        self.attempt
    }

    /// Records, before the batch ends, that the output is durable through the cursor of one of its
    /// envelopes. The envelopes up to that one are then not delivered again.
    ///
    /// # Errors
    /// The cursor is not of this batch, or the checkpoint was refused or failed.
    pub fn checkpoint(&self, cursor: &Cursor) -> Result<()> {
        if !self.envelopes.iter().any(|envelope| envelope.cursor == *cursor) {
            return Err(Error::invalid("the cursor is not that of an envelope in this batch"));
        }
        self.session.checkpoint(cursor)
    }

    /// Names what the handler has published, such as a manifest's hash. The next checkpoint records
    /// it, unless the handler fails first, and the consumer's status shows it.
    ///
    /// # Errors
    /// As [`Catalog::checkpoint_with_receipt`](crate::Catalog::checkpoint_with_receipt) would be
    /// refused for this receipt.
    pub fn set_receipt(&self, receipt: impl Into<String>) -> Result<()> {
        self.session.set_receipt(receipt.into())
    }
}

impl Iterator for LazyBatch<'_> {
    type Item = Envelope;

    fn next(&mut self) -> Option<Envelope> {
        let envelope = self.entries.front_mut()?.next_envelope(self.session.store());
        self.entries.pop_front_if(|entry| entry.is_empty());
        envelope
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let count = self.entries.iter().map(Undelivered::len).sum();
        (count, Some(count))
    }
}

impl Drop for LazyBatch<'_> {
    fn drop(&mut self) {
        self.entries.clear();
        self.stream.release_memory();
    }
}

/// What a lazy handler returns: a [receipt](Batch::set_receipt) if it has one, or its failure.
pub type Handled = Result<Option<String>, BoxError>;

/// The methods of [`ConsumerRunner`] that only Streambook's own crates may call.
pub trait ConsumerRunnerInternals {
    /// Works like [`ConsumerRunner::run`], but lets the handler free the batch early. A server must
    /// hold no entry while it waits for its client.
    ///
    /// # Errors
    /// As `run`.
    fn run_lazily(&self, handler: impl FnMut(LazyBatch<'_>) -> Handled) -> Result<()>;
}

impl ConsumerRunnerInternals for ConsumerRunner {
    fn run_lazily(&self, mut handler: impl FnMut(LazyBatch<'_>) -> Handled) -> Result<()> {
        if self.batch_entries_max == 0 || self.attempts_max == 0 {
            return Err(Error::invalid("a consumer needs room for 1 entry and 1 attempt at least"));
        }
        // Without this check the first checkpoint would fail, after its work had been done.
        check_limit("bytes in a software version", self.software_version.len(), NAME_BYTES_MAX)?;
        // The head is read first, so that whoever sees the lease knows that later writes will arrive.
        let head =
            if self.from_head { Some(self.watch(&Start::Now)?.cursor().clone()) } else { None };
        let Some(lease) = self.acquire()? else { return Ok(()) };
        let outcome =
            Session::new(self, lease.fence, head).and_then(|session| session.run(&mut handler));
        // If this fails too, the lease is lost already or will expire.
        let release = Command::ReleaseLease { consumer: self.id.clone(), fence: lease.fence };
        let released = self.write(release, reply::done);
        outcome.and(released)
    }
}
