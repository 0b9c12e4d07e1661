//! Runs the commands that verify, replay, archive and copy a store, as an operator would.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod clock;
mod copies;
mod files;
mod forks;
#[cfg(target_os = "linux")]
mod history;
mod past;
mod payloads;
mod repairs;
mod signals;
#[allow(dead_code, reason = "the other tests use more of it")]
#[path = "../cli/support.rs"]
mod support;
mod verify;
#[path = "../../../../tests/support/wait.rs"]
mod wait;

use std::time::Duration;

use streambook::*;

use crate::support::Sandbox;

const PASSWORD: &str = "hunter2-s3cret";
/// Entry N is committed N seconds after this, which is 2020-09-13T12:26:40Z.
const START_MS: u64 = 1_600_000_000_000;
const ENTRIES: u64 = 6;

/// Returns a sandbox whose store has a secret, a stream that was recreated, and a payload.
fn populated() -> Sandbox {
    let sandbox = Sandbox::empty();
    let clock = ManualClock::new(UnixMs::new(START_MS));
    let options = Options::default().with_clock(clock.clone());
    let catalog = Store::open_with(sandbox.path("store"), options).unwrap().catalog();
    let next = || {
        clock.advance(Duration::from_secs(1));
        &catalog
    };
    let [first, second] = ["btc-1", "btc-2"].map(|name| StreamIdentifier::new("md", name));
    let properties = [(LOGICAL_NAME_PROPERTY, "btc"), ("password", PASSWORD)];
    next().create_namespace("md").run().unwrap();
    next().create_stream(NewStream::new(&first).with_properties(properties)).run().unwrap();
    next().increase_partitions(&first, 2).run().unwrap();
    let drop = next().drop_stream(&first, false).actor("ops".parse().unwrap());
    drop.reason("recreate\u{1b}[2J").run().unwrap();
    next().create_stream(NewStream::new(&second).with_properties(properties)).run().unwrap();
    next().store().initialize(&"other".parse().unwrap()).unwrap();
    catalog.open_partition(&second, 0).wait().unwrap().append(1, "tick").wait().unwrap();
    sandbox
}

/// Flips a bit late in the log's write-ahead file, where a store that was written once has all its
/// entries.
fn damage_log(sandbox: &Sandbox) {
    let files = std::fs::read_dir(sandbox.path("store/log")).unwrap().map(|it| it.unwrap().path());
    let wal = files.filter(|path| path.extension() == Some("log".as_ref())).max().unwrap();
    let mut bytes = std::fs::read(&wal).unwrap();
    let in_fifth = bytes.windows(5).position(|it| it == b"btc-2").unwrap();
    bytes[in_fifth] ^= 1;
    std::fs::write(wal, bytes).unwrap();
}
