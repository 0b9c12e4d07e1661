//! The `catalog` projection: tenants, namespaces, streams and table catalogs.

use crate::{
    Entry, Event, Key, LogId, Namespace, Result, Rows, StreamIdentifier, StreamMetadata,
    TableCatalog, Tenant, TenantName,
    event::events_of,
    rows::Slot,
    types::{UnfinishedWork, WorkKind},
};

pub(crate) fn tenants() -> Key {
    Key::new(b'T')
}

pub(crate) fn tenant(name: &TenantName) -> Slot<Tenant> {
    tenants().text(name).holding()
}

pub(crate) fn table_catalogs(tenant: &TenantName) -> Key {
    Key::new(b'C').text(tenant)
}

pub(crate) fn table_catalog(tenant: &TenantName, name: &str) -> Slot<TableCatalog> {
    table_catalogs(tenant).text(name).holding()
}

pub(crate) fn namespaces(tenant: &TenantName) -> Key {
    Key::new(b'N').text(tenant)
}

pub(crate) fn namespace(tenant: &TenantName, name: &str) -> Slot<Namespace> {
    namespaces(tenant).text(name).holding()
}

pub(crate) fn streams(tenant: &TenantName) -> Key {
    Key::new(b'S').text(tenant)
}

pub(crate) fn stream(tenant: &TenantName, id: &StreamIdentifier) -> Slot<StreamMetadata> {
    streams(tenant).stream(id).holding()
}

/// The active streams with this logical name, other than one that is simply called so.
pub(crate) fn aliases(tenant: &TenantName, namespace: &str, logical_name: &str) -> Key {
    Key::new(b'L').text(tenant).text(namespace).bytes(&alias_hash(logical_name))
}

/// A logical name is a property's value, and so may be far too long for a key.
pub(crate) fn alias_hash(logical_name: &str) -> [u8; 32] {
    blake3::hash(logical_name.as_bytes()).into()
}

fn alias(tenant: &TenantName, id: &StreamIdentifier, logical_name: &str) -> Option<Slot<String>> {
    (logical_name != id.name)
        .then(|| aliases(tenant, &id.namespace, logical_name).text(&id.name).holding())
}

/// Creates, growths and drops that wait for the storage.
pub(crate) fn chores(tenant: &TenantName) -> Key {
    Key::new(b'W').text(tenant)
}

pub(crate) fn unfinished_work(tenant: &TenantName, id: &StreamIdentifier) -> Slot<UnfinishedWork> {
    chores(tenant).stream(id).holding()
}

pub(super) fn apply(entry: &Entry, event: &Event, rows: &mut Rows<'_>) -> Result<()> {
    let owner = &entry.tenant;
    match event {
        Event::TenantCreated => {
            let created_at = Some(entry.committed_at);
            rows.write(tenant(owner), &Tenant { name: owner.clone(), created_at });
        }
        Event::TableCatalogRegistered { catalog } => {
            rows.write(table_catalog(owner, &catalog.name), catalog);
        }
        Event::TableCatalogUnregistered { name } => rows.erase(table_catalog(owner, name)),

        Event::NamespaceCreated { namespace: record }
        | Event::NamespacePropertiesChanged { namespace: record }
        | Event::NamespacePolicyChanged { namespace: record } => {
            rows.write(namespace(owner, &record.name), record);
        }
        Event::NamespaceDropped { namespace: record } => rows.erase(namespace(owner, &record.name)),

        Event::StreamCreateStarted { stream } => {
            let mut rows = StreamRows::put(owner, stream, rows);
            rows.await_storage(WorkKind::Create, &stream.layout.log_ids, false);
        }
        Event::StreamCreated { stream } => {
            let mut rows = StreamRows::put(owner, stream, rows);
            // A create in one step never had a chore, and even a needless deletion costs a write.
            if stream.metadata_version.get() != 1 {
                rows.erase_chore();
            }
            rows.put_alias();
        }
        Event::StreamGrowthStarted { stream, added_log_ids } => {
            StreamRows::put(owner, stream, rows).await_storage(
                WorkKind::Grow,
                added_log_ids,
                false,
            );
        }
        Event::StreamGrown { stream } => StreamRows::put(owner, stream, rows).erase_chore(),
        Event::StreamPropertiesReplaced { stream, previous_logical_name } => {
            let mut rows = StreamRows::put(owner, stream, rows);
            if let Some(previous) = previous_logical_name {
                rows.erase_alias(previous);
                rows.put_alias();
            }
        }
        Event::StreamPolicyChanged { stream: record } => {
            rows.write(stream(owner, &record.identifier), record);
        }
        Event::StreamDropStarted { stream, log_ids, purge } => {
            let mut rows = StreamRows::put(owner, stream, rows);
            rows.await_storage(WorkKind::Drop, log_ids, *purge);
            rows.erase_alias(stream.logical_name());
        }
        Event::StreamDropped { stream: record } => {
            rows.erase(stream(owner, &record.identifier));
            let mut rows = StreamRows { tenant: owner, record, rows };
            rows.erase_chore();
            rows.erase_alias(record.logical_name());
        }

        Event::DefaultPolicyChanged { .. }
        | Event::ProjectionRebuilt { .. }
        | Event::HistoryForked { .. }
        | Event::ReplyRecorded { .. }
        | events_of!(tombstones, feeds, followers) => {}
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

    fn await_storage(&mut self, kind: WorkKind, log_ids: &[LogId], purge: bool) {
        let (identifier, log_ids) = (self.record.identifier.clone(), log_ids.to_vec());
        let slot = unfinished_work(self.tenant, &identifier);
        self.rows.write(slot, &UnfinishedWork { identifier, kind, log_ids, purge });
    }

    fn erase_chore(&mut self) {
        self.rows.erase(unfinished_work(self.tenant, &self.record.identifier));
    }

    fn put_alias(&mut self) {
        let id = &self.record.identifier;
        if let Some(slot) = alias(self.tenant, id, self.record.logical_name()) {
            self.rows.write(slot, &id.name);
        }
    }

    fn erase_alias(&mut self, logical_name: &str) {
        if let Some(slot) = alias(self.tenant, &self.record.identifier, logical_name) {
            self.rows.erase(slot);
        }
    }
}
