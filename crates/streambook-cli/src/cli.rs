//! The list of commands, and which module runs each.

use clap::{Parser, Subcommand};

use crate::{
    admin,
    context::{Context, Globals},
    failure::Outcome,
    output::Output,
};

const EXIT_STATUSES: &str = "\
Exit status: 0 done; 1 refused, or a check found a fault; 2 wrong usage or unreadable input;
3 could not be done or checked.";

/// An event-sourced stream catalog that knows which of its feeds are alive
#[derive(Debug, Parser)]
#[command(name = "streambook", version, after_help = EXIT_STATUSES)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    pub globals: Globals,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Make an empty store
    Init,
    /// Show how far each projection and consumer has got
    Status(admin::Status),
    /// Rebuild projections from the log
    Rebuild(admin::Rebuild),
}

impl Cli {
    /// Runs the command, and closes the store that it opened.
    pub fn run(self, out: &Output) -> Outcome {
        let context = &Context::new(self.globals, out);
        match self.command {
            Command::Init => admin::init(context),
            Command::Status(command) => command.run(context),
            Command::Rebuild(command) => command.run(context),
        }
    }
}
