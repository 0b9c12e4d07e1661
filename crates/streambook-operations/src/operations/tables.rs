//! Lists the tables that streams resolve to.

use futures_util::{StreamExt, stream};
use streambook::{TableFilter, TableRow};

use super::prelude::*;

/// List the tables that the active streams resolve to, by table catalog and by name, ignoring case.
///
/// Every request resolves all streams, so the answer is JSON Lines rather than pages.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListTables {
    /// Only those of this table catalog.
    pub catalog: Option<String>,
    /// Only those of this table namespace, in any case.
    pub table_namespace: Option<String>,
    /// Only those of this name, in any case.
    pub table_name: Option<String>,
    /// Only those that have several streams, or that differ from another only in case.
    pub shared: bool,
    /// The most streams that a row names: 10,000 by default.
    #[schema(maximum = 10_000)]
    pub streams_max: Option<usize>,
    /// How many rows to leave out at the start.
    pub skip: usize,
    /// The most rows to send: all by default.
    pub rows_max: Option<usize>,
}

impl Routed for ListTables {
    const ROUTE: Route = Route::read("tables").with_workload(Workload::Maintenance);
}

impl ServerStream for ListTables {
    type Item = TableRow;

    fn open(self, session: &Session) -> Result<ItemStream<Self::Item>> {
        let mut filter = TableFilter::default().with_shared(self.shared);
        filter.catalog = self.catalog;
        filter.table_namespace = self.table_namespace;
        filter.table_name = self.table_name;
        filter.streams_max = self.streams_max;
        let catalog = session.catalog()?;
        let permit = session.replay_permit()?;
        let rows = catalog.list_tables(&filter)?.enumerate();
        // A fault among the skipped rows must still be reported.
        let rows = rows.filter(move |(position, row)| *position >= self.skip || row.is_err());
        let rows = rows.take(self.rows_max.unwrap_or(usize::MAX)).map(move |(_, row)| {
            // The stream keeps the permit, because it keeps the sort's temporary files.
            let _permit = &permit;
            Ok(row?)
        });
        Ok(stream::iter(rows).boxed())
    }
}
