//! The `tombstone` command.

use clap::Subcommand;
use streambook_operations::{GetTombstone, ListTombstones};

use super::stream_name::StreamName;
use crate::{
    context::Context,
    failure::{Exit, Outcome},
    output::human,
};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Show what remains of a dropped stream
    Show(StreamName),
    /// List the tombstones of one namespace, or of all
    List { namespace: Option<String> },
}

impl Command {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let client = context.read()?;
        let out = context.out;
        match self {
            Self::Show(StreamName { id }) => {
                let missing = format!("{id} has no tombstone.");
                out.record_or(client.find(GetTombstone { id })?, missing)
            }
            Self::List { namespace } => {
                let tombstones = client.list(ListTombstones { namespace });
                out.list(tombstones, ["STREAM", "DROPPED", "INDEX", "DATA"], |it| {
                    let data = if it.purge_requested { "purged" } else { "kept" }.to_owned();
                    let name = it.identifier.to_string();
                    let index = it.index.to_string();
                    [name, human::time(it.deleted_at), index, data]
                })?;
                Ok(Exit::Done)
            }
        }
    }
}
