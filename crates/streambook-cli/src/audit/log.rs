//! `log`: its head, its entries, its archives and its proofs.

use std::{path::PathBuf, str::FromStr};

use clap::{Args, Subcommand};
use streambook::{
    Actor, CatalogPaths, DefaultPaths, Error, Event, EventKind, Family, LogIndex, Position,
    StreamIdentifier, UnixMs, audit::LoggedEntry,
};
use streambook_operations::{DumpLog, ExportLog, GetHead};

use super::{copies, offload};
use crate::{
    context::Context,
    failure::{Exit, Outcome, with_recovery_hint},
    output::human,
    parse, proof,
};

/// A table names this many of an entry's events. `--json` has them all.
const EVENTS_SHOWN_MAX: usize = 3;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Print the last entry's index and hash, as an anchor to keep elsewhere
    Head,
    /// Print the entries of every tenant, or of the one that --tenant names
    Dump(Dump),
    /// Upload what is new to a bucket, once, and trim log/ if asked to
    Offload(offload::Offload),
    /// Write the log to a compressed, self-verifying archive
    Export(Export),
    /// Make the store in --dir from archives
    Import(copies::Import),
    /// Copy the sound part of a damaged store to a new one
    Salvage(copies::Salvage),
    /// Make a key to sign heads with, and print its verifier key
    Keygen(proof::sign::Keygen),
    /// Sign the head of the log's Merkle tree
    Sign(proof::sign::Sign),
    /// Prove that an entry is in a signed history, or that one head extends another
    Prove(proof::prove::Prove),
    /// Check that the newest signed head extends the last one kept, and exit 1 if it does not
    Monitor(proof::monitor::Monitor),
}

impl Command {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        match self {
            Self::Head => {
                let head = context.checked_log()?.run(GetHead {})?;
                context.out.report(&head, &head.anchor)
            }
            Self::Dump(command) => command.run(context),
            Self::Offload(command) => command.run(context),
            Self::Export(command) => command.run(context),
            Self::Import(command) => command.run(context),
            Self::Salvage(command) => command.run(context),
            Self::Keygen(command) => command.run(context),
            Self::Sign(command) => command.run(context),
            Self::Prove(command) => command.run(context),
            Self::Monitor(command) => command.run(context),
        }
    }
}

#[derive(Debug, Args)]
pub struct Dump {
    /// The first index
    #[arg(long, value_name = "INDEX")]
    from: Option<LogIndex>,
    /// The last index
    #[arg(long, value_name = "INDEX")]
    to: Option<LogIndex>,
    /// The earliest commit time
    #[arg(long, value_name = "TIME", value_parser = parse::time)]
    since: Option<UnixMs>,
    /// The latest commit time
    #[arg(long, value_name = "TIME", value_parser = parse::time)]
    until: Option<UnixMs>,
    /// Only what this actor wrote
    #[arg(long, value_name = "NAME")]
    by: Option<Actor>,
    /// Only events of this watch family
    #[arg(long, value_parser = parse::word::<Family>)]
    family: Option<Family>,
    /// Only events of this kind, such as stream_dropped (repeatable)
    #[arg(long = "kind", value_name = "KIND")]
    kinds: Vec<EventKind>,
    /// Only events about this namespace and its streams
    #[arg(long)]
    namespace: Option<String>,
    /// Only events about this stream
    #[arg(long, value_name = "ID")]
    stream: Option<StreamIdentifier>,
    /// Stop after this many entries
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

impl Dump {
    fn run(self, context: &Context<'_>) -> Outcome {
        let Self { from, to, since, until, by, family, kinds, namespace, stream, limit } = self;
        let kinds: Vec<_> = kinds.iter().map(ToString::to_string).collect();
        let dump = DumpLog {
            all_tenants: context.globals.tenant.is_default(),
            from,
            to,
            since,
            until,
            family,
            namespace,
            // A dump writes nothing, so `--actor` can only be meant as a filter.
            by: by.or_else(|| context.globals.actor.clone()),
            kinds: kinds.join(","),
            stream: stream.map(|id| id.to_string()),
        };
        let entries = context.checked_log()?.iterate(dump)?.take(limit.unwrap_or(usize::MAX));
        let headings = ["INDEX", "TIME", "TENANT", "ACTOR", "EVENTS", "REASON"];
        context.out.list(entries, headings, |LoggedEntry { entry, .. }| {
            [
                entry.index.to_string(),
                human::time(entry.committed_at),
                entry.tenant.to_string(),
                entry.actor.to_string(),
                summarise(&entry.events),
                human::optional(
                    entry.reason.as_deref().map(|reason| context.out.free_text(reason)),
                ),
            ]
        })?;
        Ok(Exit::Done)
    }
}

fn summarise(events: &[Event]) -> String {
    let paths = DefaultPaths::default();
    let named = events.iter().map(|event| {
        let path = paths.object_path(event.object());
        match event {
            Event::Declared { declaration } if declaration.deleted => {
                format!("{} {path} (released)", event.kind())
            }
            _ => format!("{} {path}", event.kind()),
        }
    });
    human::some_of(named, EVENTS_SHOWN_MAX)
}

#[derive(Debug, Args)]
pub struct Export {
    /// The archive to write, which must not exist
    file: PathBuf,
    /// The head of the archive that this one follows, as INDEX:HASH; or the first index
    #[arg(long, value_name = "ANCHOR|INDEX")]
    from: Option<Start>,
    /// The last index
    #[arg(long, value_name = "INDEX")]
    to: Option<LogIndex>,
}

/// Where an archive starts.
#[derive(Clone, Copy, Debug)]
enum Start {
    At(LogIndex),
    After(Position),
}

impl FromStr for Start {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if text.contains(':') { text.parse().map(Self::After) } else { text.parse().map(Self::At) }
    }
}

impl Export {
    fn run(self, context: &Context<'_>) -> Outcome {
        let mut export = ExportLog { to: self.to, ..ExportLog::default() };
        match self.from {
            Some(Start::At(index)) => export.from = Some(index),
            Some(Start::After(anchor)) => export.after = Some(anchor.to_string()),
            None => {}
        }
        let exported = context.checked_log()?.export(export, &self.file);
        let exported = exported.map_err(with_recovery_hint)?;
        let file = self.file.display();
        if let Some(index) = exported.forked_at {
            context.out.warn(format!(
                "history forked at index {index}, so this archive may not follow the previous one; \
                 give that one's head to --from, as INDEX:HASH, to have it checked"
            ));
        }
        let entries = exported.entries;
        let head = exported.head;
        let bytes = exported.bytes;
        let text = format!("Wrote {entries} entries to {file} ({bytes} bytes), through {head}");
        context.out.report(&exported, text)
    }
}
