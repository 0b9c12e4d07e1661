//! The queries over the built-in projections.

mod calendars;
mod catalog;
mod consumers;
mod feeds;
mod kv;
mod page;
mod presence;
mod records;
mod search;
mod tokens;
mod uptime;

pub(crate) use self::{calendars::Silences, catalog::in_namespace};
pub use self::{
    feeds::FeedSelection,
    page::*,
    presence::PresenceFilter,
    records::{RecordName, RecordRows},
    search::{MatchVisitor, StreamRows},
    tokens::LoggedTokens,
    uptime::UptimeQuery,
};
use crate::{
    error::{Error, Result},
    format::Format,
    ids::{LogIndex, TenantName},
    projections::{BuiltIn, PerBuiltIn, bookkeeping, catalog as keys},
    rows::RowSource,
    types::Tenant,
};

/// One tenant's catalog at one log index, across all built-in projections.
///
/// Every method fails if the rows cannot be read: damage is never "not found".
#[derive(Clone, Copy)]
pub struct View<'a> {
    tenant: &'a TenantName,
    pub(crate) rows: PerBuiltIn<&'a dyn RowSource>,
    index: LogIndex,
}

impl<'a> View<'a> {
    /// Returns a view of rows that have applied everything through `index`.
    pub fn new(
        tenant: &'a TenantName,
        rows: PerBuiltIn<&'a dyn RowSource>,
        index: LogIndex,
    ) -> Self {
        Self { tenant, rows, index }
    }

    /// The tenant whose catalog this is.
    pub fn tenant(&self) -> &'a TenantName {
        self.tenant
    }

    /// The last entry that it reflects.
    pub fn index(&self) -> LogIndex {
        self.index
    }

    /// The format of the last entry. A store without entries has the one that it was made with,
    /// which is `initial`.
    pub fn format(&self, initial: Format) -> Result<Format> {
        if self.index == LogIndex::ZERO {
            return Ok(initial);
        }
        Ok(self.rows[BuiltIn::Bookkeeping].read(&bookkeeping::format())?.unwrap_or(Format::V1))
    }

    /// Whether the store, in all its tenants, refuses new inline secrets.
    pub fn refuses_inline_secrets(&self) -> Result<bool> {
        let row = self.rows[BuiltIn::Bookkeeping].read(&bookkeeping::refuses_inline_secrets())?;
        Ok(row.unwrap_or(false))
    }

    /// Whether the tenant was created, or is `default`.
    pub fn tenant_exists(&self) -> Result<bool> {
        let record = || self.rows[BuiltIn::Catalog].shared(&keys::tenant(self.tenant));
        Ok(self.tenant.is_default() || record()?.is_some())
    }

    /// Fails with [`Error::NoSuchTenant`] unless the tenant exists.
    pub fn require_tenant(&self) -> Result<()> {
        if self.tenant_exists()? { Ok(()) } else { Err(Error::NoSuchTenant(self.tenant.clone())) }
    }

    /// The store's created tenants, which leaves out `default`.
    pub fn tenants(&self, page: &PageRequest) -> Result<Page<Tenant>> {
        self.page(BuiltIn::Catalog, keys::tenants(), page)
    }
}

impl std::fmt::Debug for View<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { tenant, index, .. } = self;
        f.debug_struct("View").field("tenant", tenant).field("index", index).finish_non_exhaustive()
    }
}
