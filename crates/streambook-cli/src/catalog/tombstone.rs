//! `tombstone`

use clap::Subcommand;

use super::stream::Named;
use crate::{
    context::Context,
    failure::{Exit, Outcome},
    output::human,
};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Show what remains of a dropped stream
    Show(Named),
    /// List the tombstones of one namespace, or of all
    List { namespace: Option<String> },
}

impl Command {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let (catalog, out) = (context.read()?, context.out);
        match self {
            Self::Show(Named { id }) => {
                out.record_or(catalog.get_tombstone(&id)?, format!("{id} has no tombstone."))
            }
            Self::List { namespace } => {
                let tombstones = catalog.list_tombstones(namespace.as_deref())?;
                out.list(tombstones, ["STREAM", "DROPPED", "INDEX", "DATA"], |it| {
                    let data = if it.purge_requested { "purged" } else { "kept" }.to_owned();
                    let (name, index) = (it.identifier.to_string(), it.index.to_string());
                    [name, human::time(it.deleted_at), index, data]
                })?;
                Ok(Exit::Done)
            }
        }
    }
}
