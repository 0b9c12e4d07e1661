//! The `catalog` projection: tenants, namespaces, streams and table catalogs.

use crate::{
    Chore, Entry, Event, Key, LogId, Namespace, Result, Rows, StreamIdentifier, StreamMetadata,
    TableCatalog, Tenant, TenantName, UnfinishedWork, rows::Slot,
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

pub(crate) fn chore(tenant: &TenantName, id: &StreamIdentifier) -> Slot<UnfinishedWork> {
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
        Event::NamespaceDropped { namespace: record } => rows.erase(namespace(owner, &record.name)),
        _ => {
            if let Some(record) = event.namespace() {
                rows.write(namespace(owner, &record.name), record);
            } else if let Some(record) = event.stream() {
                apply_to_stream(owner, event, record, rows);
                apply_to_alias(owner, event, record, rows);
            }
        }
    }
    Ok(())
}

fn apply_to_stream(
    tenant: &TenantName,
    event: &Event,
    record: &StreamMetadata,
    rows: &mut Rows<'_>,
) {
    let id = &record.identifier;
    let mut await_storage = |kind, log_ids: &[LogId], purge| {
        let (identifier, log_ids) = (id.clone(), log_ids.to_vec());
        rows.write(chore(tenant, id), &UnfinishedWork { identifier, chore: kind, log_ids, purge });
    };
    match event {
        Event::StreamCreateStarted { .. } => {
            await_storage(Chore::Create, &record.layout.log_ids, false)
        }
        Event::StreamGrowthStarted { added_log_ids, .. } => {
            await_storage(Chore::Grow, added_log_ids, false)
        }
        Event::StreamDropStarted { log_ids, purge, .. } => {
            await_storage(Chore::Drop, log_ids, *purge)
        }
        // A create in one step never had a chore, and even a needless deletion costs a write.
        Event::StreamCreated { .. } if record.metadata_version.get() == 1 => {}
        Event::StreamCreated { .. } | Event::StreamGrown { .. } | Event::StreamDropped { .. } => {
            rows.erase(chore(tenant, id));
        }
        _ => {}
    }
    match event {
        Event::StreamDropped { .. } => rows.erase(stream(tenant, id)),
        _ => rows.write(stream(tenant, id), record),
    }
}

fn apply_to_alias(
    tenant: &TenantName,
    event: &Event,
    record: &StreamMetadata,
    rows: &mut Rows<'_>,
) {
    let (id, current) = (&record.identifier, record.logical_name());
    let (old, new) = match event {
        Event::StreamCreated { .. } => (None, Some(current)),
        Event::StreamPropertiesReplaced { previous_logical_name: Some(previous), .. } => {
            (Some(previous.as_str()), Some(current))
        }
        Event::StreamDropStarted { .. } | Event::StreamDropped { .. } => (Some(current), None),
        _ => return,
    };
    if let Some(slot) = old.and_then(|name| alias(tenant, id, name)) {
        rows.erase(slot);
    }
    if let Some(slot) = new.and_then(|name| alias(tenant, id, name)) {
        rows.write(slot, &id.name);
    }
}
