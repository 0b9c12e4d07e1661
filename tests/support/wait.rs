//! Polls for something that another thread or process brings about. Test suites include this file
//! with `#[path]`.
#![allow(dead_code, reason = "each suite uses only a part of this file")]

use std::{
    fmt::Debug,
    thread,
    time::{Duration, Instant},
};

/// How long to wait for something that must happen. Only a failing test waits this long.
pub const TIMEOUT: Duration = Duration::from_mins(3);

// The interval doubles, so that a short wait ends soon and a long one leaves the CPU to others.
const INTERVAL_MIN: Duration = Duration::from_millis(2);
const INTERVAL_MAX: Duration = Duration::from_millis(50);

/// Repeats `attempt` until it succeeds, and returns its value. After [`TIMEOUT`] it panics with the
/// last error.
#[track_caller]
pub fn eventually<T, E: Debug>(mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let started = Instant::now();
    let mut interval = INTERVAL_MIN;
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(last) => assert!(started.elapsed() < TIMEOUT, "timed out: {last:#?}"),
        }
        thread::sleep(interval);
        interval = INTERVAL_MAX.min(2 * interval);
    }
}

/// Waits until `condition` holds. After [`TIMEOUT`] it panics with `what`, which describes it.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    eventually(|| if condition() { Ok(()) } else { Err(what) });
}
