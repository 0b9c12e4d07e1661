//! The one place that finds the store: on a server, through its socket, or in this process.

use std::{
    env,
    path::Path,
    sync::OnceLock,
    time::{Duration, Instant},
};

use streambook::{
    Actor, Error, ErrorCode, OpenMode, Options, Store, UnixMs,
    audit::{Audit, Moment},
};
use streambook_client::Client;
use streambook_operations::backend::Source;

use crate::{
    failure::{Failure, Result},
    globals::Globals,
    location::{history_in, open_failure},
    output::Output,
    parse, past,
};

const TOKEN_VARIABLE: &str = "STREAMBOOK_TOKEN";
/// While the store is locked, this is how often to check whether its holder has opened a socket.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// What a command runs with.
#[derive(Debug)]
pub struct Context<'a> {
    pub globals: Globals,
    pub out: &'a Output,
    /// A client of several servers is kept, because it knows their store and which of them works.
    failover_client: OnceLock<Client>,
}

impl<'a> Context<'a> {
    pub fn new(globals: Globals, out: &'a Output) -> Self {
        Self { globals, out, failover_client: OnceLock::new() }
    }

    /// Returns the store's directory, which has no default.
    pub fn dir(&self) -> Result<&Path> {
        self.globals.dir.as_deref().ok_or_else(|| match self.globals.url {
            Some(_) => only_local(),
            None => Failure::usage(
                "say which store: pass --dir DIR or --url URL, or set STREAMBOOK_DIR",
            ),
        })
    }

    /// Returns the store's directory, and fails unless it holds a store.
    pub fn existing_dir(&self) -> Result<&Path> {
        let dir = self.dir()?;
        if !is_store(dir) {
            // The error from opening says whether the store is missing or damaged.
            self.open(OpenMode::ReadOnly)?;
        }
        Ok(dir)
    }

    /// Returns whether any flag or variable names a store.
    pub fn has_store(&self) -> bool {
        self.globals.dir.is_some() || self.globals.url.is_some()
    }

    /// Returns a context without a URL, for a command that names paths and so cannot use a server.
    pub fn on_this_machine(&self) -> Result<Self> {
        if self.globals.is_url_a_flag {
            return Err(only_local());
        }
        Ok(Self::new(Globals { url: None, ..self.globals.clone() }, self.out))
    }

    /// Returns a client for a command that only reads, or for a dry run.
    pub fn read(&self) -> Result<Client> {
        if self.globals.viewpoint.is_given() {
            return self.checked_log();
        }
        self.connect(|context| Ok(Source::Store(context.open(OpenMode::ReadOnly)?)))
    }

    /// Returns a client for a command that writes. It never creates a store.
    pub fn write(&self) -> Result<Client> {
        self.globals.viewpoint.refuse_any()?;
        self.connect(|context| Ok(Source::Store(context.open(OpenMode::Open)?)))
    }

    /// Connects to the server at `--url`, or else to the process that holds the store. If there is
    /// neither, operations run in this process on what `open` returns.
    pub fn connect(&self, mut open: impl FnMut(&Context<'_>) -> Result<Source>) -> Result<Client> {
        if let Some(url) = &self.globals.url {
            return self.configure(self.connect_to(url)?);
        }
        let started = Instant::now();
        let timeout = self.options(OpenMode::Open)?.lock_wait;
        let lock_wait = Some(timeout.min(POLL_INTERVAL));
        let short_wait = Context::new(Globals { lock_wait, ..self.globals.clone() }, self.out);
        loop {
            if let Some(client) = Client::socket(self.dir()?) {
                return self.configure(client);
            }
            match open(&short_wait) {
                Err(it) if it.code == ErrorCode::Locked && started.elapsed() < timeout => {}
                source => return self.configure(Client::direct(source?)),
            }
        }
    }

    fn connect_to(&self, url: &str) -> Result<Client> {
        if let Some(client) = self.failover_client.get() {
            return Ok(client.clone());
        }
        let token = env::var(TOKEN_VARIABLE).ok().filter(|it| !it.is_empty());
        match Client::url(url, token.as_deref()) {
            Err(it) if it.code == ErrorCode::InvalidArgument => Err(Failure::usage(it.detail)),
            Ok(client) if client.fails_over() => {
                Ok(self.failover_client.get_or_init(|| client).clone())
            }
            client => Ok(client?),
        }
    }

    /// Returns the log in the directory or in the archives, without opening it.
    pub fn log_on_disk(&self) -> Result<Audit> {
        let audit = match &self.globals.viewpoint.archives[..] {
            [] => Audit::of_directory(self.dir()?),
            archives => history_in(archives)?,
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
            return self.connect(open).inspect(|client| self.out.progress.follow(client));
        }
        self.configure(Client::direct(open(&self.on_this_machine()?)?))
    }

    /// Returns a client of the log. It warns if the end of the log is damaged, or if the log does not
    /// cover `--at-time`.
    pub fn checked_log(&self) -> Result<Client> {
        let archives = &self.globals.viewpoint.archives;
        let log = self.log_with(|audit| {
            match audit.damage() {
                Ok(Some(damage)) => self.warn_of_damage(&damage),
                Ok(None) => {}
                Err(error) if !archives.is_empty() => return Err(open_failure(archives, error)),
                Err(error) => return Err(error.into()),
            }
            Ok(())
        })?;
        self.check_time(&log, log.common.at_time);
        Ok(log)
    }

    /// Warns if a time was given, and `log` does not cover it.
    pub fn check_time(&self, log: &Client, time: Option<UnixMs>) {
        let Some(time) = time else { return };
        // A backup's fork is pending for as long as nothing is written to it.
        let is_backup =
            || self.log_on_disk().is_ok_and(|it| matches!(it.pending_fork(), Ok(Some(_))));
        let is_copy =
            !self.globals.viewpoint.archives.is_empty() || (log.is_direct() && is_backup());
        past::check_time(self.out, log, time, is_copy);
    }

    /// Like [`checked_log`](Self::checked_log), but the log ends at a command's `--to`.
    pub fn log_through(&self, to: Option<Moment>) -> Result<Client> {
        if to.is_some() && self.globals.viewpoint.moment()? != (None, None) {
            return Err(Failure::usage("give one of --to, --at-index and --at-time"));
        }
        let (index, time) = parse::index_or_time(to);
        let log = self.checked_log()?;
        self.check_time(&log, time);
        Ok(log.with(|common| {
            common.at_index = common.at_index.or(index);
            common.at_time = common.at_time.or(time);
        }))
    }

    /// Returns a client of the same store that goes through its socket, if it has one.
    pub fn through_socket(&self, client: &Client) -> Result<Client> {
        if client.is_direct()
            && let Some(dir) = &self.globals.dir
            && let Some(remote) = Client::socket(dir)
        {
            return self.configure(remote);
        }
        Ok(client.clone())
    }

    /// Applies the global flags to a client.
    pub fn configure(&self, mut client: Client) -> Result<Client> {
        client.tenant = self.globals.tenant.clone();
        client.actor = self.actor()?;
        client.common.reason = self.globals.reason.clone();
        client.common.show_secrets = self.globals.show_secrets;
        (client.common.at_index, client.common.at_time) = self.globals.viewpoint.moment()?;
        Ok(client)
    }

    /// Opens the store in this process, and warns of any repair or damage.
    pub fn open(&self, mode: OpenMode) -> Result<Store> {
        self.globals.viewpoint.refuse_any()?;
        let store = Store::open_with(self.dir()?, self.options(mode)?)?;
        for repair in store.repairs() {
            self.out.warn(repair);
        }
        if let Some(damage) = store.log_damage() {
            self.warn_of_damage(&damage);
        }
        Ok(store)
    }

    pub fn warn_of_damage(&self, damage: &Error) {
        self.out.warn(format!("{damage}; this shows only what is left of the log"));
    }

    /// Returns who is recorded with a write.
    pub fn actor(&self) -> Result<Actor> {
        Ok(self.globals.actor.clone().map_or_else(user_at_host, Ok)?)
    }

    /// Returns the options that the flags ask for.
    pub fn options(&self, mode: OpenMode) -> Result<Options> {
        let mut options = Options::default().with_mode(mode).with_actor(self.actor()?);
        options.lock_wait = self.globals.lock_wait.unwrap_or(options.lock_wait);
        if let Some(limit) = self.globals.observation_stale_after {
            options.observation_stale_after = limit;
        }
        options.progress = self.out.progress.monitor.clone();
        #[cfg(feature = "cloud")]
        let options = options.with_connector(streambook_cloud::Cloud::from_env());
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
