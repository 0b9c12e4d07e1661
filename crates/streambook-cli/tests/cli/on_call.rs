//! `calendar`, `silence`, `amend` and `uptime`.

use serde_json::{Value, json};

use crate::support::{Run, Sandbox, assert_has, column};

const IBM: &str = "--exchange nyse --market-type equity --symbol IBM --datatype trades";
const NYSE: &str = "calendar set nyse --zone America/New_York --hours 'Mo-Fr 09:30-16:00'";
/// The observations of these tests are from 2024.
const CHECK: &str = "presence --check --observation-stale-after 36500d";

fn with_ibm() -> Sandbox {
    let sandbox = Sandbox::with_store();
    sandbox.ok(&format!("{NYSE} --closed 2024-03-29"));
    sandbox.ok(&format!("declare {IBM} --calendar nyse --stale-after 5m --binding-id capture"));
    sandbox
}

fn observe(sandbox: &Sandbox, last: &str, at: &str) {
    sandbox.write("ibm.csv", format!("timestamp\n{last}\n"));
    sandbox.ok(&format!("observe ibm.csv {IBM} --at {at} --actor east"));
}

fn fields(row: &Value, names: &[&str]) -> Value {
    names.iter().map(|name| row[name].clone()).collect()
}

#[test]
fn a_calendar_is_set_shown_added_to_and_removed() {
    let sandbox = with_ibm();
    sandbox.ok("calendar close nyse '2024-07-03 13:00' 2024-03-29");
    let expected = json!({
        "name": "nyse", "zone": "America/New_York", "hours": ["Mo-Fr 09:30-16:00"],
        "closed": ["2024-03-29", "2024-07-03 13:00"],
    });
    for line in ["calendar show nyse", "calendar list", "get /calendars/nyse"] {
        assert_eq!(sandbox.one(line), expected, "{line}");
    }
    assert_eq!(sandbox.one("diff 2 3")["after"], expected);
    assert_has(&sandbox.fails("calendar remove nyse", 1, "calendar_in_use"), "IBM");
    sandbox.ok("amend --all --no-calendar");
    assert_eq!(sandbox.one("calendar remove nyse")["result"], true);
    assert_has(&sandbox.fails("calendar show nyse", 1, "no_such_calendar"), "nyse");
}

#[test]
fn the_check_passes_over_a_closed_market_and_a_silence() {
    let sandbox = with_ibm();
    observe(&sandbox, "2024-03-28T19:59:00Z", "2024-03-29T15:00:00Z");
    let names = ["presence", "open", "age_ms", "silenced", "calendar", "observer"];
    assert_eq!(
        fields(&sandbox.one(CHECK), &names),
        json!(["present", false, 60_000, false, "nyse", "east"])
    );
    assert_has(&sandbox.ok("presence").stdout, "present (closed)");
    assert_has(&sandbox.ok("presence --format csv").stdout, ",nyse,false,false,east");

    observe(&sandbox, "2024-03-28T19:59:00Z", "2024-04-01T13:35:00Z");
    sandbox.run(CHECK).exits(1);
    let silence = sandbox.one("silence add --exchange nyse --for 1h --reason 'new host'");
    assert_eq!(sandbox.one("silence list"), silence["result"]);
    assert_eq!(fields(&sandbox.one(CHECK), &["presence", "silenced"]), json!(["stale", true]));
    assert_eq!(sandbox.one("silence end 1")["result"], true);
    sandbox.run(CHECK).exits(1);

    let envelopes = sandbox.json("watch presence");
    let [.., died, ended] = &envelopes[..] else { panic!("{envelopes:?}") };
    assert_eq!(fields(&died["evidence"], &["age_ms", "stale_after_ms"]), json!([360_000, 300_000]));
    assert_eq!(ended["event"]["unhealthy"][0]["symbol"], "IBM");
}

#[test]
fn a_replay_needs_no_time_zones() {
    let sandbox = with_ibm();
    observe(&sandbox, "2024-03-28T19:59:00Z", "2024-03-29T15:00:00Z");
    // This database holds one zone, under a name that the calendar does not use.
    let utc = [&b"TZif"[..], &[0; 32], &[0, 0, 0, 1, 0, 0, 0, 4], &[0; 6], b"UTC\0"].concat();
    sandbox.write("zones/UTC", utc);
    let run = |line: &str| {
        let output = sandbox.command(line).env("TZDIR", sandbox.path("zones")).output().unwrap();
        Run::from(output)
    };
    assert_has(&run(NYSE).exits(1).stderr, "no time zone");
    for line in ["rebuild", "verify", CHECK] {
        run(line).exits(0);
    }
}

#[test]
fn a_mistaken_silence_is_refused_or_warned_of() {
    let sandbox = with_ibm();
    let add = "silence add --reason why";
    let backwards = format!("{add} --from 2099-01-02 --until 2099-01-01");
    assert_has(&sandbox.fails(&backwards, 1, "invalid_argument"), "2099-01-01");
    assert_has(&sandbox.run("silence add --for 1h").exits(2).stderr, "--reason");
    assert_has(&sandbox.ok(&format!("{add} --for 1h --exchange NYSE")).stderr, "no declared feed");
    let past = format!("{add} --from 2024-01-01 --until 2024-01-02");
    assert_has(&sandbox.ok(&past).stderr, "already over");
}

#[test]
fn amend_keeps_the_other_fields_and_needs_to_be_told_which_feeds() {
    let sandbox = with_ibm();
    assert_eq!(sandbox.one("amend --symbol IBM --stale-after 1h")["applied"], 1);
    let names = ["stale_after_ms", "calendar", "binding_id"];
    assert_eq!(fields(&sandbox.one("presence"), &names), json!([3_600_000, "nyse", "capture"]));
    assert_has(&sandbox.run("amend --stale-after 1h").exits(2).stderr, "--all");
    sandbox.run("amend --symbol IBM").exits(2);
    assert_has(&sandbox.fails("amend --all --calendar lse", 1, "no_such_calendar"), "lse");
}

#[test]
fn uptime_lists_feeds_or_outages() {
    let sandbox = with_ibm();
    observe(&sandbox, "2024-03-28T19:30:00Z", "2024-03-28T19:30:00Z");
    observe(&sandbox, "2024-03-28T19:30:00Z", "2024-03-28T19:50:00Z");
    let uptime = "uptime --symbol IBM --since 2024-03-28T19:00:00Z --until 2024-03-28T21:00:00Z";
    let names = ["up_ms", "down_ms", "unobserved_ms", "closed_ms", "uptime", "outages"];
    let outage = json!({"from": 1_711_655_400_000_u64, "to": 1_711_656_000_000_u64});
    assert_eq!(
        fields(&sandbox.one(uptime), &names),
        json!([900_000, 600_000, 2_100_000, 3_600_000, 0.6, [outage]])
    );
    assert_eq!(sandbox.one(&format!("{uptime} --observation-stale-after 1h"))["up_ms"], 1_200_000);
    let too_early = sandbox.ok(&format!("observe ibm.csv {IBM} --at 2024-03-28 --dry-run"));
    assert_has(&too_early.stderr, "events after --at");
    assert_has(&sandbox.ok(uptime).stdout, "60.000%");
    assert_has(&sandbox.ok(&format!("{uptime} --outages")).stdout, "2024-03-28T19:50:00.000Z");
}

#[test]
fn a_dry_run_shows_the_rows_as_they_were_read() {
    let sandbox = Sandbox::empty();
    sandbox.write("feeds.csv", "symbol,calendar\n00700,hkex\nIBM,\n");
    let declare =
        "declare feeds.csv --exchange x --market-type m --datatype d --calendar nyse --dry-run";
    let without_store = |line: &str| {
        Run::from(sandbox.command(line).env_remove("STREAMBOOK_DIR").output().unwrap()).exits(0)
    };
    let report = without_store(&format!("--json {declare}")).lines().remove(0);
    let rows = report["declarations"].as_array().unwrap();
    assert_eq!(column(rows, "/calendar"), json!(["hkex", "nyse"]));
    let run = without_store(declare);
    assert_has(&run.stdout, "x/m/00700/d");
    assert_has(&run.stderr, "no calendar is checked: hkex, nyse");
}

#[test]
fn a_release_names_what_it_misses_and_a_sync_what_it_releases() {
    let sandbox = with_ibm();
    let mistyped = sandbox.ok(&format!("release {}", IBM.replace("IBM", "ibm")));
    assert_has(&mistyped.stderr, "not declared, or released before: nyse/equity/ibm/trades");

    let sync = format!("declare {} --binding-id capture --sync", IBM.replace("IBM", "GE"));
    let dry_run = sandbox.ok(&format!("{sync} --dry-run"));
    assert_has(&dry_run.stderr, "so would be released: nyse/equity/IBM/trades\n");
    let refused = sandbox.run(&format!("{sync} --calendar lse")).exits(1).stderr;
    assert!(refused.contains("lse") && !refused.contains("released"), "{refused}");
    assert_has(&sandbox.ok(&sync).stderr, "so released: nyse/equity/IBM/trades\n");
    assert_eq!(sandbox.ok(&sync).stderr, "");
    assert_has(&sandbox.ok("log dump").stdout, "/nyse/equity/IBM/trades (released)");
    assert_eq!(sandbox.ok(&format!("release {}", IBM.replace("IBM", "GE"))).stderr, "");
}

#[test]
fn uptime_prints_csv() {
    let sandbox = with_ibm();
    observe(&sandbox, "2024-03-28T14:00:00Z", "2024-03-28T14:00:00Z");
    let line = "uptime --since 2024-03-28T14:00:00Z --until 2024-03-28T15:00:00Z --format csv";
    let expected = "exchange,market_type,symbol,datatype,uptime,up_ms,down_ms,unobserved_ms,closed_ms\n\
                    nyse,equity,IBM,trades,1.0,900000,0,2700000,0\n";
    assert_eq!(sandbox.ok(line).stdout, expected);
    assert_has(&sandbox.fails(line, 2, "invalid_argument"), "not both");
}
