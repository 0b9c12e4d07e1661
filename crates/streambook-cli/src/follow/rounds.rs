//! Following a store that other processes write to.
//!
//! A writer needs the store to itself, so a follower cannot keep it open. It works in rounds: open,
//! catch up, close, and sleep until the store's files change.

use std::{
    fs,
    path::{Path, PathBuf},
    thread,
    time::{Duration, SystemTime},
};

use signal_hook::{
    consts::{SIGINT, SIGTERM},
    iterator::Signals,
    low_level::emulate_default_handler,
};
use streambook::{Catalog, Error, ErrorCode, StopSignal};

use crate::{
    context::Context,
    failure::{Exit, Outcome, Result},
};

const LOOK_EVERY: Duration = Duration::from_millis(100);

/// Raised by the first SIGINT or SIGTERM. The second ends the process at once.
pub fn stop_on_signals() -> Result<StopSignal> {
    let signals = Signals::new([SIGINT, SIGTERM]);
    let mut signals = signals.map_err(|cause| Error::io("handle signals", cause))?;
    let stop = StopSignal::new();
    let raised = stop.clone();
    thread::spawn(move || {
        for signal in &mut signals {
            if raised.is_stopped() {
                let _ = emulate_default_handler(signal);
            }
            raised.stop();
        }
    });
    Ok(stop)
}

/// Runs `round` on the store, opened for reading, and with `follow` again whenever it has changed.
pub fn run(
    context: &Context<'_>,
    follow: bool,
    stop: &StopSignal,
    mut round: impl FnMut(Catalog) -> Result<()>,
) -> Outcome {
    let (dir, mut seen) = (context.dir()?, None);
    while !stop.is_stopped() && !context.out.is_closed() {
        if seen.is_none() || seen != Some(files_in(dir)) {
            let outcome = context.read().and_then(|catalog| {
                // No writer can be at work now, so none of its changes is missed.
                seen = Some(files_in(dir));
                round(catalog)
            });
            match outcome {
                Err(failure) if follow && failure.error.code() == ErrorCode::Locked => seen = None,
                outcome => outcome?,
            }
            context.out.flush()?;
        }
        if !follow {
            break;
        }
        thread::sleep(LOOK_EVERY);
    }
    Ok(Exit::Done)
}

/// The size and time of each file in the store, and in its databases.
fn files_in(dir: &Path) -> Vec<(PathBuf, u64, Option<SystemTime>)> {
    let entries = |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten();
    let within = entries(dir).flat_map(|entry| entries(&entry.path()));
    let describe = |entry: fs::DirEntry| {
        entry.metadata().ok().map(|it| (entry.path(), it.len(), it.modified().ok()))
    };
    let mut files: Vec<_> = entries(dir).chain(within).filter_map(describe).collect();
    files.sort_unstable();
    files
}
