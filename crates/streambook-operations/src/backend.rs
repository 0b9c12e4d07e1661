//! The state that all sessions on one store share.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::{Mutex, RwLock};
use streambook::{
    Catalog, LogIndex, Store, TenantName,
    audit::{Audit, Moment},
    internal::{AuditInternals, HistoryIndex},
};

use crate::{
    limits::Limits,
    pool::Pool,
    problem::Result,
    threads::{Blocking, SlotPools},
    token_file::TokenFile,
};

/// Requests for any further tenants look their tenant up each time.
const KNOWN_TENANTS_MAX: usize = 10_000;

/// The data that operations run on.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "a process has only one")]
pub enum Source {
    /// An open store.
    Store(Store),
    /// A log that no process has open. It may be damaged, or be an archive.
    Log(Audit),
}

/// A [`Source`], with the limits and the caches that its sessions share.
#[derive(Debug)]
pub struct Backend {
    pub(crate) source: Source,
    /// The bounds on requests.
    pub limits: Limits,
    /// The slots that requests take for their work.
    pub slots: SlotPools,
    #[cfg(feature = "cluster")]
    pub(crate) cluster: Option<streambook_raft::Cluster>,
    pub(crate) token_file: Option<TokenFile>,
    pub(crate) replays: Pool,
    /// The catalogs of a [`Source::Store`] that have been used. A tenant is never removed.
    known_tenants: RwLock<HashMap<TenantName, Catalog>>,
    /// The last past store is cached, because the next page of a listing needs it again.
    past_store: Mutex<Option<PastStore>>,
    /// The index of a [`Source::Log`] is cached too, because building it may cost a replay.
    history_index: Mutex<Option<HistoryIndex>>,
}

/// Identifies a store as it was at a past moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PastKey {
    pub(crate) moment: Moment,
    /// A time may resolve to a later entry as the log grows, so it is cached for only one head.
    pub(crate) head: Option<LogIndex>,
}

#[derive(Debug)]
struct PastStore {
    key: PastKey,
    store: Store,
    used_at: Instant,
}

impl Backend {
    /// Returns a backend with empty caches.
    pub fn new(source: Source, limits: Limits) -> Self {
        Self {
            source,
            slots: SlotPools::new(),
            #[cfg(feature = "cluster")]
            cluster: None,
            token_file: None,
            replays: Pool::new("replays", limits.replays_max),
            limits,
            known_tenants: RwLock::default(),
            past_store: Mutex::new(None),
            history_index: Mutex::new(None),
        }
    }

    /// Sets the cluster that the store is a member of.
    #[cfg(feature = "cluster")]
    #[must_use]
    pub fn with_cluster(self, cluster: Option<streambook_raft::Cluster>) -> Self {
        Self { cluster, ..self }
    }

    /// Sets the token file that the server checks requests against.
    #[must_use]
    pub fn with_token_file(self, token_file: Option<TokenFile>) -> Self {
        Self { token_file, ..self }
    }

    /// Frees the scratch space of the cached past store, if it has been unused for this long.
    pub fn evict_past_store(&self, unused_for: Duration) {
        let evicted = self.past_store.lock().take_if(|past| past.used_at.elapsed() >= unused_for);
        // Closing a store is slow, so it happens outside the lock.
        drop(evicted);
    }

    /// Returns a tenant's catalog in `store`, which must be this backend's source. Only the first
    /// call for a tenant blocks.
    pub(crate) fn catalog(
        &self,
        store: &Store,
        tenant: &TenantName,
        blocking: &Blocking,
    ) -> Result<Catalog> {
        if let Some(catalog) = self.known_tenants.read().get(tenant) {
            return Ok(catalog.clone());
        }
        blocking.require()?;
        let catalog = store.tenant(tenant)?;
        let mut known = self.known_tenants.write();
        if known.len() < KNOWN_TENANTS_MAX {
            known.insert(tenant.clone(), catalog.clone());
        }
        Ok(catalog)
    }

    /// Returns the cached past store if it has this key. Otherwise it caches what `replay` builds.
    pub(crate) fn past_store(
        &self,
        key: PastKey,
        replay: impl FnOnce() -> Result<Store>,
    ) -> Result<Store> {
        if let Some(past) = self.past_store.lock().as_mut()
            && past.key == key
        {
            past.used_at = Instant::now();
            return Ok(past.store.clone());
        }
        let store = replay()?;
        let past = PastStore { key, store: store.clone(), used_at: Instant::now() };
        let evicted = self.past_store.lock().replace(past);
        drop(evicted);
        Ok(store)
    }

    /// Returns the history index of `log`, which must be this backend's source.
    pub(crate) fn history_index(&self, log: &Audit) -> Result<HistoryIndex> {
        let mut cached = self.history_index.lock();
        if let Some(index) = &*cached {
            return Ok(index.clone());
        }
        Ok(cached.insert(log.history_index()?).clone())
    }
}
