//! The `table` command.

use clap::{Args, Subcommand};
use streambook::TableRow;
use streambook_operations::{GetTableCatalog, ListTables};

use crate::{
    context::Context,
    failure::{Exit, Outcome},
    output::human,
};

/// For people, a row names this many streams, unless one table was asked for.
const SHOWN_STREAMS_MAX: usize = 5;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// List the tables that streams resolve to, with the streams of each
    List(List),
}

#[derive(Debug, Args)]
pub struct List {
    /// Only those of this table catalog
    #[arg(long, value_name = "NAME")]
    catalog: Option<String>,
    /// Only those of this table namespace, in any case
    #[arg(long, value_name = "NAMESPACE")]
    table_namespace: Option<String>,
    /// Only those of this name, in any case, each with all its streams
    #[arg(long, value_name = "NAME")]
    table_name: Option<String>,
    /// Only those that have several streams, or that differ from another only in case
    #[arg(long)]
    shared: bool,
}

impl Command {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let Self::List(List { catalog, table_namespace, table_name, shared }) = self;
        let out = context.out;
        let client = context.read()?;
        if let Some(name) = &catalog
            && client.find(GetTableCatalog { name: name.clone() })?.is_none()
        {
            out.warn(format!("the table catalog {name:?} is not registered"));
        }
        let streams_max = (!out.is_json() && table_name.is_none()).then_some(SHOWN_STREAMS_MAX);
        let tables = ListTables {
            catalog,
            table_namespace,
            table_name,
            shared,
            streams_max,
            ..ListTables::default()
        };
        let rows = client.iterate(tables)?;
        let count = out.list(rows, ["CATALOG", "TABLE", "SHARED", "STREAMS"], |row| {
            let table = row.table.table_identifier.to_string();
            [row.table.catalog.clone(), table, sharing(row).to_owned(), streams(row)]
        })?;
        if count == 0 {
            out.say(if shared { "No table is shared." } else { "No table was found." })?;
        }
        Ok(Exit::Done)
    }
}

fn sharing(row: &TableRow) -> &'static str {
    match (row.stream_count > 1, row.differs_only_in_case) {
        (true, true) => "yes, also by case",
        (true, false) => "yes",
        (false, true) => "by case",
        (false, false) => "no",
    }
}

fn streams(row: &TableRow) -> String {
    let named = human::joined(&row.streams);
    match row.stream_count - row.streams.len() as u64 {
        0 => named,
        rest => format!("{named} and {rest} more"),
    }
}
