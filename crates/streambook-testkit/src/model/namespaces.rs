//! Table catalogs, the default policy and namespaces.

use serde_json::{Value, json};
use streambook_model::{ErrorCode::*, *};

use super::{Execution, Outcome, require, rules};

impl Execution<'_> {
    pub(super) fn namespace_command(&mut self, command: &Command) -> Option<Outcome> {
        Some(match command {
            Command::RegisterTableCatalog(catalog) => self.register(catalog),
            Command::UnregisterTableCatalog { name } => {
                let removed = self.catalog.table_catalogs.remove(name);
                self.found(removed)
            }
            Command::SetDefaultPolicy(policy) => rules::policy(policy.as_deref()).map(|()| {
                if self.catalog.default_policy.as_ref() != policy.as_deref() {
                    self.change().default_policy = policy.as_deref().cloned();
                }
                Value::Null
            }),
            Command::CreateNamespace(namespace) => self.create_namespace(namespace),
            Command::DropNamespace { name } => {
                let removed = self.catalog.namespaces.remove(name);
                let is_empty = self.catalog.streams.keys().all(|id| id.namespace != *name);
                require(removed.is_none() || is_empty, NamespaceNotEmpty).and(self.found(removed))
            }
            Command::SetNamespaceProperties { name, properties } => {
                self.edit(name, |it| it.properties.extend(properties))
            }
            Command::RemoveNamespaceProperties { name, keys } => {
                self.edit(name, |it| it.properties.retain(|key, _| keys.iter().all(|it| it != key)))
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
        let before = self.change().table_catalogs.insert(catalog.name.clone(), catalog.clone());
        require(before.is_none(), AlreadyExists).map(|()| Value::Null)
    }

    fn create_namespace(&mut self, namespace: &Namespace) -> Outcome {
        rules::namespace(&namespace.name)?;
        rules::policy(namespace.materialization.as_ref())?;
        let before = self.change().namespaces.insert(namespace.name.clone(), namespace.clone());
        require(before.is_none(), AlreadyExists).map(|()| Value::Null)
    }

    fn edit(&mut self, name: &str, edit: impl FnOnce(&mut Namespace)) -> Outcome {
        let namespace = self.catalog.namespaces.get_mut(name).ok_or(NoSuchNamespace)?;
        let before = namespace.clone();
        edit(namespace);
        *self.wrote |= *namespace != before;
        Ok(Value::Null)
    }
}
