//! Operations on namespaces.

use std::sync::Arc;

use streambook_model::{Command, Namespace, Properties, Result};

use crate::{
    catalog::Catalog,
    listing::Listing,
    mutation::{Mutation, reply},
};

/// # Namespaces
impl Catalog {
    /// Creates a namespace's record. Refused with `already_exists`.
    pub fn create_namespace(&self, namespace: impl Into<Namespace>) -> Mutation<()> {
        self.mutate(Command::CreateNamespace(Box::new(namespace.into())), reply::done)
    }

    /// Removes a namespace's record and policy, and returns whether it had one. Refused with
    /// `namespace_not_empty`. Tombstones do not prevent the drop, and are kept.
    pub fn drop_namespace(&self, name: &str) -> Mutation<bool> {
        self.mutate(Command::DropNamespace { name: name.to_owned() }, reply::found)
    }

    /// Adds or overwrites these properties, and keeps the rest. Refused with `no_such_namespace`.
    pub fn set_namespace_properties(
        &self,
        name: &str,
        properties: impl Into<Properties>,
    ) -> Mutation<()> {
        let command = Command::SetNamespaceProperties {
            name: name.to_owned(),
            properties: properties.into(),
        };
        self.mutate(command, reply::done)
    }

    /// Removes these properties, if they are there. Refused with `no_such_namespace`.
    pub fn remove_namespace_properties(
        &self,
        name: &str,
        keys: impl IntoIterator<Item = impl Into<String>>,
    ) -> Mutation<()> {
        let keys = keys.into_iter().map(Into::into).collect();
        self.mutate(Command::RemoveNamespaceProperties { name: name.to_owned(), keys }, reply::done)
    }

    /// Returns a namespace's record.
    ///
    /// # Errors
    /// `no_such_namespace`.
    pub fn load_namespace_metadata(&self, name: &str) -> Result<Arc<Namespace>> {
        self.lookup(|view| view.load_namespace(name))
    }

    /// Returns whether a namespace has a record. It can hold streams without one.
    pub fn namespace_exists(&self, name: &str) -> Result<bool> {
        self.lookup(|view| Ok(view.namespace(name)?.is_some()))
    }

    /// Lists the namespaces that have a record.
    pub fn list_namespaces(&self) -> Result<Listing<Namespace>> {
        self.list(|view, page| view.namespaces(page))
    }

    /// Lists the namespaces that hold streams but have no record.
    pub fn list_unrecorded_namespaces(&self) -> Result<Listing<String>> {
        self.list(|view, page| view.unrecorded_namespaces(page))
    }
}
