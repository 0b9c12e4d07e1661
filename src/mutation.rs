//! A write, from before it is sent until it is durable.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures_channel::oneshot;
use futures_lite::{FutureExt, future::block_on};
use streambook_data::Call;
use streambook_model::{
    Accepted, Actor, Error, IdempotencyKey, LogIndex, MetadataVersion, Reply, Request, Result,
    Step, Warning,
};

use crate::engine::{Engine, Ticket};

/// Picks a command's result out of the replies to its request.
pub(crate) type Extract<T> = fn(Vec<Reply>) -> Option<T>;

/// A write that has not been sent yet.
///
/// Send it with [`run`](Self::run), which blocks, with `.await`, or with [`submit`](Self::submit),
/// which lets one caller keep many in flight. Whichever way, success means that it is synced to
/// disk and that every built-in read sees it.
///
/// ```
/// # use streambook::*;
/// # let store = Store::temporary()?;
/// # let catalog = store.catalog();
/// let id: StreamIdentifier = "web/clicks".parse()?;
/// let create = || catalog.create_stream(&id).reason("launch");
/// let key = IdempotencyKey::new("request-17")?;
///
/// let first = create().idempotency_key(key.clone()).run()?;
/// assert_eq!(create().idempotency_key(key).run()?, first);
/// assert_eq!(create().run().unwrap_err().code(), ErrorCode::AlreadyExists);
/// # Ok::<(), Error>(())
/// ```
#[must_use = "a mutation does nothing until you `run`, `submit` or await it"]
pub struct Mutation<T> {
    engine: Arc<Engine>,
    request: Result<Request>,
    extract: Extract<T>,
}

/// A write that is on its way. Await it under any runtime, or [`wait`](Self::wait) for it.
///
/// Writes commit in the order in which they were submitted. Dropping this does not cancel a queued
/// write. But a write that found the queue [full](crate::Options::queue_capacity) only holds a
/// place in line, and gives that up if this is dropped before there is room.
#[must_use = "only the result says whether the write happened"]
pub struct Pending<T> {
    outcome: oneshot::Receiver<Result<Accepted>>,
    extract: Extract<T>,
    place_in_line: Option<(Arc<Engine>, Ticket)>,
}

/// The result of a write that is durable.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Committed<T> {
    /// What the command returned.
    pub value: T,
    /// The entry that made it so or, if nothing had to change, the head at that time.
    pub index: LogIndex,
    /// What was accepted but looks wrong.
    pub warnings: Vec<Warning>,
}

impl<T> Mutation<T> {
    pub(crate) fn new(engine: Arc<Engine>, request: Result<Request>, extract: Extract<T>) -> Self {
        Self { engine, request, extract }
    }

    /// Records who asks.
    pub fn actor(self, actor: Actor) -> Self {
        self.amend(|request| request.actor = actor)
    }

    /// Records why.
    pub fn reason(self, reason: impl Into<String>) -> Self {
        self.amend(|request| request.reason = Some(reason.into()))
    }

    /// Makes a retry safe. For [a day](crate::limits::IDEMPOTENCY_WINDOW), the same command with
    /// this key gets the first reply again, and any other is an `idempotency_conflict`.
    pub fn idempotency_key(self, key: IdempotencyKey) -> Self {
        self.amend(|request| request.idempotency_key = Some(key))
    }

    /// Refuses with `version_conflict` unless the stream is at this version.
    pub fn expected_version(mut self, version: MetadataVersion) -> Self {
        match self.request.as_mut().map(|request| request.steps.as_mut_slice()) {
            Ok([step]) => step.expected_version = Some(version),
            Ok(_) => {
                self.request =
                    Err(Error::invalid("in an atomic entry, each step expects its own version"))
            }
            Err(_) => {}
        }
        self
    }

    /// Gives the reply that it would get, and writes nothing. This works on a read-only store too.
    pub fn dry_run(self) -> Self {
        self.amend(|request| request.dry_run = true)
    }

    /// The command and its expected version, as one part of [`atomically`](crate::Catalog::atomically).
    /// The actor, reason and idempotency key of an entry are set on the whole.
    ///
    /// # Errors
    /// This is not a single valid command.
    pub fn into_step(self) -> Result<Step> {
        let [step] = self
            .request?
            .steps
            .try_into()
            .map_err(|_| Error::invalid("atomic entries do not nest"))?;
        Ok(step)
    }

    /// Sends it, and blocks until it is durable.
    ///
    /// # Errors
    /// A refusal, which wrote nothing, or a fault. After `outcome_unknown` it may yet be in the log.
    pub fn run(self) -> Result<T> {
        self.send(true).wait().map(|committed| committed.value)
    }

    /// Sends it without blocking, even if the queue is full.
    pub fn submit(self) -> Pending<T> {
        self.send(false)
    }

    fn send(self, may_block: bool) -> Pending<T> {
        let (responder, outcome) = oneshot::channel();
        let mut place_in_line = None;
        match self.request {
            Err(refusal) => drop(responder.send(Err(refusal))),
            Ok(request) if request.dry_run && self.engine.is_read_only() => {
                drop(responder.send(self.engine.rehearse(request)));
            }
            Ok(request) if may_block => self.engine.commit_or_queue(request, responder),
            Ok(request) => {
                place_in_line =
                    self.engine.queue.push(request, responder).map(|it| (self.engine, it))
            }
        }
        Pending { outcome, extract: self.extract, place_in_line }
    }

    fn amend(mut self, change: impl FnOnce(&mut Request)) -> Self {
        if let Ok(request) = &mut self.request {
            change(request);
        }
        self
    }
}

impl<T: Send + 'static> IntoFuture for Mutation<T> {
    type Output = Result<T>;
    type IntoFuture = Call<T>;

    fn into_future(self) -> Call<T> {
        let pending = self.submit();
        Call::new(async { Ok(pending.await?.value) })
    }
}

impl<T> Pending<T> {
    /// Blocks until the write is durable or refused.
    ///
    /// # Errors
    /// As [`Mutation::run`].
    pub fn wait(self) -> Result<Committed<T>> {
        block_on(self)
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<Committed<T>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = ready!(self.outcome.poll(context));
        self.place_in_line = None;
        let cut_off =
            |_| Error::OutcomeUnknown("the store stopped before the write was finished".to_owned());
        let Accepted { index, replies, warnings, .. } = outcome.map_err(cut_off)??;
        let misfit = || {
            Error::damaged(
                streambook_model::Place::Entry(index),
                "its reply does not fit its command",
            )
        };
        Poll::Ready(Ok(Committed {
            value: (self.extract)(replies).ok_or_else(misfit)?,
            index,
            warnings,
        }))
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        if let Some((engine, ticket)) = self.place_in_line.take() {
            engine.queue.abandon(ticket);
        }
    }
}

impl<T> fmt::Debug for Mutation<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mutation").field("request", &self.request).finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}

/// The [`Extract`] for each kind of reply.
pub(crate) mod reply {
    use std::sync::Arc;

    use streambook_model::{Lease, Reply, StreamMetadata, Tally};

    pub(crate) fn done(_: Vec<Reply>) -> Option<()> {
        Some(())
    }

    pub(crate) fn any(mut replies: Vec<Reply>) -> Option<Reply> {
        replies.pop()
    }

    pub(crate) fn found(replies: Vec<Reply>) -> Option<bool> {
        if let Reply::Found(found) = any(replies)? { Some(found) } else { None }
    }

    pub(crate) fn stream(replies: Vec<Reply>) -> Option<Arc<StreamMetadata>> {
        if let Reply::Stream(stream) = any(replies)? { Some(stream) } else { None }
    }

    pub(crate) fn tally(replies: Vec<Reply>) -> Option<Tally> {
        if let Reply::Tally(tally) = any(replies)? { Some(tally) } else { None }
    }

    pub(crate) fn lease(replies: Vec<Reply>) -> Option<Lease> {
        if let Reply::Lease(lease) = any(replies)? { Some(lease) } else { None }
    }
}
