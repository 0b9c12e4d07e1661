//! Whether a store refuses inline secrets.

use streambook_model::{Command, Result, TenantName, internal::UpkeepCommand};

use super::Store;
use crate::mutation::{Mutation, reply};

impl Store {
    /// Makes the store refuse every write that would put a new secret in the log, and returns whether
    /// it allowed them until now. The setting is logged, so it binds every tenant, process and member.
    ///
    /// A record that already holds a secret keeps it, and can still be changed and dropped. A store
    /// of format 1 answers `upgrade_required`.
    ///
    /// ```
    /// # use streambook::*;
    /// # let store = Store::temporary()?;
    /// store.refuse_inline_secrets().run()?;
    /// let lake = TableCatalog::new("lake", TableCatalogType::Iceberg);
    /// let register = |password| {
    ///     let lake = lake.clone().with_connection([("password", password)]);
    ///     store.catalog().register_table_catalog(lake).run()
    /// };
    /// assert!(matches!(register("hunter2"), Err(Error::InlineSecretRefused { .. })));
    /// register("env:LAKE_PASSWORD")?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn refuse_inline_secrets(&self) -> Mutation<bool> {
        self.set_inline_secrets(true)
    }

    /// Makes the store accept inline secrets with a warning, as a new one does, and returns whether
    /// it refused them until now.
    pub fn allow_inline_secrets(&self) -> Mutation<bool> {
        self.set_inline_secrets(false)
    }

    /// Whether the store [refuses inline secrets](Self::refuse_inline_secrets).
    ///
    /// # Errors
    /// The store is closed, or its rows are unreadable.
    pub fn refuses_inline_secrets(&self) -> Result<bool> {
        self.catalog().lookup(|view| view.refuses_inline_secrets())
    }

    fn set_inline_secrets(&self, refused: bool) -> Mutation<bool> {
        let command = Command::Upkeep(UpkeepCommand::SetInlineSecrets { refused });
        Mutation::by_store(self.engine(), &TenantName::default(), command, reply::found)
    }
}
