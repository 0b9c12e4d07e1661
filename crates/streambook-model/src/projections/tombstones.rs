//! The `tombstones` projection: permanently deleted identifiers, and their unfinished purges.

use crate::{
    entry::Entry,
    error::Result,
    event::{Event, events_of},
    ids::TenantName,
    rows::{Key, Rows, TypedKey},
    types::{StreamIdentifier, Tombstone, UnfinishedWork, WorkKind},
};

pub(crate) fn tombstones(tenant: &TenantName) -> Key {
    Key::new(b'D').text(tenant)
}

pub(crate) fn tombstone(tenant: &TenantName, id: &StreamIdentifier) -> TypedKey<Tombstone> {
    tombstones(tenant).stream(id).typed()
}

pub(crate) fn purges(tenant: &TenantName) -> Key {
    Key::new(b'P').text(tenant)
}

pub(crate) fn purge(tenant: &TenantName, id: &StreamIdentifier) -> TypedKey<UnfinishedWork> {
    purges(tenant).stream(id).typed()
}

pub(super) fn apply(entry: &Entry, event: &Event, rows: &mut Rows<'_>) -> Result<()> {
    let tenant = &entry.tenant;
    match event {
        Event::TombstoneWritten { identifier, retired_log_ids } => {
            let record = Tombstone {
                identifier: identifier.clone(),
                deleted_at: entry.committed_at,
                index: entry.index,
                purge_requested: false,
                retired_log_ids: retired_log_ids.clone(),
            };
            rows.write(tombstone(tenant, identifier), &record);
        }
        Event::PurgeRequested { identifier: id } => {
            let record =
                Tombstone { purge_requested: true, ..rows.require(&tombstone(tenant, id))? };
            rows.write(tombstone(tenant, id), &record);
            let Tombstone { identifier, retired_log_ids: log_ids, .. } = record;
            if !log_ids.is_empty() {
                let work =
                    UnfinishedWork { identifier, kind: WorkKind::Purge, log_ids, purge: true };
                rows.write(purge(tenant, id), &work);
            }
        }
        Event::PurgeFinished { identifier } => rows.remove(purge(tenant, identifier)),
        events_of!(store, policies, namespaces, streams, feeds, followers, kv, tokens) => {}
    }
    Ok(())
}
