//! The `kv` command: a node's own keys, and their leases.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    time::Duration,
};

use clap::{ArgGroup, Args, Subcommand};
use streambook::{
    FenceToken, KvLease, KvRecord, LogIndex,
    internal::{JsonValueFields, check_limit, whole_ms},
    limits::{KV_KEY_BYTES_MAX, KV_VALUE_BYTES_MAX},
};
use streambook_operations::{
    KvAcquire, KvDelete, KvGet, KvGrantLease, KvKeepAlive, KvList, KvListLeases, KvPut,
    KvRevokeLease,
    operation::Operation,
    problem::{Code, Problem},
    session::Written,
};
use streambook_text::parse_duration;

use crate::{
    context::Context,
    failure::{Exit, Failure, Outcome, Result},
    output::human,
    parse,
    write::{WriteFlags, describe_removal},
};

/// A table shows at most this many characters of a value.
const CELL_CHARS_MAX: usize = 60;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Put a key; it leaves its lease, unless it is put under it again
    Put {
        #[command(flatten)]
        pair: Pair,
        /// Refuse unless the key is at this version; with 0 it must not exist
        #[arg(long, value_name = "N")]
        if_version: Option<LogIndex>,
        /// Delete the key when this lease ends
        #[arg(long, value_name = "FENCE")]
        lease: Option<FenceToken>,
        #[command(flatten)]
        flags: WriteFlags,
    },
    /// Show a key's value and version
    Get {
        key: String,
        /// Print only the bytes of the value, and fail if there is no such key
        #[arg(long)]
        raw: bool,
    },
    /// Delete a key
    Delete {
        key: String,
        /// Refuse unless the key is at this version
        #[arg(long, value_name = "N")]
        if_version: Option<LogIndex>,
        #[command(flatten)]
        flags: WriteFlags,
    },
    /// List keys with their values
    List {
        /// Only keys that start with this
        #[arg(value_name = "PREFIX", conflicts_with = "prefix")]
        bare_prefix: Option<String>,
        /// The same, as a flag
        #[arg(long)]
        prefix: Option<String>,
        /// Only keys from this one on
        #[arg(long, value_name = "KEY")]
        start: Option<String>,
        /// Only keys before this one
        #[arg(long, value_name = "KEY")]
        end: Option<String>,
    },
    /// Put a key that does not exist under a new lease, as in an election
    Acquire {
        #[command(flatten)]
        pair: Pair,
        #[command(flatten)]
        grant: Grant,
    },
    /// Manage leases, whose end deletes the keys under them
    #[command(subcommand)]
    Lease(LeaseCommand),
}

#[derive(Debug, Subcommand)]
pub enum LeaseCommand {
    /// Grant a lease
    Grant(Grant),
    /// Start a new term of a lease, which adds nothing to the log
    KeepAlive { fence: FenceToken },
    /// End a lease, and delete its keys
    Revoke {
        fence: FenceToken,
        #[command(flatten)]
        flags: WriteFlags,
    },
    /// List the leases that have not ended
    List,
}

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("content").required(true)))]
pub struct Pair {
    key: String,
    /// The value, as text
    #[arg(group = "content", allow_negative_numbers = true)]
    value: Option<String>,
    /// Take the value from a file, byte for byte; `-` for standard input
    #[arg(long, group = "content")]
    file: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct Grant {
    /// How long the lease lasts without a keep-alive
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    ttl: Duration,
    #[command(flatten)]
    flags: WriteFlags,
}

impl Command {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let out = context.out;
        match self {
            Self::Put { pair, if_version, lease, flags } => {
                let (key, value_base64) = pair.read()?;
                let put = KvPut { key: key.clone(), value: None, value_base64, if_version, lease };
                let put = flags.commit(context, &flags.open(context)?, put)?.result;
                let text = format!("The key {key} is at version {}", put.version);
                out.report(&put, flags.summary_line(text))
            }
            Self::Get { key, raw } => {
                let missing = format!("There is no key {key}.");
                let record = context.read()?.find(KvGet { key: within_limit(key)? })?;
                if raw { print_raw(context, record) } else { out.record_or(record, missing) }
            }
            Self::Delete { key, if_version, flags } => {
                let done = describe_removal("Deleted", format!("key {key}"));
                flags.run(context, KvDelete { key: within_limit(key)?, if_version }, done)
            }
            Self::List { bare_prefix, prefix, start, end } => {
                let prefix = bare_prefix.or(prefix).unwrap_or_default();
                let client = context.read()?;
                let records = client.list(KvList { prefix, start, end });
                out.list(records, ["KEY", "VERSION", "LEASE", "VALUE"], |it| {
                    let lease = human::optional(it.lease);
                    [it.key.clone(), it.version.to_string(), lease, value_cell(&it.value)]
                })?;
                Ok(Exit::Done)
            }
            Self::Acquire { pair, grant } => {
                let (key, value_base64) = pair.read()?;
                grant.run(context, |ttl_ms| KvAcquire { key, value: None, value_base64, ttl_ms })
            }
            Self::Lease(command) => command.run(context),
        }
    }
}

impl LeaseCommand {
    fn run(self, context: &Context<'_>) -> Outcome {
        match self {
            Self::Grant(grant) => grant.run(context, |ttl_ms| KvGrantLease { ttl_ms }),
            Self::KeepAlive { fence } => {
                let lease = context.write()?.run(KvKeepAlive { fence })?.result;
                context.out.report(&lease, describe(lease) + ".")
            }
            Self::Revoke { fence, flags } => {
                let done = describe_removal("Revoked", format!("lease {fence}"));
                flags.run(context, KvRevokeLease { fence }, done)
            }
            Self::List => {
                let client = context.read()?;
                context.out.list(client.list(KvListLeases {}), ["FENCE", "TTL"], |it| {
                    [it.fence.to_string(), human::duration(it.ttl_ms)]
                })?;
                Ok(Exit::Done)
            }
        }
    }
}

impl Pair {
    /// Returns the key, and the value in Base64.
    fn read(self) -> Result<(String, Option<String>)> {
        let value = match &self.file {
            Some(path) => parse::file(path, KV_VALUE_BYTES_MAX)?,
            None => self.value.unwrap_or_default().into_bytes(),
        };
        Ok((within_limit(self.key)?, JsonValueFields::base64(&value).value_base64))
    }
}

impl Grant {
    fn run<O: Operation<Output = Written<KvLease>>>(
        self,
        context: &Context<'_>,
        with_ttl_ms: impl FnOnce(u64) -> O,
    ) -> Outcome {
        let Self { ttl, flags } = self;
        let client = flags.open(context)?;
        let lease = flags.commit(context, &client, with_ttl_ms(whole_ms(ttl)))?.result;
        if client.is_direct() && !flags.dry_run {
            context.out.warn("a lease lapses only while a server or a program has the store open");
        }
        context.out.report(&lease, flags.summary_line(describe(lease)))
    }
}

fn describe(KvLease { fence, ttl_ms, .. }: KvLease) -> String {
    format!("The lease {fence} lasts {} from now", human::duration(ttl_ms))
}

/// A much longer key would not fit a URL, and so would never reach the store's own check.
fn within_limit(key: String) -> Result<String> {
    check_limit("bytes in a key", key.len(), KV_KEY_BYTES_MAX)?;
    Ok(key)
}

fn print_raw(context: &Context<'_>, record: Option<KvRecord>) -> Outcome {
    if context.out.is_json() || io::stdout().is_terminal() {
        return Err(Failure::usage(
            "--raw prints bytes: send them to a file or a pipe, without --json",
        ));
    }
    let record = record.ok_or_else(|| Problem::new(Code::NotFound, "there is no such key"))?;
    context.out.bytes(&record.value).map(|()| Exit::Done)
}

fn value_cell(value: &[u8]) -> String {
    match str::from_utf8(value) {
        Ok(text) if text.chars().nth(CELL_CHARS_MAX).is_none() => text.to_owned(),
        _ => format!("({})", human::counted(value.len() as u64, "byte")),
    }
}
