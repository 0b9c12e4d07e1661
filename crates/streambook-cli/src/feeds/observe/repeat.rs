//! `observe --every`, which runs as a service.

use std::{
    collections::HashSet,
    fs,
    time::{Duration, Instant},
};

use serde_json::json;
use streambook::internal::whole_ms;
use streambook_observe::{Input, ObserveOptions, Warning, WarningKind};

use super::{FileJob, Summary, describe, record};
use crate::{
    context::Context,
    failure::{Exit, Failure, Outcome, Result},
    follow::reconnect::stop_on_signals,
    output::human,
    systemd,
};

pub(super) fn refresh(context: &Context<'_>, interval: Duration) -> Outcome {
    check_store(context)?;
    repeat(context, interval, || super::refresh(context))
}

pub(super) fn observe(
    context: &Context<'_>,
    interval: Duration,
    job: &FileJob,
    options: ObserveOptions,
) -> Outcome {
    check_repeatable(job, &options)?;
    options.validate().map_err(Failure::input)?;
    if job.needs_store() {
        check_store(context)?;
    }
    // A service shows no progress bar.
    let options = options.with_progress(|_| {});
    let mut last_warnings = HashSet::new();
    repeat(context, interval, || {
        let mut warnings = HashSet::new();
        let mut warn_if_new = |warning: &Warning| {
            // A live file is often read while its last line is being written.
            if warning.kind == WarningKind::HalfWritten {
                return;
            }
            let text = warning.to_string();
            if !last_warnings.contains(&text) && !warnings.contains(&text) {
                context.out.warn(warning);
            }
            warnings.insert(text);
        };
        let report = job.read(context.out, options.clone(), &mut warn_if_new)?;
        let rows = record(context, job, &report, &mut warn_if_new)?;
        last_warnings = warnings;
        Ok(Summary {
            json: json!({
                "observed_at": report.observed_at,
                "feeds": rows.len(),
                "files": report.files_read + report.files_cached,
                "failed": report.failures.len(),
            }),
            text: job.flags.summary_line(describe(&rows, &report)),
            exit: Exit::Done,
        })
    })
}

fn check_repeatable(job: &FileJob, options: &ObserveOptions) -> Result<()> {
    let refuse = |what: String| Err(Failure::usage(format!("--every cannot repeat {what}")));
    if let Some(input) = job.files.iter().find(|input| is_pipe(input)) {
        return refuse(format!("{input}, which can be read only once"));
    }
    if options.observed_at.is_some() {
        return refuse("a fixed --at, since each round has its own time".to_owned());
    }
    if job.flags.idempotency_key.is_some() {
        return refuse("an --idempotency-key, since each round is another command".to_owned());
    }
    Ok(())
}

/// A path that is missing does not count, since a producer may yet create it.
fn is_pipe(input: &Input) -> bool {
    match input {
        Input::Path(path) => fs::metadata(path).is_ok_and(|it| !it.is_file() && !it.is_dir()),
        _ => true,
    }
}

/// Fails if the flags cannot name a store. A server that is away, or a store in use, may come back.
fn check_store(context: &Context<'_>) -> Result<()> {
    context.globals.viewpoint.refuse_any()?;
    if context.globals.url.is_none() {
        return context.existing_dir().map(drop);
    }
    match context.write() {
        Err(failure) if failure.exit == Exit::Usage => Err(failure),
        _ => Ok(()),
    }
}

/// Runs rounds until a signal comes. People get a round's summary only if it differs from the last.
fn repeat(
    context: &Context<'_>,
    interval: Duration,
    mut round: impl FnMut() -> Result<Summary>,
) -> Outcome {
    let out = context.out;
    let stop = stop_on_signals();
    let started = Instant::now();
    let mut last_text = None;
    // The first round may be long, or fail while the server is away. Neither is a failed start.
    systemd::ready("In the first round");
    loop {
        match round() {
            Ok(Summary { json, text, .. }) => {
                systemd::status(&text);
                if out.is_json() || last_text.as_ref() != Some(&text) {
                    out.report(&json, &text)?;
                    out.flush()?;
                }
                last_text = Some(text);
            }
            Err(failure) => {
                systemd::status(&format!("The last round failed: {failure}"));
                let interval = human::duration(whole_ms(interval));
                out.note(format!("error: {failure}; trying again every {interval}"));
                last_text = None;
            }
        }
        if stop.wait_timeout(until_next_round(started.elapsed(), interval)) {
            return Ok(Exit::Done);
        }
    }
}

/// Rounds start at multiples of the interval, so they do not drift. One that overruns skips those
/// that it missed.
fn until_next_round(elapsed: Duration, interval: Duration) -> Duration {
    interval - Duration::from_nanos_u128(elapsed.as_nanos() % interval.as_nanos())
}
