//! A command that a signal ends leaves no scratch space.

use std::{
    fs,
    os::unix::process::ExitStatusExt,
    process::{Command, Stdio},
    thread,
};

use signal_hook::consts::{SIGINT, SIGTERM};
use streambook::{Store, StreamIdentifier};

use crate::support::*;

/// Returns a store whose listing is longer than a pipe holds.
fn with_many_streams() -> Sandbox {
    let sandbox = Sandbox::empty();
    let catalog = Store::open(sandbox.path("store")).unwrap().catalog();
    let id = |number| StreamIdentifier::new("md", format!("{number:0100}"));
    let steps = (0..3000).map(|number| catalog.create_stream(id(number)).into_step().unwrap());
    catalog.atomically(steps).run().unwrap();
    sandbox
}

/// Signals the command once it has scratch space. Returns whether that ended it.
fn interrupt(sandbox: &Sandbox, line: &str, signal: i32) -> bool {
    let scratch = tempfile::tempdir().unwrap();
    let left = || fs::read_dir(&scratch).unwrap().count();
    let mut command = sandbox.command(line);
    let mut child = command.env("TMPDIR", scratch.path()).stdout(Stdio::piped()).spawn().unwrap();
    while left() == 0 {
        if child.try_wait().unwrap().is_some() {
            return false;
        }
        thread::yield_now();
    }
    let kill = format!("kill -{signal} {}", child.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    let status = child.wait().unwrap();
    assert_eq!(left(), 0, "{line}");
    assert!(status.success() || status.signal() == Some(signal), "{line}: {status}");
    !status.success()
}

#[test]
fn a_signal_ends_a_command_and_takes_its_scratch_space_along() {
    let sandbox = with_many_streams();
    sandbox.ok("log export archive");
    for (line, signal) in [
        ("verify", SIGINT),
        ("replay", SIGTERM),
        // These two then wait for their output to be read.
        ("--json diff 0", SIGINT),
        ("--json stream list md --archive archive", SIGTERM),
    ] {
        // On a busy machine a command may finish before the signal arrives.
        assert!((0..20).any(|_| interrupt(&sandbox, line, signal)), "{line}");
    }
}
