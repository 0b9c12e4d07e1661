//! Operations on table catalogs and materialization policies.

use std::sync::Arc;

use streambook_model::{
    Command, Explanation, Policy, Referrer, ResolvedMaterialization, Result, StreamIdentifier,
    TableCatalog, TableCatalogUpdate,
};

use crate::{
    catalog::Catalog,
    listing::Listing,
    mutation::{Mutation, reply},
};

/// # Table catalogs and materialization
impl Catalog {
    /// Registers a table catalog. Refused with `already_exists`.
    ///
    /// ```
    /// use streambook::{Store, TableCatalog, TableCatalogType, Warning};
    ///
    /// let catalog = Store::temporary()?.catalog();
    /// let lake = TableCatalog::new("lake", TableCatalogType::Iceberg)
    ///     .with_connection([("password", "hunter2"), ("token", "env:LAKE_TOKEN")]);
    /// let committed = catalog.register_table_catalog(lake).submit().wait()?;
    /// assert_eq!(committed.warnings, [Warning::InlineSecret("password".into())]);
    ///
    /// let lake = catalog.get_table_catalog("lake")?.unwrap();
    /// assert_eq!(&lake.connection["password"], "hunter2");
    /// assert!(!format!("{lake:?}").contains("hunter2"));
    /// # Ok::<(), streambook::Error>(())
    /// ```
    pub fn register_table_catalog(&self, catalog: TableCatalog) -> Mutation<()> {
        self.mutate(Command::RegisterTableCatalog(catalog), reply::done)
    }

    /// Sets and removes some settings of a table catalog in one entry, so that no stream is ever
    /// without it. Refused with `no_such_table_catalog`.
    pub fn update_table_catalog(&self, update: TableCatalogUpdate) -> Mutation<()> {
        self.mutate(Command::UpdateTableCatalog(Box::new(update)), reply::done)
    }

    /// Removes a table catalog, and returns whether there was one. Policies that name it stay, and
    /// resolve to nothing until the name is registered again.
    pub fn unregister_table_catalog(&self, name: &str) -> Mutation<bool> {
        self.mutate(Command::UnregisterTableCatalog { name: name.to_owned() }, reply::found)
    }

    /// Returns the table catalog of this name, secrets included.
    pub fn get_table_catalog(&self, name: &str) -> Result<Option<Arc<TableCatalog>>> {
        self.lookup(|view| view.table_catalog(name))
    }

    /// Lists the registered table catalogs.
    pub fn list_table_catalogs(&self) -> Result<Listing<TableCatalog>> {
        self.list(|view, page| view.table_catalogs(page))
    }

    /// Lists the policies that name this table catalog, whether or not it is registered.
    pub fn list_referrers(&self, table_catalog: &str) -> Result<Listing<Referrer>> {
        let name = table_catalog.to_owned();
        self.list(move |view, page| view.referrers(&name, page))
    }

    /// Sets the default policy, which applies to every namespace that has no policy of its own.
    pub fn set_default_materialization(&self, policy: Policy) -> Mutation<()> {
        self.mutate(Command::SetDefaultPolicy(Some(Box::new(policy))), reply::done)
    }

    /// Removes the default policy, if there is one.
    pub fn clear_default_materialization(&self) -> Mutation<()> {
        self.mutate(Command::SetDefaultPolicy(None), reply::done)
    }

    /// Returns the default policy.
    pub fn default_materialization(&self) -> Result<Option<Arc<Policy>>> {
        self.lookup(|view| view.default_policy())
    }

    /// The StreamCatalog interface's name for
    /// [`set_default_materialization`](Self::set_default_materialization). The default is a tenant's,
    /// and has nothing to do with a Raft cluster.
    pub fn set_cluster_default_materialization(&self, policy: Policy) -> Mutation<()> {
        self.set_default_materialization(policy)
    }

    /// The interface's name for [`clear_default_materialization`](Self::clear_default_materialization).
    pub fn clear_cluster_default_materialization(&self) -> Mutation<()> {
        self.clear_default_materialization()
    }

    /// The interface's name for [`default_materialization`](Self::default_materialization).
    pub fn cluster_default_materialization(&self) -> Result<Option<Arc<Policy>>> {
        self.default_materialization()
    }

    /// Replaces a namespace's policy. Refused with `no_such_namespace`.
    pub fn set_namespace_materialization(&self, namespace: &str, policy: Policy) -> Mutation<()> {
        let command = Command::SetNamespacePolicy {
            name: namespace.to_owned(),
            policy: Some(Box::new(policy)),
        };
        self.mutate(command, reply::done)
    }

    /// Removes a namespace's policy, if it has one. Refused with `no_such_namespace`.
    pub fn clear_namespace_materialization(&self, namespace: &str) -> Mutation<()> {
        self.mutate(
            Command::SetNamespacePolicy { name: namespace.to_owned(), policy: None },
            reply::done,
        )
    }

    /// Replaces a stream's own policy. Refused with `no_such_stream`, even if it has a tombstone.
    pub fn set_stream_materialization(
        &self,
        id: &StreamIdentifier,
        policy: Policy,
    ) -> Mutation<()> {
        self.mutate(
            Command::SetStreamPolicy { id: id.clone(), policy: Some(Box::new(policy)) },
            reply::done,
        )
    }

    /// Removes a stream's own policy, if it has one. Refused with `no_such_stream`, even if the
    /// stream has a tombstone.
    pub fn clear_stream_materialization(&self, id: &StreamIdentifier) -> Mutation<()> {
        self.mutate(Command::SetStreamPolicy { id: id.clone(), policy: None }, reply::done)
    }

    /// Returns where a stream is materialized, if anywhere.
    ///
    /// # Errors
    /// The stream is not active, or its naming template cannot be expanded (`invalid_argument`).
    pub fn resolve_materialization(
        &self,
        id: &StreamIdentifier,
    ) -> Result<Option<Arc<ResolvedMaterialization>>> {
        self.engine().require_current(self.store.freshness)?;
        self.engine().state.resolve(self.name(), id)
    }

    /// Resolves a stream, and says which layer gave each field, or why there is no result.
    ///
    /// # Errors
    /// The stream is not active.
    pub fn explain_materialization(&self, id: &StreamIdentifier) -> Result<Explanation> {
        self.lookup(|view| view.explain(id))
    }
}
