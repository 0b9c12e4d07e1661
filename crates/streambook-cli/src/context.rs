//! The flags that every command takes, and the one place that opens the store.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use clap::Args;
use streambook::{Actor, Catalog, OpenMode, Options, Store, TenantName};
use streambook_observe::parse_duration;

use crate::{
    failure::{Failure, Result},
    output::Output,
};

/// Flags that may stand before or after any command.
#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Everywhere")]
pub struct Globals {
    /// The store's directory
    #[arg(long, global = true, env = "STREAMBOOK_DIR")]
    pub dir: Option<PathBuf>,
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
    #[command(flatten)]
    pub viewpoint: crate::audit::Viewpoint,
}

/// What a command runs with.
#[derive(Debug)]
pub struct Context<'a> {
    pub globals: Globals,
    pub out: &'a Output,
}

impl<'a> Context<'a> {
    pub fn new(globals: Globals, out: &'a Output) -> Self {
        Self { globals, out }
    }

    /// The store's directory, which has no default.
    pub fn dir(&self) -> Result<&Path> {
        let missing = || Failure::usage("say which store: pass --dir DIR, or set STREAMBOOK_DIR");
        self.globals.dir.as_deref().ok_or_else(missing)
    }

    /// The tenant's catalog, for a command that only reads, or for a dry run.
    pub fn read(&self) -> Result<Catalog> {
        Ok(self.open(OpenMode::ReadOnly)?.tenant(&self.globals.tenant)?)
    }

    /// The tenant's catalog, for a command that writes. It never makes a store.
    pub fn write(&self) -> Result<Catalog> {
        Ok(self.open(OpenMode::Open)?.tenant(&self.globals.tenant)?)
    }

    /// Opens the store, and warns of what was found wrong with it. It closes when it is dropped.
    pub fn open(&self, mode: OpenMode) -> Result<Store> {
        if self.globals.viewpoint.is_given() {
            return crate::audit::open_past(self, mode);
        }
        let store = Store::open_with(self.dir()?, self.options(mode)?)?;
        store.repairs().iter().for_each(|repair| self.out.warn(repair));
        if let Some(damage) = store.log_damage() {
            self.out.warn(format!("{damage}; this shows only what is left of the log"));
        }
        Ok(store)
    }

    /// Who is recorded with a write.
    pub fn actor(&self) -> Result<Actor> {
        Ok(self.globals.actor.clone().map_or_else(user_at_host, Ok)?)
    }

    /// The options that the flags ask for.
    pub fn options(&self, mode: OpenMode) -> Result<Options> {
        let mut options = Options::default().with_mode(mode).with_actor(self.actor()?);
        options.lock_wait = self.globals.lock_wait.unwrap_or(options.lock_wait);
        Ok(options)
    }
}

fn user_at_host() -> streambook::Result<Actor> {
    let [user, host] = [whoami::username(), whoami::hostname()]
        .map(|name| name.unwrap_or_else(|_| "unknown".to_owned()));
    Actor::new(format!("{user}@{host}"))
}
