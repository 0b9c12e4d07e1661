//! Which rows hold a tenant's records, so that two moments can be compared row by row.

use crate::{
    error::Result,
    event::Object,
    ids::{Actor, CalendarName, ConsumerId, FenceToken, SilenceId, TenantName},
    projections::{
        BuiltIn, bookkeeping, catalog, kv, materialization, presence, tokens, tombstones,
    },
    rows::{Key, KeyParts, KeyRange},
    types::{FeedKey, StreamIdentifier},
};

/// Names a record of any kind.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant is the owned form of an `Object`")]
pub enum RecordName {
    DefaultPolicy,
    TableCatalog(String),
    Namespace(String),
    Stream(StreamIdentifier),
    Tombstone(StreamIdentifier),
    Feed(FeedKey),
    Consumer(ConsumerId),
    Kv(String),
    KvLease(FenceToken),
    Calendar(CalendarName),
    Silence(SilenceId),
    Token(Actor),
}

/// The rows that hold one kind of a tenant's records, one row for each.
#[derive(Clone, Debug)]
pub struct RecordRows {
    /// The projection that has the rows.
    pub projection: BuiltIn,
    /// Their keys.
    pub keys: KeyRange,
    /// Reads the parts of a key that follow the tenant.
    read_name: fn(&mut KeyParts<'_>) -> Result<RecordName>,
}

impl RecordRows {
    /// Lists the rows of each kind of record.
    pub fn of(tenant: &TenantName) -> Vec<Self> {
        use BuiltIn::{Bookkeeping, Catalog, Materialization, Presence, Tombstones};
        use RecordName as Name;
        let rows = |projection, prefix: Key, read_name| Self {
            projection,
            keys: KeyRange::under(&prefix),
            read_name,
        };
        vec![
            rows(Materialization, materialization::default_policy(tenant).key, |_| {
                Ok(Name::DefaultPolicy)
            }),
            rows(Catalog, catalog::table_catalogs(tenant), |it| it.text().map(Name::TableCatalog)),
            rows(Catalog, catalog::namespaces(tenant), |it| it.text().map(Name::Namespace)),
            rows(Catalog, catalog::streams(tenant), |it| it.stream().map(Name::Stream)),
            rows(Tombstones, tombstones::tombstones(tenant), |it| it.stream().map(Name::Tombstone)),
            rows(Presence, presence::feeds(tenant), |it| it.feed().map(Name::Feed)),
            rows(Presence, presence::calendars(tenant), |it| {
                it.text()?.parse().map(Name::Calendar)
            }),
            rows(Presence, presence::silences(tenant), |it| {
                it.number().map(SilenceId::new).map(Name::Silence)
            }),
            rows(Bookkeeping, bookkeeping::consumers(tenant), |it| {
                it.text()?.parse().map(Name::Consumer)
            }),
            rows(Catalog, kv::records(tenant), |it| it.text().map(Name::Kv)),
            rows(Catalog, kv::all_leases().text(tenant), |it| {
                it.number().map(FenceToken::new).map(Name::KvLease)
            }),
            rows(Bookkeeping, tokens::records(tenant), |it| it.text()?.parse().map(Name::Token)),
        ]
    }

    /// Returns the name of the record in the row with this key.
    ///
    /// # Errors
    /// The key is not one of [`keys`](Self::keys).
    pub fn name(&self, key: &Key) -> Result<RecordName> {
        let mut parts = key.parts();
        let _tenant = parts.text()?;
        (self.read_name)(&mut parts)
    }
}

impl RecordName {
    /// The record as events name it.
    pub fn object(&self) -> Object<'_> {
        match self {
            Self::DefaultPolicy => Object::DefaultPolicy,
            Self::TableCatalog(name) => Object::TableCatalog(name),
            Self::Namespace(name) => Object::Namespace(name),
            Self::Stream(id) => Object::Stream(id),
            Self::Tombstone(id) => Object::Tombstone(id),
            Self::Feed(key) => Object::Feed(key),
            Self::Consumer(id) => Object::Consumer(id),
            Self::Kv(key) => Object::Kv(key),
            Self::KvLease(fence) => Object::KvLease(*fence),
            Self::Calendar(name) => Object::Calendar(name),
            Self::Silence(id) => Object::Silence(*id),
            Self::Token(name) => Object::Token(name),
        }
    }
}
