//! `backup`, `restore`, `log import` and `log salvage`, which each make a store from another.

use std::{
    fmt::Display,
    path::{self, Path, PathBuf},
    slice,
};

use clap::Args;
use streambook::{
    Error, ErrorCode, LogIndex, OpenMode, UnixMs,
    audit::{Audit, Copied, FencedStream, Moment, PayloadRange, Payloads},
};
use streambook_operations as operations;

use crate::{
    context::{Context, is_store},
    failure::{Failure, Outcome},
    location::{Location, history_in, open_failure},
    output::{Output, human},
    parse, past,
};

/// This many warnings of one kind are shown.
const SIMILAR_WARNINGS_MAX: usize = 100;

#[derive(Debug, Args)]
pub struct Backup {
    /// A missing or empty directory
    dest: PathBuf,
}

impl Backup {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        context.globals.viewpoint.refuse_any()?;
        context.dir()?;
        let log = context.on_this_machine()?.log_with(|_| Ok(()))?;
        // The process that holds the store has another working directory.
        let dest = if log.is_direct() { Ok(self.dest.clone()) } else { path::absolute(&self.dest) };
        let dest = dest.map_err(|cause| Error::io("find the working directory", cause))?;
        let copied = log.run(operations::Backup { dest })?;
        warn_of_payloads(context.out, &copied);
        let text = format!("Backed up to {}, through {}", self.dest.display(), copied.head);
        context.out.report(&copied, text)
    }
}

#[derive(Debug, Args)]
pub struct Restore {
    /// A backup, a stopped store, or the URL that a store offloaded to
    src: Location,
    /// Take the entries after those of SRC from this URL, or from archives, each with its own --with
    #[arg(long, value_name = "ARCHIVE|URL")]
    with: Vec<Location>,
    /// Stop after this entry
    #[arg(long, value_name = "INDEX")]
    to: Option<LogIndex>,
    /// Stop after the last entry at or before this time
    #[arg(long, value_name = "TIME", value_parser = parse::time, conflicts_with = "to")]
    to_time: Option<UnixMs>,
}

impl Restore {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        context.globals.viewpoint.refuse_any()?;
        let dir = context.dir()?;
        let source = match self.src.as_path() {
            Some(src) if src.is_file() => {
                let src = src.display();
                return Err(Failure::usage(format!(
                    "{src} is a file; `log import` reads archives"
                )));
            }
            Some(src) => backup_in(src, context)?,
            None => history(slice::from_ref(&self.src), context)?,
        };
        let to = self.to.map(Moment::Index).or(self.to_time.map(Moment::Time)).unwrap_or_default();
        let copied = match &self.with[..] {
            [] => source.restore_to(dir, to),
            later => source.restore_with(dir, &history(later, context)?, to),
        };
        let copied = copied.map_err(with_restore_hint)?;
        if let Some((time, end)) = self.to_time.zip(copied.committed_at)
            && copied.left_out == 0
            && time > end
        {
            past::warn_of_end(context.out, copied.head.index, end);
        }
        if copied.left_out > 0 {
            let (count, last) = (copied.left_out, copied.head.index);
            context
                .out
                .warn(format!("the {count} entries after index {last} are not in the new store"));
        }
        warn_of_ranges(context.out, &copied.purged_payloads, "were purged, and are gone");
        report_new_store(context.out, dir, &copied)
    }
}

/// If the error is a damaged or lost entry, adds how to restore those before it.
fn with_restore_hint(error: Error) -> Failure {
    let mut failure = Failure::from(error);
    if let Some(index) = failure.index.filter(|_| failure.code == ErrorCode::Damaged) {
        failure.message += &format!("; --to {} restores what comes before", index.previous());
    }
    failure
}

#[derive(Debug, Args)]
pub struct Import {
    /// An archive from the first entry, then any that follow it; or their directory; or a bucket's URL
    #[arg(required = true, value_name = "FILE")]
    files: Vec<Location>,
    /// Stop after this entry
    #[arg(long, value_name = "INDEX")]
    to: Option<LogIndex>,
}

impl Import {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        context.globals.viewpoint.refuse_any()?;
        let dir = context.dir()?;
        let archives = history(&self.files, context)?;
        report_new_store(
            context.out,
            dir,
            &archives.import(dir, self.to.map_or(Moment::Head, Moment::Index))?,
        )
    }
}

#[derive(Debug, Args)]
pub struct Salvage {
    /// A missing or empty directory
    dest: PathBuf,
    /// Take what is damaged from this backup or URL, or from archives, each with its own --with
    #[arg(long, value_name = "BACKUP")]
    with: Vec<Location>,
}

impl Salvage {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        context.globals.viewpoint.refuse_past("salvage")?;
        // A repaired database keeps all its tables open. With too low a limit, the repair fails.
        let _ = rlimit::increase_nofile_limit(u64::MAX);
        let damaged = context.log_on_disk()?;
        let copied = match &self.with[..] {
            [] => damaged.salvage(&self.dest)?,
            earlier => damaged.salvage_with(&self.dest, &history(earlier, context)?)?,
        };
        match &copied.lost {
            None if copied.unwitnessed => context.out.warn(
                "every entry was kept, but without a witness only an anchor can show that the log \
                 had not lost its end",
            ),
            None => context.out.say("No entry of the log was lost.")?,
            Some(lost) => context.out.warn(format!(
                "everything from index {} on is lost, {} entries or more: {}",
                lost.from, lost.entries, lost.cause
            )),
        }
        warn_of_ranges(context.out, &copied.lost_payloads, "are lost, and read as damaged");
        warn_of_ranges(
            context.out,
            &copied.unknown_ends,
            "may be issued again: its last appends may be lost without a trace",
        );
        report_new_store(context.out, &self.dest, &copied)
    }
}

fn warn_of_ranges(out: &Output, ranges: &[PayloadRange], what: &str) {
    warn_of_each(out, ranges.iter().map(|range| format!("{range} {what}")));
}

fn warn_of_each(out: &Output, warnings: impl ExactSizeIterator<Item = impl Display>) {
    let omitted = warnings.len().saturating_sub(SIMILAR_WARNINGS_MAX);
    warnings.take(SIMILAR_WARNINGS_MAX).for_each(|it| out.warn(it));
    if omitted > 0 {
        out.warn(format!("and {omitted} more like these, which --json lists"));
    }
}

fn describe_fenced(FencedStream { tenant, stream, purged, .. }: &FencedStream) -> String {
    let mut name = format!("{:?}", stream.to_string());
    if !tenant.is_default() {
        name += &format!(" of tenant {:?}", tenant.as_str());
    }
    let records = if *purged { "its records were purged" } else { "its records can be read" };
    format!(
        "the drop of {name} is undone only in the catalog: {records}, and its logs stay fenced, so \
         it takes no appends"
    )
}

fn backup_in(dir: &Path, context: &Context<'_>) -> Result<Audit, Failure> {
    Ok(Audit::of_directory(dir).with_options(context.options(OpenMode::ReadOnly)?))
}

/// Returns the log in one backup, in one bucket, or in archives, once it is known to open.
fn history(locations: &[Location], context: &Context<'_>) -> Result<Audit, Failure> {
    let is_backup = |dir: &&Path| is_store(dir) || dir.join("log").is_dir();
    match (locations.iter().filter_map(Location::as_path).find(is_backup), locations.len()) {
        (Some(dir), 1) => return backup_in(dir, context),
        (Some(_), _) => return Err(Failure::usage("give one backup, or archives, but not both")),
        (None, _) => {}
    }
    let log = history_in(locations)?.with_options(context.options(OpenMode::ReadOnly)?);
    log.damage().map_err(|error| open_failure(locations, error))?;
    Ok(log)
}

fn report_new_store(out: &Output, dir: &Path, copied: &Copied) -> Outcome {
    let exit =
        out.report(copied, format!("Made a store in {}, through {}", dir.display(), copied.head));
    if let Some(time) = copied.committed_at {
        let (index, time) = (copied.head.index, human::time(time));
        out.note(format!("note: entry {index} was committed at {time}, and it has nothing later"));
    }
    note_caveats(out, copied);
    exit
}

/// Prints what a new store lacks, and what its first write will do.
pub fn note_caveats(out: &Output, copied: &Copied) {
    warn_of_payloads(out, copied);
    warn_of_each(out, copied.fenced_streams.iter().map(describe_fenced));
    if copied.payloads == Payloads::External {
        out.note(
            "note: every append and read of a payload fails until it is served with the original's \
             --data URL, or its other log storage",
        );
    }
    if let Some(url) = &copied.offloaded_to {
        if let Some(index) = copied.trimmed {
            out.note(format!("note: it reads the entries through index {index} from {url}"));
        }
        out.note(format!("note: it uploads nothing until it is served with --offload {url}"));
    }
    out.note(
        "note: its first write logs a fork of history, which ends all leases and holds each \
         consumer until it is resumed or rebuilt",
    );
    out.note(
        "note: it has no tokens but those that a cluster had logged by then, which `streambook token \
         list` shows; make others with `token create`, or copy the original's tokens.json into it. \
         Without any, a server accepts anonymous writes on loopback",
    );
}

fn warn_of_payloads(out: &Output, copied: &Copied) {
    match copied.payloads {
        Payloads::Absent => {
            out.warn("payloads under data/ are not in the log, so every partition starts empty");
        }
        Payloads::External => {
            out.warn("payloads are in the node's own log storage, and were not copied")
        }
        Payloads::Salvaged => out.warn(
            "data/ was damaged, so a partition's durable cursors may be gone or at an earlier mark",
        ),
        _ => {}
    }
}
