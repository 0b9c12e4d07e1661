//! Table catalogs, the default policy and namespaces.

use serde_json::{Value, json};
use streambook_model::{ErrorCode::*, *};

use super::{Execution, Outcome, require, rules};

impl Execution<'_> {
    pub(super) fn namespace_command(&mut self, command: &Command) -> Option<Outcome> {
        Some(match command {
            Command::CheckRevision(expected) => {
                require(self.catalog.revision <= *expected, VersionConflict).map(|()| Value::Null)
            }
            Command::RegisterTableCatalog(catalog) => self.register(catalog),
            Command::UpdateTableCatalog(update) => self.update(update),
            Command::UnregisterTableCatalog { name } => {
                let exists = self.catalog.table_catalogs.contains_key(name);
                Ok(json!(exists && self.revise().table_catalogs.remove(name).is_some()))
            }
            Command::SetDefaultPolicy(policy) => self.set_default(policy.as_deref()),
            Command::CreateNamespace(namespace) => self.create_namespace(namespace),
            Command::DropNamespace { name } => {
                let exists = self.catalog.namespaces.contains_key(name);
                let is_empty = self.catalog.streams.keys().all(|id| id.namespace != *name);
                require(!exists || is_empty, NamespaceNotEmpty)
                    .map(|()| json!(exists && self.revise().namespaces.remove(name).is_some()))
            }
            Command::SetNamespaceProperties { name, properties } => {
                self.edit(name, |it| it.properties.extend(properties))
            }
            Command::RemoveNamespaceProperties { name, keys } => {
                self.edit(name, |it| remove_keys(&mut it.properties, keys))
            }
            Command::SetNamespacePolicy { name, policy } => rules::policy(policy.as_deref())
                .and(self.edit(name, |it| it.materialization = policy.as_deref().cloned())),
            _ => return None,
        })
    }

    /// Replies whether there was anything to remove.
    pub(super) fn found<T>(&mut self, removed: Option<T>) -> Outcome {
        *self.wrote |= removed.is_some();
        Ok(json!(removed.is_some()))
    }

    fn register(&mut self, catalog: &TableCatalog) -> Outcome {
        rules::name(&catalog.name)?;
        let before = self.revise().table_catalogs.insert(catalog.name.clone(), catalog.clone());
        require(before.is_none(), AlreadyExists).map(|()| Value::Null)
    }

    fn update(&mut self, update: &TableCatalogUpdate) -> Outcome {
        let before = self.catalog.table_catalogs.get(&update.name).ok_or(NoSuchTableCatalog)?;
        let mut catalog = before.clone();
        remove_keys(&mut catalog.connection, &update.remove_connection);
        remove_keys(&mut catalog.properties, &update.remove_properties);
        catalog.connection.extend(&update.connection);
        catalog.properties.extend(&update.properties);
        if catalog != *before {
            self.revise().table_catalogs.insert(update.name.clone(), catalog);
        }
        Ok(Value::Null)
    }

    fn set_default(&mut self, policy: Option<&Policy>) -> Outcome {
        rules::policy(policy)?;
        self.require_place_for(policy)?;
        if self.catalog.default_policy.as_ref() != policy {
            self.revise().default_policy = policy.cloned();
        }
        Ok(Value::Null)
    }

    fn create_namespace(&mut self, namespace: &Namespace) -> Outcome {
        rules::namespace(&namespace.name)?;
        rules::policy(namespace.materialization.as_ref())?;
        require(!self.catalog.namespaces.contains_key(&namespace.name), AlreadyExists)?;
        self.store_namespace(namespace.clone())
    }

    fn edit(&mut self, name: &str, edit: impl FnOnce(&mut Namespace)) -> Outcome {
        let before = self.catalog.namespaces.get(name).ok_or(NoSuchNamespace)?;
        let mut namespace = before.clone();
        edit(&mut namespace);
        if namespace == *before { Ok(Value::Null) } else { self.store_namespace(namespace) }
    }

    fn store_namespace(&mut self, namespace: Namespace) -> Outcome {
        self.require_place_for(namespace.materialization.as_ref())?;
        self.revise().namespaces.insert(namespace.name.clone(), namespace);
        Ok(Value::Null)
    }
}

fn remove_keys(properties: &mut Properties, keys: &[String]) {
    properties.retain(|key, _| keys.iter().all(|it| it != key));
}
