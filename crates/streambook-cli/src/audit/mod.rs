//! Commands that look at the log itself, and the flags that send any read into the past.

mod changes;
mod copies;
mod log;
mod verify;

use std::path::PathBuf;

use clap::{Args, Subcommand};
use streambook::{
    Error, LogIndex, OpenMode, Store, UnixMs,
    audit::{Audit, Moment},
};

pub use self::changes::History;
use crate::{
    context::Context,
    failure::{Failure, Outcome, Result},
    parse,
};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Check the log's chain, replay it, and compare every stored row
    Verify(verify::Verify),
    /// Replay the log in scratch space, and print each projection's digest
    Replay(verify::Replay),
    /// Show which records differ between two indexes
    Diff(changes::Diff),
    /// Read, export, import or salvage the log
    #[command(subcommand)]
    Log(log::Command),
    /// Copy the log and the payloads to a new directory
    Backup(copies::Backup),
    /// Make the store in --dir from a backup
    Restore(copies::Restore),
}

impl Command {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        match self {
            Self::Verify(command) => command.run(context),
            Self::Replay(command) => command.run(context),
            Self::Diff(command) => command.run(context),
            Self::Log(command) => command.run(context),
            Self::Backup(command) => command.run(context),
            Self::Restore(command) => command.run(context),
        }
    }
}

// Where and when a read looks, if not at the store as it is now. Clap would show a doc comment.
#[derive(Clone, Debug, Args)]
pub struct Viewpoint {
    /// Read the catalog as it was just after this entry
    #[arg(long, global = true, value_name = "N", conflicts_with = "at_time")]
    at_index: Option<LogIndex>,
    /// Read the catalog as it was at this time
    #[arg(long, global = true, value_name = "TIME", value_parser = parse::time)]
    at_time: Option<UnixMs>,
    /// Read this archive instead of a store; repeat it for the archives that follow
    #[arg(long = "archive", global = true, value_name = "FILE")]
    archives: Vec<PathBuf>,
}

impl Viewpoint {
    fn moment(&self) -> Result<Option<Moment>> {
        match (self.at_index, self.at_time) {
            // Clap misses this when a subcommand stands between them.
            (Some(_), Some(_)) => Err(Failure::usage("give --at-index or --at-time, not both")),
            (index, time) => Ok(index.map(Moment::Index).or(time.map(Moment::Time))),
        }
    }

    fn require_present(&self, command: &str) -> Result<()> {
        let refusal = || Failure::usage(format!("{command} does not take --at-index or --at-time"));
        self.moment()?.map_or(Ok(()), |_| Err(refusal()))
    }

    /// Whether any of these flags was given.
    pub fn is_given(&self) -> bool {
        self.at_index.is_some() || self.at_time.is_some() || !self.archives.is_empty()
    }

    fn require_absent(&self) -> Result<()> {
        let message = "--at-index, --at-time and --archive are only for commands that read";
        if self.is_given() { Err(Failure::usage(message)) } else { Ok(()) }
    }
}

/// The catalog that the flags of the [`Viewpoint`] describe.
pub fn open_past(context: &Context<'_>, mode: OpenMode) -> Result<Store> {
    let viewpoint = &context.globals.viewpoint;
    if mode != OpenMode::ReadOnly {
        viewpoint.require_absent()?;
    }
    let moment = viewpoint.moment()?.unwrap_or_default();
    checked_log(context)?.store_at(moment).map_err(with_way_out)
}

/// The store's log or the archives, unopened.
fn whole_log(context: &Context<'_>) -> Result<Audit> {
    let audit = match &context.globals.viewpoint.archives[..] {
        [] => Audit::of_directory(context.dir()?),
        archives => Audit::of_archives(archives),
    };
    Ok(audit.with_options(context.options(OpenMode::ReadOnly)?))
}

/// The same, after a warning if its end is damaged.
fn checked_log(context: &Context<'_>) -> Result<Audit> {
    let audit = whole_log(context)?;
    let is_archive = !context.globals.viewpoint.archives.is_empty();
    let damage =
        audit.damage().map_err(|it| if is_archive { bad_archive(it) } else { it.into() })?;
    if let Some(damage) = damage {
        context.out.warn(format!("{damage}; this shows only what is left of the log"));
    }
    Ok(audit)
}

/// The log up to the moment that the flags name.
fn visible_log(context: &Context<'_>) -> Result<Audit> {
    match context.globals.viewpoint.moment()? {
        None => checked_log(context),
        Some(_) => Ok(open_past(context, OpenMode::ReadOnly)?.audit()),
    }
}

/// A file that is missing or is no archive is unreadable input.
fn bad_archive(error: Error) -> Failure {
    match error {
        Error::InvalidArgument(_) | Error::Io { .. } => Failure::input(error),
        _ => error.into(),
    }
}

/// Adds to damage in the log how much of it can still be used.
fn with_way_out(error: Error) -> Failure {
    match error {
        Error::Damaged { place: place @ streambook::Place::Entry(index), cause } => {
            let sound = index.previous();
            let way_out =
                format!("--at-index {sound} reads what comes before, and `log salvage` keeps it");
            Error::damaged(place, format!("{cause}; {way_out}")).into()
        }
        _ => error.into(),
    }
}
