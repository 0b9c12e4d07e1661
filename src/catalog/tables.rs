//! Which streams go to which table, and what writes would do to that.

use streambook_model::{Result, Step};

use crate::{
    catalog::Catalog,
    tables::{
        list::{TableFilter, Tables},
        preview::{Preview, PreviewError, preview},
    },
};

/// # Tables
impl Catalog {
    /// Lists the tables that the active streams resolve to. It resolves every stream, and sorts them
    /// in 16 MiB of memory and, beyond that, in the temporary directory.
    ///
    /// ```
    /// # use streambook::*;
    /// # let catalog = Store::temporary()?.catalog();
    /// catalog.register_table_catalog(TableCatalog::new("lake", TableCatalogType::Iceberg)).run()?;
    /// catalog.set_default_materialization(Policy::default().with_catalog_ref("lake")).run()?;
    /// for name in ["clicks", "Clicks", "views"] {
    ///     catalog.create_stream(StreamIdentifier::new("web", name)).run()?;
    /// }
    /// assert_eq!(catalog.list_tables(&TableFilter::default().with_shared(true))?.count(), 2);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn list_tables(&self, filter: &TableFilter) -> Result<Tables> {
        self.scan(|view| Tables::new(self.engine(), view, filter))
    }

    /// Tells what some [atomic](Self::atomically) writes would do if they were sent now, one after the
    /// other. It writes nothing. For one write, [`Mutation::effects`](crate::Mutation::effects) is
    /// simpler.
    ///
    /// # Errors
    /// The first refusal that they would get, or a fault.
    pub fn preview(
        &self,
        entries: impl IntoIterator<Item = Vec<Step>>,
    ) -> Result<Preview, PreviewError> {
        let mut requests = Vec::new();
        for (entry, steps) in entries.into_iter().enumerate() {
            let request = self.atomically(steps).into_request();
            requests.push(request.map_err(|error| PreviewError { entry: Some(entry), error })?);
        }
        self.engine().require_current(self.store.freshness)?;
        preview(self.engine(), &*self.engine().state.image()?, self.name(), requests)
    }
}
