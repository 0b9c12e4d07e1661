//! SIGINT and SIGTERM: a graceful stop where the command has one, and no scratch space left behind.

use std::{os::unix::process::CommandExt, path::PathBuf, process::Command, thread};

use parking_lot::Mutex;
use signal_hook::{
    consts::{SIGINT, SIGTERM},
    iterator::Signals,
    low_level::emulate_default_handler,
};
use streambook::{Error, internal::scratch};

use crate::{failure::Result, systemd};

type Stop = Box<dyn FnOnce(i32) + Send>;

static GRACEFUL_STOP: Mutex<Option<Stop>> = Mutex::new(None);

/// Installs a handler that removes the scratch space, and then lets the signal end the process.
pub fn install() -> Result<()> {
    let failed = |cause| Error::io("handle signals", cause);
    let mut signals = Signals::new([SIGINT, SIGTERM]).map_err(failed)?;
    let handle = move || {
        for signal in &mut signals {
            let stop = GRACEFUL_STOP.lock().take();
            match stop {
                Some(stop) => {
                    systemd::stopping();
                    stop(signal);
                }
                None => scratch::remove_all_then(|paths| exit_by_signal(signal, paths)),
            }
        }
    };
    thread::Builder::new().name("streambook-signals".to_owned()).spawn(handle).map_err(failed)?;
    Ok(())
}

fn exit_by_signal(signal: i32, scratch: &[PathBuf]) {
    if !scratch.is_empty() {
        // RocksDB's threads may be recreating files. Only `exec` stops them before the removal.
        let script = r#"rm -rf -- "$@"; kill -"$0" $$; exit $((128 + $0))"#;
        let _ = Command::new("sh").args(["-c", script, &signal.to_string()]).args(scratch).exec();
    }
    let _ = emulate_default_handler(signal);
}

/// Makes the next signal call `stop` with its number instead. A second one ends the process.
pub fn stop_gracefully(stop: impl FnOnce(i32) + Send + 'static) {
    *GRACEFUL_STOP.lock() = Some(Box::new(stop));
}
