//! The `catalog` projection: tenants, namespaces, streams, table catalogs and [keys](kv).

use super::kv;
use crate::{
    entry::Entry,
    error::Result,
    event::{Event, events_of},
    ids::{LogId, LogIndex, TenantName},
    rows::{Key, Rows, TypedKey},
    types::{
        Namespace, StreamIdentifier, StreamMetadata, TableCatalog, Tenant, UnfinishedWork, WorkKind,
    },
};

pub(crate) fn tenants() -> Key {
    Key::new(b'T')
}

pub(crate) fn tenant(name: &TenantName) -> TypedKey<Tenant> {
    tenants().text(name).typed()
}

/// The last entry that changed a table catalog, policy, namespace, stream, tombstone or calendar.
pub(crate) fn revision(tenant: &TenantName) -> TypedKey<LogIndex> {
    Key::new(b'R').text(tenant).typed()
}

pub(crate) fn table_catalogs(tenant: &TenantName) -> Key {
    Key::new(b'C').text(tenant)
}

pub(crate) fn table_catalog(tenant: &TenantName, name: &str) -> TypedKey<TableCatalog> {
    table_catalogs(tenant).text(name).typed()
}

pub(crate) fn namespaces(tenant: &TenantName) -> Key {
    Key::new(b'N').text(tenant)
}

pub(crate) fn namespace(tenant: &TenantName, name: &str) -> TypedKey<Namespace> {
    namespaces(tenant).text(name).typed()
}

pub(crate) fn streams(tenant: &TenantName) -> Key {
    Key::new(b'S').text(tenant)
}

pub(crate) fn stream(tenant: &TenantName, id: &StreamIdentifier) -> TypedKey<StreamMetadata> {
    streams(tenant).stream(id).typed()
}

/// The prefix of the rows that list the `creating` and active streams with this logical name, apart
/// from a stream whose own name it is.
pub(crate) fn aliases(tenant: &TenantName, namespace: &str, logical_name: &str) -> Key {
    Key::new(b'L').text(tenant).text(namespace).bytes(&alias_hash(logical_name))
}

/// Hashes a logical name, which is a property's value and so may be far too long for a key.
pub(crate) fn alias_hash(logical_name: &str) -> [u8; 32] {
    blake3::hash(logical_name.as_bytes()).into()
}

fn alias(
    tenant: &TenantName,
    id: &StreamIdentifier,
    logical_name: &str,
) -> Option<TypedKey<String>> {
    (logical_name != id.name)
        .then(|| aliases(tenant, &id.namespace, logical_name).text(&id.name).typed())
}

pub(crate) fn exclusive_names(tenant: &TenantName) -> Key {
    Key::new(b'X').text(tenant)
}

/// The `creating` or active stream that has this logical name exclusively.
pub(crate) fn exclusive_name(
    tenant: &TenantName,
    namespace: &str,
    logical_name: &str,
) -> TypedKey<StreamIdentifier> {
    exclusive_names(tenant).text(namespace).text(logical_name).typed()
}

/// The prefix of the rows of creates, growths and drops that wait for the storage.
pub(crate) fn unfinished_changes(tenant: &TenantName) -> Key {
    Key::new(b'W').text(tenant)
}

pub(crate) fn unfinished_work(
    tenant: &TenantName,
    id: &StreamIdentifier,
) -> TypedKey<UnfinishedWork> {
    unfinished_changes(tenant).stream(id).typed()
}

pub(super) fn record_revision(entry: &Entry, rows: &mut Rows<'_>) {
    let is_revision = |event: &Event| {
        matches!(
            event,
            events_of!(policies, namespaces, streams, tombstones)
                | Event::CalendarSet { .. }
                | Event::CalendarRemoved { .. }
        )
    };
    if entry.events.iter().any(is_revision) {
        rows.write(revision(&entry.tenant), &entry.index);
    }
}

pub(super) fn apply(entry: &Entry, event: &Event, rows: &mut Rows<'_>) -> Result<()> {
    let tenant_name = &entry.tenant;
    match event {
        Event::TenantCreated => {
            let created_at = Some(entry.committed_at);
            rows.write(tenant(tenant_name), &Tenant { name: tenant_name.clone(), created_at });
        }
        Event::TableCatalogRegistered { catalog } => {
            rows.write(table_catalog(tenant_name, &catalog.name), catalog);
        }
        Event::TableCatalogUnregistered { name } => rows.remove(table_catalog(tenant_name, name)),

        Event::NamespaceCreated { namespace: record }
        | Event::NamespacePropertiesChanged { namespace: record }
        | Event::NamespacePolicyChanged { namespace: record } => {
            rows.write(namespace(tenant_name, &record.name), record);
        }
        Event::NamespaceDropped { namespace: record } => {
            rows.remove(namespace(tenant_name, &record.name))
        }

        Event::StreamCreateStarted { stream: record } => {
            // A resumed create may bring another logical name.
            let earlier = rows.read(&stream(tenant_name, &record.identifier))?;
            let mut rows = StreamRows::put(tenant_name, record, rows);
            rows.put_unfinished_work(WorkKind::Create, &record.layout.log_ids, false);
            if let Some(earlier) = earlier {
                rows.delete_alias(earlier.logical_name());
            }
            rows.put_logical_name();
        }
        Event::StreamCreated { stream } => {
            let mut rows = StreamRows::put(tenant_name, stream, rows);
            // A create in one step has no unfinished work, and even a needless deletion costs a
            // write.
            if stream.metadata_version.get() != 1 {
                rows.delete_unfinished_work();
            }
            rows.put_logical_name();
        }
        Event::StreamGrowthStarted { stream, added_log_ids } => {
            StreamRows::put(tenant_name, stream, rows).put_unfinished_work(
                WorkKind::Grow,
                added_log_ids,
                false,
            );
        }
        Event::StreamGrown { stream } => {
            StreamRows::put(tenant_name, stream, rows).delete_unfinished_work()
        }
        Event::StreamPropertiesReplaced { stream, previous_logical_name } => {
            let mut rows = StreamRows::put(tenant_name, stream, rows);
            if let Some(previous) = previous_logical_name {
                rows.delete_alias(previous);
                rows.put_logical_name();
            }
        }
        Event::StreamPolicyChanged { stream: record }
        | Event::StreamProtectionChanged { stream: record } => {
            rows.write(stream(tenant_name, &record.identifier), record);
        }
        Event::StreamDropStarted { stream, log_ids, purge } => {
            let mut rows = StreamRows::put(tenant_name, stream, rows);
            rows.put_unfinished_work(WorkKind::Drop, log_ids, *purge);
            rows.release_logical_name()?;
        }
        Event::StreamDropped { stream: record } => {
            rows.remove(stream(tenant_name, &record.identifier));
            let mut rows = StreamRows { tenant: tenant_name, record, rows };
            rows.delete_unfinished_work();
            rows.release_logical_name()?;
        }

        Event::KvPut { record, previous_lease } => {
            kv::put(tenant_name, record, *previous_lease, rows)?;
        }
        Event::KvDeleted { key, lease } => kv::delete(tenant_name, key, *lease, rows)?,
        Event::KvLeaseGranted { lease, key } => kv::grant_lease(entry, *lease, key.clone(), rows)?,
        Event::KvLeaseEnded { fence, .. } => kv::end_lease(tenant_name, *fence, rows)?,

        Event::DefaultPolicyChanged { .. }
        | Event::ProjectionRebuilt { .. }
        | Event::HistoryForked { .. }
        | Event::ReplyRecorded { .. }
        | Event::FormatRaised { .. }
        | Event::ClockRead { .. }
        | Event::InlineSecretsSet { .. }
        | events_of!(tombstones, feeds, followers, tokens) => {}
    }
    Ok(())
}

/// The rows that go with one stream's record.
struct StreamRows<'a, 'rows> {
    tenant: &'a TenantName,
    record: &'a StreamMetadata,
    rows: &'a mut Rows<'rows>,
}

impl<'a, 'rows> StreamRows<'a, 'rows> {
    /// Writes the record itself.
    fn put(tenant: &'a TenantName, record: &'a StreamMetadata, rows: &'a mut Rows<'rows>) -> Self {
        rows.write(stream(tenant, &record.identifier), record);
        Self { tenant, record, rows }
    }

    fn put_unfinished_work(&mut self, kind: WorkKind, log_ids: &[LogId], purge: bool) {
        let identifier = self.record.identifier.clone();
        let log_ids = log_ids.to_vec();
        let row_key = unfinished_work(self.tenant, &identifier);
        self.rows.write(row_key, &UnfinishedWork { identifier, kind, log_ids, purge });
    }

    fn delete_unfinished_work(&mut self) {
        self.rows.remove(unfinished_work(self.tenant, &self.record.identifier));
    }

    fn put_logical_name(&mut self) {
        let id = &self.record.identifier;
        if let Some(row_key) = alias(self.tenant, id, self.record.logical_name()) {
            self.rows.write(row_key, &id.name);
        }
        if let Some(row_key) = self.exclusive_name() {
            self.rows.write(row_key, id);
        }
    }

    fn release_logical_name(&mut self) -> Result<()> {
        self.delete_alias(self.record.logical_name());
        // The name is free once a drop has started, so by its end a successor may have it.
        if let Some(row_key) = self.exclusive_name()
            && self.rows.read(&row_key)?.as_ref() == Some(&self.record.identifier)
        {
            self.rows.remove(row_key);
        }
        Ok(())
    }

    fn exclusive_name(&self) -> Option<TypedKey<StreamIdentifier>> {
        let StreamMetadata { identifier, exclusive_logical_name, .. } = self.record;
        exclusive_logical_name
            .then(|| exclusive_name(self.tenant, &identifier.namespace, self.record.logical_name()))
    }

    fn delete_alias(&mut self, logical_name: &str) {
        if let Some(row_key) = alias(self.tenant, &self.record.identifier, logical_name) {
            self.rows.remove(row_key);
        }
    }
}
