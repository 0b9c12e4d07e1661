//! The commands that work on the log itself.

pub mod changes;
mod copies;
mod log;
mod offload;
mod verify;

use clap::Subcommand;

use crate::{context::Context, failure::Outcome};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Check the log's chain, every stored row against a replay, and the files of data/
    Verify(verify::Verify),
    /// Replay the log in scratch space, and print each projection's digest
    Replay(verify::Replay),
    /// Show which records differ between two indexes or times
    Diff(changes::Diff),
    /// Read, sign, prove, offload, export, import or salvage the log
    #[command(subcommand)]
    Log(log::Command),
    /// Copy the log and the payloads to a new directory
    Backup(copies::Backup),
    /// Make the store in --dir from a backup, a stopped store or a bucket, as of any moment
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
