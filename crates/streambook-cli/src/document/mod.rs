//! The commands that treat the catalog as code: `export`, `plan` and `apply`.

pub mod file;
mod show;

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use clap::Args;
use streambook::{
    Error, LogIndex,
    document::{ChangeAction, PlanSummary},
    limits::DOCUMENT_BYTES_MAX,
};
use streambook_operations::{AppliedDocument, ApplyDocument, ExportDocument, PlanDocument};
use streambook_text::document_to_toml;

use self::file::DocumentFile;
use crate::{
    confirm::{Confirm, ask},
    context::Context,
    failure::{Exit, Outcome, Result},
    output::{human::counted, safe_toml},
    write::{Report, WithEffects},
};

pub fn export(context: &Context<'_>) -> Outcome {
    let out = context.out;
    let document = context.read()?.run(ExportDocument {})?;
    let text = if out.is_json() {
        out.to_plain_json(&document)? + "\n"
    } else {
        safe_toml(&document_to_toml(&document)?)
    };
    out.bytes(text.as_bytes())?;
    if text.len() > DOCUMENT_BYTES_MAX {
        out.warn(format!(
            "`plan` and `apply` read up to {DOCUMENT_BYTES_MAX} bytes, so split this for them"
        ));
    }
    Ok(Exit::Done)
}

#[derive(Debug, Args)]
pub struct Plan {
    #[command(flatten)]
    source: Source,
    /// Exit with 1 if anything would change
    #[arg(long)]
    check: bool,
}

#[derive(Debug, Args)]
pub struct Apply {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    confirm: Confirm,
    /// Show the plan, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Refuse unless the catalog is still at this revision, which `plan` printed
    #[arg(long, value_name = "N")]
    revision: Option<LogIndex>,
}

#[derive(Debug, Args)]
struct Source {
    /// A document in TOML or JSON, as `export` prints it, or - for standard input
    file: PathBuf,
    /// Also remove what the file lacks; a stream is dropped for ever
    #[arg(long)]
    prune: bool,
}

impl Source {
    /// Reads the file, and shows its plan. The store is open only meanwhile, so a question that
    /// follows keeps nobody from it.
    fn plan(
        &self,
        context: &Context<'_>,
        revision: Option<LogIndex>,
    ) -> Result<(DocumentFile, PlanSummary)> {
        let file = DocumentFile::read(&self.file)?;
        let text = Some(file.text.clone());
        let request = PlanDocument { document: None, text, prune: self.prune, revision };
        let plan = context.read()?.run(request).map_err(|it| file.explain(context.out, it))?;
        if !context.out.is_json() {
            show::lines(&plan).try_for_each(|line| context.out.say(line))?;
        }
        for warning in &plan.warnings {
            context.out.warn(warning);
        }
        Ok((file, plan))
    }
}

impl Plan {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let (_, plan) = self.source.plan(context, None)?;
        if context.out.is_json() {
            context.out.json(&plan)?;
        }
        Ok(if self.check && !plan.changes.is_empty() { Exit::Refused } else { Exit::Done })
    }
}

impl Apply {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        if !self.dry_run {
            context.globals.viewpoint.refuse_any()?;
        }
        let (file, plan) = self.source.plan(context, self.revision)?;
        if self.dry_run {
            return report(context, &plan, plan.revision, "Dry run: nothing was written.");
        }
        if plan.changes.is_empty() {
            return report(context, &plan, plan.revision, "Nothing was written.");
        }
        self.confirm(context, &plan)?;
        let AppliedDocument { result, index } = context.write()?.run(ApplyDocument {
            document: None,
            text: Some(file.text),
            prune: self.source.prune,
            revision: Some(plan.revision),
        })?;
        let changes = counted(result.changes.len() as u64, "change");
        report(context, &result, index, &format!("Applied {changes}."))
    }

    fn confirm(&self, context: &Context<'_>, plan: &PlanSummary) -> Result<()> {
        let removed = plan.count(ChangeAction::Remove) as u64;
        let removal = format!("--prune would remove {}", counted(removed, "object"));
        if self.confirm.can_ask() {
            // Standard output has not shown the plan, or not to the person who is asked.
            let is_unseen = context.out.is_json() || !io::stdout().is_terminal();
            let mut lines = Vec::from_iter(show::lines(plan).filter(|_| is_unseen));
            let warning = if removed > 0 { format!("{removal}. ") } else { String::new() };
            lines.push(format!("{warning}Apply this plan?"));
            return ask(context.out, &lines);
        }
        if removed > 0 && !self.confirm.yes {
            let message = format!(
                "{removal}, and standard input is no terminal to ask on: confirm with --yes"
            );
            return Err(Error::invalid(message).into());
        }
        Ok(())
    }
}

fn report(context: &Context<'_>, plan: &PlanSummary, index: LogIndex, text: &str) -> Outcome {
    let report = &Report { ok: true, result: plan, index };
    context.out.report(&WithEffects { report, effects: Some(&plan.effects) }, text)
}
