//! What every write has in common: its flags, its warnings and its report.

use std::fmt::Display;

use clap::Args;
use serde::Serialize;
use streambook::{Effects, IdempotencyKey, LogIndex, MetadataVersion};
use streambook_client::Client;
use streambook_operations::{operation::Operation, session::Written};

use crate::{
    context::Context,
    failure::{Exit, Outcome, Result},
    output::effects::{self, Tense},
};

#[derive(Debug, Default, Args)]
pub struct WriteFlags {
    /// Say what would happen, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Make a retry safe: for a day, the same command with this key gets the first reply
    #[arg(long, value_name = "KEY")]
    pub idempotency_key: Option<IdempotencyKey>,
    #[arg(skip)]
    expected_version: Option<MetadataVersion>,
}

/// The JSON form of a write that returns no record, as in a batch.
#[derive(Serialize)]
pub struct Report<'a, T> {
    pub ok: bool,
    pub result: &'a T,
    pub index: LogIndex,
}

/// The JSON form of any write, with its effects beside its other fields.
#[derive(Serialize)]
pub struct WithEffects<'a, T> {
    #[serde(flatten)]
    pub report: &'a T,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effects: Option<&'a Effects>,
}

impl WriteFlags {
    /// Makes the write fail unless the stream is at this version.
    pub fn expecting(self, expected_version: Option<MetadataVersion>) -> Self {
        Self { expected_version, ..self }
    }

    /// Returns a client. For a dry run, the store is opened only for reading.
    pub fn open(&self, context: &Context<'_>) -> Result<Client> {
        if self.dry_run { context.read() } else { context.write() }
    }

    /// Returns a client whose writes have these flags.
    pub fn configure(&self, client: &Client) -> Client {
        client.with(|it| {
            it.dry_run = self.dry_run;
            it.expected_version = self.expected_version;
            it.idempotency_key = self.idempotency_key.clone();
        })
    }

    /// Sends a write, waits until it is durable, and prints its warnings.
    pub fn commit<T>(
        &self,
        context: &Context<'_>,
        client: &Client,
        write: impl Operation<Output = Written<T>>,
    ) -> Result<Written<T>> {
        let written = self.configure(client).run(write)?;
        for warning in &written.warnings {
            context.out.warn(warning);
        }
        Ok(written)
    }

    /// Opens the store, commits one write, and reports its result.
    pub fn run<T: Serialize>(
        &self,
        context: &Context<'_>,
        write: impl Operation<Output = Written<T>>,
        describe: impl FnOnce(&T) -> String,
    ) -> Outcome {
        self.report(context, self.commit(context, &self.open(context)?, write)?, describe)
    }

    pub fn report<T: Serialize>(
        &self,
        context: &Context<'_>,
        Written { result, index, effects, .. }: Written<T>,
        describe: impl FnOnce(&T) -> String,
    ) -> Outcome {
        let report = Report { ok: true, result: &result, index };
        self.report_as(context, &report, effects.as_ref(), describe(&result))
    }

    /// Prints `report` for scripts or `text` for people, and the effects with either.
    pub fn report_as(
        &self,
        context: &Context<'_>,
        report: &impl Serialize,
        effects: Option<&Effects>,
        text: impl Display,
    ) -> Outcome {
        context.out.report(&WithEffects { report, effects }, self.summary_line(text))?;
        if effects.is_some_and(Effects::is_empty) {
            context.out.say("No stream's table would change.")?;
        }
        let tense = if self.dry_run { Tense::Would } else { Tense::Did };
        for line in effects.iter().flat_map(|effects| effects::describe(effects, tense)) {
            context.out.say(line)?;
        }
        Ok(Exit::Done)
    }

    /// Ends the sentence that says what was done, with a note if this was a dry run.
    pub fn summary_line(&self, text: impl Display) -> String {
        format!("{text}{}", if self.dry_run { " (dry run: nothing was written)." } else { "." })
    }
}

/// Describes a removal, which may have found nothing to remove.
pub fn describe_removal(verb: &'static str, what: String) -> impl FnOnce(&bool) -> String {
    move |found| if *found { format!("{verb} the {what}") } else { format!("There is no {what}") }
}
