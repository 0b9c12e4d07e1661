//! The `history` projection: which entries touched a stream, and which streams ever had a logical
//! name.

use super::catalog::alias_hash;
use crate::{
    entry::Entry,
    error::Result,
    event::Event,
    ids::{LogIndex, TenantName},
    rows::{Key, Rows},
    types::{Scope, ScopeInternals, StreamIdentifier},
};

/// The prefix of the rows that list the entries that touched a stream.
pub(crate) fn entries_of_stream(tenant: &TenantName, id: &StreamIdentifier) -> Key {
    Key::new(b'H').text(tenant).stream(id)
}

/// The prefix of the rows that list the streams that ever had this logical name.
pub(crate) fn name_holders(tenant: &TenantName, namespace: &str, logical_name: &str) -> Key {
    Key::new(b'B').text(tenant).text(namespace).bytes(&alias_hash(logical_name))
}

pub(super) fn apply(entry: &Entry, event: &Event, rows: &mut Rows<'_>) -> Result<()> {
    let (_, Some(id)) = Scope::names_in(event) else { return Ok(()) };
    let entry_key = entries_of_stream(&entry.tenant, id).number(entry.index.get());
    rows.write::<LogIndex>(entry_key.typed(), &entry.index);

    if let Event::StreamCreated { stream }
    | Event::StreamPropertiesReplaced { stream, previous_logical_name: Some(_) } = event
        && stream.logical_name() != id.name
    {
        let holder_key =
            name_holders(&entry.tenant, &id.namespace, stream.logical_name()).text(&id.name);
        rows.write(holder_key.typed(), &id.name);
    }
    Ok(())
}
