//! A write before it is sent: its settings, its checks, and its way into the pipeline.

pub(crate) mod pending;
pub(crate) mod reply;

use std::{fmt, sync::Arc};

use futures_channel::oneshot;
use streambook_data::Call;
use streambook_model::{
    Actor, Command, Cursor, Error, FenceToken, IdempotencyKey, LogIndex, MetadataVersion, Request,
    Result, Step, StepError, TenantName,
    internal::{CommandInternals, Reach, StepErrorInternals, StepInternals, StepOrigin},
};

use self::{
    pending::{Committed, Pending},
    reply::Extract,
};
use crate::{
    engine::{Engine, Freshness},
    pipeline::submission::{Submission, respond},
    tables::{effects::Effects, preview::preview},
};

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
    request: Result<Request, StepError>,
    extract: Extract<T>,
    /// Whether the caller has set the actor or the reason, rather than the catalog or the method.
    has_own_actor: bool,
    has_own_reason: bool,
}

/// What the caller of a write does once it has been sent.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Caller {
    Blocks,
    Returns,
}

impl Mutation<()> {
    /// A write without steps. It completes once every write before it has.
    pub(crate) fn empty(engine: &Arc<Engine>) -> Self {
        Self::new(engine, Ok(Request::default()), reply::done)
    }
}

impl<T> Mutation<T> {
    /// Returns the request, unless the write is already known to be refused.
    pub(crate) fn into_request(self) -> Result<Request, StepError> {
        let request = self.request?;
        check_origins(&self.engine, &request, self.has_own_actor)?;
        Ok(request)
    }

    /// A write that a caller asked for.
    pub(crate) fn by_caller(
        engine: &Arc<Engine>,
        tenant: &TenantName,
        actor: &Actor,
        steps: Vec<Step>,
        extract: Extract<T>,
    ) -> Self {
        let mut request = Request::new(tenant.clone(), steps);
        request.actor = actor.clone();
        Self::new(engine, check_commands(engine, &request).map(|()| request), extract)
    }

    /// A write that the store makes by itself, as its own actor. It may be an upkeep command.
    pub(crate) fn by_store(
        engine: &Arc<Engine>,
        tenant: &TenantName,
        step: impl Into<Step>,
        extract: Extract<T>,
    ) -> Self {
        let mut request = Request::new(tenant.clone(), [step]);
        request.actor = engine.options.actor.clone();
        Self::new(engine, Ok(request), extract)
    }

    /// A write that fails with `refusal` when it is sent.
    pub(crate) fn refused(engine: &Arc<Engine>, refusal: Error) -> Self {
        Self::new(engine, Err(refusal.into()), |_| None)
    }

    fn new(engine: &Arc<Engine>, request: Result<Request, StepError>, extract: Extract<T>) -> Self {
        let engine = Arc::clone(engine);
        Self { engine, request, extract, has_own_actor: false, has_own_reason: false }
    }

    /// Records who asks.
    pub fn actor(self, actor: Actor) -> Self {
        Self { has_own_actor: true, ..self }.amend(|request| request.actor = actor)
    }

    /// Records why.
    pub fn reason(self, reason: impl Into<String>) -> Self {
        Self { has_own_reason: true, ..self }.required_reason(reason)
    }

    /// Sets a reason that a method took as an argument. Such a write can still become a step.
    pub(crate) fn required_reason(self, reason: impl Into<String>) -> Self {
        self.amend(|request| request.reason = Some(reason.into()))
    }

    /// Makes a retry safe. For [a day](crate::limits::IDEMPOTENCY_WINDOW), the same command with
    /// this key gets the first reply again, and any other is an `idempotency_conflict`.
    pub fn idempotency_key(self, key: IdempotencyKey) -> Self {
        self.amend(|request| request.idempotency_key = Some(key))
    }

    /// Refuses with `version_conflict` unless the stream is at this version.
    pub fn expected_version(self, version: MetadataVersion) -> Self {
        self.amend_step("expects its own version", |step| {
            step.expected_version = Some(version);
            Ok(())
        })
    }

    /// Makes the put or the deletion of a key a compare-and-swap: it is refused with
    /// `version_conflict` unless the key is at this version. [`LogIndex::ZERO`] means that the key
    /// must not exist.
    pub fn if_version(self, version: LogIndex) -> Self {
        self.amend_step("expects its own version", |step| match &mut step.command {
            Command::KvPut { if_version, .. } | Command::KvDelete { if_version, .. } => {
                *if_version = Some(version);
                Ok(())
            }
            _ => Err(Error::invalid("only the put or the deletion of a key takes `if_version`")),
        })
    }

    /// Puts the key under a lease, whose end deletes it. Refused with `no_such_lease`.
    pub fn under_lease(self, fence: FenceToken) -> Self {
        self.amend_step("names its own lease", |step| match &mut step.command {
            Command::KvPut { lease, .. } => {
                *lease = Some(fence);
                Ok(())
            }
            _ => Err(Error::invalid("only the put of a key takes a lease")),
        })
    }

    /// Gives the reply that it would get, and writes nothing. This works on a read-only store too.
    /// See also [`effects`](Self::effects).
    pub fn dry_run(self) -> Self {
        self.amend(|request| request.dry_run = true)
    }

    /// Tells what this would do to the tables of streams if it were sent now, or `None` if no such
    /// write can change a resolution. It blocks, writes nothing, and holds up no other write.
    ///
    /// It resolves the streams that the write can affect. If one of those gets a table, it resolves
    /// all streams of the tenant, to find who else has that table.
    ///
    /// ```
    /// # use streambook::*;
    /// # let catalog = Store::temporary()?.catalog();
    /// catalog.register_table_catalog(TableCatalog::new("lake", TableCatalogType::Iceberg)).run()?;
    /// catalog.set_default_materialization(Policy::default().with_catalog_ref("lake")).run()?;
    /// catalog.create_stream(StreamIdentifier::new("web", "clicks")).run()?;
    ///
    /// let misspelt = catalog.set_default_materialization(Policy::default().with_catalog_ref("lkae"));
    /// assert_eq!(misspelt.effects()?.unwrap().lost, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// The refusal that the write would get, or a fault.
    pub fn effects(&self) -> Result<Option<Effects>, StepError> {
        let request = self.request.as_ref().map_err(StepError::clone)?;
        if !request.steps.iter().any(|step| Reach::default().add(&step.command)) {
            return Ok(None);
        }
        check_origins(&self.engine, request, self.has_own_actor)?;
        self.engine.require_current(Freshness::Linearizable)?;
        let image = self.engine.state.image()?;
        let preview = preview(&self.engine, &image, &request.tenant, [request.clone()]);
        Ok(Some(preview.map_err(|refusal| refusal.error)?.effects))
    }

    /// The command and its expected version, as one part of [`atomically`](crate::Catalog::atomically).
    /// A dry run, and the actor, reason and idempotency key of an entry, are set on the whole.
    ///
    /// The step is refused by another tenant or store. If its method took a reason, or its catalog
    /// [acts as](crate::Catalog::acting_as) someone, the whole must have that reason or actor too,
    /// unless it sets an [actor](Self::actor) of its own.
    ///
    /// # Errors
    /// This is not a single valid command, or it has a setting that belongs on the whole.
    pub fn into_step(self) -> Result<Step> {
        let Self { has_own_actor, has_own_reason, .. } = self;
        let engine = Arc::clone(&self.engine);
        let request = self.into_request().map_err(StepError::into_error)?;
        let Request { tenant, actor, reason, idempotency_key, dry_run, steps, .. } = request;
        let settings = [
            ("dry_run", dry_run),
            ("idempotency_key", idempotency_key.is_some()),
            ("actor", has_own_actor),
            ("reason", has_own_reason),
        ];
        if let Some((setting, _)) = settings.into_iter().find(|&(_, is_set)| is_set) {
            return Err(Error::invalid(format!(
                "a step cannot have its own `{setting}`: set it on the result of `atomically`"
            )));
        }
        let [mut step] = <[Step; 1]>::try_from(steps)
            .map_err(|_| Error::invalid("atomic entries do not nest"))?;
        let actor = Some(actor).filter(|actor| *actor != engine.options.actor);
        step.set_origin(StepOrigin { store: engine.state.store_id(), tenant, actor, reason });
        Ok(step)
    }

    /// Sends it, and blocks until it is durable.
    ///
    /// This and `.await` cannot return the number of an [atomic](crate::Catalog::atomically) write's
    /// step that was refused or changed nothing, so they log it through `tracing`.
    /// [`Pending::wait_detailed`] returns it.
    ///
    /// # Errors
    /// A refusal, which wrote nothing, or a fault. After `outcome_unknown` it may yet be in the log.
    pub fn run(self) -> Result<T> {
        self.send(Caller::Blocks).wait().map(Committed::into_value)
    }

    /// Sends it without blocking, even if the queue is full.
    pub fn submit(self) -> Pending<T> {
        self.send(Caller::Returns)
    }

    fn send(self, caller: Caller) -> Pending<T> {
        let Self { engine, request, extract, has_own_actor, .. } = self;
        let (responder, outcome) = oneshot::channel();
        let pipeline = &engine.pipeline;
        let mut overflow = None;
        let checked = request
            .and_then(|request| check_origins(&engine, &request, has_own_actor).map(|()| request));
        match checked {
            Err(refusal) => respond(responder, None, Err(refusal)),
            // A read-only store has no sequencer.
            Ok(request) if request.dry_run && engine.options.is_read_only() => {
                respond(responder, None, pipeline.dry_run(request));
            }
            Ok(request) if caller == Caller::Blocks => {
                engine.submit_blocking(Submission::new(request, responder));
            }
            Ok(request) => {
                let ticket = pipeline.submit(Submission::new(request, responder));
                overflow = ticket.map(|ticket| (Arc::clone(pipeline), ticket));
            }
        }
        Pending { outcome, extract, overflow }
    }

    fn amend(mut self, change: impl FnOnce(&mut Request)) -> Self {
        if let Ok(request) = &mut self.request {
            change(request);
        }
        self
    }

    /// Changes the only step. `rule` completes "each step ...", for a write that has several.
    fn amend_step(mut self, rule: &str, change: impl FnOnce(&mut Step) -> Result<()>) -> Self {
        let changed = match self.request.as_mut().map(|request| request.steps.as_mut_slice()) {
            Ok([step]) => change(step),
            Ok(_) => Err(Error::invalid(format!("in an atomic entry, each step {rule}"))),
            Err(_) => Ok(()),
        };
        if let Err(refusal) = changed {
            self.request = Err(refusal.into());
        }
        self
    }
}

/// Makes the checks of a caller's commands that deciding cannot, since it sees only rows.
fn check_commands(engine: &Engine, request: &Request) -> Result<(), StepError> {
    for (position, step) in request.steps.iter().enumerate() {
        let checked = match (&step.command, step.command.cursor()) {
            (Command::Upkeep(_), _) => {
                Err(Error::invalid("only the store itself sends upkeep commands"))
            }
            (_, Some(cursor)) if is_checked_by_caller(engine, cursor)? => {
                engine.check_cursor(&request.tenant, cursor)
            }
            _ => Ok(()),
        };
        checked.map_err(|error| StepError::at(position, request.steps.len(), error))?;
    }
    Ok(())
}

/// On a member a check may wait for a majority, so there the sequencer makes it. But that must not wait
/// for a bucket, so it skips a cursor that is trimmed by then.
fn is_checked_by_caller(engine: &Engine, cursor: &Cursor) -> Result<bool> {
    if engine.replication.is_none() {
        return Ok(true);
    }
    let image = engine.state.image()?;
    Ok(image.log().offloaded().is_some() && cursor.index() <= image.head().index)
}

/// Refuses a step that was made for something other than what `request` would do with it.
fn check_origins(engine: &Engine, request: &Request, has_own_actor: bool) -> Result<(), StepError> {
    for (position, step) in request.steps.iter().enumerate() {
        let Some(origin) = step.origin() else { continue };
        let cause = if origin.store != engine.state.store_id() {
            "the step was made for another store".to_owned()
        } else if origin.tenant != request.tenant {
            let (made_for, sent_to) = (origin.tenant.as_str(), request.tenant.as_str());
            format!("the step was made for the tenant {made_for:?}, but was sent to {sent_to:?}")
        } else if let Some(actor) = &origin.actor
            && *actor != request.actor
            && !has_own_actor
        {
            let (made_by, sent_by) = (actor.as_str(), request.actor.as_str());
            format!("the step was made by the actor {made_by:?}, but was sent by {sent_by:?}")
        } else if origin.reason.is_some() && origin.reason != request.reason {
            "an entry has one reason: give the step's reason to the whole as well".to_owned()
        } else {
            continue;
        };
        return Err(StepError::at(position, request.steps.len(), Error::invalid(cause)));
    }
    Ok(())
}

impl<T: Send + 'static> IntoFuture for Mutation<T> {
    type Output = Result<T>;
    type IntoFuture = Call<T>;

    fn into_future(self) -> Call<T> {
        let pending = self.submit();
        Call::new(async { pending.await.map(Committed::into_value) })
    }
}

impl<T> fmt::Debug for Mutation<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mutation").field("request", &self.request).finish_non_exhaustive()
    }
}
