//! What every write has in common: its flags, its warnings and its report.

use std::fmt::Display;

use clap::Args;
use serde::Serialize;
use streambook::{Catalog, Committed, IdempotencyKey, LogIndex, Mutation};

use crate::{
    context::Context,
    failure::{Outcome, Result},
};

#[derive(Debug, Default, Args)]
pub struct WriteFlags {
    /// Say what would happen, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Make a retry safe: for a day, the same command with this key gets the first reply
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<IdempotencyKey>,
}

/// The JSON form of a write that returns no record, as in a batch.
#[derive(Serialize)]
struct Written<'a, T> {
    ok: bool,
    result: &'a T,
    index: LogIndex,
}

impl WriteFlags {
    /// The catalog, which for a dry run is open only for reading.
    pub fn open(&self, context: &Context<'_>) -> Result<Catalog> {
        if self.dry_run { context.read() } else { context.write() }
    }

    /// Sends a write, waits until it is durable, and prints its warnings.
    pub fn commit<T>(&self, context: &Context<'_>, write: Mutation<T>) -> Result<Committed<T>> {
        let write = context.globals.reason.iter().fold(write, |it, reason| it.reason(reason));
        let write =
            self.idempotency_key.iter().fold(write, |it, key| it.idempotency_key(key.clone()));
        let committed = if self.dry_run { write.dry_run() } else { write }.submit().wait()?;
        committed.warnings.iter().for_each(|warning| context.out.warn(warning));
        Ok(committed)
    }

    /// Opens the catalog, commits one write, and reports its result.
    pub fn run<T: Serialize>(
        &self,
        context: &Context<'_>,
        write: impl FnOnce(&Catalog) -> Mutation<T>,
        describe: impl FnOnce(&T) -> String,
    ) -> Outcome {
        let catalog = self.open(context)?;
        let Committed { value, index, .. } = self.commit(context, write(&catalog))?;
        let written = Written { ok: true, result: &value, index };
        context.out.report(&written, self.sentence(describe(&value)))
    }

    /// What was done, marked if it was only rehearsed.
    pub fn sentence(&self, text: impl Display) -> String {
        format!("{text}{}", if self.dry_run { " (dry run: nothing was written)." } else { "." })
    }
}

/// Describes a removal, which may have found nothing to remove.
pub fn removal(verb: &'static str, what: String) -> impl FnOnce(&bool) -> String {
    move |found| if *found { format!("{verb} the {what}") } else { format!("There is no {what}") }
}
