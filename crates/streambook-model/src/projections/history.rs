//! The `history` projection: which entries touched a stream, and which streams ever bore a name.

use super::catalog::alias_hash;
use crate::{
    Entry, Event, Key, LogIndex, Result, Rows, Scope, StreamIdentifier, TenantName,
    types::ScopeInternals,
};

pub(crate) fn touches(tenant: &TenantName, id: &StreamIdentifier) -> Key {
    Key::new(b'H').text(tenant).stream(id)
}

pub(crate) fn bearers(tenant: &TenantName, namespace: &str, logical_name: &str) -> Key {
    Key::new(b'B').text(tenant).text(namespace).bytes(&alias_hash(logical_name))
}

pub(super) fn apply(entry: &Entry, event: &Event, rows: &mut Rows<'_>) -> Result<()> {
    let (_, Some(id)) = Scope::names_in(event) else { return Ok(()) };
    let touch = touches(&entry.tenant, id).number(entry.index.get());
    rows.write::<LogIndex>(touch.holding(), &entry.index);

    if let Event::StreamCreated { stream }
    | Event::StreamPropertiesReplaced { stream, previous_logical_name: Some(_) } = event
        && stream.logical_name() != id.name
    {
        let bearer = bearers(&entry.tenant, &id.namespace, stream.logical_name()).text(&id.name);
        rows.write(bearer.holding(), &id.name);
    }
    Ok(())
}
