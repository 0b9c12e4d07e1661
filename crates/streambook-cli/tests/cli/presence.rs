//! `declare`, `release`, `observe` and `presence`.

use std::{fs, time::Duration};

use serde_json::{Value, json};
use streambook::{Clock, ManualClock, Options, Store, SystemClock};

use crate::support::{Run, Sandbox, assert_has, column};

const FEED: &str = "--exchange x --market-type spot --datatype trades";
/// 2024-03-15T10:00:00Z
const T0: u64 = 1_710_496_800_000;

fn declaring(symbols: &str) -> Sandbox {
    let sandbox = Sandbox::with_store();
    sandbox.write("feeds.csv", format!("symbol\n{}\n", symbols.replace(' ', "\n")));
    sandbox.ok(&format!("declare feeds.csv {FEED} --binding-id v1"));
    sandbox
}

fn view(sandbox: &Sandbox, field: &str) -> Value {
    column(&sandbox.json("presence"), field)
}

#[test]
fn the_worst_come_first_and_the_log_alone_gives_the_same_answers() {
    let sandbox = declaring("A B C");
    sandbox.write("t.csv", format!("symbol,ts\nA,{}\nA,{T0}\nB,{}\n", T0 - 250, T0 - 1));
    sandbox.ok(&format!("observe t.csv {FEED} --at {}", T0 + 60_000));
    assert_eq!(view(&sandbox, "/presence"), json!(["present", "stale", "absent"]));
    assert_eq!(view(&sandbox, "/measured_cadence_ms"), json!([250, 0, null]));

    fs::remove_dir_all(sandbox.path("store/derived")).unwrap();
    let table = sandbox.ok("presence");
    assert_has(&table.stderr, "rebuilt from the log");
    assert!(!sandbox.path("store/derived").exists());
    let starts: Vec<_> = table.stdout.lines().filter_map(|it| it.split(' ').next()).collect();
    assert_eq!(starts, ["PRESENCE", "absent", "stale", "present", "3"]);
    assert_eq!(view(&sandbox, "/last_seen_ms"), json!([T0, T0 - 1, null]));
}

#[test]
fn the_check_fails_when_the_observer_stops_or_nothing_matches() {
    let sandbox = declaring("A");
    sandbox.write("t.csv", format!("symbol,ts\nA,{T0}\n"));
    sandbox.ok(&format!("observe t.csv {FEED} --at {T0}"));
    let rows = sandbox.run("presence --check --json").exits(1).lines();
    assert_eq!(
        (&rows[0]["presence"], &rows[0]["observation_stale"]),
        (&json!("present"), &json!(true))
    );
    let check = "presence --check --observation-stale-after 100000d";
    sandbox.ok(check);
    sandbox.ok(&format!("{check} --presence stale"));
    assert_has(&sandbox.run(&format!("{check} --symbol a")).exits(1).stderr, "no declared feed");
}

/// Writes a file with one event of the feed `A`, this many hours from now.
fn write_event(sandbox: &Sandbox, hours: i64) -> u64 {
    let time = SystemClock.now().get().saturating_add_signed(hours * 3_600_000);
    sandbox.write("t.csv", format!("symbol,ts\nA,{time}\n"));
    time
}

/// Declares the feed `A`, with a limit that no slow run of a test reaches.
fn declare_with_a_long_limit(sandbox: &Sandbox) {
    sandbox.ok(&format!("declare {FEED} --symbol A --stale-after 30m"));
}

#[test]
fn a_dead_feed_with_a_row_in_the_future_fails_the_check() {
    let sandbox = declaring("A");
    write_event(&sandbox, 8);
    assert_has(&Sandbox::empty().ok(&dry_run(&sandbox)).stderr, "--time-zone");
    assert_has(&sandbox.ok(&format!("observe t.csv {FEED}")).stderr, "--time-zone");

    let check = sandbox.run("presence --check").exits(1);
    assert_has(&check.stdout, "\nahead ");
    assert_has(&check.stdout, "1 ahead of the clock");
    assert_has(&check.stderr, "--time-zone");
    assert_eq!(view(&sandbox, "/ahead"), json!([true]));
    let csv = sandbox.ok("presence --format csv").stdout;
    let ahead = csv.lines().map(|line| line.split(',').nth(21).unwrap());
    assert_eq!(Vec::from_iter(ahead), ["ahead", "true"]);

    sandbox.ok(&format!("declare {FEED} --symbol A --stale-after 9h"));
    sandbox.ok("presence --check");
}

fn dry_run(sandbox: &Sandbox) -> String {
    format!("observe '{}' {FEED} --dry-run", sandbox.path("t.csv").display())
}

#[test]
fn a_right_observation_replaces_one_that_was_dated_in_the_future() {
    let sandbox = Sandbox::with_store();
    declare_with_a_long_limit(&sandbox);
    let ahead = write_event(&sandbox, 8);
    sandbox.ok(&format!("observe t.csv {FEED} --at {ahead}"));
    let now = write_event(&sandbox, 0);
    assert_eq!(sandbox.ok(&format!("observe t.csv {FEED}")).stderr, "");
    assert_eq!(view(&sandbox, "/last_seen_ms"), json!([now]));
    sandbox.ok("presence --check");
}

#[test]
fn presence_goes_by_the_clock_after_one_write_a_year_ahead() {
    let sandbox = Sandbox::with_store();
    let wrong = ManualClock::new(SystemClock.now().plus(Duration::from_hours(365 * 24)));
    let store = Store::open_with(sandbox.path("store"), Options::default().with_clock(wrong));
    store.and_then(|it| it.catalog().create_namespace("jump").run().and(it.close())).unwrap();

    declare_with_a_long_limit(&sandbox);
    let observe = json!({
        "op": "observe", "exchange": "x", "market_type": "spot", "symbol": "A", "datatype": "trades",
        "row_count": 1, "last_seen_ms": SystemClock.now(),
    });
    sandbox.batch(&[observe]).exits(0);
    sandbox.ok("presence --check");
    sandbox.run("presence --check --observation-stale-after 0s").exits(1);
    sandbox.ok("verify");
}

#[test]
fn each_file_has_its_own_unit_and_a_wrong_one_is_refused() {
    let sandbox = declaring("A");
    sandbox.write("in/1.csv", format!("symbol,ts\nA,{T0}\n"));
    sandbox.write("in/2.csv", format!("symbol,ts\nA,{}\n", (T0 + 500) * 1000));
    let message =
        sandbox.fails(&format!("observe in {FEED} --time-unit ms"), 2, "invalid_argument");
    assert_has(&message, "--time-unit us");
    assert_eq!(view(&sandbox, "/row_count"), json!([null]));
    let row = sandbox.one(&format!("observe in {FEED}"));
    assert_eq!((&row["first_seen_ms"], &row["last_seen_ms"]), (&json!(T0), &json!(T0 + 500)));
}

#[test]
fn events_can_be_piped_in() {
    let sandbox = declaring("A B");
    let mut observer = sandbox.spawn(&format!("observe - {FEED}"));
    observer.send(&format!("symbol,ts\nA,{}\nA,{T0}\n", T0 - 250));
    assert_eq!(observer.finish(), Some(0));
    assert_eq!(view(&sandbox, "/row_count"), json!([2, null]));
    assert_eq!(view(&sandbox, "/last_seen_ms"), json!([T0, null]));
}

#[test]
fn an_old_deployment_cannot_unmonitor_its_successor() {
    let sandbox = declaring("A B");
    sandbox.ok(&format!("declare {FEED} --symbol A --binding-id v2"));
    assert_eq!(sandbox.one("release --binding-id v1")["released"], 1);
    sandbox.ok("rebuild");
    assert_eq!(
        sandbox.one(&format!("declare {FEED} --symbol B --updated-at {T0}"))["superseded"],
        1
    );
    let sync = format!("declare {FEED} --symbol C --binding-id v2 --sync");
    assert_eq!(sandbox.one(&format!("{sync} --dry-run"))["released"], 1);
    assert_eq!(view(&sandbox, "/symbol"), json!(["A"]));
    sandbox.ok(&sync);
    assert_eq!(view(&sandbox, "/symbol"), json!(["C"]));
}

#[test]
fn no_rows_is_absent_and_has_no_age() {
    let sandbox = declaring("A");
    sandbox.write("t.csv", "ts,price\n");
    sandbox.ok(&format!("observe t.csv {FEED} --symbol A"));
    let row = sandbox.one("presence");
    assert_eq!(
        json!([row["presence"], row["row_count"], row["age_ms"]]),
        json!(["absent", 0, null])
    );
}

#[test]
fn a_dry_run_needs_no_store_and_ignores_the_local_zone() {
    let sandbox = Sandbox::empty();
    sandbox.write("t.csv", "symbol,ts\nA,2024-03-15 10:00:00\n");
    let mut command = sandbox.command(&format!("observe t.csv {FEED} --dry-run --json"));
    let run = Run::from(command.env("TZ", "Asia/Tokyo").output().unwrap());
    assert_eq!(run.exits(0).lines()[0]["last_seen_ms"], T0);
    assert!(!sandbox.path("store").exists());
}

#[test]
fn a_cron_run_keeps_going_and_notices_what_is_gone_or_misspelled() {
    let sandbox = declaring("A B BTC-USD");
    for symbol in ["A", "B", "BTCUSD"] {
        sandbox.write(&format!("in/{symbol}.csv"), format!("ts\n{T0}\n"));
    }
    let observe = format!("observe in {FEED} --path-pattern {{symbol}}.csv --cache c --complete");
    assert_has(&sandbox.ok(&observe).stderr, "did you mean x/spot/BTC-USD/trades");
    assert_eq!(sandbox.one("presence --undeclared")["symbol"], "BTCUSD");

    fs::remove_file(sandbox.path("in/A.csv")).unwrap();
    sandbox.write("in/B.csv", format!("ts\n{T0}\nnonsense\n{T0}\n"));
    sandbox.run(&observe).exits(2);
    assert_eq!(view(&sandbox, "/row_count"), json!([1, 1, 0]));
    assert_has(&sandbox.run(&format!("{observe} --keep-going")).exits(2).stderr, "B.csv, line 3");
    assert_eq!(view(&sandbox, "/row_count"), json!([0, 1, 0]));
}

#[test]
fn refresh_observes_a_catalog_stream() {
    let sandbox = Sandbox::with_store();
    sandbox.ok("stream create md/a");
    sandbox.ok(&format!("declare {FEED} --symbol A --stream md/a"));
    sandbox.ok(&format!("stream append md/a x --records 3 --event-time {T0}"));
    assert_eq!(sandbox.one("observe --refresh")["logged"], 1);
    let row = sandbox.one("presence");
    assert_eq!(json!([row["presence"], row["row_count"]]), json!(["stale", 3]));
}

#[test]
fn a_keyed_write_that_means_now_can_be_retried() {
    let sandbox = Sandbox::with_store();
    let mut lines = [
        json!({"op": "declare", "updated_at": "now"}),
        json!({"op": "observe", "row_count": 1}),
        json!({"op": "observe", "row_count": 2, "observed_at": "now", "last_seen_ms": T0}),
        json!({"op": "observe", "row_count": 3, "first_seen_ms": "now", "last_seen_ms": "now"}),
        json!({"op": "observe", "row_count": 4, "first_seen_ms": T0}),
    ];
    for (key, line) in lines.iter_mut().enumerate() {
        line["idempotency_key"] = key.to_string().into();
        for field in ["exchange", "market_type", "symbol", "datatype"] {
            line[field] = "x".into();
        }
    }
    let declare = format!("declare {FEED} --symbol A --updated-at now --idempotency-key k");
    let send = || (sandbox.batch(&lines).exits(0).lines(), sandbox.one(&declare));
    assert_eq!(send(), send());
    assert_eq!(sandbox.head(), 6);

    let row = sandbox.one("presence --symbol x");
    assert_eq!((&row["first_seen_ms"], &row["last_seen_ms"]), (&json!(T0), &row["observed_at"]));
}

#[test]
fn the_check_shows_people_only_what_fails() {
    let sandbox = declaring("A B");
    sandbox.write("t.csv", format!("symbol,ts\nA,{T0}\n"));
    sandbox.ok(&format!("observe t.csv {FEED} --at {T0}"));
    let check = "presence --check --observation-stale-after 100000d";
    let table = sandbox.run(check).exits(1).stdout;
    let starts: Vec<_> = table.lines().filter_map(|it| it.split(' ').next()).collect();
    assert_eq!(starts, ["PRESENCE", "absent", "2"]);
    assert_eq!(
        sandbox.ok(&format!("{check} --symbol A")).stdout,
        "1 feed: 0 absent, 0 stale, 1 present.\n"
    );
    assert_eq!(sandbox.run(&format!("{check} --json")).exits(1).lines().len(), 2);
}

#[test]
fn a_keyed_observe_needs_a_fixed_time_and_can_then_be_retried() {
    let sandbox = declaring("A");
    sandbox.write("t.csv", format!("symbol,ts\nA,{T0}\n"));
    let observe = format!("observe t.csv {FEED} --idempotency-key k");
    for at in ["", " --at now"] {
        assert_has(&sandbox.run(&format!("{observe}{at}")).exits(2).stderr, "a fixed time in --at");
    }
    let send = || (sandbox.one(&format!("{observe} --at {T0}")), sandbox.head());
    assert_eq!(send(), send());
}
