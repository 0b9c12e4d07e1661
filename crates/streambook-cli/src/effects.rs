//! Writes that can change where streams go: their effects are found first, shown, and confirmed.

use clap::Args;
use serde::Serialize;
use streambook::{Effects, ErrorCode, MetadataVersion};
use streambook_client::Client;
use streambook_operations::{operation::Operation, session::Written};

use crate::{
    confirm::{Confirm, ask},
    context::Context,
    failure::{Outcome, Result},
    output::effects::{Tense, describe},
    write::WriteFlags,
};

#[derive(Debug, Args)]
pub struct EffectFlags {
    #[command(flatten)]
    pub write: WriteFlags,
    #[command(flatten)]
    confirm: Confirm,
    /// Do not work out the effects on tables, which may resolve every stream, nor ask about them
    #[arg(long, conflicts_with = "dry_run")]
    no_effects: bool,
}

/// What is known of a write before it is sent.
enum Preview<T> {
    Known(Written<T>),
    Skipped,
    Failed,
}

impl EffectFlags {
    /// See [`WriteFlags::expecting`].
    pub fn expecting(self, version: Option<MetadataVersion>) -> Self {
        Self { write: self.write.expecting(version), ..self }
    }

    /// Opens the store, commits one write, and reports its result and effects.
    pub fn run<T: Serialize>(
        &self,
        context: &Context<'_>,
        write: impl Operation<Output = Written<T>>,
        describe: impl FnOnce(&T) -> String,
    ) -> Outcome {
        let (written, _) = self.commit(context, |_| Ok(write.clone()))?;
        self.write.report(context, written, describe)
    }

    /// Commits the write that `build` makes, and returns it with its effects and the open client.
    pub fn commit<T, O: Operation<Output = Written<T>>>(
        &self,
        context: &Context<'_>,
        build: impl Fn(&Client) -> Result<O>,
    ) -> Result<(Written<T>, Client)> {
        self.commit_asking(context, build, |_| None)
    }

    /// Like [`commit`](Self::commit), with a question that a terminal asks whatever the effects are. It
    /// is given the result of the dry run, if there was one.
    pub fn commit_asking<T, O: Operation<Output = Written<T>>>(
        &self,
        context: &Context<'_>,
        build: impl Fn(&Client) -> Result<O>,
        question: impl Fn(Option<&T>) -> Option<String>,
    ) -> Result<(Written<T>, Client)> {
        let mut confirmed = Vec::new();
        // The catalog may change while a person thinks, so each answer starts the write afresh.
        loop {
            let client = self.write.open(context)?;
            let write = build(&client)?;
            let preview = self.preview(context, &client, &write)?;
            let prompt =
                if self.confirm.can_ask() { preview.prompt(&question) } else { Vec::new() };
            if self.write.dry_run || prompt.is_empty() || prompt == confirmed {
                let mut written = self.write.configure(&client).run(write)?;
                let is_new = |warning: &&String| !confirmed.contains(&warning_line(warning));
                for warning in written.warnings.iter().filter(is_new) {
                    context.out.warn(warning);
                }
                if let Preview::Known(Written { effects, .. }) = preview {
                    written.effects = effects.filter(|effects| !effects.is_empty());
                }
                return Ok((written, client));
            }
            // Other commands must not wait for the store meanwhile.
            drop(client);
            if !confirmed.is_empty() {
                context.out.warn("the catalog has changed, and with it the effects");
            }
            ask(context.out, &prompt)?;
            confirmed = prompt;
        }
    }

    /// Sends a real write as a dry run first. A refusal ends the command, but a full temporary
    /// directory need not stop the write.
    fn preview<T>(
        &self,
        context: &Context<'_>,
        client: &Client,
        write: &impl Operation<Output = Written<T>>,
    ) -> Result<Preview<T>> {
        if self.no_effects || self.write.dry_run {
            return Ok(Preview::Skipped);
        }
        match self.write.configure(client).with(|it| it.dry_run = true).run(write.clone()) {
            Ok(written) => Ok(Preview::Known(written)),
            Err(problem) if problem.code == ErrorCode::Io => {
                context.out.warn(format!("the effects of this write are unknown: {problem}"));
                Ok(Preview::Failed)
            }
            Err(problem) => Err(problem.into()),
        }
    }
}

impl<T> Preview<T> {
    /// Returns the lines to confirm, which end with a question, or none if nothing need be asked.
    fn prompt(&self, question: impl Fn(Option<&T>) -> Option<String>) -> Vec<String> {
        let go_ahead = || "Go ahead?".to_owned();
        let Written { result, warnings, effects, .. } = match self {
            Self::Known(written) => written,
            Self::Skipped => return Vec::from_iter(question(None)),
            Self::Failed => return vec![question(None).unwrap_or_else(go_ahead)],
        };
        let is_harmful = effects.as_ref().is_some_and(Effects::is_harmful);
        let Some(question) = question(Some(result)).or(is_harmful.then(go_ahead)) else {
            return Vec::new();
        };
        let effects = effects.iter().flat_map(|it| describe(it, Tense::Would));
        warnings.iter().map(|it| warning_line(it)).chain(effects).chain([question]).collect()
    }
}

fn warning_line(warning: &str) -> String {
    format!("warning: {warning}")
}
