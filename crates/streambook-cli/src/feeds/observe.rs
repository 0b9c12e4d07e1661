//! The `observe` command.

use std::{collections::HashSet, num::NonZeroUsize, path::PathBuf};

use clap::Args;
use serde_json::json;
use streambook::{
    Clock, Declaration, Error, ErrorCode, FeedKey, Observation, STALE_AFTER_MS_DEFAULT,
    SystemClock, Warning, limits::PAGE_ITEMS_MAX,
};
use streambook_client::Client;
use streambook_observe::{
    ColumnMapping, DateOrder, Delimiter, Header, Input, ObserveOptions, PathPattern, Report,
    TimeUnit, TimeZone, observe,
};
use streambook_operations::{
    self as operations, ListPresence, LookUpFeeds, RefreshObservations, Refreshed,
};
use streambook_text::{When, parse_when};

use super::{identity::Identity, progress};
use crate::{
    context::Context,
    failure::{Exit, Failure, Outcome, Result},
    output::{Output, human},
    write::WriteFlags,
};

#[derive(Debug, Args)]
pub struct Observe {
    /// Files or directories; `-` for standard input
    #[arg(value_name = "FILE", required_unless_present = "refresh")]
    files: Vec<Input>,
    #[command(flatten)]
    identity: Identity,
    #[command(flatten)]
    read_flags: ReadFlags,
    /// These files are everything: a declared feed in scope that has none becomes absent
    #[arg(long)]
    complete: bool,
    /// Instead of files, observe the feeds whose declaration names a catalog stream
    #[arg(long, conflicts_with_all = ["files", "Identity", "ReadFlags", "complete", "WriteFlags"])]
    refresh: bool,
    #[command(flatten)]
    flags: WriteFlags,
}

#[derive(Debug, Args)]
struct ReadFlags {
    /// Where an identity field or `time` is: a column name, a position from 1, or a JSON path
    #[arg(long = "column", value_name = "FIELD=SOURCE")]
    columns: Vec<ColumnMapping>,
    /// Take identity from the end of each path, such as '{exchange}/{datatype}/{symbol}-*.csv'
    #[arg(long, value_name = "PATTERN")]
    path_pattern: Option<PathPattern>,
    /// s, ms, us, ns, mixed or excel [default: recognised]
    #[arg(long, value_name = "UNIT")]
    time_unit: Option<TimeUnit>,
    /// The zone of times that give none [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    time_zone: Option<TimeZone>,
    /// How to read 01/02/2024: dmy or mdy [default: recognised]
    #[arg(long, value_name = "ORDER")]
    date_order: Option<DateOrder>,
    /// Whether delimited files have a header: yes or no [default: recognised]
    #[arg(long)]
    header: Option<Header>,
    /// What separates fields [default: recognised]
    #[arg(long)]
    delimiter: Option<Delimiter>,
    /// Leave out rows without a readable time or identity, with a warning
    #[arg(long)]
    skip_bad_rows: bool,
    /// The time of the observations [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_when)]
    at: Option<When>,
    /// Remember here what was read, and read only files that changed
    #[arg(long, value_name = "FILE")]
    cache: Option<PathBuf>,
    /// Record the feeds that a bad file does not touch, and exit with 2
    #[arg(long)]
    keep_going: bool,
    /// How many threads read [default: one for each core, up to 16]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

impl ReadFlags {
    fn into_options(self, identity: Identity) -> ObserveOptions {
        let mut options = ObserveOptions::default().with_progress(progress::bar());
        [options.exchange, options.market_type, options.symbol, options.datatype] =
            identity.into_fields();
        options.columns = self.columns;
        options.path_pattern = self.path_pattern;
        options.time_unit = self.time_unit;
        options.time_zone = self.time_zone;
        options.date_order = self.date_order;
        options.header = self.header;
        options.delimiter = self.delimiter;
        options.skip_bad_rows = self.skip_bad_rows;
        options.observed_at = self.at.and_then(When::fixed);
        options.cache = self.cache;
        options.keep_going = self.keep_going;
        options.threads = self.threads;
        options
    }
}

impl Observe {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        if self.refresh {
            return refresh(context);
        }
        let Self { files, identity, read_flags, complete, flags, .. } = self;
        if flags.idempotency_key.is_some() && read_flags.at.and_then(When::fixed).is_none() {
            return Err(Failure::input(Error::invalid(
                "--idempotency-key needs a fixed time in --at, or a retry would be another command",
            )));
        }
        let out = context.out;
        let needs_store = !flags.dry_run || complete;
        // The store is opened after the files are read, but a mistyped --dir or --url fails first.
        if needs_store && (context.globals.url.is_some() || !context.dir()?.is_dir()) {
            flags.open(context)?;
        }
        let report = observe(&files, &read_flags.into_options(identity)).map_err(Failure::input)?;
        for warning in &report.warnings {
            out.warn(warning);
        }
        for file in &report.failures {
            out.note(format!("error: {}", file.error));
        }

        let client = if needs_store { Some(flags.open(context)?) } else { store_if_any(context)? };
        let rows = match client {
            Some(client) => record(context, &client, &flags, &report, complete)?,
            None => {
                let now = SystemClock.now();
                let ahead = report.observations.iter();
                let ahead = ahead.filter(|it| it.is_ahead_of(now, STALE_AFTER_MS_DEFAULT));
                warn_of_feeds_ahead(out, ahead.map(|it| &it.key));
                report.observations.clone()
            }
        };
        print(out, &rows)?;
        let cached = match report.files_cached {
            0 => String::new(),
            cached => format!(" ({cached} unchanged)"),
        };
        let feeds = human::counted(rows.len() as u64, "feed");
        let files = human::counted(report.files_read + report.files_cached, "file");
        out.say(flags.summary_line(format!("Observed {feeds} in {files}{cached}")))?;
        Ok(if report.failures.is_empty() { Exit::Done } else { Exit::Usage })
    }
}

/// Opens the store if there is one. A dry run uses it only to report undeclared feeds.
fn store_if_any(context: &Context<'_>) -> Result<Option<Client>> {
    if !context.has_store() {
        return Ok(None);
    }
    match context.read() {
        Err(failure) if failure.code == ErrorCode::NoSuchStore => {
            context.out.warn(format!("declarations are not checked: {failure}"));
            Ok(None)
        }
        client => client.map(Some),
    }
}

fn record(
    context: &Context<'_>,
    client: &Client,
    flags: &WriteFlags,
    report: &Report,
    complete: bool,
) -> Result<Vec<Observation>> {
    let declared = declarations(client, report)?;
    for warning in &report.undeclared(&declared) {
        context.out.warn(warning);
    }
    let rows = report.to_record(&declared, complete);
    let observe = operations::Observe { observations: rows.clone() };
    let tally = flags.commit(context, client, observe)?.result;
    if tally.superseded > 0 {
        let feeds = human::counted(tally.superseded, "feed");
        context.out.warn(format!("not recorded for {feeds}: the store has a later observation"));
    }
    Ok(rows)
}

/// Returns the active declarations, and the inactive ones of the feeds that were observed.
fn declarations(client: &Client, report: &Report) -> Result<Vec<Declaration>> {
    let active = client.list(ListPresence::default()).map(|row| Ok(row?.declaration));
    let mut declared = active.collect::<Result<Vec<_>>>()?;
    let active: HashSet<_> = declared.iter().map(|it| &it.key).collect();
    let others = report.observations.iter().map(|it| &it.key).filter(|it| !active.contains(it));
    let others: Vec<_> = others.cloned().collect();
    for keys in others.chunks(PAGE_ITEMS_MAX) {
        let feeds = client.run(LookUpFeeds { keys: keys.to_vec() })?.into_iter().flatten();
        declared.extend(feeds.filter_map(|feed| feed.declaration).filter(|it| !it.is_active));
    }
    Ok(declared)
}

pub(super) fn print(out: &Output, rows: &[Observation]) -> Result<u64> {
    out.list(rows.iter().map(Ok), ["FEED", "ROWS", "FIRST EVENT", "LAST EVENT", "CADENCE"], |it| {
        let if_any = |text: String| human::optional((it.row_count > 0).then_some(text));
        [
            it.key.to_string(),
            it.row_count.to_string(),
            if_any(human::time(it.first_seen_ms)),
            if_any(human::time(it.last_seen_ms)),
            if_any(human::duration(it.measured_cadence_ms.into())),
        ]
    })
}

/// Prints the warning that the store gives when it observes feeds that are ahead of the clock.
pub(super) fn warn_of_feeds_ahead<'a>(out: &Output, mut feeds: impl Iterator<Item = &'a FeedKey>) {
    if let Some(first) = feeds.next() {
        let count = 1 + feeds.count() as u64;
        out.warn(Warning::FeedsAhead { first: Box::new(first.clone()), count });
    }
}

fn refresh(context: &Context<'_>) -> Outcome {
    let Refreshed { examined, logged, failed, failures } =
        context.write()?.run(RefreshObservations {})?;
    for failure in &failures {
        context.out.note(format!("error: {failure}"));
    }
    let text = format!("Refreshed {logged} of {}.", human::counted(examined, "feed"));
    context.out.report(&json!({"examined": examined, "logged": logged, "failed": failed}), text)?;
    Ok(if failed == 0 { Exit::Done } else { Exit::Fault })
}
