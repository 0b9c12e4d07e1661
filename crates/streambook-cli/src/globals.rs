//! The flags that every command takes.

use std::{path::PathBuf, time::Duration};

use clap::Args;
use streambook::{Actor, LogIndex, TenantName, UnixMs};
use streambook_text::parse_duration;

use crate::{
    failure::{Failure, Result},
    location::Location,
    parse,
};

/// Flags that may stand before or after any command.
#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Everywhere")]
pub struct Globals {
    /// The store's directory
    #[arg(long, global = true, env = "STREAMBOOK_DIR")]
    pub dir: Option<PathBuf>,
    /// A server, instead of a directory; STREAMBOOK_TOKEN holds its token. Given the members of a
    /// cluster as URL,URL,..., it tries the next when one is away
    #[arg(long, global = true, env = "STREAMBOOK_URL", hide_env_values = true)]
    pub url: Option<String>,
    #[arg(skip)]
    pub is_url_a_flag: bool,
    /// The tenant whose catalog to use
    #[arg(long, global = true, value_name = "NAME", default_value = "default")]
    pub tenant: TenantName,
    /// Who is recorded with a write [default: user@host]
    #[arg(long, global = true, value_name = "NAME")]
    pub actor: Option<Actor>,
    /// Why, as recorded with a write
    #[arg(long, global = true, value_name = "TEXT")]
    pub reason: Option<String>,
    /// Print one JSON object on each line
    #[arg(long, global = true)]
    pub json: bool,
    /// Print passwords and other secrets instead of <redacted>
    #[arg(long, global = true)]
    pub show_secrets: bool,
    /// How long to wait for another process to release the store [default: 2s]
    #[arg(long, global = true, env = "STREAMBOOK_LOCK_WAIT", value_name = "DURATION")]
    #[arg(value_parser = parse_duration)]
    pub lock_wait: Option<Duration>,
    /// How long an observation vouches for a feed, before its observer counts as lost. A server may
    /// have been given another default [default: 15m]
    #[arg(
        long,
        global = true,
        env = "STREAMBOOK_OBSERVATION_STALE_AFTER",
        value_name = "DURATION"
    )]
    #[arg(value_parser = parse_duration)]
    pub observation_stale_after: Option<Duration>,
    #[command(flatten)]
    pub viewpoint: Viewpoint,
}

impl Globals {
    /// Refuses a command that must say why, if it does not.
    pub fn require_reason(&self) -> Result<()> {
        match self.reason {
            Some(_) => Ok(()),
            None => Err(Failure::usage("say why, with --reason TEXT")),
        }
    }
}

// These flags point a read at the past or at archives. Clap would show a doc comment as help.
#[derive(Clone, Debug, Args)]
pub struct Viewpoint {
    /// Read the catalog as it was just after this entry
    #[arg(long, global = true, value_name = "N", conflicts_with = "at_time")]
    at_index: Option<LogIndex>,
    /// Read the catalog as it was at this time
    #[arg(long, global = true, value_name = "TIME", value_parser = parse::time)]
    at_time: Option<UnixMs>,
    /// Read this archive, directory of archives or bucket instead of a store; repeat it for the
    /// archives that follow
    #[arg(long = "archive", global = true, value_name = "FILE|URL")]
    pub archives: Vec<Location>,
}

impl Viewpoint {
    /// Returns the index and the time, of which at most one is given.
    pub fn moment(&self) -> Result<(Option<LogIndex>, Option<UnixMs>)> {
        match (self.at_index, self.at_time) {
            // Clap misses this when a subcommand stands between them.
            (Some(_), Some(_)) => Err(Failure::usage("give --at-index or --at-time, not both")),
            moment => Ok(moment),
        }
    }

    /// Refuses `--at-index` and `--at-time`, which `command` does not take.
    pub fn refuse_past(&self, command: &str) -> Result<()> {
        let refusal = || Failure::usage(format!("{command} does not take --at-index or --at-time"));
        if self.moment()? == (None, None) { Ok(()) } else { Err(refusal()) }
    }

    /// Returns whether any of these flags was given.
    pub fn is_given(&self) -> bool {
        self.at_index.is_some() || self.at_time.is_some() || !self.archives.is_empty()
    }

    /// Refuses all of these flags, for a command that writes.
    pub fn refuse_any(&self) -> Result<()> {
        let message = "--at-index, --at-time and --archive are only for commands that read";
        if self.is_given() { Err(Failure::usage(message)) } else { Ok(()) }
    }
}
