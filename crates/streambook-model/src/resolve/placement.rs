//! Finds only the table of a stream, without merging its policies, so that all streams can be scanned.

use std::{fmt, ops::ControlFlow, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Layer, Layers, TableSource, Unresolved};
use crate::{
    error::Result,
    projections::{
        BuiltIn,
        materialization::{self as keys, StreamInputs},
    },
    rows::{Key, KeyRange, decode_row},
    secrets::{REDACTED, is_secret, may_reveal_secret},
    types::{LOGICAL_NAME_PROPERTY, Policy, StreamIdentifier, TableIdentifier},
    view::{View, in_namespace},
};

/// A table, with the table catalog that it is in.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Table {
    /// The name of the table catalog.
    pub catalog: String,
    /// The table. A name that may have been made of a secret is `<redacted>`.
    pub table_identifier: TableIdentifier,
}

impl Table {
    /// Names a table in a table catalog.
    pub fn new(catalog: impl Into<String>, table_identifier: TableIdentifier) -> Self {
        Self { catalog: catalog.into(), table_identifier }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.table_identifier, self.catalog)
    }
}

/// A stream's table before and after a change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct TableChange {
    /// The table before, if it had one.
    pub from: Option<Table>,
    /// The table after, if it has one.
    pub to: Option<Table>,
    /// Why it has none, unless it was dropped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unresolved: Option<Unresolved>,
}

/// Where a stream goes.
#[derive(Clone, derive_more::Debug)]
pub enum Placement {
    /// It goes to a table.
    Table {
        /// The table, under its real name.
        #[debug(skip)]
        table: Table,
        /// Whether that name may have been made of a secret.
        is_secret: bool,
    },
    /// It is active, but has no table.
    Unresolved(Unresolved),
    /// It is not active.
    Inactive,
}

impl Placement {
    /// The table, under its real name.
    pub fn table(&self) -> Option<&Table> {
        if let Self::Table { table, .. } = self { Some(table) } else { None }
    }

    /// Whether resolving the stream is an error.
    pub fn is_failing(&self) -> bool {
        matches!(self, Self::Unresolved(Unresolved::NamingFailed(_)))
    }

    /// Describes the change from this to `after`, without any secret.
    pub fn change_to(&self, after: &Self) -> TableChange {
        let unresolved =
            if let Self::Unresolved(cause) = after { Some(cause.clone()) } else { None };
        TableChange { from: self.redacted_table(), to: after.redacted_table(), unresolved }
    }

    fn redacted_table(&self) -> Option<Table> {
        let mut table = self.table()?.clone();
        if let Self::Table { is_secret: true, .. } = self {
            REDACTED.clone_into(&mut table.table_identifier.name);
        }
        Some(table)
    }
}

impl Layers<'_> {
    /// Returns where the stream goes, given which table catalogs are registered.
    ///
    /// # Errors
    /// `is_registered` failed.
    pub fn place(&self, is_registered: impl FnOnce(&str) -> Result<bool>) -> Result<Placement> {
        let catalog = match self.catalog_ref() {
            Ok(name) => name.to_owned(),
            Err(unresolved) => return Ok(Placement::Unresolved(unresolved)),
        };
        if !is_registered(&catalog)? {
            return Ok(Placement::Unresolved(Unresolved::CatalogNotRegistered(catalog)));
        }
        Ok(match self.table() {
            Ok((table_identifier, source)) => {
                let is_secret =
                    source != TableSource::Pinned && self.may_hold_secret(&table_identifier.name);
                Placement::Table { table: Table { catalog, table_identifier }, is_secret }
            }
            Err(cause) => Placement::Unresolved(Unresolved::NamingFailed(cause.to_string())),
        })
    }

    /// Whether a table name that was derived from the stream may hold a secret.
    fn may_hold_secret(&self, name: &str) -> bool {
        // A logical name is a property's value, so it may hold one even without a template.
        let logical_name = self.id.logical_name(self.properties);
        if logical_name != self.id.name && is_secret(LOGICAL_NAME_PROPERTY, logical_name) {
            return true;
        }
        self.naming().is_some_and(|it| may_reveal_secret(&it.table_name_template, name))
    }
}

/// Places the streams of one view. Consecutive streams mostly have one namespace and one table
/// catalog, so it remembers the last of each.
pub(super) struct Placer<'a> {
    view: View<'a>,
    namespace: Option<String>,
    baseline: Option<(Layer, Arc<Policy>)>,
    catalog: Option<String>,
    is_registered: bool,
}

impl<'a> Placer<'a> {
    pub(super) fn new(view: View<'a>) -> Self {
        Self { view, namespace: None, baseline: None, catalog: None, is_registered: false }
    }

    pub(super) fn look_up(&mut self, id: &StreamIdentifier) -> Result<Placement> {
        match self.view.stream_inputs(id)? {
            Some(stream) => self.place(id, &stream),
            None => Ok(Placement::Inactive),
        }
    }

    pub(super) fn place(
        &mut self,
        id: &StreamIdentifier,
        stream: &StreamInputs,
    ) -> Result<Placement> {
        if self.namespace.as_ref() != Some(&id.namespace) {
            self.baseline = self.view.baseline(&id.namespace)?;
            self.namespace = Some(id.namespace.clone());
        }
        Layers::new(id, stream, &self.baseline).place(|name| {
            if self.catalog.as_deref() != Some(name) {
                self.is_registered = self.view.registered(name)?.is_some();
                self.catalog = Some(name.to_owned());
            }
            Ok(self.is_registered)
        })
    }
}

impl View<'_> {
    /// Where one stream goes.
    pub fn placement(&self, id: &StreamIdentifier) -> Result<Placement> {
        Placer::new(*self).look_up(id)
    }

    /// Visits each active stream in name order, with where it goes.
    pub fn for_each_placement(
        &self,
        mut visit: impl FnMut(&StreamIdentifier, &Placement) -> Result<()>,
    ) -> Result<()> {
        let mut placer = Placer::new(*self);
        self.scan_inputs(None, |id, stream| visit(id, &placer.place(id, stream)?))
    }

    /// Visits the active streams of one namespace, or of all.
    pub(super) fn scan_inputs(
        &self,
        namespace: Option<&str>,
        mut visit: impl FnMut(&StreamIdentifier, &StreamInputs) -> Result<()>,
    ) -> Result<()> {
        let range = KeyRange::under(&in_namespace(keys::streams(self.tenant()), namespace));
        self.rows[BuiltIn::Materialization].scan(&range, &mut |key, bytes| {
            let key = Key::from_bytes(key);
            let mut parts = key.parts();
            let _tenant = parts.text()?;
            visit(&parts.stream()?, &decode_row(&key, bytes)?)?;
            Ok(ControlFlow::Continue(()))
        })
    }
}
