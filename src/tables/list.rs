//! Lists the tables that streams resolve to.

use std::fmt;

use derive_setters::Setters;
use serde::{Deserialize, Serialize};
use streambook_model::{
    Key, LogIndex, Result, StreamIdentifier, Table,
    internal::{Placement, View, check_limit, fold_case},
    limits::TABLE_STREAMS_MAX,
};

use super::sort::{Member, Role, Sorted, sort};
use crate::engine::Engine;

/// Selects the tables to list. All conditions must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Setters)]
#[setters(prefix = "with_", strip_option)]
#[non_exhaustive]
pub struct TableFilter {
    /// The tables of this table catalog.
    #[setters(into)]
    pub catalog: Option<String>,
    /// The tables of this table namespace, in any case.
    #[setters(into)]
    pub table_namespace: Option<String>,
    /// The tables of this name, in any case.
    #[setters(into)]
    pub table_name: Option<String>,
    /// Only the tables that are [shared](TableRow::shared).
    pub shared: bool,
    /// The most streams that a row names: [`TABLE_STREAMS_MAX`] by default, and at most.
    pub streams_max: Option<usize>,
}

impl TableFilter {
    fn selects(&self, placement: &Placement) -> bool {
        let Placement::Table { table, is_secret } = placement else { return false };
        let matches = |wanted: &Option<String>, name: &str| {
            wanted.as_deref().is_none_or(|wanted| fold_case(wanted) == fold_case(name))
        };
        self.catalog.as_ref().is_none_or(|catalog| *catalog == table.catalog)
            && matches(&self.table_namespace, &table.table_identifier.namespace)
            && matches(&self.table_name, &table.table_identifier.name)
            // A match would confirm a guess of the secret.
            && !(*is_secret && self.table_name.is_some())
    }
}

/// A table, and the streams that resolve to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct TableRow {
    /// The table.
    #[serde(flatten)]
    pub table: Table,
    /// The first of its streams, in name order.
    pub streams: Vec<StreamIdentifier>,
    /// How many streams it has in all.
    pub stream_count: u64,
    /// Whether it has several streams, or differs from another table only in case.
    pub shared: bool,
    /// Whether another table has the same name in another case. Many table catalogs take the two for
    /// one.
    pub differs_only_in_case: bool,
}

/// Tables by table catalog and then by name, ignoring case, all as of one [`index`](Self::index).
#[must_use = "tables are read only as they are iterated"]
pub struct Tables {
    sorted: Sorted,
    /// The first stream of the next table.
    next: Option<Member>,
    last_group: Option<Key>,
    only_shared: bool,
    streams_max: usize,
    index: LogIndex,
}

impl Tables {
    pub(crate) fn new(engine: &Engine, view: &View<'_>, filter: &TableFilter) -> Result<Self> {
        let streams_max = filter.streams_max.unwrap_or(TABLE_STREAMS_MAX);
        check_limit("streams in a table's row", streams_max, TABLE_STREAMS_MAX)?;
        let mut sorted = sort(engine, |unsorted| {
            view.for_each_placement(|id, placement| match filter.selects(placement) {
                true => unsorted.add(id, placement, Role::Stays),
                false => Ok(()),
            })
        })?;
        let next = sorted.next()?;
        let only_shared = filter.shared;
        Ok(Self { sorted, next, last_group: None, only_shared, streams_max, index: view.index() })
    }

    /// The log index that the tables reflect.
    pub fn index(&self) -> LogIndex {
        self.index
    }

    fn read_row(&mut self, first: Member) -> Result<TableRow> {
        let Member { group, spelling, table, stream, .. } = first;
        let mut streams = vec![stream];
        let mut stream_count = 1;
        self.next = loop {
            match self.sorted.next()? {
                Some(member) if member.group == group && member.spelling == spelling => {
                    stream_count += 1;
                    if streams.len() < self.streams_max {
                        streams.push(member.stream);
                    }
                }
                next => break next,
            }
        };
        streams.truncate(self.streams_max);
        let differs_only_in_case = self.last_group.as_ref() == Some(&group)
            || self.next.as_ref().is_some_and(|next| next.group == group);
        self.last_group = Some(group);
        let shared = stream_count > 1 || differs_only_in_case;
        Ok(TableRow { table, streams, stream_count, shared, differs_only_in_case })
    }
}

impl Iterator for Tables {
    type Item = Result<TableRow>;

    fn next(&mut self) -> Option<Result<TableRow>> {
        loop {
            let first = self.next.take()?;
            match self.read_row(first) {
                Ok(row) if self.only_shared && !row.shared => {}
                row => return Some(row),
            }
        }
    }
}

impl fmt::Debug for Tables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tables").field("index", &self.index).finish_non_exhaustive()
    }
}
