//! The list of commands, and which module runs each.

use std::ffi::OsString;

use clap::{
    CommandFactory, FromArgMatches, Parser, Subcommand, error::ErrorKind, parser::ValueSource,
};
use streambook::Error;

use crate::{
    admin, batch, catalog,
    context::Context,
    data, demo, document,
    failure::{Outcome, with_recovery_hint},
    feeds, follow,
    globals::Globals,
    manual,
    output::Output,
    usage,
};

const EXIT_STATUSES: &str = "\
Exit status: 0 done; 1 refused, or a check found a fault; 2 wrong usage or unreadable input;
3 could not be done or checked.";

/// The headings of `--help`, each with the first command that stands under it.
const JOBS: [(&str, &str); 8] = [
    ("Get started", "demo"),
    ("Manage streams, tables and keys", "tenant"),
    ("Find records", "search"),
    ("Change many records", "export"),
    ("Monitor feeds", "declare"),
    ("Follow the log", "watch"),
    ("Run a server or a cluster", "serve"),
    ("Audit and recover", "verify"),
];

/// An event-sourced catalog of streams, their tables and their feeds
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
    /// Take a short tour over made-up streams and feeds, and keep its store
    Demo,
    /// Make an empty store
    Init,
    /// Print a script that completes commands and flags in a shell
    Completions(manual::Completions),
    /// Print a manual page, or write them all
    Man(manual::Man),
    /// Create and list tenants
    #[command(subcommand)]
    Tenant(catalog::tenant::Command),
    /// Manage namespaces
    #[command(subcommand)]
    Namespace(catalog::namespace::Command),
    /// Manage streams, and append to and read their partitions
    #[command(subcommand)]
    Stream(catalog::stream::Command),
    /// Show what remains of dropped streams
    #[command(subcommand)]
    Tombstone(catalog::tombstone::Command),
    /// Manage the destinations of materialized streams
    #[command(subcommand)]
    TableCatalog(catalog::table_catalog::Command),
    /// Set and resolve materialization policies
    #[command(subcommand)]
    Policy(catalog::policy::Command),
    /// Show which streams go to which table
    #[command(subcommand)]
    Table(catalog::table::Command),
    /// Manage a node's own keys, and their leases
    #[command(subcommand)]
    Kv(catalog::kv::Command),
    /// Find namespaces, streams, tombstones and feeds by part of a name or logical name
    Search(catalog::search::Search),
    /// List records by path
    Ls(catalog::browse::Ls),
    /// Show the record at a path
    Get(catalog::browse::Get),
    /// Print the table catalogs, policies, namespaces, streams and calendars as one document
    ///
    /// It is TOML, or with --json one line. Secrets are always redacted.
    Export,
    /// Show what `apply` would change, and what that does to tables
    Plan(document::Plan),
    /// Make the catalog match a document
    ///
    /// On a terminal it shows the plan and asks. If it fails part of the way, run it again.
    Apply(document::Apply),
    /// Run operations from JSON Lines, in order and pipelined
    Batch(batch::Batch),
    /// Say which feeds should be arriving
    ///
    /// The identity flags fill in what a file lacks.
    Declare(feeds::declare::Declare),
    /// Change some fields of declarations, and keep the others
    ///
    /// The identity flags filter them.
    Amend(feeds::amend::Amend),
    /// Stop expecting some feeds, or all that a binding still owns
    Release(feeds::declare::Release),
    /// Summarise event files into one observation for each feed
    ///
    /// The identity flags fill in what they lack.
    Observe(feeds::observe::Observe),
    /// Show which declared feeds are present, stale or absent
    ///
    /// The identity flags filter them.
    Presence(feeds::presence::Query),
    /// Show how long feeds were up and down in a past window, and their outages
    ///
    /// The identity flags filter them.
    Uptime(feeds::uptime::Query),
    /// Say when markets are open, so that their feeds age only then
    #[command(subcommand)]
    Calendar(feeds::calendar::Command),
    /// Stop the pages for some feeds during planned maintenance
    #[command(subcommand)]
    Silence(feeds::silence::Command),
    /// Print the log's events, or hand them to a script
    Watch(follow::watch::Watch),
    /// Manage checkpoints, leases and quarantines
    #[command(subcommand)]
    Consumer(follow::consumer::Command),
    /// Show why consumers and projections failed
    Diagnostics(follow::consumer::Diagnostics),
    /// Serve the HTTP API, the browser and metrics, and make the store if it is missing
    Serve(crate::serve::Serve),
    /// Show how far each projection and consumer has got
    Status(admin::Status),
    /// Manage the bearer tokens of a server or of a cluster
    Token(crate::serve::token::Command),
    /// See, change and verify the members of a cluster
    #[command(subcommand)]
    Cluster(crate::cluster::Command),
    /// Refuse or allow secrets that are written inline
    #[command(subcommand)]
    Secrets(crate::secrets::Command),
    /// Raise the store, or its whole cluster, to the newest format
    ///
    /// Releases that cannot read that format then refuse to open it. In a cluster, every member must
    /// be running.
    Upgrade(admin::Upgrade),
    #[command(flatten)]
    Audit(crate::audit::Command),
    /// Rebuild projections from the log
    Rebuild(admin::Rebuild),
    /// Move the partition logs, or start them afresh after they were lost
    #[command(subcommand)]
    Data(data::Data),
}

impl Cli {
    /// Parses a command line. Of `--dir` and `--url`, a flag overrides the other's variable.
    pub fn read(arguments: &[OsString]) -> Result<Self, clap::Error> {
        let (matches, settings) =
            crate::serve::settings::parse(usage::grouped(Self::command(), &JOBS), arguments)?;
        let mut cli = Self::from_arg_matches(&matches)?;
        if let Command::Serve(serve) = &mut cli.command {
            serve.settings = settings;
        }
        let is_flag = |name| matches.value_source(name) == Some(ValueSource::CommandLine);
        let globals = &mut cli.globals;
        match (is_flag("dir"), is_flag("url")) {
            (true, true) => {
                let message = "give --dir or --url, not both";
                return Err(Self::command().error(ErrorKind::ArgumentConflict, message));
            }
            (false, true) => {
                globals.dir = None;
                globals.is_url_a_flag = true;
            }
            (true, false) => globals.url = None,
            (false, false) if globals.url.as_deref() == Some("") => globals.url = None,
            (false, false) => {}
        }
        Ok(cli)
    }

    /// Runs the command, and closes the store that it opened.
    pub fn run(self, out: &Output) -> Outcome {
        let context = &Context::new(self.globals, out);
        let is_past = context.globals.viewpoint.is_given();
        self.command.run(context).map_err(|it| if is_past { with_recovery_hint(it) } else { it })
    }
}

/// Runs the command that `words` spell. Its other global flags are those of `context`.
fn run_words(words: &[&str], context: &Context<'_>) -> Outcome {
    let parsed = Cli::try_parse_from([&["streambook"], words].concat());
    let mut cli = parsed.map_err(|error| Error::invalid(error.to_string()))?;
    let Globals { reason, viewpoint, .. } = cli.globals;
    cli.globals = Globals { reason, viewpoint, ..context.globals.clone() };
    cli.run(context.out)
}

impl Command {
    fn run(self, context: &Context<'_>) -> Outcome {
        match self {
            Command::Init => admin::init(context),
            Command::Demo => demo::run(context, run_words),
            Command::Declare(command) => command.run(context),
            Command::Release(command) => command.run(context),
            Command::Observe(command) => command.run(context),
            Command::Presence(command) => command.run(context),
            Command::Amend(command) => command.run(context),
            Command::Uptime(command) => command.run(context),
            Command::Calendar(command) => command.run(context),
            Command::Silence(command) => command.run(context),
            Command::Tenant(command) => command.run(context),
            Command::Namespace(command) => command.run(context),
            Command::Stream(command) => command.run(context),
            Command::TableCatalog(command) => command.run(context),
            Command::Table(command) => command.run(context),
            Command::Policy(command) => command.run(context),
            Command::Tombstone(command) => command.run(context),
            Command::Kv(command) => command.run(context),
            Command::Search(command) => command.run(context),
            Command::Ls(command) => command.run(context),
            Command::Get(command) => command.run(context),
            Command::Export => document::export(context),
            Command::Plan(command) => command.run(context),
            Command::Apply(command) => command.run(context),
            Command::Batch(command) => command.run(context),
            Command::Watch(command) => command.run(context),
            Command::Consumer(command) => command.run(context),
            Command::Diagnostics(command) => command.run(context),
            Command::Status(command) => command.run(context),
            Command::Rebuild(command) => command.run(context),
            Command::Upgrade(command) => command.run(context),
            Command::Secrets(command) => command.run(context),
            Command::Data(command) => command.run(context),
            Command::Serve(command) => command.run(context),
            Command::Cluster(command) => command.run(context),
            Command::Token(command) => command.run(context),
            Command::Audit(command) => command.run(context),
            Command::Completions(command) => command.run(Cli::command(), context.out),
            Command::Man(command) => command.run(Cli::command(), context.out),
        }
    }
}
