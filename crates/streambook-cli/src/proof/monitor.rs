//! `log monitor`.

use std::{path::PathBuf, thread, time::Duration};

use clap::Args;
use streambook::{
    Error, LogIndex,
    proof::{Alarm, AlarmKind, Monitor as HeadMonitor, Monitored, Prover},
};

use super::{
    files,
    remote::{ClientProver, to_failure},
};
use crate::{
    context::Context,
    failure::{Exit, Failure, Outcome},
    parse,
};

#[derive(Debug, Args)]
pub struct Monitor {
    /// Where the last good head and any evidence are kept. It is made if it is missing
    #[arg(value_name = "STATE_DIR")]
    state_dir: PathBuf,
    /// The key that must have signed each head, as `log keygen` printed it
    #[arg(long, value_name = "KEY")]
    verifier_key: String,
    /// Give up on a log that has not answered by then
    #[arg(long, value_name = "DURATION", value_parser = parse::period, default_value = "5m")]
    timeout: Duration,
}

impl Monitor {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        context.globals.viewpoint.refuse_past("log monitor")?;
        let key = files::verifier_key(Some(&self.verifier_key))?;
        let monitor = HeadMonitor::new(key, &self.state_dir);
        let (monitored, unsigned_end) =
            check_within(self.timeout, monitor, context).map_err(|failure| Failure {
                // Only an alarm has status 1, so that a revoked token is not taken for a rewritten log.
                exit: if failure.exit == Exit::Refused { Exit::Fault } else { failure.exit },
                ..failure
            })?;
        context.out.report(&monitored, describe(&monitored))?;
        if let Some(end) = unsigned_end {
            context.out.warn(format!(
                "the log has reached index {end}, but its newest signed head has not, so the last \
                 entries were not checked. If this lasts, check that its server has a --signing-key"
            ));
        }
        if monitored.alarm.as_ref().is_some_and(|it| it.kind == AlarmKind::Fork) {
            let kept = self.state_dir.join("signed-head");
            context.out.note(format!(
                "note: if a restore explains this, run `streambook verify --signed-head {} \
                 --verifier-key KEY` on the restored store, to see whether it lost signed entries. \
                 Then remove that file, to accept the new history",
                kept.display()
            ));
        }
        Ok(if monitored.alarm.is_some() { Exit::Refused } else { Exit::Done })
    }
}

/// Returns what the monitor found, and the log's last index if no signed head covers that.
fn check_within(
    timeout: Duration,
    monitor: HeadMonitor,
    context: &Context<'_>,
) -> Result<(Monitored, Option<LogIndex>), Failure> {
    let log = ClientProver::new(context.checked_log()?);
    let (sender, outcome) = crossbeam_channel::bounded(1);
    thread::spawn(move || {
        let checked = monitor.check(&log).map(|monitored| {
            let end = unsigned_end(&log, &monitored);
            (monitored, end)
        });
        drop(sender.send(checked));
    });
    let timed_out = |_| Error::TimedOut("the log's newest head and its proof".to_owned());
    outcome.recv_timeout(timeout).map_err(timed_out)?.map_err(to_failure)
}

fn unsigned_end(log: &ClientProver, monitored: &Monitored) -> Option<LogIndex> {
    let checked = monitored.newest.as_ref().filter(|_| monitored.alarm.is_none())?.size;
    let end = log.last_index().ok().filter(|&end| end > checked)?;
    // The log may have grown since the check. A server that has a key signs whenever it is asked.
    let signed = log.signed_head().ok()??.unverified().size;
    (signed < end).then_some(end)
}

fn describe(monitored: &Monitored) -> String {
    if let Some(Alarm { kind, message, evidence, .. }) = &monitored.alarm {
        return format!("ALARM ({kind}): {message}. The evidence is in {}.", evidence.display());
    }
    let size = monitored.newest.as_ref().map(|it| it.size).unwrap_or_default();
    match &monitored.previous {
        Some(old) => {
            format!("The history through index {size} extends the one through {}.", old.size)
        }
        None => {
            format!("This is the first check: the history through index {size} is taken on trust.")
        }
    }
}
