//! The `observe` command.

mod repeat;

use std::{collections::HashSet, time::Duration};

use clap::Args;
use serde_json::{Value, json};
use streambook::{
    Clock, Declaration, Error, ErrorCode, FeedKey, Observation, STALE_AFTER_MS_DEFAULT,
    SystemClock, Warning, limits::PAGE_ITEMS_MAX,
};
use streambook_client::Client;
use streambook_observe::{Input, ObserveOptions, Report, Warning as FileWarning, observe};
use streambook_operations::{
    self as operations, ListPresence, LookUpFeeds, RefreshObservations, Refreshed,
};

use super::{identity::Identity, read_flags::ReadFlags};
use crate::{
    context::Context,
    failure::{Exit, Failure, Outcome, Result},
    output::{Output, human},
    parse,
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
    /// Run as a service: observe again at this interval, until interrupted
    #[arg(long, value_name = "DURATION", value_parser = parse::period)]
    every: Option<Duration>,
    #[command(flatten)]
    flags: WriteFlags,
}

impl Observe {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let Self { files, identity, read_flags, complete, refresh, every, flags } = self;
        if refresh {
            return match every {
                Some(interval) => repeat::refresh(context, interval),
                None => refresh_once(context),
            };
        }
        let job = FileJob { files, complete, flags };
        let options = read_flags.into_options(identity);
        match every {
            Some(interval) => repeat::observe(context, interval, &job, options),
            None => observe_once(context, &job, options),
        }
    }
}

/// The files to observe, and how to record them.
struct FileJob {
    files: Vec<Input>,
    complete: bool,
    flags: WriteFlags,
}

impl FileJob {
    fn needs_store(&self) -> bool {
        !self.flags.dry_run || self.complete
    }

    /// Reads the files, and prints the errors of those that `--keep-going` passes over.
    fn read(
        &self,
        out: &Output,
        options: ObserveOptions,
        warn: &mut dyn FnMut(&FileWarning),
    ) -> Result<Report> {
        let report = observe(&self.files, &options).map_err(Failure::input)?;
        // This clears the progress bar.
        drop(options);
        report.warnings.iter().for_each(warn);
        for file in &report.failures {
            out.note(format!("error: {}", file.error));
        }
        Ok(report)
    }
}

fn observe_once(context: &Context<'_>, job: &FileJob, options: ObserveOptions) -> Outcome {
    if job.flags.idempotency_key.is_some() && options.observed_at.is_none() {
        return Err(Failure::input(Error::invalid(
            "--idempotency-key needs a fixed time in --at, or a retry would be another command",
        )));
    }
    let out = context.out;
    // The store is opened after the files are read, but a mistyped --dir or --url fails first.
    if job.needs_store() && (context.globals.url.is_some() || !context.dir()?.is_dir()) {
        job.flags.open(context)?;
    }
    let given_time = options.observed_at;
    let report = job.read(out, options, &mut |it| out.warn(it))?;
    let is_later =
        |row: &&Observation| given_time.is_some_and(|at| row.last_seen_ms.is_ahead_of(at));
    if let Some(row) = report.observations.iter().find(is_later) {
        out.warn(format!(
            "{} has events after --at, so this cannot show that it was alive then",
            row.key
        ));
    }
    let rows = record(context, job, &report, &mut |it| out.warn(it))?;
    print(out, &rows)?;
    let cached = match (report.files_cached, report.files_resumed) {
        (0, 0) => String::new(),
        (cached, 0) => format!(" ({cached} unchanged)"),
        (cached, resumed) => format!(" ({cached} unchanged, {resumed} appended to)"),
    };
    out.say(job.flags.summary_line(describe(&rows, &report) + &cached))?;
    Ok(if report.failures.is_empty() { Exit::Done } else { Exit::Usage })
}

fn describe(rows: &[Observation], report: &Report) -> String {
    let feeds = human::counted(rows.len() as u64, "feed");
    let files = human::counted(report.files_read + report.files_cached, "file");
    format!("Observed {feeds} in {files}")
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

/// Opens the store, records the report, and closes the store again. It returns what was recorded.
fn record(
    context: &Context<'_>,
    job: &FileJob,
    report: &Report,
    warn: &mut dyn FnMut(&FileWarning),
) -> Result<Vec<Observation>> {
    let client =
        if job.needs_store() { Some(job.flags.open(context)?) } else { store_if_any(context)? };
    let Some(client) = client else {
        let now = SystemClock.now();
        let ahead = report.observations.iter();
        let ahead = ahead.filter(|it| it.is_ahead_of(now, STALE_AFTER_MS_DEFAULT));
        warn_of_feeds_ahead(context.out, ahead.map(|it| &it.key));
        return Ok(report.observations.clone());
    };
    let declared = declarations(&client, report)?;
    report.undeclared(&declared).iter().for_each(warn);
    let rows = report.to_record(&declared, job.complete);
    let observe = operations::Observe { observations: rows.clone() };
    let tally = job.flags.commit(context, &client, observe)?.result;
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

/// What a run or a round did, for scripts and for people.
struct Summary {
    json: Value,
    text: String,
    exit: Exit,
}

fn refresh_once(context: &Context<'_>) -> Outcome {
    let Summary { json, text, exit } = refresh(context)?;
    context.out.report(&json, text)?;
    Ok(exit)
}

fn refresh(context: &Context<'_>) -> Result<Summary> {
    let Refreshed { examined, logged, failed, failures } =
        context.write()?.run(RefreshObservations {})?;
    for failure in &failures {
        context.out.note(format!("error: {failure}"));
    }
    Ok(Summary {
        json: json!({"examined": examined, "logged": logged, "failed": failed}),
        text: format!("Refreshed {logged} of {}.", human::counted(examined, "feed")),
        exit: if failed == 0 { Exit::Done } else { Exit::Fault },
    })
}
