//! What an operation runs with: a store, a caller, and the parameters that routes have in common.

use std::{
    ops::RangeInclusive,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use streambook::{
    Actor, Catalog, Committed, IdempotencyKey, Listing, LogIndex, MetadataVersion, Mutation, Store,
    TenantName, UnixMs,
    audit::{Audit, Moment},
    internal::{
        AuditInternals, CatalogInternals, HistoryIndex, ListingInternals, StoreInternals,
        check_limit,
    },
};
use utoipa::ToSchema;

use super::{
    Limits, Result,
    cost::ANSWER_COPIES,
    json,
    memory::Account,
    pool::{Permit, Pool},
    threads::Threads,
};
use crate::{Caller, Code, Problem};

const PAGE_ITEMS_DEFAULT: usize = 1000;
/// The JSON of a page's items. It leaves room for the rest of the answer within 8 MiB.
pub(crate) const PAGE_BYTES_MAX: usize = (8 * 1024 - 16) * 1024;
/// A page is read in steps that grow between these bounds, and each is added to the account.
const STEP_ITEMS: RangeInclusive<usize> = 32..=256;
const STEP_BYTES: RangeInclusive<usize> = 4 * 1024..=256 * 1024;
/// The caches and buffers of one replay or look at the past, since a server runs several at once.
const REPLAY_BYTES_MAX: usize = 16 * 1024 * 1024;

/// The parameters that routes have in common. Those that are skipped here travel in headers.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Common {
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
    /// Answer as just after this entry. It costs a replay, and a write must be a dry run.
    pub at_index: Option<LogIndex>,
    /// The same, as at this time.
    pub at_time: Option<UnixMs>,
    /// Show secrets instead of `<redacted>`. It needs the grant `admin`.
    pub show_secrets: bool,
    /// Why, as recorded with the write.
    pub reason: Option<String>,
    /// Give the answer that the write would get, and write nothing.
    pub dry_run: bool,
    #[serde(skip)]
    pub idempotency_key: Option<IdempotencyKey>,
    #[serde(skip)]
    pub expected_version: Option<MetadataVersion>,
    #[serde(skip)]
    pub last_event_id: Option<String>,
}

/// Part of a listing.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    #[schema(inline)]
    pub items: Vec<T>,
    /// Asks for the next page. The last has none; another may be short, or even empty.
    pub next_page_token: Option<String>,
    /// The log index that this page was read at. A watch can start there.
    pub index: LogIndex,
}

/// A write that is durable.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Written<T> {
    #[schema(inline)]
    pub result: T,
    /// The entry that made it so or, if nothing had to change, the head at that time.
    pub index: LogIndex,
    /// What was accepted but looks wrong.
    pub warnings: Vec<String>,
}

/// What there is to look at.
#[derive(Debug)]
pub enum Origin {
    Store(Store),
    /// A log that nobody has open, which may be damaged or an archive.
    Log(Audit),
}

/// What all requests to one store share.
#[derive(Debug)]
pub(crate) struct Source {
    origin: Origin,
    pub(crate) limits: Limits,
    #[cfg(feature = "cluster")]
    pub(crate) cluster: std::sync::OnceLock<Option<streambook_raft::Cluster>>,
    pub(crate) threads: Threads,
    replays: Pool,
    /// The last look at the past, since the next page will want it again.
    past: Mutex<Option<Past>>,
    /// Kept for the next page of a log that nobody has open, since it may have cost a replay.
    history_index: Mutex<Option<HistoryIndex>>,
}

#[derive(Debug)]
struct Past {
    /// A time may come to mean a later entry, so it holds only for one head.
    moment: (Moment, Option<LogIndex>),
    store: Store,
    used_at: Instant,
}

impl Source {
    pub(crate) fn new(origin: Origin, limits: Limits) -> Arc<Self> {
        Arc::new(Self {
            origin,
            #[cfg(feature = "cluster")]
            cluster: Default::default(),
            threads: Threads::new(),
            replays: Pool::new("replays", limits.replays_max),
            limits,
            past: Mutex::new(None),
            history_index: Mutex::new(None),
        })
    }

    /// Frees the scratch space of a look at the past that nobody has used for this long.
    pub(crate) fn forget_past(&self, unused_for: Duration) {
        let forgotten = self.past.lock().take_if(|past| past.used_at.elapsed() >= unused_for);
        drop(forgotten);
    }
}

#[derive(Clone, Debug)]
pub struct Session {
    pub(crate) source: Arc<Source>,
    pub(crate) caller: Caller,
    pub(crate) tenant: TenantName,
    pub(crate) common: Common,
    pub(crate) memory: Account,
    /// See [`Catalog::pinned_to`].
    pub(crate) pinned_version: Option<MetadataVersion>,
}

impl Session {
    pub(crate) fn actor(&self) -> Actor {
        self.caller.actor.clone()
    }

    /// The same session, whose write is refused unless the stream is at this version.
    pub(crate) fn expecting(&self, version: MetadataVersion) -> Self {
        let mut session = self.clone();
        session.common.expected_version = Some(version);
        session
    }

    /// The same for a version that the server chose, and that a retry may choose differently.
    pub(crate) fn pinned_to(&self, version: MetadataVersion) -> Self {
        Self { pinned_version: Some(version), ..self.clone() }
    }

    pub(crate) fn moment(&self) -> Result<Option<Moment>> {
        match (self.common.at_index, self.common.at_time) {
            (Some(_), Some(_)) => Err(Problem::invalid("give at_index or at_time, not both")),
            (index, time) => Ok(index.map(Moment::Index).or(time.map(Moment::Time))),
        }
    }

    /// The store, as of the moment that was asked for.
    pub(crate) fn store(&self) -> Result<Store> {
        let moment = match (&self.source.origin, self.moment()?) {
            (Origin::Store(store), None) => return Ok(store.clone()),
            (Origin::Store(store), Some(time @ Moment::Time(_))) => {
                (time, Some(store.head()?.index))
            }
            (_, moment) => (moment.unwrap_or_default(), None),
        };
        if let Some(past) = self.source.past.lock().as_mut().filter(|it| it.moment == moment) {
            past.used_at = Instant::now();
            return Ok(past.store.clone());
        }
        let store =
            self.replaying().and_then(|_turn| Ok(self.whole_log().store_at(moment.0)?))?;
        let past = Past { moment, store: store.clone(), used_at: Instant::now() };
        let _closed_outside_the_lock = self.source.past.lock().replace(past);
        Ok(store)
    }

    pub(crate) fn catalog(&self) -> Result<Catalog> {
        let catalog = self.store()?.tenant(&self.tenant)?.acting_as(self.actor());
        Ok(catalog.pinned_to(self.pinned_version))
    }

    /// The catalog for a watch or a consumer, which keeps this session's account. See
    /// [`Account::meter`].
    pub(crate) fn metered_catalog(&self, turns: Option<Arc<Pool>>) -> Result<Catalog> {
        let store = self.store()?.metered(self.memory.meter(turns));
        Ok(store.tenant(&self.tenant)?.acting_as(self.actor()))
    }

    /// Whether the tenant is known to exist without a read of the log.
    pub(crate) fn has_tenant(&self) -> bool {
        matches!(self.source.origin, Origin::Store(_)) && self.catalog().is_ok()
    }

    pub(crate) fn whole_log(&self) -> Audit {
        match &self.source.origin {
            Origin::Store(store) if self.memory.is_limited() => {
                store.audit().with_memory_bytes_max(REPLAY_BYTES_MAX)
            }
            Origin::Store(store) => store.audit(),
            Origin::Log(audit) => audit.clone(),
        }
    }

    /// The log up to the moment that was asked for.
    pub(crate) fn log(&self) -> Result<Audit> {
        Ok(if self.moment()?.is_some() { self.store()?.audit() } else { self.whole_log() })
    }

    /// The histories up to the moment that was asked for.
    pub(crate) fn history_index(&self) -> Result<HistoryIndex> {
        let (Origin::Log(audit), None) = (&self.source.origin, self.moment()?) else {
            return Ok(self.log()?.history_index()?);
        };
        let mut kept = self.source.history_index.lock();
        let index = kept.take().map_or_else(|| audit.history_index(), Ok)?;
        Ok(kept.insert(index).clone())
    }

    /// A turn to go through the whole log.
    pub(crate) fn replaying(&self) -> Result<Permit> {
        self.source.replays.try_take_one(&self.caller.scope)
    }

    pub(crate) fn limit(&self) -> Result<usize> {
        let most = self.source.limits.page_items_max;
        match self.common.limit.unwrap_or(PAGE_ITEMS_DEFAULT.min(most)) {
            0 => Err(Problem::invalid("a page must have room for 1 item at least")),
            limit => Ok(check_limit("items in a page", limit, most).map(|()| limit)?),
        }
    }

    /// The page that was asked for. It ends early if there is no memory for more.
    pub(crate) fn page<T: Serialize>(&self, listing: Listing<T>) -> Result<Page<T>> {
        let mut token = self.common.page_token.as_deref().map(str::parse).transpose()?;
        let (limit, mut items, mut bytes) = (self.limit()?, Vec::new(), 0);
        let within =
            |size: usize, bounds: RangeInclusive<_>| size.clamp(*bounds.start(), *bounds.end());
        loop {
            let step_items = within(items.len(), STEP_ITEMS).min(limit - items.len());
            let step = listing.page_after(token.clone(), step_items, within(bytes, STEP_BYTES))?;
            let step_bytes = json::size(&step.items);
            if !items.is_empty() && bytes + step_bytes > PAGE_BYTES_MAX {
                break;
            }
            match self.memory.try_add(ANSWER_COPIES * step_bytes) {
                Ok(()) => bytes += step_bytes,
                Err(refusal) if items.is_empty() => return Err(refusal),
                Err(_) => break,
            }
            items.extend(step.items);
            token = step.next_page_token;
            if token.is_none() || items.len() == limit {
                break;
            }
        }
        let next_page_token = token.map(|token| token.to_string());
        Ok(Page { items, next_page_token, index: listing.index() })
    }

    /// Commits a write to the tenant's catalog.
    pub(crate) fn write<T>(
        &self,
        write: impl FnOnce(&Catalog) -> Mutation<T>,
    ) -> Result<Written<T>> {
        self.commit(write(&self.catalog()?))
    }

    pub(crate) fn commit<T>(&self, write: Mutation<T>) -> Result<Written<T>> {
        let Common { reason, idempotency_key, expected_version, dry_run, .. } = &self.common;
        let write = reason.iter().fold(write.actor(self.actor()), Mutation::reason);
        let write = idempotency_key.iter().cloned().fold(write, Mutation::idempotency_key);
        let write = expected_version.iter().copied().fold(write, Mutation::expected_version);
        let write = if *dry_run { write.dry_run() } else { write };
        let Committed { value, index, warnings, .. } =
            write.submit().wait_detailed().map_err(Problem::of_step)?;
        let warnings = warnings.iter().map(ToString::to_string).collect();
        Ok(Written { result: value, index, warnings })
    }

    /// The reason for a write that must have one.
    pub(crate) fn reason(&self) -> Result<&str> {
        let missing = || Problem::invalid("say why, with the parameter `reason`");
        self.common.reason.as_deref().ok_or_else(missing)
    }
}

/// A record that the library would give as `None`.
pub(crate) fn found<T>(record: Option<T>, what: &str) -> Result<T> {
    record.ok_or_else(|| Problem::new(Code::NotFound, format!("there is no such {what}")))
}
