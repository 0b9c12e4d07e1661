//! The one place that finds the store: on a server, through its socket, or in this process.

use std::{
    env,
    path::Path,
    time::{Duration, Instant},
};

use streambook::{Actor, Error, ErrorCode, LogIndex, OpenMode, Options, Store, audit::Audit};
use streambook_client::Client;
use streambook_operations::backend::Source;

use crate::{
    failure::{Failure, Result},
    globals::Globals,
    output::Output,
};

const TOKEN_VARIABLE: &str = "STREAMBOOK_TOKEN";
/// While the store is locked, how often to look whether its holder has opened its socket.
const LOOK_EVERY: Duration = Duration::from_millis(50);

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
        self.globals.dir.as_deref().ok_or_else(|| match self.globals.url {
            Some(_) => only_local(),
            None => Failure::usage(
                "say which store: pass --dir DIR or --url URL, or set STREAMBOOK_DIR",
            ),
        })
    }

    /// The same, if it holds a store.
    pub fn existing_dir(&self) -> Result<&Path> {
        let dir = self.dir()?;
        if !is_store(dir) {
            // This tells a missing store from a damaged one.
            self.open(OpenMode::ReadOnly)?;
        }
        Ok(dir)
    }

    /// Whether any flag or variable names a store.
    pub fn has_store(&self) -> bool {
        self.globals.dir.is_some() || self.globals.url.is_some()
    }

    /// The same, for a command that names paths and so never goes to a server.
    pub fn on_this_machine(&self) -> Result<Self> {
        if self.globals.is_url_a_flag {
            return Err(only_local());
        }
        Ok(Self::new(Globals { url: None, ..self.globals.clone() }, self.out))
    }

    /// The store, for a command that only reads, or for a dry run.
    pub fn read(&self) -> Result<Client> {
        if self.globals.viewpoint.is_given() {
            return self.checked_log();
        }
        self.reach(|context| Ok(Source::Store(context.open(OpenMode::ReadOnly)?)))
    }

    /// The store, for a command that writes. It never makes one.
    pub fn write(&self) -> Result<Client> {
        self.globals.viewpoint.refuse_any()?;
        self.reach(|context| Ok(Source::Store(context.open(OpenMode::Open)?)))
    }

    /// The server, or else the process that holds the store, or else what `open` makes of it.
    pub fn reach(&self, mut open: impl FnMut(&Context<'_>) -> Result<Source>) -> Result<Client> {
        if let Some(url) = &self.globals.url {
            let token = env::var(TOKEN_VARIABLE).ok().filter(|it| !it.is_empty());
            return match Client::url(url, token.as_deref()) {
                Err(it) if it.code == ErrorCode::InvalidArgument => Err(Failure::usage(it.detail)),
                client => self.prepare(client?),
            };
        }
        let (started, patience) = (Instant::now(), self.options(OpenMode::Open)?.lock_wait);
        let lock_wait = Some(patience.min(LOOK_EVERY));
        let briefly = Context::new(Globals { lock_wait, ..self.globals.clone() }, self.out);
        loop {
            if let Some(client) = Client::socket(self.dir()?) {
                return self.prepare(client);
            }
            match open(&briefly) {
                Err(it) if it.code == ErrorCode::Locked && started.elapsed() < patience => {}
                origin => return self.prepare(Client::direct(origin?)),
            }
        }
    }

    /// Returns the log in the directory or in the archives, without opening it.
    pub fn log_on_disk(&self) -> Result<Audit> {
        let audit = match &self.globals.viewpoint.archives[..] {
            [] => Audit::of_directory(self.dir()?),
            archives => Audit::of_archives(archives),
        };
        Ok(audit.with_options(self.options(OpenMode::ReadOnly)?))
    }

    /// Returns a client of the archives, or of the store's log.
    ///
    /// If this process is to read the log from disk itself, `inspect` sees that log first.
    pub fn log_with(&self, inspect: impl Fn(&Audit) -> Result<()>) -> Result<Client> {
        let open = |context: &Context<'_>| {
            let audit = context.log_on_disk()?;
            inspect(&audit)?;
            Ok(Source::Log(audit))
        };
        if self.globals.viewpoint.archives.is_empty() {
            return self.reach(open);
        }
        self.prepare(Client::direct(open(&self.on_this_machine()?)?))
    }

    /// Returns a client of the log, and warns if the end of the log is damaged.
    pub fn checked_log(&self) -> Result<Client> {
        let is_archive = !self.globals.viewpoint.archives.is_empty();
        self.log_with(|audit| {
            match audit.damage() {
                Ok(Some(damage)) => self.warn_of(&damage),
                Ok(None) => {}
                Err(error) if is_archive => return Err(Failure::of_archive(error)),
                Err(error) => return Err(error.into()),
            }
            Ok(())
        })
    }

    /// Like [`checked_log`](Self::checked_log), but the log ends at a command's `--to`.
    pub fn log_through(&self, to: Option<LogIndex>) -> Result<Client> {
        if to.is_some() && self.globals.viewpoint.moment()? != (None, None) {
            return Err(Failure::usage("give one of --to, --at-index and --at-time"));
        }
        Ok(self.checked_log()?.with(|common| common.at_index = common.at_index.or(to)))
    }

    /// A client of the same store that asks through its socket, if it has one.
    pub fn through_socket(&self, client: &Client) -> Result<Client> {
        let dir = self.globals.dir.as_deref().filter(|_| client.is_direct());
        dir.and_then(Client::socket).map_or_else(|| Ok(client.clone()), |it| self.prepare(it))
    }

    /// Gives a client what the flags say.
    pub fn prepare(&self, mut client: Client) -> Result<Client> {
        (client.tenant, client.actor) = (self.globals.tenant.clone(), self.actor()?);
        client.common.reason = self.globals.reason.clone();
        client.common.show_secrets = self.globals.show_secrets;
        (client.common.at_index, client.common.at_time) = self.globals.viewpoint.moment()?;
        Ok(client)
    }

    /// Opens the store here, and warns of what was found wrong with it. It closes when it is dropped.
    pub fn open(&self, mode: OpenMode) -> Result<Store> {
        self.globals.viewpoint.refuse_any()?;
        let store = Store::open_with(self.dir()?, self.options(mode)?)?;
        store.repairs().iter().for_each(|repair| self.out.warn(repair));
        store.log_damage().iter().for_each(|damage| self.warn_of(damage));
        Ok(store)
    }

    pub fn warn_of(&self, damage: &Error) {
        self.out.warn(format!("{damage}; this shows only what is left of the log"));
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

pub fn is_store(dir: &Path) -> bool {
    dir.join("store.json").exists()
}

fn only_local() -> Failure {
    Failure::usage(
        "this command works on files, and not through a server: pass --dir DIR, not --url",
    )
}

fn user_at_host() -> streambook::Result<Actor> {
    let [user, host] = [whoami::username(), whoami::hostname()]
        .map(|name| name.unwrap_or_else(|_| "unknown".to_owned()));
    Actor::new(format!("{user}@{host}"))
}
