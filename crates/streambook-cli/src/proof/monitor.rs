//! `log monitor`.

use std::{path::PathBuf, thread, time::Duration};

use clap::Args;
use streambook::{
    Error,
    proof::{Alarm, Monitor as HeadMonitor, Monitored},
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
        let monitor = HeadMonitor::new(key, self.state_dir);
        let monitored =
            check_within(self.timeout, monitor, context).map_err(|failure| Failure {
                // Only an alarm has status 1, so that a revoked token is not taken for a rewritten log.
                exit: if failure.exit == Exit::Refused { Exit::Fault } else { failure.exit },
                ..failure
            })?;
        context.out.report(&monitored, describe(&monitored))?;
        Ok(if monitored.alarm.is_some() { Exit::Refused } else { Exit::Done })
    }
}

fn check_within(
    timeout: Duration,
    monitor: HeadMonitor,
    context: &Context<'_>,
) -> Result<Monitored, Failure> {
    let log = ClientProver::new(context.checked_log()?);
    let (sender, outcome) = crossbeam_channel::bounded(1);
    thread::spawn(move || drop(sender.send(monitor.check(&log))));
    let timed_out = |_| Error::TimedOut("the log's newest head and its proof".to_owned());
    outcome.recv_timeout(timeout).map_err(timed_out)?.map_err(to_failure)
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
