//! Compares a tenant's records at two moments.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use streambook_model::{
    Activity, Calendar, Consumer, Error, Feed, KvLease, KvRecord, LogIndex, Namespace, Policy,
    Result, RowSource, Silence, StreamMetadata, TableCatalog, TenantName, TokenRecord, Tombstone,
    internal::{PerBuiltIn, RecordName, RecordRows, View},
};
use streambook_projector::{DbSnapshot, Table, replay, snapshot::HistoryRows};

use super::{
    Audit,
    moment::Moment,
    rows::{Row, all_rows, differences},
    scratch::{Scratch, with_view},
    source::{Source, until_error},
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
    /// A bearer token. The store's tokens are records of the tenant `default`.
    // This comes first, because its JSON would also parse as a namespace.
    Token(Arc<TokenRecord>),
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
    /// A calendar.
    Calendar(Arc<Calendar>),
    /// A silence.
    Silence(Arc<Silence>),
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
        let earlier = State::at(from, &source, &mut scratch)?;
        let later = State::at(to, &source, &mut scratch)?;
        later.view(tenant, |view| view.require_tenant())?;

        let (first, second) = (Arc::clone(&earlier), Arc::clone(&later));
        let names = RecordRows::of(tenant).into_iter().flat_map(move |kind| {
            let changed = differences(first.rows(&kind), second.rows(&kind));
            changed.map(move |row| kind.name(&row?.0))
        });
        let tenant = tenant.clone();
        let paths = Arc::clone(&self.options.paths);
        let compare = move |name: RecordName| {
            let before = earlier.view(&tenant, |view| look_up(&name, view))?;
            let after = later.view(&tenant, |view| look_up(&name, view))?;
            // A row may hold more than its record shows.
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
        let changes = names.filter_map(move |name| name.and_then(&compare).transpose());
        Ok(Diff(Box::new(until_error(changes))))
    }
}

/// The rows at one index, which a later replay in the same scratch space does not change.
struct State {
    fixed: DbSnapshot,
    tables: PerBuiltIn<Table>,
    index: LogIndex,
}

impl State {
    fn at(index: LogIndex, source: &Source, scratch: &mut Scratch) -> Result<Arc<Self>> {
        scratch.fast_forward(source, index, HistoryRows::Omitted);
        let records = source.tracked(Activity::Replay, scratch.oldest_cursor().index, index);
        replay(&mut scratch.projectors, records)?;
        let tables = PerBuiltIn::from_fn(|it| scratch.projector(it).table().clone());
        Ok(Arc::new(Self { fixed: scratch.derived.snapshot(), tables, index }))
    }

    fn rows(self: &Arc<Self>, kind: &RecordRows) -> impl Iterator<Item = Result<Row>> + use<> {
        let (state, projection) = (Arc::clone(self), kind.projection);
        all_rows(kind.keys.clone(), move |range, visit| {
            state.fixed.rows(&state.tables[projection]).scan(range, visit)
        })
    }

    fn view<T>(&self, tenant: &TenantName, read: impl FnOnce(&View<'_>) -> T) -> T {
        let rows = PerBuiltIn::from_fn(|it| self.fixed.rows(&self.tables[it]));
        with_view(&rows, tenant, self.index, read)
    }
}

fn look_up(name: &RecordName, view: &View<'_>) -> Result<Option<RecordState>> {
    use RecordName as Name;
    Ok(match name {
        Name::DefaultPolicy => view.default_policy()?.map(RecordState::DefaultPolicy),
        Name::TableCatalog(name) => view.table_catalog(name)?.map(RecordState::TableCatalog),
        Name::Namespace(name) => view.namespace(name)?.map(RecordState::Namespace),
        Name::Stream(id) => view.stream_record(id)?.map(RecordState::Stream),
        Name::Tombstone(id) => view.tombstone(id)?.map(Arc::new).map(RecordState::Tombstone),
        Name::Feed(key) => view.feed(key)?.map(Arc::new).map(RecordState::Feed),
        Name::Consumer(id) => view.consumer(id)?.map(Arc::new).map(RecordState::Consumer),
        Name::Kv(key) => view.kv_record(key)?.map(Arc::new).map(RecordState::Kv),
        Name::KvLease(it) => view.kv_lease(*it)?.map(|it| RecordState::KvLease(it.lease)),
        Name::Calendar(name) => view.calendar(name)?.map(Arc::new).map(RecordState::Calendar),
        Name::Silence(id) => view.silence(*id)?.map(Arc::new).map(RecordState::Silence),
        Name::Token(name) => view.token(name)?.map(Arc::new).map(RecordState::Token),
    })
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
