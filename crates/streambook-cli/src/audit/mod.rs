//! Commands that look at the log itself, and the flags that send any read into the past.

mod changes;
mod copies;
mod log;
mod verify;

use std::path::PathBuf;

use clap::{Args, Subcommand};
use streambook::{Error, ErrorCode, LogIndex, OpenMode, UnixMs, audit::Audit};
use streambook_client::Client;
use streambook_operations::backend::Source;

pub use self::{
    changes::History,
    verify::{exit_of, print_digests},
};
use crate::{
    context::Context,
    failure::{Failure, Outcome, Result},
    parse,
};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Check the log's chain, every stored row against a replay, and the files of data/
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
    /// The index or the time.
    pub fn moment(&self) -> Result<(Option<LogIndex>, Option<UnixMs>)> {
        match (self.at_index, self.at_time) {
            // Clap misses this when a subcommand stands between them.
            (Some(_), Some(_)) => Err(Failure::usage("give --at-index or --at-time, not both")),
            moment => Ok(moment),
        }
    }

    pub fn require_present(&self, command: &str) -> Result<()> {
        let refusal = || Failure::usage(format!("{command} does not take --at-index or --at-time"));
        if self.moment()? == (None, None) { Ok(()) } else { Err(refusal()) }
    }

    /// Whether any of these flags was given.
    pub fn is_given(&self) -> bool {
        self.at_index.is_some() || self.at_time.is_some() || !self.archives.is_empty()
    }

    pub fn require_absent(&self) -> Result<()> {
        let message = "--at-index, --at-time and --archive are only for commands that read";
        if self.is_given() { Err(Failure::usage(message)) } else { Ok(()) }
    }
}

/// The directory's log or the archives, unopened.
fn log_on_disk(context: &Context<'_>) -> Result<Audit> {
    let audit = match &context.globals.viewpoint.archives[..] {
        [] => Audit::of_directory(context.dir()?),
        archives => Audit::of_archives(archives),
    };
    Ok(audit.with_options(context.options(OpenMode::ReadOnly)?))
}

/// The archives, or the store however it is reached, after `look` has seen any log on disk.
fn log_with(context: &Context<'_>, look: impl Fn(&Audit) -> Result<()>) -> Result<Client> {
    let open = |context: &Context<'_>| {
        let audit = log_on_disk(context)?;
        look(&audit).map(|()| Source::Log(audit))
    };
    if context.globals.viewpoint.archives.is_empty() {
        return context.reach(open);
    }
    context.prepare(Client::direct(open(&context.on_this_machine()?)?))
}

/// A log that may not even open.
fn whole_log(context: &Context<'_>) -> Result<Client> {
    log_with(context, |_| Ok(()))
}

/// A log, after a warning if its end is damaged.
pub fn checked_log(context: &Context<'_>) -> Result<Client> {
    let is_archive = !context.globals.viewpoint.archives.is_empty();
    log_with(context, |audit| {
        let damage =
            audit.damage().map_err(|it| if is_archive { bad_archive(it) } else { it.into() });
        damage?.iter().for_each(|damage| context.warn_of(damage));
        Ok(())
    })
}

/// The log through the `--to` of a command.
fn log_through(context: &Context<'_>, to: Option<LogIndex>) -> Result<Client> {
    if to.is_some() && context.globals.viewpoint.moment()? != (None, None) {
        return Err(Failure::usage("give one of --to, --at-index and --at-time"));
    }
    Ok(checked_log(context)?.with(|it| it.at_index = it.at_index.or(to)))
}

/// A file that is missing or is no archive is unreadable input.
fn bad_archive(error: Error) -> Failure {
    match error {
        Error::InvalidArgument(_) | Error::Io { .. } => Failure::input(error),
        _ => error.into(),
    }
}

/// Adds to damage in the log how much of it can still be used.
pub fn with_way_out(failure: impl Into<Failure>) -> Failure {
    let mut failure = failure.into();
    if let Some(index) = failure.index.take().filter(|_| failure.code == ErrorCode::Damaged) {
        let sound = index.previous();
        failure.message +=
            &format!("; --at-index {sound} reads what comes before, and `log salvage` keeps it");
    }
    failure
}
