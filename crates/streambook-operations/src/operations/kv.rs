//! Operations on a node's own keys, and on their leases.

use std::ops::Bound;

use streambook::{
    Catalog, Command, Error, Family, FenceToken, KvLease, KvRecord, Listing, LogIndex, Reply,
    Scope, Subject,
    internal::{CatalogInternals, JsonValueFields},
    limits::NAME_BYTES_MAX,
};

use super::prelude::*;
use crate::{page::WatchablePage, session::FromReply};

const KEY: &str = "kv/{key}";
const LEASES: &str = "kv-leases";

/// List keys with their values, in the order of their bytes.
///
/// The `cursor` is that of a watch of the family `kv` with the same `prefix`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KvList {
    /// Only keys that start with this.
    pub prefix: String,
    /// Only keys from this one on.
    pub start: Option<String>,
    /// Only keys before this one.
    pub end: Option<String>,
}

impl KvList {
    pub(super) fn listing(&self, catalog: &Catalog) -> streambook::Result<Listing<KvRecord>> {
        let start = self.start.as_deref().map_or(Bound::Unbounded, Bound::Included);
        let end = self.end.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
        Ok(catalog.kv_range((start, end))?.starting_with(&self.prefix))
    }
}

impl Routed for KvList {
    const ROUTE: Route = Route::list("kv");
}

impl Operation for KvList {
    type Output = WatchablePage<KvRecord>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let listing = self.listing(&session.catalog()?)?;
        // No watch takes a prefix of another length.
        let scope = match self.prefix.len() {
            1..=NAME_BYTES_MAX => Scope::Prefix(self.prefix),
            _ => Scope::Tenant,
        };
        session.watchable_page(listing, Subject::new(Family::Kv, scope))
    }
}

/// Get a key's value and version.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct KvGet {
    pub key: String,
}

impl Routed for KvGet {
    const ROUTE: Route = Route::read(KEY);
}

impl AsyncOperation for KvGet {
    type Output = KvRecord;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        let catalog = session.catalog()?;
        let cached = catalog.cached_kv_record(&self.key).map(Some);
        or_not_found(session.blocking.cached_or_read(cached, || catalog.kv_get(&self.key))?, "key")
    }
}

/// Put a key. It leaves its lease, unless it is put under it again.
#[derive(Clone, derive_more::Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct KvPut {
    pub key: String,
    /// The value, as text.
    #[debug(skip)]
    pub value: Option<String>,
    /// Otherwise, the value in Base64.
    #[debug(skip)]
    pub value_base64: Option<String>,
    /// Refuse unless the key is at this version. With 0 it must not exist.
    pub if_version: Option<LogIndex>,
    /// The fence token of a lease, whose end deletes the key.
    pub lease: Option<FenceToken>,
}

/// The version that a key has after a put.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct KvVersion {
    /// The index of the put's entry.
    pub version: LogIndex,
}

impl FromReply for KvVersion {
    fn from_reply(reply: Reply) -> Option<Self> {
        if let Reply::Version { version } = reply { Some(Self { version }) } else { None }
    }
}

fn value_of(text: Option<String>, base64: Option<String>) -> streambook::Result<Vec<u8>> {
    JsonValueFields { value: text.map(Into::into), value_base64: base64 }.into_bytes()
}

impl TryFrom<KvPut> for Command {
    type Error = Error;

    fn try_from(request: KvPut) -> streambook::Result<Self> {
        let KvPut { key, value, value_base64, if_version, lease } = request;
        Ok(Self::KvPut { key, value: value_of(value, value_base64)?, if_version, lease })
    }
}

impl Routed for KvPut {
    const ROUTE: Route = Route::write(Method::Put, KEY);
}

impl AsyncOperation for KvPut {
    type Output = Written<KvVersion>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        session.execute(Command::try_from(self)?).await
    }
}

/// Delete a key, and tell whether there was one.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct KvDelete {
    pub key: String,
    /// Refuse unless the key is at this version.
    pub if_version: Option<LogIndex>,
}

impl From<KvDelete> for Command {
    fn from(KvDelete { key, if_version }: KvDelete) -> Self {
        Self::KvDelete { key, if_version }
    }
}

impl Routed for KvDelete {
    const ROUTE: Route = Route::write(Method::Delete, KEY);
}

impl AsyncOperation for KvDelete {
    type Output = Written<bool>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        session.execute(self).await
    }
}

/// Put a key that does not exist under a new lease: an election, whose losers write nothing.
#[derive(Clone, derive_more::Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct KvAcquire {
    pub key: String,
    /// The value, as text.
    #[debug(skip)]
    pub value: Option<String>,
    /// Otherwise, the value in Base64.
    #[debug(skip)]
    pub value_base64: Option<String>,
    /// How long the lease lasts without a keep-alive.
    pub ttl_ms: u64,
}

impl TryFrom<KvAcquire> for Command {
    type Error = Error;

    fn try_from(request: KvAcquire) -> streambook::Result<Self> {
        let KvAcquire { key, value, value_base64, ttl_ms } = request;
        Ok(Self::KvAcquire { key, value: value_of(value, value_base64)?, ttl_ms })
    }
}

impl Routed for KvAcquire {
    const ROUTE: Route = Route::write(Method::Post, "kv/{key}/acquire");
}

impl AsyncOperation for KvAcquire {
    type Output = Written<KvLease>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        session.execute(Command::try_from(self)?).await
    }
}

/// List the leases on keys that have not ended, oldest first.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct KvListLeases {}

impl Routed for KvListLeases {
    const ROUTE: Route = Route::list(LEASES);
}

impl Operation for KvListLeases {
    type Output = Page<KvLease>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        session.page(session.catalog()?.kv_leases()?)
    }
}

/// Grant a lease, which keys can then be put under.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct KvGrantLease {
    /// How long it lasts without a keep-alive.
    pub ttl_ms: u64,
}

impl Routed for KvGrantLease {
    const ROUTE: Route = Route::write(Method::Post, LEASES);
}

impl AsyncOperation for KvGrantLease {
    type Output = Written<KvLease>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        session.execute(Command::KvGrantLease { ttl_ms: self.ttl_ms }).await
    }
}

/// Start a new term of a lease. It adds nothing to the log.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct KvKeepAlive {
    pub fence: FenceToken,
}

impl Routed for KvKeepAlive {
    const ROUTE: Route =
        Route::action("kv-leases/keep-alive").with_workload(Workload::Write).idempotent();
}

impl AsyncOperation for KvKeepAlive {
    type Output = Written<KvLease>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        session.execute(Command::KvKeepAlive(self.fence)).await
    }
}

/// End a lease and delete its keys, and tell whether there was one.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct KvRevokeLease {
    pub fence: FenceToken,
}

impl Routed for KvRevokeLease {
    const ROUTE: Route = Route::write(Method::Post, "kv-leases/revoke");
}

impl AsyncOperation for KvRevokeLease {
    type Output = Written<bool>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        session.execute(Command::KvRevokeLease(self.fence)).await
    }
}
