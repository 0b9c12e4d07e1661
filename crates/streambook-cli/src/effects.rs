//! Writes that can change where streams go: their effects are found first, shown, and confirmed.

use clap::Args;
use serde::Serialize;
use streambook::{Effect, Effects, MetadataVersion, Table, TableChange};
use streambook_client::Client;
use streambook_operations::{operation::Operation, session::Written};

use crate::{
    confirm::{Confirm, ask},
    context::Context,
    failure::{Outcome, Result},
    output::human,
    write::WriteFlags,
};

#[derive(Debug, Args)]
pub struct EffectFlags {
    #[command(flatten)]
    pub write: WriteFlags,
    #[command(flatten)]
    confirm: Confirm,
    /// Do not work out the effects on tables first, which may resolve every stream
    #[arg(long, conflicts_with = "dry_run")]
    no_effects: bool,
    /// The question for a write that is confirmed whatever its effects.
    #[arg(skip)]
    question: Option<String>,
}

impl EffectFlags {
    /// See [`WriteFlags::expecting`].
    pub fn expecting(self, version: Option<MetadataVersion>) -> Self {
        Self { write: self.write.expecting(version), ..self }
    }

    /// Makes a terminal ask this, even if the write has no effects.
    pub fn always_asking(self, question: String) -> Self {
        Self { question: Some(question), ..self }
    }

    /// Commits the write that `build` makes, and returns it with its effects and the open client.
    pub fn commit<T, O: Operation<Output = Written<T>>>(
        &self,
        context: &Context<'_>,
        build: impl FnOnce(&Client) -> Result<O>,
    ) -> Result<(Written<T>, Client)> {
        let mut client = self.write.open(context)?;
        let write = build(&client)?;
        if self.write.dry_run {
            return Ok((self.write.commit(context, &client, write)?, client));
        }
        let mut preview = self.preview(context, &client, &write)?;
        // The catalog may change while a person thinks, and then the answer no longer holds.
        while let Some(question) = self.question_about(&preview) {
            // Other commands must not wait for the store meanwhile.
            drop(client);
            for warning in &preview.warnings {
                context.out.warn(warning);
            }
            for line in preview.effects.iter().flat_map(|it| describe(it, Tense::Would)) {
                context.out.note(line);
            }
            ask(context.out, question)?;
            client = context.write()?;
            let confirmed =
                std::mem::replace(&mut preview, self.preview(context, &client, &write)?);
            if preview.effects == confirmed.effects {
                break;
            }
            context.out.warn("the catalog has changed, and with it the effects");
        }
        let mut written = self.write.commit(context, &client, write)?;
        written.effects = preview.effects.filter(|effects| !effects.is_empty());
        Ok((written, client))
    }

    /// Opens the store, commits one write, and reports its result and effects.
    pub fn run<T: Serialize>(
        &self,
        context: &Context<'_>,
        write: impl Operation<Output = Written<T>>,
        describe: impl FnOnce(&T) -> String,
    ) -> Outcome {
        let (written, _) = self.commit(context, |_| Ok(write))?;
        self.write.report(context, written, describe)
    }

    /// Sends the write as a dry run. A refusal ends the command, but a fault need not stop the write.
    fn preview<T>(
        &self,
        context: &Context<'_>,
        client: &Client,
        write: &impl Operation<Output = Written<T>>,
    ) -> Result<Preview> {
        if self.no_effects {
            return Ok(Preview::default());
        }
        match self.write.configure(client).with(|it| it.dry_run = true).run(write.clone()) {
            Ok(Written { effects, warnings, .. }) => {
                Ok(Preview { effects, warnings, is_unknown: false })
            }
            Err(problem) if problem.code == streambook::ErrorCode::Io => {
                context.out.warn(format!("the effects of this write are unknown: {problem}"));
                Ok(Preview { is_unknown: true, ..Preview::default() })
            }
            Err(problem) => Err(problem.into()),
        }
    }

    fn question_about(&self, preview: &Preview) -> Option<&str> {
        let is_harmful = preview.effects.as_ref().is_some_and(Effects::is_harmful);
        let otherwise = (is_harmful || preview.is_unknown).then_some("Go ahead?");
        self.question.as_deref().or(otherwise).filter(|_| self.confirm.can_ask())
    }
}

/// What a dry run said.
#[derive(Default)]
struct Preview {
    effects: Option<Effects>,
    warnings: Vec<String>,
    is_unknown: bool,
}

/// Whether effects are yet to come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tense {
    Would,
    Did,
}

/// Returns a line for each effect that some stream has, each followed by its examples.
pub fn describe(effects: &Effects, tense: Tense) -> Vec<String> {
    let Effects { moved, gained, lost, failing, shared, .. } = *effects;
    let mut lines = Vec::new();
    for (effect, count, would, did) in [
        (Effect::Moved, moved, "would move to another table", "moved to another table"),
        (Effect::Gained, gained, "would gain a table", "gained a table"),
        (Effect::Lost, lost, "would lose a table", "lost a table"),
        (Effect::Failing, failing, "would fail to resolve", "can no longer be resolved"),
        (Effect::Shared, shared, "would share a table", "came to share a table"),
    ] {
        let examples = Vec::from_iter(effects.examples.iter().filter(|it| it.effect == effect));
        if count > 0 {
            let streams = human::counted(count, "stream");
            let verb = if tense == Tense::Would { would } else { did };
            let end = if count > examples.len() as u64 { ", such as:" } else { ":" };
            lines.push(format!("{streams} {verb}{end}"));
        }
        for example in examples {
            let table = match effect {
                Effect::Gained | Effect::Shared => table_or_none(example.table.to.as_ref()),
                _ => describe_move(&example.table),
            };
            lines.push(format!("  {}: {table}", example.stream));
        }
    }
    lines
}

pub fn describe_move(change: &TableChange) -> String {
    let [from, to] = [&change.from, &change.to].map(|table| table_or_none(table.as_ref()));
    match &change.unresolved {
        Some(cause) => format!("{from} -> {to} ({cause})"),
        None => format!("{from} -> {to}"),
    }
}

fn table_or_none(table: Option<&Table>) -> String {
    table.map_or("none".to_owned(), Table::to_string)
}
