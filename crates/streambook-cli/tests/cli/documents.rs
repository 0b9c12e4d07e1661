//! `export`, `plan` and `apply`.

use std::fs::File;

use serde_json::json;

use crate::{
    support::{Run, Sandbox, assert_has},
    terminal::Terminal,
};

const CATALOG: &str = r#"[[table_catalogs]]
name = "lake"
type = "iceberg"

[table_catalogs.connection]
password = "hunter2"

[default_policy]
catalog_ref = "lake"

[[streams]]
namespace = "web"
name = "clicks"
partitions = 2

[streams.properties]
"retention.ms" = "1000"

[[streams]]
namespace = "web"
name = "views"
partitions = 1
"#;

fn with_catalog() -> Sandbox {
    let sandbox = Sandbox::with_store();
    sandbox.write("catalog.toml", CATALOG);
    sandbox.ok("apply catalog.toml --reason launch");
    sandbox
}

fn without_views() -> &'static str {
    CATALOG.rsplit_once("[[streams]]").unwrap().0
}

#[test]
fn an_export_is_the_file_that_was_applied_without_its_secrets() {
    let sandbox = with_catalog();
    assert_eq!(sandbox.one("log dump")["reason"], "launch");
    assert_eq!(
        sandbox.ok("export --show-secrets").stdout,
        CATALOG.replace("hunter2", "<redacted>")
    );
    assert_eq!(sandbox.ok("export --at-index 0").stdout, "");

    for export in ["export", "export --json --show-secrets"] {
        sandbox.write("exported", sandbox.ok(export).stdout);
        assert!(!sandbox.read("exported").contains("hunter2"));
        assert_eq!(
            sandbox.ok("plan exported --check --prune").stdout,
            "No changes at revision 1.\n"
        );
        assert_eq!(sandbox.one("apply exported")["result"]["changes"], json!([]));
    }
    assert_eq!(sandbox.head(), 1);
    assert_has(&sandbox.fails("plan exported --at-index 0", 1, "invalid_argument"), "env:NAME");
}

#[test]
fn a_plan_shows_each_difference_and_writes_nothing() {
    let sandbox = with_catalog();
    let edited = without_views()
        .replace("partitions = 2", "partitions = 4")
        .replace(r#""retention.ms" = "1000""#, "tier = 'gold'")
        .replace("hunter2", "hunter3")
        .replace(r#"catalog_ref = "lake""#, r#"catalog_ref = "lkae""#);
    sandbox.write("edited.toml", edited);

    let run = sandbox.run("plan edited.toml --check --show-secrets").exits(1);
    let expected = r#"~ table catalog lake
    ~ connection.password = "<redacted>" -> "<redacted>"
~ default policy
    ~ catalog_ref = "lake" -> "lkae"
~ stream web/clicks
    ~ partitions = 2 -> 4
    - properties.retention.ms = "1000"
    + properties.tier = "gold"

Plan for revision 1: 0 to create, 3 to update, 0 to remove.
"#;
    assert!(run.stdout.starts_with(expected), "{}", run.stdout);
    assert_has(&run.stdout, "The file lacks 1 object, which --prune would remove.");
    assert_has(&run.stderr, "\"lkae\" is not registered");

    let plan = sandbox.one("plan edited.toml");
    assert_eq!((&plan["effects"]["lost"], &plan["unlisted"]), (&json!(2), &json!(1)));
    let dry_run = sandbox.one("apply edited.toml --dry-run");
    assert_eq!((&dry_run["result"], &dry_run["effects"]), (&plan, &plan["effects"]));
    assert_eq!(sandbox.head(), 1);
}

#[test]
fn nothing_is_dropped_without_prune_and_a_confirmation() {
    let sandbox = with_catalog();
    sandbox.write("fewer.toml", without_views());
    sandbox.write("empty.toml", "");
    sandbox.ok("apply fewer.toml --yes");
    assert_has(&sandbox.ok("apply empty.toml").stderr, "warning: the document lists nothing");
    sandbox.ok("apply fewer.toml --prune --yes --dry-run");
    assert_has(&sandbox.fails("apply fewer.toml --prune", 1, "invalid_argument"), "--yes");
    assert_has(&sandbox.fails("apply empty.toml --prune --yes", 1, "invalid_argument"), "nothing");
    assert_eq!(sandbox.head(), 1);

    assert_has(&sandbox.ok("apply fewer.toml --prune --yes").stdout, "- stream web/views\n");
    sandbox.fails("apply catalog.toml", 1, "stream_permanently_deleted");
}

#[test]
fn a_terminal_shows_the_plan_and_the_answer_holds_only_for_that_plan() {
    let sandbox = with_catalog();
    sandbox.write("fewer.toml", without_views());
    let prune = "apply fewer.toml --prune";
    Terminal::run(&sandbox, "apply fewer.toml", &[]).exits(0);
    let shown = Terminal::run(&sandbox, prune, &["n"]).exits(1).stderr;
    assert_has(&shown, "- stream web/views");
    assert_has(&shown, "--prune would remove 1 object. Apply this plan?");

    let mut terminal = Terminal::start(&sandbox, prune);
    terminal.expect_question();
    sandbox.ok("stream create web/late");
    terminal.answer("y");
    assert_has(&terminal.finish().exits(1).stderr, "plan again");
    assert_eq!(sandbox.json("stream list").len(), 3);

    Terminal::run(&sandbox, prune, &["y"]).exits(0);
    assert_eq!(sandbox.json("stream list").len(), 1);
}

#[test]
fn a_script_applies_only_the_revision_that_it_planned() {
    let sandbox = with_catalog();
    sandbox.write("more.toml", CATALOG.replace("views", "carts"));
    let revision = || sandbox.one("plan more.toml")["revision"].clone();
    let stale = revision();
    sandbox.ok("namespace create theirs");
    sandbox.fails(&format!("apply more.toml --revision {stale}"), 1, "version_conflict");

    let fresh = revision();
    sandbox.ok("kv put unrelated write");
    assert_eq!(sandbox.one(&format!("apply more.toml --revision {fresh}"))["index"], 4);
}

#[test]
fn a_mistake_exits_with_2_and_an_obstacle_with_1() {
    let sandbox = with_catalog();
    sandbox.write("bad.toml", CATALOG.replace("partitions", "partitions = 0 #"));
    let errors = sandbox.run("apply bad.toml").exits(2).stderr;
    let lines: Vec<_> = errors.lines().map(|it| it.split(": a stream").next().unwrap()).collect();
    let expected = [(14, 0), (22, 1)]
        .map(|(line, at)| format!("error: bad.toml: line {line}: streams[{at}].partitions"));
    assert_eq!(lines, expected);

    sandbox.write("bad.toml", b"[[streams]]\nname = 'caf\xe9'");
    assert_has(&sandbox.fails("plan bad.toml", 2, "invalid_argument"), "line 2: this is not UTF-8");
    File::create(sandbox.path("bad.toml")).unwrap().set_len(1 << 32).unwrap();
    sandbox.fails("plan bad.toml", 2, "limit_exceeded");
    sandbox.fails("plan missing.toml", 2, "invalid_argument");

    sandbox.write("fewer.toml", CATALOG.replace("partitions = 2", "partitions = 1"));
    assert_has(&sandbox.fails("plan fewer.toml", 1, "invalid_argument"), "fewer.toml: line 14: ");
    assert_eq!(sandbox.head(), 1);
}

#[test]
fn standard_input_may_be_as_windows_saves_it() {
    let sandbox = with_catalog();
    let text = format!("\u{feff}{}", CATALOG.replace('\n', "\r\n"));
    sandbox.write("utf16", Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)));
    let mut plan = sandbox.command("plan - --check --prune");
    plan.stdin(File::open(sandbox.path("utf16")).unwrap());
    assert_has(&Run::from(plan.output().unwrap()).exits(0).stdout, "No changes");
}

#[test]
fn odd_text_survives_an_export_and_cannot_control_a_terminal() {
    let sandbox = Sandbox::with_store();
    let texts = ["\u{1b}[2J", "\u{9b}\\", "\"\u{202e}", "a\r\nb\n", "'''\t\u{7f}", "日本 😀"];
    let streams = texts.map(|it| json!({"namespace": it, "name": it, "properties": {it: it}}));
    sandbox.write("odd.json", json!({"streams": streams}).to_string());
    let plan = sandbox.ok("apply odd.json").stdout;

    for export in ["export", "export --json"] {
        let exported = sandbox.ok(export).stdout;
        let is_unsafe = |it: char| it.is_control() && it != '\n' || it == '\u{202e}';
        assert!(
            !exported.contains(is_unsafe) && !plan.contains(is_unsafe),
            "{exported:?} {plan:?}"
        );
        sandbox.write("exported", exported);
        sandbox.ok("plan exported --check --prune");
    }
}
