//! The `materialization` projection: the inputs of resolution, which happens on read.
//!
//! No row holds a resolved table, so changing a namespace's policy costs the same however many
//! streams it has.

use crate::{
    codec::{Stored, stored_enum, stored_struct},
    entry::Entry,
    error::Result,
    event::{Event, events_of},
    ids::TenantName,
    resolve::Referrer,
    rows::{Key, Rows, TypedKey},
    types::{Policy, Properties, StreamIdentifier, StreamMetadata, TableCatalog},
};

pub(crate) const STREAMS: u8 = b'S';
pub(crate) const REFERRERS: u8 = b'R';

/// The fields of an active stream that resolution reads.
#[derive(Debug)]
pub(crate) struct StreamInputs {
    pub(crate) properties: Properties,
    pub(crate) policy: Option<Policy>,
}
stored_struct!(StreamInputs { properties, policy });
stored_enum!(Referrer { 0 => Default, 1 => Namespace(name), 2 => Stream(id) });

pub(crate) fn default_policy(tenant: &TenantName) -> TypedKey<Policy> {
    Key::new(b'D').text(tenant).typed()
}

pub(crate) fn namespace_policy(tenant: &TenantName, name: &str) -> TypedKey<Policy> {
    Key::new(b'N').text(tenant).text(name).typed()
}

pub(crate) fn streams(tenant: &TenantName) -> Key {
    Key::new(STREAMS).text(tenant)
}

pub(crate) fn stream_inputs(tenant: &TenantName, id: &StreamIdentifier) -> TypedKey<StreamInputs> {
    streams(tenant).stream(id).typed()
}

pub(crate) fn registered(tenant: &TenantName, name: &str) -> TypedKey<TableCatalog> {
    Key::new(b'C').text(tenant).text(name).typed()
}

pub(crate) fn referrers(tenant: &TenantName, catalog: &str) -> Key {
    Key::new(REFERRERS).text(tenant).text(catalog)
}

fn reference(
    tenant: &TenantName,
    policy: Option<&Policy>,
    from: &Referrer,
) -> Option<TypedKey<Referrer>> {
    let all = referrers(tenant, policy?.catalog_ref.as_ref()?);
    let key = match from {
        Referrer::Default => all.bytes(b"0"),
        Referrer::Namespace(name) => all.bytes(b"1").text(name),
        Referrer::Stream(id) => all.bytes(b"2").stream(id),
    };
    Some(key.typed())
}

pub(super) fn apply(entry: &Entry, event: &Event, rows: &mut Rows<'_>) -> Result<()> {
    let mut layers = Layers { tenant: &entry.tenant, rows };
    match event {
        Event::TableCatalogRegistered { catalog } => {
            rows.write(registered(&entry.tenant, &catalog.name), catalog);
        }
        Event::TableCatalogUnregistered { name } => rows.remove(registered(&entry.tenant, name)),
        Event::DefaultPolicyChanged { policy } => {
            let row_key = default_policy(&entry.tenant);
            layers.set_baseline(row_key, &Referrer::Default, policy.as_deref())?;
        }
        Event::NamespaceCreated { namespace } | Event::NamespacePolicyChanged { namespace } => {
            layers.set_namespace(&namespace.name, namespace.materialization.as_ref())?;
        }
        Event::NamespaceDropped { namespace } => layers.set_namespace(&namespace.name, None)?,
        Event::StreamCreated { stream } => layers.set_stream(stream, None),
        Event::StreamPropertiesReplaced { stream, .. } => layers.write_inputs(stream),
        Event::StreamPolicyChanged { stream } => {
            let before = layers.rows.require(&stream_inputs(&entry.tenant, &stream.identifier))?;
            layers.set_stream(stream, before.policy.as_ref());
        }
        Event::StreamDropStarted { stream, .. } | Event::StreamDropped { stream } => {
            let from = Referrer::Stream(stream.identifier.clone());
            layers.move_reference(&from, stream.materialization.as_ref(), None);
            rows.remove(stream_inputs(&entry.tenant, &stream.identifier));
        }
        Event::NamespacePropertiesChanged { .. }
        | Event::StreamCreateStarted { .. }
        | Event::StreamGrowthStarted { .. }
        | Event::StreamGrown { .. }
        | Event::StreamProtectionChanged { .. }
        | events_of!(store, tombstones, feeds, followers, kv, tokens) => {}
    }
    Ok(())
}

/// Writes the policy of each layer, and keeps the index of referrers in step with it.
struct Layers<'a, 'rows> {
    tenant: &'a TenantName,
    rows: &'a mut Rows<'rows>,
}

impl Layers<'_, '_> {
    fn set_namespace(&mut self, name: &str, policy: Option<&Policy>) -> Result<()> {
        let row_key = namespace_policy(self.tenant, name);
        self.set_baseline(row_key, &Referrer::Namespace(name.to_owned()), policy)
    }

    fn set_baseline(
        &mut self,
        row_key: TypedKey<Policy>,
        from: &Referrer,
        policy: Option<&Policy>,
    ) -> Result<()> {
        let before = self.rows.read(&row_key)?;
        self.move_reference(from, before.as_ref(), policy);
        match policy {
            Some(policy) => self.rows.write(row_key, policy),
            None => self.rows.remove(row_key),
        }
        Ok(())
    }

    fn set_stream(&mut self, stream: &StreamMetadata, before: Option<&Policy>) {
        let policy = stream.materialization.as_ref();
        if before.or(policy).is_some() {
            self.move_reference(&Referrer::Stream(stream.identifier.clone()), before, policy);
        }
        self.write_inputs(stream);
    }

    fn write_inputs(&mut self, stream: &StreamMetadata) {
        // This writes the layout of `StreamInputs` without copying the fields into one.
        self.rows.write_with(stream_inputs(self.tenant, &stream.identifier), |out| {
            stream.properties.write(out);
            stream.materialization.write(out);
        });
    }

    fn move_reference(&mut self, from: &Referrer, old: Option<&Policy>, new: Option<&Policy>) {
        if let Some(row_key) = reference(self.tenant, old, from) {
            self.rows.remove(row_key);
        }
        if let Some(row_key) = reference(self.tenant, new, from) {
            self.rows.write(row_key, from);
        }
    }
}
