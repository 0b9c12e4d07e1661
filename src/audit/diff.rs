//! Compares a tenant's records at two moments.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use streambook_model::{
    Applier, BoxError, Consumer, ConsumerId, Entry, Error, Feed, FeedKey, FenceToken, Key, KvLease,
    KvRecord, LogIndex, Namespace, Object, Policy, Result, RowSource, Rows, StreamIdentifier,
    StreamMetadata, TableCatalog, TenantName, Tombstone,
    internal::{PerBuiltIn, View},
};
use streambook_projector::replay;

use super::{
    Audit,
    moment::Moment,
    rows::all_rows,
    scratch::{Scratch, with_view},
    source::{as_count, until_error},
};

/// One record that differs.
///
/// Its JSON form holds secrets as they are: pass it through
/// [`redact_json`](crate::secrets::redact_json) before showing it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Change {
    /// How it differs.
    pub change: ChangeKind,
    /// Its [path](crate::CatalogPaths).
    pub object: String,
    /// The record at the earlier moment.
    pub before: Option<RecordState>,
    /// The record at the later moment.
    pub after: Option<RecordState>,
}

/// How a record differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum ChangeKind {
    /// It exists only at the later moment.
    Added,
    /// It exists at both, with other content.
    Changed,
    /// It exists only at the earlier moment.
    Removed,
}

/// A record of any kind. Its JSON form is that of the record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(untagged)]
#[non_exhaustive]
pub enum RecordState {
    /// The tenant's default policy.
    DefaultPolicy(Arc<Policy>),
    /// A table catalog.
    TableCatalog(Arc<TableCatalog>),
    /// A namespace.
    Namespace(Arc<Namespace>),
    /// A stream, in whatever state.
    Stream(Arc<StreamMetadata>),
    /// A tombstone.
    Tombstone(Arc<Tombstone>),
    /// A feed's declaration and observation.
    Feed(Arc<Feed>),
    /// A consumer with its lease and checkpoint.
    Consumer(Arc<Consumer>),
    /// One of the node's own keys.
    Kv(Arc<KvRecord>),
    /// A lease on keys.
    KvLease(KvLease),
}

/// Changes by kind of record and then by name, read as they are asked for.
#[must_use = "changes are read only as they are iterated"]
pub struct Diff(Box<dyn Iterator<Item = Result<Change>> + Send>);

impl Audit {
    /// Returns the records of a tenant that differ between two moments. A change that was undone in
    /// between does not show; [`entries`](Self::entries) has every step.
    ///
    /// # Errors
    /// As [`replay`](Self::replay), `from` comes after `to`, or `no_such_tenant` at `to`.
    pub fn diff(
        &self,
        tenant: &TenantName,
        from: impl Into<Moment>,
        to: impl Into<Moment>,
    ) -> Result<Diff> {
        let source = self.open()?;
        let now = self.options.clock.now();
        let from = source.index_at(from.into(), now)?;
        let to = source.index_at(to.into(), now)?;
        if from > to {
            return Err(Error::invalid(format!("index {from} comes after index {to}")));
        }
        let mut scratch = Scratch::new(&source, &self.options)?;
        let touched =
            scratch.add(Arc::new(TouchedRecords { tenant: tenant.clone(), after: from }))?;
        let mut records = source.prefix(to);
        replay(&mut scratch.projectors, records.by_ref().take(as_count(from.get())))?;
        let earlier = scratch.derived.snapshot();
        replay(&mut scratch.projectors, records)?;
        scratch.view(tenant, |view| view.require_tenant())?;

        let tenant = tenant.clone();
        let paths = Arc::clone(&self.options.paths);
        let compare = move |bytes: &[u8]| {
            let name: RecordName = serde_json::from_slice(bytes)
                .map_err(|cause| Error::io_from("read scratch space", cause))?;
            let rows = PerBuiltIn::from_fn(|it| earlier.rows(scratch.projector(it).table()));
            let before = with_view(&rows, &tenant, from, |view| name.look_up(view))?;
            let after = scratch.view(&tenant, |view| name.look_up(view))?;
            if before == after {
                return Ok(None);
            }
            let change = match (&before, &after) {
                (None, _) => ChangeKind::Added,
                (_, None) => ChangeKind::Removed,
                _ => ChangeKind::Changed,
            };
            Ok(Some(Change { change, object: paths.object_path(name.object()), before, after }))
        };
        let changes = all_rows(move |range, visit| touched.rows().scan(range, visit))
            .filter_map(move |row| row.and_then(|(_, bytes)| compare(&bytes)).transpose());
        Ok(Diff(Box::new(until_error(changes))))
    }
}

/// Names a record that may differ.
#[derive(Serialize, Deserialize)]
enum RecordName {
    DefaultPolicy,
    TableCatalog(String),
    Namespace(String),
    Stream(StreamIdentifier),
    Tombstone(StreamIdentifier),
    Feed(FeedKey),
    Consumer(ConsumerId),
    Kv(String),
    KvLease(FenceToken),
}

impl RecordName {
    /// Returns the sort key and the name of `object`, or `None` if a diff does not cover its kind.
    #[deny(clippy::wildcard_enum_match_arm, reason = "a new kind of record belongs in a diff")]
    fn of(object: Object<'_>) -> Option<(Key, Self)> {
        Some(match object {
            Object::DefaultPolicy => (Key::new(1), Self::DefaultPolicy),
            Object::TableCatalog(it) => (Key::new(2).text(it), Self::TableCatalog(it.to_owned())),
            Object::Namespace(it) => (Key::new(3).text(it), Self::Namespace(it.to_owned())),
            Object::Stream(it) => (Key::new(4).stream(it), Self::Stream(it.clone())),
            Object::Tombstone(it) => (Key::new(5).stream(it), Self::Tombstone(it.clone())),
            Object::Feed(it) => (Key::new(6).feed(it), Self::Feed(it.clone())),
            Object::Consumer(it) => (Key::new(7).text(it), Self::Consumer(it.clone())),
            Object::Kv(it) => (Key::new(8).text(it), Self::Kv(it.to_owned())),
            Object::KvLease(it) => (Key::new(9).number(it.get()), Self::KvLease(it)),
            Object::Tenant | Object::Projection(_) => return None,
            _ => return None,
        })
    }

    fn object(&self) -> Object<'_> {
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
        }
    }

    fn look_up(&self, view: &View<'_>) -> Result<Option<RecordState>> {
        Ok(match self {
            Self::DefaultPolicy => view.default_policy()?.map(RecordState::DefaultPolicy),
            Self::TableCatalog(name) => view.table_catalog(name)?.map(RecordState::TableCatalog),
            Self::Namespace(name) => view.namespace(name)?.map(RecordState::Namespace),
            Self::Stream(id) => view.stream_record(id)?.map(RecordState::Stream),
            Self::Tombstone(id) => view.tombstone(id)?.map(Arc::new).map(RecordState::Tombstone),
            Self::Feed(key) => view.feed(key)?.map(Arc::new).map(RecordState::Feed),
            Self::Consumer(id) => view.consumer(id)?.map(Arc::new).map(RecordState::Consumer),
            Self::Kv(key) => view.kv_record(key)?.map(Arc::new).map(RecordState::Kv),
            Self::KvLease(it) => view.kv_lease(*it)?.map(|it| RecordState::KvLease(it.lease)),
        })
    }
}

/// An applier that collects the names of the records that entries after an index touch. Its rows
/// keep the names sorted, and on disk.
struct TouchedRecords {
    tenant: TenantName,
    after: LogIndex,
}

impl Applier for TouchedRecords {
    fn name(&self) -> &str {
        "(touches)"
    }

    fn version(&self) -> u32 {
        1
    }

    fn apply(&self, entry: &Entry, rows: &mut Rows<'_>) -> Result<(), BoxError> {
        if entry.tenant != self.tenant {
            return Ok(());
        }
        for event in &entry.events {
            let object = event.object();
            // A fork holds every consumer without naming any, so all of them are candidates.
            let is_candidate = entry.index > self.after || matches!(object, Object::Consumer(_));
            if is_candidate && let Some((key, name)) = RecordName::of(object) {
                rows.put(key, &name)?;
            }
        }
        Ok(())
    }
}

impl Iterator for Diff {
    type Item = Result<Change>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next()
    }
}

impl fmt::Debug for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Diff").finish_non_exhaustive()
    }
}
