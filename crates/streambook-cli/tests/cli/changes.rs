//! Effects, tables, protection, inherited history, and the questions on a terminal.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::{
    support::{Sandbox, assert_has, column},
    terminal::Terminal,
};

const MISSPELT: &str = "policy set --namespace md --catalog lkae";
const NO_DOLLAR: &str =
    "policy set --namespace md --catalog lake --table-name-template '{stream.name}'";

/// The streams `md/t.0` to `md/t.49`, each with its own table in `lake`.
fn fifty_streams() -> Sandbox {
    let sandbox = Sandbox::with_store();
    sandbox.ok("table-catalog register lake --type iceberg --connection uri=old --property p=1");
    sandbox.ok(r#"namespace create md --policy '{"catalog_ref":"lake"}'"#);
    let create =
        |it| json!({"op": "create_stream", "id": {"namespace": "md", "name": format!("t.{it}")}});
    sandbox.batch(&Vec::from_iter((0..50).map(create))).exits(0);
    sandbox
}

fn counts(report: &Value) -> Value {
    json!(["moved", "gained", "lost", "failing", "shared"].map(|name| &report["effects"][name]))
}

#[test]
fn a_dry_run_and_the_write_report_the_same_effects() {
    let sandbox = fifty_streams();
    for (line, expected) in [
        (MISSPELT, [0, 0, 50, 0, 0]),
        ("table-catalog register lkae --type delta", [0, 50, 0, 0, 0]),
        (NO_DOLLAR, [50, 0, 0, 0, 50]),
        ("policy clear --namespace md", [0, 0, 50, 0, 0]),
        ("policy set --default --catalog lake", [0, 50, 0, 0, 0]),
        ("stream create md/T.1", [0, 1, 0, 0, 2]),
        ("stream properties md/T.1 lakestream.kafka.topic.name=u", [1, 0, 0, 0, 0]),
        ("stream drop md/T.1", [0, 0, 1, 0, 0]),
        ("policy set --stream md/t.1 --table md.t", [1, 0, 0, 0, 0]),
        ("policy set --default --catalog lake --table-name-template '${name}'", [0, 0, 0, 49, 0]),
        ("table-catalog unregister lake", [0, 0, 1, 0, 0]),
    ] {
        let head = sandbox.head();
        let predicted = sandbox.one(&format!("{line} --dry-run"));
        assert_eq!((counts(&predicted), sandbox.head()), (json!(expected), head), "{line}");
        assert_eq!(sandbox.one(line)["effects"], predicted["effects"], "{line}");
    }
}

#[test]
fn people_are_told_the_effects_with_examples() {
    let sandbox = fifty_streams();
    let run = sandbox.ok(&format!("{MISSPELT} --dry-run"));
    assert_has(&run.stderr, r#"the table catalog "lkae" is not registered"#);
    assert_has(
        &run.stdout,
        "50 streams would lose a table, such as:\n  md/t.0: md.t.0 in lake -> none",
    );
    let unchanged = sandbox.ok("policy set --default --catalog lake --dry-run");
    assert_has(&unchanged.stdout, "No stream's table would change");
    assert_has(&sandbox.ok(NO_DOLLAR).stdout, "50 streams came to share a table");
    assert_eq!(sandbox.one(&format!("{MISSPELT} --no-effects")).get("effects"), None);
}

#[test]
fn a_terminal_asks_before_harm_and_only_then() {
    let sandbox = fifty_streams();
    let head = sandbox.head();
    for answer in ["", "n", "yep", "\x04"] {
        let refused = Terminal::run(&sandbox, MISSPELT, &[answer]).exits(1);
        assert_has(&refused.stderr, "50 streams would lose a table");
        assert_has(&refused.stderr, "nothing was written");
    }
    Terminal::run(&sandbox, &format!("{MISSPELT} --dry-run"), &[]).exits(0);
    assert_eq!(sandbox.head(), head);

    Terminal::run(&sandbox, "stream create md/harmless", &[]).exits(0);
    Terminal::run(&sandbox, &format!("{NO_DOLLAR} --yes"), &[]).exits(0);
    let confirmed = Terminal::run(&sandbox, &format!("--json {MISSPELT}"), &[" Yes"]).exits(0);
    assert_eq!(confirmed.lines()[0]["effects"]["lost"], 51);
    assert_eq!(confirmed.stderr.matches("warning: ").count(), 1);
    assert_eq!(sandbox.head(), head + 3);
}

#[test]
fn a_terminal_asks_again_if_the_effects_change_while_it_waits() {
    let sandbox = fifty_streams();
    let mut terminal = Terminal::start(&sandbox, MISSPELT);
    terminal.expect_question();
    sandbox.ok("stream create md/late");
    terminal.answer("y");
    terminal.expect_question();
    terminal.answer("n");
    assert_has(&terminal.finish().exits(1).stderr, "51 streams would lose a table");
    assert_eq!(sandbox.one("policy show --namespace md")["catalog_ref"], "lake");
}

#[test]
fn confirmed_properties_are_written_even_if_others_were_meanwhile() {
    let sandbox = fifty_streams();
    let mut terminal =
        Terminal::start(&sandbox, "stream properties md/t.0 lakestream.kafka.topic.name=u");
    terminal.expect_question();
    sandbox.ok("stream properties md/t.0 other=1");
    terminal.answer("y");
    terminal.finish().exits(0);
    assert_eq!(sandbox.one("policy resolve md/t.0")["table_identifier"]["name"], "u");
}

#[test]
fn a_flag_is_never_taken_for_characters_to_replace() {
    let sandbox = fifty_streams();
    let head = sandbox.head();
    for flags in ["--replace --dry-run", "--replace . --replace-with --dry-run"] {
        sandbox.run(&format!("{NO_DOLLAR} {flags}")).exits(2);
    }
    assert_eq!(sandbox.head(), head);
}

#[test]
fn a_drop_is_guarded_by_protection_and_by_a_question() {
    let sandbox = Sandbox::with_store();
    sandbox.ok("stream create md/a --protected");
    sandbox.ok("stream create md/b");
    assert_eq!(sandbox.one("stream protect md/b")["protected"], true);
    for name in ["md/a", "md/b"] {
        sandbox.fails(&format!("stream drop {name} --yes"), 1, "stream_protected");
    }
    assert_has(&Terminal::run(&sandbox, "stream drop md/a", &[]).exits(1).stderr, "is protected");
    sandbox.ok("stream unprotect md/a");
    let id = json!({"namespace": "md", "name": "b"});
    sandbox.batch(&[json!({"op": "unprotect_stream", "id": id})]).exits(0);

    let asked = Terminal::run(&sandbox, "stream drop md/a --purge", &["no"]).exits(1);
    assert_has(&asked.stderr, "Drop md/a for ever and delete its data?");
    // A mistyped name would be lost for ever too.
    let typo = Terminal::run(&sandbox, "stream drop md/typo", &["no"]).exits(1);
    assert_has(&typo.stderr, "There is no stream md/typo. Make the name unusable for ever?");
    Terminal::run(&sandbox, "stream drop md/a --no-effects", &["no"]).exits(1);
    let mut logged = Terminal::start_with(&sandbox, "stream drop md/a", |_| Stdio::null());
    logged.expect_question();
    logged.answer("no");
    logged.finish().exits(1);
    assert_eq!(sandbox.json("tombstone list"), [Value::Null; 0]);
    Terminal::run(&sandbox, "stream drop md/a", &["y"]).exits(0);
    Terminal::run(&sandbox, "stream drop md/b --yes", &[]).exits(0);
    sandbox.ok("stream drop md/scripted");
    assert_eq!(
        column(&sandbox.json("tombstone list"), "/identifier/name"),
        json!(["a", "b", "scripted"])
    );
}

#[test]
fn tables_list_their_streams_and_say_which_are_shared() {
    let sandbox = fifty_streams();
    assert_eq!(sandbox.json("table list --catalog lake").len(), 50);
    assert_has(&sandbox.ok("table list --shared").stdout, "No table is shared");
    assert_has(&sandbox.ok("table list --catalog lkae").stderr, r#""lkae" is not registered"#);
    sandbox.ok("stream create md/t_1");
    sandbox.ok("stream create md/T-2");
    sandbox.ok("policy set --namespace md --catalog lake --table-name-template '${stream.name}' --replace=-.");
    let shared = sandbox.json("table list --shared");
    assert_eq!(column(&shared, "/table_identifier/name"), json!(["t_1", "T_2", "t_2"]));
    assert_eq!(shared[0]["catalog"], "lake");
    assert_eq!(column(shared[0]["streams"].as_array().unwrap(), "/name"), json!(["t.1", "t_1"]));

    sandbox.ok(NO_DOLLAR);
    assert_has(&sandbox.ok("table list").stdout, "and 47 more");
    assert_has(&sandbox.ok("table list --table-name '{STREAM.name}'").stdout, "md/t_1");
}

#[test]
fn an_update_of_a_table_catalog_is_one_entry_and_keeps_the_rest() {
    let sandbox = fifty_streams();
    let head = sandbox.head();
    for _ in 0..2 {
        sandbox.ok("table-catalog update lake --connection token=env:T --remove-property p");
        assert_eq!(sandbox.head(), head + 1);
    }
    let lake = &sandbox.one("policy resolve md/t.0")["catalog"];
    let settings = json!([lake["connection"], lake["properties"]]);
    assert_eq!(settings, json!([{"token": "env:T", "uri": "old"}, {}]));
    sandbox.fails("table-catalog update lkae --property p=2", 1, "no_such_table_catalog");
    sandbox.fails("table-catalog update lake --connection 'pwd=<redacted>'", 1, "invalid_argument");
    sandbox.run("table-catalog update lake").exits(2);
}

#[test]
fn an_inherited_history_names_who_moved_the_table() {
    let sandbox = fifty_streams();
    sandbox.ok(&format!("{NO_DOLLAR} --actor mover"));
    sandbox.ok("stream grow md/t.0 --to 2 --actor grower");
    assert_eq!(sandbox.json("stream history md/t.0").len(), 2);
    let moved = &sandbox.json("stream history md/t.0 --inherited")[1];
    let [from, to] = ["from", "to"].map(|it| &moved["table"][it]["table_identifier"]["name"]);
    assert_eq!(json!([moved["actor"], from, to]), json!(["mover", "t.0", "{stream.name}"]));
    let shown = sandbox.ok("stream history md/t.0 --inherited").stdout;
    assert_has(&shown, "table: md.t.0 in lake -> md.{stream.name} in lake");
    assert_has(&shown, r#"table_name_template: null -> "{stream.name}""#);
}
