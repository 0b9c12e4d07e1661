//! The `declare` and `release` commands.

use std::{collections::BTreeSet, time::Duration};

use clap::Args;
use serde::Serialize;
use streambook::{
    BindingId, Calendar, CalendarName, Declaration, FeedKey, FeedKind, LogIndex, Store,
    StreamIdentifier, Tally, internal::whole_ms, limits::PAGE_ITEMS_MAX,
};
use streambook_client::Client;
use streambook_observe::{DeclareOptions, Delimiter, Input, read_declarations};
use streambook_operations::{
    self as operations, ListPresence, LookUpFeeds, backend::Source, operation::Operation,
    session::Written,
};
use streambook_text::{When, parse_duration, parse_when};

use super::identity::Identity;
use crate::{
    context::Context,
    failure::{Failure, Outcome, Result},
    output::{Output, human},
    parse,
    write::WriteFlags,
};

const FEEDS_NAMED_MAX: usize = 20;

/// Where the rows come from, and values for what a file leaves out.
#[derive(Debug, Args)]
struct RowFlags {
    /// CSV, TSV, JSON, JSON Lines or xlsx; `-` for standard input. Without it, the flags name a feed
    file: Option<Input>,
    #[command(flatten)]
    identity: Identity,
    /// The deployment that owns the rows
    #[arg(long, value_name = "ID")]
    binding_id: Option<BindingId>,
    /// What separates fields [default: recognised]
    #[arg(long, requires = "file")]
    delimiter: Option<Delimiter>,
    /// The sheet of a workbook to read
    #[arg(long, requires = "file")]
    sheet: Option<String>,
}

impl RowFlags {
    fn read(
        &self,
        context: &Context<'_>,
        file: &Input,
        mut options: DeclareOptions,
    ) -> Result<Vec<Declaration>> {
        [options.exchange, options.market_type, options.symbol, options.datatype] =
            self.identity.clone().into_fields();
        options.delimiter = self.delimiter;
        options.sheet = self.sheet.clone();
        options.binding_id = self.binding_id.clone();
        let declared = read_declarations(file, &options).map_err(Failure::input)?;
        for warning in &declared.warnings {
            context.out.warn(warning);
        }
        Ok(declared.declarations)
    }
}

#[derive(Debug, Args)]
pub struct Declare {
    #[command(flatten)]
    source: RowFlags,
    /// How long a feed may be silent before it is stale [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    stale_after: Option<Duration>,
    /// Count its silence only while this calendar is open
    #[arg(long, value_name = "NAME")]
    calendar: Option<CalendarName>,
    /// Of two declarations of a feed, the later stands [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_when)]
    updated_at: Option<When>,
    /// Also release, atomically, the binding's feeds that are not given
    #[arg(long, requires = "binding_id")]
    sync: bool,
    /// state or event [default: event]
    #[arg(long, conflicts_with = "file", value_parser = parse::word::<FeedKind>)]
    kind: Option<FeedKind>,
    /// The grid step of a state feed, such as 1m
    #[arg(long, conflicts_with = "file", value_name = "DURATION", value_parser = cadence_ms)]
    cadence: Option<u32>,
    /// The same in milliseconds
    #[arg(long, conflicts_with_all = ["file", "cadence"], value_name = "MS")]
    expected_cadence_ms: Option<u32>,
    /// Keep the feed out of the presence view
    #[arg(long, conflicts_with = "file")]
    inactive: bool,
    /// A catalog stream whose partitions are observed for it
    #[arg(long, conflicts_with = "file", value_name = "NAMESPACE/NAME")]
    stream: Option<StreamIdentifier>,
    #[command(flatten)]
    flags: WriteFlags,
}

pub(super) fn cadence_ms(text: &str) -> Result<u32, String> {
    let ms = parse_duration(text).map_err(|error| error.to_string())?.as_millis();
    ms.try_into().map_err(|_| "a cadence is 49 days at most".to_owned())
}

impl Declare {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let rows = match &self.source.file {
            Some(file) => {
                let mut options = DeclareOptions::default();
                options.stale_after = self.stale_after;
                options.calendar = self.calendar.clone();
                options.updated_at = self.updated_at.and_then(When::fixed);
                self.source.read(context, file, options)?
            }
            None => vec![self.row()?],
        };
        let client = match self.flags.dry_run && !context.has_store() {
            true => Client::direct(Source::Store(store_for_checking(context, &rows)?)),
            false => self.flags.open(context)?,
        };
        let sync = self.source.binding_id.filter(|_| self.sync);
        let unlisted = sync.as_ref().map(|binding| unlisted_feeds(&client, binding, &rows));
        let shown = if self.flags.dry_run { rows.clone() } else { Vec::new() };
        let declare = operations::Declare { declarations: rows, sync };
        let exit = commit(context, &client, &self.flags, declare, &shown)?;
        // The released feeds are named, because a truncated file would release them by mistake.
        match unlisted {
            Some(Ok(keys)) if !keys.is_empty() => {
                let released = if self.flags.dry_run { "would be released" } else { "released" };
                context.out.note(format!("note: not listed, so {released}: {}", some_of(&keys)));
            }
            Some(Err(_)) => context.out.warn("the feeds that are not listed could not be named"),
            _ => {}
        }
        Ok(exit)
    }

    fn row(&self) -> Result<Declaration> {
        let mut row = Declaration::new(self.source.identity.clone().into_key("a FILE")?);
        row.kind = self.kind.unwrap_or_default();
        row.expected_cadence_ms = self.cadence.or(self.expected_cadence_ms).unwrap_or_default();
        row.is_active = !self.inactive;
        row.binding_id = self.source.binding_id.clone();
        row.updated_at = self.updated_at.and_then(When::fixed);
        row.stream = self.stream.clone();
        row.calendar = self.calendar.clone();
        if let Some(stale_after) = self.stale_after {
            row.stale_after_ms = whole_ms(stale_after);
        }
        Ok(row)
    }
}

/// Returns the active feeds that `--sync` would release.
fn unlisted_feeds(
    client: &Client,
    binding: &BindingId,
    rows: &[Declaration],
) -> Result<Vec<FeedKey>> {
    let listed: BTreeSet<_> = rows.iter().map(|row| &row.key).collect();
    let mut unlisted = Vec::new();
    for row in client.list(ListPresence::default()) {
        let Declaration { key, binding_id, .. } = row?.declaration;
        if binding_id.as_ref() == Some(binding) && !listed.contains(&key) {
            unlisted.push(key);
        }
    }
    Ok(unlisted)
}

/// A release of a mistyped feed is accepted, because it keeps out a declaration that arrives late.
fn warn_of_undeclared(out: &Output, client: &Client, keys: &[FeedKey]) -> Result<()> {
    let mut undeclared = Vec::new();
    for keys in keys.chunks(PAGE_ITEMS_MAX) {
        let feeds = client.run(LookUpFeeds { keys: keys.to_vec() })?;
        for (key, feed) in keys.iter().zip(feeds) {
            if feed.and_then(|it| it.declaration).is_none_or(|it| it.deleted) {
                undeclared.push(key.clone());
            }
        }
    }
    if !undeclared.is_empty() {
        out.warn(format!("not declared, or released before: {}", some_of(&undeclared)));
    }
    Ok(())
}

fn some_of(keys: &[FeedKey]) -> String {
    human::some_of(keys.iter(), FEEDS_NAMED_MAX)
}

/// Returns a temporary store, so that rows can be checked where there is no store.
fn store_for_checking(context: &Context<'_>, rows: &[Declaration]) -> Result<Store> {
    let store = Store::temporary()?;
    let names: BTreeSet<_> = rows.iter().filter_map(|row| row.calendar.as_ref()).collect();
    if !names.is_empty() {
        context
            .out
            .warn(format!("without a store, no calendar is checked: {}", human::joined(&names)));
    }
    for name in names {
        let stand_in = Calendar::new(name.clone(), "UTC", ["Mo-Su 00:00-24:00"]);
        store.catalog().set_calendar(stand_in).run()?;
    }
    Ok(store)
}

#[derive(Debug, Args)]
pub struct Release {
    #[command(flatten)]
    source: RowFlags,
    #[command(flatten)]
    flags: WriteFlags,
}

impl Release {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let RowFlags { file, identity, binding_id, .. } = &self.source;
        let keys = match (file, binding_id) {
            (Some(file), _) => {
                let rows = self.source.read(context, file, DeclareOptions::default())?;
                Some(rows.into_iter().map(|row| row.key).collect())
            }
            (None, Some(_)) if *identity == Identity::default() => None,
            (None, _) => Some(vec![identity.clone().into_key("a FILE, or --binding-id alone")?]),
        };
        let client = self.flags.open(context)?;
        if let Some(keys) = &keys {
            warn_of_undeclared(context.out, &client, keys)?;
        }
        let release = operations::Release { keys, binding_id: binding_id.clone() };
        commit(context, &client, &self.flags, release, &[])
    }
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    tally: Tally,
    index: LogIndex,
    dry_run: bool,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    declarations: &'a [Declaration],
}

/// Commits a write, and reports its tally after the rows in `shown`.
pub(super) fn commit(
    context: &Context<'_>,
    client: &Client,
    flags: &WriteFlags,
    write: impl Operation<Output = Written<Tally>>,
    shown: &[Declaration],
) -> Outcome {
    let out = context.out;
    let Written { result: tally, index, .. } = flags.commit(context, client, write)?;
    if !out.is_json() && !shown.is_empty() {
        print(out, shown)?;
    }
    let Tally { applied, superseded, released, .. } = tally;
    let text = format!("{applied} applied, {superseded} superseded, {released} released");
    let report = Report { tally, index, dry_run: flags.dry_run, declarations: shown };
    out.report(&report, flags.summary_line(text))
}

fn print(out: &Output, rows: &[Declaration]) -> Result<u64> {
    let headings = [
        "FEED", "STATE", "KIND", "EXPECTED", "ALLOWED", "CALENDAR", "BINDING", "STREAM", "UPDATED",
    ];
    out.list(rows.iter().map(Ok), headings, |row| {
        let state = match (row.deleted, row.is_active) {
            (true, _) => "released",
            (false, true) => "active",
            (false, false) => "inactive",
        };
        let expected = Some(row.expected_cadence_ms).filter(|ms| *ms > 0);
        [
            row.key.to_string(),
            state.to_owned(),
            row.kind.to_string(),
            human::optional(expected.map(|ms| human::duration(ms.into()))),
            human::duration(row.stale_after_ms),
            human::optional(row.calendar.as_ref()),
            human::optional(row.binding_id.as_ref()),
            human::optional(row.stream.as_ref()),
            row.updated_at.map_or_else(|| "now".to_owned(), human::time),
        ]
    })
}
