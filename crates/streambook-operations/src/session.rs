//! The context that an operation runs in: a store, a caller and the common parameters.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use streambook::{
    Actor, Catalog, Command, Committed, Effects, IdempotencyKey, KvLease, Listing, LogIndex,
    MetadataVersion, Mutation, Reads, Reply, Step, Store, StreamMetadata, Subject, Tally,
    TenantName, UnixMs,
    audit::{Audit, Moment},
    internal::{
        AuditInternals, HistoryIndex, ListingInternals, Meter, StoreInternals, check_limit,
    },
};
use streambook_model::internal::StepInternals;
use utoipa::ToSchema;

use crate::{
    backend::{Backend, PastKey, Source},
    caller::Caller,
    json,
    memory::Account,
    page::{Page, PageBuilder, WatchablePage},
    pool::{Permit, Pool},
    problem::{Code, Problem, Result, invalid_argument},
    threads::Blocking,
};

const PAGE_ITEMS_DEFAULT: usize = 1000;
// A page is read in steps that grow between these bounds. Each step is charged to the account.
const STEP_ITEMS_MIN: usize = 32;
const STEP_ITEMS_MAX: usize = 256;
const STEP_BYTES_MIN: usize = 4 * 1024;
const STEP_BYTES_MAX: usize = 256 * 1024;
/// The memory for the caches and buffers of one replay. A server runs several replays at once.
const REPLAY_BYTES_MAX: usize = 16 * 1024 * 1024;

/// The parameters that routes have in common. Those that serde skips travel in headers.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct CommonParameters {
    /// The most items in the page: 1,000 by default.
    #[schema(minimum = 1, maximum = 10_000)]
    pub limit: Option<usize>,
    /// The `next_page_token` of the page before.
    pub page_token: Option<String>,
    /// Answer only once this entry is applied, and otherwise with `lagging`.
    pub min_index: Option<LogIndex>,
    /// How long to wait for `min_index`: 1,000 by default.
    #[schema(maximum = 10_000)]
    pub wait_ms: Option<u64>,
    /// Answer as just after this entry. It costs a replay from a snapshot, and a write must be a dry run.
    pub at_index: Option<LogIndex>,
    /// The same, as at this time.
    pub at_time: Option<UnixMs>,
    /// Show secrets instead of `<redacted>`. It needs the grant `admin`.
    pub show_secrets: bool,
    /// Why, as recorded with the write.
    pub reason: Option<String>,
    /// Give the answer that the write would get, and write nothing.
    pub dry_run: bool,
    /// The value of `Idempotency-Key`.
    #[serde(skip)]
    pub idempotency_key: Option<IdempotencyKey>,
    /// The version that `If-Match` names.
    #[serde(skip)]
    pub expected_version: Option<MetadataVersion>,
    /// The value of `Last-Event-ID`.
    #[serde(skip)]
    pub last_event_id: Option<String>,
}

/// A write that is durable.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Written<T> {
    #[allow(missing_docs, reason = "a doc comment would become part of the OpenAPI document")]
    #[schema(inline)]
    pub result: T,
    /// The entry that made it so or, if nothing had to change, the head at that time.
    pub index: LogIndex,
    /// What was accepted but looks wrong.
    pub warnings: Vec<String>,
    /// What it would do to the tables of streams. Only a dry run that can change resolution has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effects: Option<Effects>,
}

impl<T> Written<T> {
    /// Converts the result.
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Written<U> {
        let Self { result, index, warnings, effects } = self;
        Written { result: convert(result), index, warnings, effects }
    }
}

/// The context of one request.
#[derive(Clone, Debug)]
pub struct Session {
    pub(crate) backend: Arc<Backend>,
    /// Who made the request.
    pub caller: Caller,
    pub(crate) tenant: TenantName,
    /// The parameters that are not the operation's own.
    pub common: CommonParameters,
    /// The memory that the request holds.
    pub memory: Account,
    /// Whether the work may block.
    pub blocking: Blocking,
    /// See [`with_pinned_version`](Self::with_pinned_version).
    pinned_version: Option<MetadataVersion>,
    /// See [`pass_read_barrier`](Self::pass_read_barrier).
    has_passed_barrier: bool,
}

impl Session {
    /// Returns a session. The caller must already be [authorized](crate::route::Route::authorize).
    pub fn new(
        backend: Arc<Backend>,
        caller: Caller,
        tenant: TenantName,
        common: CommonParameters,
        memory: Account,
    ) -> Self {
        Self {
            backend,
            caller,
            tenant,
            common,
            memory,
            blocking: Blocking::default(),
            pinned_version: None,
            has_passed_barrier: false,
        }
    }

    /// On a member of a cluster, waits until its catalog is as fresh as a read must be. Reads through
    /// [`catalog`](Self::catalog) then do not wait again.
    pub async fn pass_read_barrier(&mut self) -> Result<()> {
        if let (Source::Store(store), None) = (&self.backend.source, self.moment()?)
            && !self.has_passed_barrier
            && let Some(barrier) = store.read_barrier_async()
        {
            barrier.await?;
            self.has_passed_barrier = true;
        }
        Ok(())
    }

    /// Records that the member passed a read barrier after the request arrived, so that the
    /// request's reads need no other.
    pub fn note_read_barrier(&mut self) {
        self.has_passed_barrier = true;
    }

    /// Returns a handle on the backend's `store` that does not repeat a barrier.
    fn fresh(&self, store: &Store) -> Store {
        if self.has_passed_barrier { store.reading(Reads::Local) } else { store.clone() }
    }

    /// Returns a session whose write is refused unless the stream is at this version.
    #[must_use]
    pub fn with_expected_version(&self, version: MetadataVersion) -> Self {
        let mut session = self.clone();
        session.common.expected_version = Some(version);
        session
    }

    /// Like [`with_expected_version`](Self::with_expected_version), for a version that the server
    /// chose. A retry may choose another, so an idempotency key does not cover the version.
    #[must_use]
    pub fn with_pinned_version(&self, version: MetadataVersion) -> Self {
        Self { pinned_version: Some(version), ..self.clone() }
    }

    pub(crate) fn actor(&self) -> Actor {
        self.caller.actor.clone()
    }

    /// Returns the past moment that the request asks about, if it asks about one.
    pub fn moment(&self) -> Result<Option<Moment>> {
        match (self.common.at_index, self.common.at_time) {
            (Some(_), Some(_)) => Err(invalid_argument("give at_index or at_time, not both")),
            (Some(index), None) => Ok(Some(Moment::Index(index))),
            (None, time) => Ok(time.map(Moment::Time)),
        }
    }

    /// Returns the store as of the request's moment.
    pub(crate) fn store(&self) -> Result<Store> {
        let key = match (&self.backend.source, self.moment()?) {
            (Source::Store(store), None) => return Ok(self.fresh(store)),
            (Source::Store(store), Some(moment @ Moment::Time(_))) => {
                PastKey { moment, head: Some(store.head()?.index) }
            }
            (_, moment) => PastKey { moment: moment.unwrap_or_default(), head: None },
        };
        self.blocking.require()?;
        self.backend.past_store(key, || {
            let _permit = self.replay_permit()?;
            Ok(self.whole_log().store_at(key.moment)?)
        })
    }

    /// Returns the tenant's catalog as of the request's moment.
    pub fn catalog(&self) -> Result<Catalog> {
        let catalog = match (&self.backend.source, self.moment()?) {
            (Source::Store(store), None) => {
                self.backend.catalog(store, &self.tenant, &self.blocking)?
            }
            _ => self.store()?.tenant(&self.tenant)?,
        };
        let catalog = catalog.acting_as(self.actor());
        Ok(if self.has_passed_barrier { catalog.reading(Reads::Local) } else { catalog })
    }

    /// Returns the meter for a reader of the log or of a partition. See [`Account::meter`].
    pub(crate) fn meter(&self, read_permits: Option<Arc<Pool>>) -> Option<Arc<dyn Meter>> {
        self.memory.meter(read_permits, self.blocking.clone())
    }

    /// Returns a catalog whose watches and consumers use this session's [`meter`](Self::meter).
    pub(crate) fn metered_catalog(&self, read_permits: Option<Arc<Pool>>) -> Result<Catalog> {
        let store = self.store()?.metered(self.meter(read_permits));
        Ok(store.tenant(&self.tenant)?.acting_as(self.actor()))
    }

    /// Returns whether the tenant is known to exist without reading the log.
    pub(crate) fn has_tenant(&self) -> bool {
        matches!(self.backend.source, Source::Store(_)) && self.catalog().is_ok()
    }

    /// Returns the log through its head, whatever the request's moment is.
    pub(crate) fn whole_log(&self) -> Audit {
        match &self.backend.source {
            Source::Store(store) if self.memory.is_limited() => {
                self.fresh(store).audit().with_memory_bytes_max(REPLAY_BYTES_MAX)
            }
            Source::Store(store) => self.fresh(store).audit(),
            Source::Log(audit) => audit.clone(),
        }
    }

    /// Returns the log through the request's moment.
    pub(crate) fn log(&self) -> Result<Audit> {
        Ok(if self.moment()?.is_some() { self.store()?.audit() } else { self.whole_log() })
    }

    /// Returns the index of stream histories through the request's moment.
    pub(crate) fn history_index(&self) -> Result<HistoryIndex> {
        match (&self.backend.source, self.moment()?) {
            (Source::Log(audit), None) => self.backend.history_index(audit),
            _ => Ok(self.log()?.history_index()?),
        }
    }

    /// Takes a permit to replay the log, or refuses at once if too many replays are running.
    pub fn replay_permit(&self) -> Result<Permit> {
        self.backend.replays.acquire_or_refuse(&self.caller.scope)
    }

    /// Returns the most items that the request's page may hold.
    pub(crate) fn page_limit(&self) -> Result<usize> {
        let items_max = self.backend.limits.page_items_max;
        let limit = self.common.limit.unwrap_or(PAGE_ITEMS_DEFAULT.min(items_max));
        if limit == 0 {
            return Err(invalid_argument("a page must have room for 1 item at least"));
        }
        check_limit("items in a page", limit, items_max)?;
        Ok(limit)
    }

    /// Reads the requested page of `listing`. The page ends early if memory runs short.
    pub(crate) fn page<T: Serialize>(&self, listing: Listing<T>) -> Result<Page<T>> {
        let mut token = self.common.page_token.as_deref().map(str::parse).transpose()?;
        let limit = self.page_limit()?;
        let mut page = PageBuilder::new(&self.memory);
        loop {
            let items_max =
                page.len().clamp(STEP_ITEMS_MIN, STEP_ITEMS_MAX).min(limit - page.len());
            let bytes_max = page.bytes().clamp(STEP_BYTES_MIN, STEP_BYTES_MAX);
            let step = listing.page_after(token.clone(), items_max, bytes_max)?;
            let bytes = json::size(&step.items);
            if !page.try_extend(step.items, bytes)? {
                break;
            }
            token = step.next_page_token;
            if token.is_none() || page.len() == limit {
                break;
            }
        }
        Ok(page.finish(token.map(|token| token.to_string()), listing.index()))
    }

    /// Like [`page`](Self::page), with the cursor from which a watch of `subject` follows it.
    pub(crate) fn watchable_page<T: Serialize>(
        &self,
        listing: Listing<T>,
        subject: Subject,
    ) -> Result<WatchablePage<T>> {
        let cursor = listing.cursor(subject);
        Ok(WatchablePage { page: self.page(listing)?, cursor })
    }

    /// Commits one command to the tenant's catalog, and waits until it is durable. The command
    /// expects the pinned version, which is how a request's `If-Match` takes effect.
    pub(crate) async fn execute<T: FromReply>(
        &self,
        command: impl Into<Command>,
    ) -> Result<Written<T>> {
        let mut step = Step::from(command.into());
        if let Some(version) = self.pinned_version {
            step.pin_to(version);
        }
        let mutation = self.catalog()?.execute(step);
        let Written { result, index, warnings, effects } = self.send(mutation).await?;
        let result = T::from_reply(result)
            .ok_or_else(|| Problem::new(Code::Internal, "the write got a reply of another kind"))?;
        Ok(Written { result, index, warnings, effects })
    }

    /// Commits a mutation that is not on one stream. It cannot expect a pinned version, so it refuses
    /// rather than ignore a request's condition.
    pub(crate) async fn commit<T>(&self, mutation: Mutation<T>) -> Result<Written<T>> {
        if self.pinned_version.is_some() {
            return Err(Problem::new(
                Code::Internal,
                "this write cannot check the stream's version",
            ));
        }
        self.send(mutation).await
    }

    /// Sends a mutation with the request's common parameters, and waits until it is durable.
    async fn send<T>(&self, mutation: Mutation<T>) -> Result<Written<T>> {
        let mut mutation = mutation.actor(self.actor());
        if let Some(reason) = &self.common.reason {
            mutation = mutation.reason(reason);
        }
        if let Some(key) = &self.common.idempotency_key {
            mutation = mutation.idempotency_key(key.clone());
        }
        if let Some(version) = self.common.expected_version {
            mutation = mutation.expected_version(version);
        }
        let mut effects = None;
        if self.common.dry_run {
            // Effects are found on the caller's thread, where a read-only store also decides.
            self.blocking.require()?;
            effects = mutation.effects().map_err(Problem::from_step_error)?;
            mutation = mutation.dry_run();
        }
        let Committed { value, index, warnings, .. } =
            mutation.submit().detailed().await.map_err(Problem::from_step_error)?;
        let warnings = warnings.iter().map(ToString::to_string).collect();
        Ok(Written { result: value, index, warnings, effects })
    }

    /// Returns the request's reason, for a write that must have one.
    pub(crate) fn required_reason(&self) -> Result<&str> {
        let reason = self.common.reason.as_deref();
        reason.ok_or_else(|| invalid_argument("say why, with the parameter `reason`"))
    }
}

/// The typed result of a command.
pub(crate) trait FromReply: Sized {
    /// Returns `None` if the reply is of another kind.
    fn from_reply(reply: Reply) -> Option<Self>;
}

impl FromReply for () {
    fn from_reply(_: Reply) -> Option<Self> {
        Some(())
    }
}

impl FromReply for bool {
    fn from_reply(reply: Reply) -> Option<Self> {
        if let Reply::Found(found) = reply { Some(found) } else { None }
    }
}

impl FromReply for Arc<StreamMetadata> {
    fn from_reply(reply: Reply) -> Option<Self> {
        if let Reply::Stream(stream) = reply { Some(stream) } else { None }
    }
}

impl FromReply for Tally {
    fn from_reply(reply: Reply) -> Option<Self> {
        if let Reply::Tally(tally) = reply { Some(tally) } else { None }
    }
}

impl FromReply for KvLease {
    fn from_reply(reply: Reply) -> Option<Self> {
        if let Reply::KvLease(lease) = reply { Some(lease) } else { None }
    }
}
