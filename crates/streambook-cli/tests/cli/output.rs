//! Secrets, terminals, spreadsheets and pipes.

use std::io;

use serde_json::json;

use crate::support::{Run, Sandbox, assert_has};

#[test]
fn a_password_never_comes_back_unless_it_is_asked_for() {
    let sandbox = Sandbox::with_store();
    let id = json!({"namespace": "a", "name": "c"});
    let register = |connection| {
        let catalog = json!({"name": "x", "type": "none", "connection": connection});
        json!({"op": "register_table_catalog", "catalog": catalog})
    };
    let commands = [
        "table-catalog register lake --type iceberg --connection password=7654321",
        "stream create a/b --property url=pg://me:7654321@db",
        "policy set --stream a/b --catalog lake --connection-override token=7654321",
        "table-catalog show lake",
        "table-catalog list",
        "stream list",
        "policy resolve a/b --explain",
        "get /streams/a/b",
        "watch",
        "table-catalog register b --type none --connection password 7654321",
        "table-catalog register b --type none --connection password:7654321",
        "table-catalog register b --type none password=7654321",
        r#"policy set --default --policy '{"connection_overrides":{"password":7654321}}'"#,
    ];
    let lines = commands.iter().flat_map(|line| [format!("{line} --json"), (*line).to_owned()]);
    let mut runs: Vec<_> = lines.map(|line| sandbox.run(&line)).collect();
    runs.push(sandbox.batch(&[
        json!({"op": "create_stream", "id": id, "properties": {"password": "7654321"}}),
        json!({"op": "list_table_catalogs"}),
        register(json!({"password": 7_654_321})),
        register(json!("password 7654321")),
        register(json!({"pg://me:7654321@db": 1})),
    ]));
    assert_has(&runs[0].stderr, "never erased");
    for run in &runs {
        assert!(!format!("{run:?}").contains("7654321"), "{run:#?}");
    }
    assert_eq!(sandbox.one("table-catalog show lake")["connection"]["password"], "<redacted>");
    assert_has(&sandbox.ok("table-catalog show lake --show-secrets").stdout, "7654321");
}

#[test]
fn a_users_text_stays_text() {
    let sandbox = Sandbox::with_store();
    let symbol = "=1+1\u{1b}[2J\u{9b}\u{202e}";
    sandbox.ok(&format!(
        "declare --exchange @x --market-type 'm;=2' --datatype d --symbol '{symbol}'"
    ));
    for line in ["presence", "presence --json", "presence --format csv", "watch", "ls -R"] {
        let shown = sandbox.ok(line).stdout;
        assert!(
            shown.contains("1+1") && !shown.contains(['\u{1b}', '\u{9b}', '\u{202e}']),
            "{shown:?}"
        );
    }
    assert_eq!(sandbox.one("presence")["symbol"], symbol);
    assert_has(&sandbox.ok("presence --format csv").stdout, "\n'@x,m;'=2,'=1+1");
}

#[test]
fn a_usage_error_quotes_a_word_on_one_line() {
    let sandbox = Sandbox::empty();
    let word = "a\n\nforged\r\u{1b}[2J\u{202e}z";
    for line in [
        "'WORD'",
        "status 'WORD'",
        "namespace create '--WORD'",
        "presence --presence 'WORD'",
        "presence --format 'WORD'",
        "stream create a/b --partitions 'WORD'",
        "status --lock-wait 'WORD'",
        "status '--digests=WORD'",
    ] {
        let line = line.replace("WORD", word);
        for text in
            [sandbox.run(&line).exits(2).stderr, sandbox.fails(&line, 2, "invalid_argument")]
        {
            assert_has(&text, r"a\n\nforged\r\u{1b}[2J\u{202e}z'");
            assert!(!text.contains("\nforged") && !text.contains(['\r', '\u{1b}']), "{text}");
        }
    }
    let secret = sandbox.run("status 'password=76543\n21'").exits(2).stderr;
    assert!(!secret.contains("76543"), "{secret}");
}

#[test]
fn a_closed_pipe_is_quiet_and_hides_no_verdict_and_no_event() {
    let sandbox = Sandbox::with_store();
    sandbox.ok("declare --exchange x --market-type m --symbol s --datatype d");
    for (line, status) in [("watch", 0), ("presence --check", 1), ("watch --consumer c", 0)] {
        let (_, writer) = io::pipe().unwrap();
        let run = Run::from(sandbox.command(line).stdout(writer).output().unwrap());
        assert_eq!(run.exits(status).stderr, "");
    }
    assert_eq!(sandbox.json("watch --consumer c")[0]["kind"], "declared");
}
