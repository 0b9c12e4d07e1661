//! Commands on tenants, table catalogs, the default policy and namespaces.

use std::{collections::BTreeSet, sync::Arc};

use super::{Decision, already_exists};
use crate::{
    command::Reply,
    error::{Error, ObjectKind, Result},
    event::Event,
    ids::LogIndex,
    resolve::Layer,
    secrets::REDACTED,
    types::{Namespace, Policy, Properties, TableCatalog, TableCatalogUpdate},
    view::PageRequest,
};

impl Decision<'_> {
    pub(super) fn create_tenant(&mut self) -> Result<Reply> {
        if self.view.tenant_exists()? {
            return Err(already_exists(ObjectKind::Tenant, self.view.tenant()));
        }
        self.emit(Event::TenantCreated)
    }

    pub(super) fn check_revision(&self, expected: LogIndex) -> Result<Reply> {
        let actual = self.view.revision()?;
        if actual > expected {
            return Err(Error::RevisionConflict { expected, actual });
        }
        Ok(Reply::Done)
    }

    pub(super) fn register_table_catalog(&mut self, catalog: TableCatalog) -> Result<Reply> {
        catalog.validate()?;
        if self.view.table_catalog(&catalog.name)?.is_some() {
            return Err(already_exists(ObjectKind::TableCatalog, catalog.name));
        }
        self.warn_about_secrets(&catalog.connection);
        self.warn_about_secrets(&catalog.properties);
        self.emit(Event::TableCatalogRegistered { catalog })
    }

    pub(super) fn update_table_catalog(&mut self, update: &TableCatalogUpdate) -> Result<Reply> {
        let before = self.view.table_catalog(&update.name)?;
        let before = before.ok_or_else(|| Error::NoSuchTableCatalog(update.name.clone()))?;
        let mut catalog = TableCatalog::clone(&before);
        for (map, set, removed) in [
            (&mut catalog.connection, &update.connection, &update.remove_connection),
            (&mut catalog.properties, &update.properties, &update.remove_properties),
        ] {
            set.validate()?;
            if let Some((key, _)) = set.iter().find(|&(_, value)| value == REDACTED) {
                return Err(Error::invalid(format!(
                    "the value of {key:?} is {REDACTED}: give the real one, or leave the key out"
                )));
            }
            remove_keys(map, removed);
            map.extend(set);
            self.warn_about_secrets(set);
        }
        catalog.validate()?;
        if catalog == *before {
            return Ok(Reply::Done);
        }
        // An event carries the whole record, so a follower needs no other kind to keep up.
        self.emit(Event::TableCatalogRegistered { catalog })
    }

    pub(super) fn unregister_table_catalog(&mut self, name: String) -> Result<Reply> {
        let registered = self.view.table_catalog(&name)?;
        self.emit_if_found(registered.map(|_| Event::TableCatalogUnregistered { name }))
    }

    pub(super) fn set_default_policy(&mut self, policy: Option<Policy>) -> Result<Reply> {
        self.check_policy(policy.as_ref(), Layer::Default)?;
        if self.view.default_policy()?.as_deref() == policy.as_ref() {
            return Ok(Reply::Done);
        }
        self.emit(Event::DefaultPolicyChanged { policy: policy.map(Arc::new) })
    }

    pub(super) fn create_namespace(&mut self, namespace: Namespace) -> Result<Reply> {
        namespace.validate()?;
        self.check_policy(namespace.materialization.as_ref(), Layer::Namespace)?;
        if self.view.namespace(&namespace.name)?.is_some() {
            return Err(already_exists(ObjectKind::Namespace, namespace.name));
        }
        self.warn_about_secrets(&namespace.properties);
        self.emit(Event::NamespaceCreated { namespace: Arc::new(namespace) })
    }

    pub(super) fn drop_namespace(&mut self, name: String) -> Result<Reply> {
        let record = self.view.namespace(&name)?;
        let first = PageRequest::first(1);
        if record.is_some() && !self.view.stream_entries(&name, &first)?.items.is_empty() {
            return Err(Error::NamespaceNotEmpty(name));
        }
        self.emit_if_found(record.map(|namespace| Event::NamespaceDropped { namespace }))
    }

    pub(super) fn set_namespace_properties(
        &mut self,
        name: &str,
        properties: Properties,
    ) -> Result<Reply> {
        properties.validate()?;
        self.warn_about_secrets(&properties);
        self.change_namespace(name, |namespace| namespace.properties.extend(&properties))
    }

    pub(super) fn remove_namespace_properties(
        &mut self,
        name: &str,
        keys: &[String],
    ) -> Result<Reply> {
        self.change_namespace(name, |it| remove_keys(&mut it.properties, keys))
    }

    pub(super) fn set_namespace_policy(
        &mut self,
        name: &str,
        policy: Option<Policy>,
    ) -> Result<Reply> {
        self.check_policy(policy.as_ref(), Layer::Namespace)?;
        self.change_namespace(name, |namespace| namespace.materialization = policy)
    }

    /// Applies `change` to a namespace's record. A change that leaves the record as it was writes
    /// nothing.
    fn change_namespace(
        &mut self,
        name: &str,
        change: impl FnOnce(&mut Namespace),
    ) -> Result<Reply> {
        let before = self.view.load_namespace(name)?;
        let mut namespace = Arc::clone(&before);
        change(Arc::make_mut(&mut namespace));
        namespace.properties.validate()?;
        if namespace.properties != before.properties {
            self.emit(Event::NamespacePropertiesChanged { namespace })
        } else if namespace.materialization != before.materialization {
            self.emit(Event::NamespacePolicyChanged { namespace })
        } else {
            Ok(Reply::Done)
        }
    }
}

fn remove_keys(properties: &mut Properties, keys: &[String]) {
    let keys: BTreeSet<&str> = keys.iter().map(String::as_str).collect();
    properties.retain(|key, _| !keys.contains(key));
}
