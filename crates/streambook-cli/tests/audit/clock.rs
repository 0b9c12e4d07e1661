//! A store whose commit time once jumped a year ahead.

use std::time::Duration;

use serde_json::json;
use streambook::{Clock, ManualClock, Options, Store, SystemClock, UnixMs};

use crate::{support::*, *};

/// Returns a store in which entry N makes the namespace N, and is written N minutes after the
/// start. The clock is a year ahead of today for entry 2 alone.
fn store_after_a_clock_jump() -> Sandbox {
    let sandbox = Sandbox::empty();
    let clock = ManualClock::new(UnixMs::new(START_MS));
    let options = Options::default().with_clock(clock.clone());
    let catalog = Store::open_with(sandbox.path("store"), options).unwrap().catalog();
    for index in 1..=4 {
        clock.set(match index {
            2 => SystemClock.now().plus(Duration::from_hours(365 * 24 + 12)),
            _ => UnixMs::new(time_of(index)),
        });
        catalog.create_namespace(index.to_string().as_str()).run().unwrap();
    }
    sandbox
}

fn time_of(index: u64) -> u64 {
    START_MS + index * 60_000
}

#[test]
fn verify_warns_of_a_commit_time_that_is_ahead_of_the_clock() {
    let sandbox = store_after_a_clock_jump();
    // Another release, which `STREAMBOOK` may name, can only check rows that it derived itself.
    sandbox.ok("rebuild");
    let report = sandbox.one("verify");
    assert_eq!(
        json!([report["verdict"], report["warnings"][0]["code"]]),
        json!(["ok", "clock_skew"])
    );
    assert_has(&sandbox.ok("verify").stdout, "365 days ahead");
}

#[test]
fn status_shows_the_clock_skew() {
    let store_after_a_clock_jump = store_after_a_clock_jump();
    let right = populated();
    assert_has(
        &store_after_a_clock_jump.ok("status").stdout,
        "Clock skew: the last commit time is 365d",
    );
    let skew_ms = store_after_a_clock_jump.one("status")["clock_skew_ms"].as_u64().unwrap();
    assert_eq!(skew_ms / (24 * 3_600_000), 365);

    assert!(!right.ok("status").stdout.contains("skew"));
    assert_eq!(right.one("status")["clock_skew_ms"], 0);
}

#[test]
fn a_read_at_a_time_is_right_or_refused() {
    let sandbox = store_after_a_clock_jump();
    let list = |time: u64| format!("namespace list --at-time {time}");
    assert_eq!(sandbox.json(&list(time_of(1) - 1)).len(), 0);
    assert_eq!(sandbox.json(&list(time_of(3))).len(), 3);
    assert_eq!(sandbox.json("namespace list --at-time now").len(), 4);
    let refusal = sandbox.fails(&list(time_of(2)), 1, "invalid_argument");
    assert_has(&refusal, "from index 2 through 2 are ahead of the clock");
}
