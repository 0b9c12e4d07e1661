//! Refusing inline secrets, rotating references, and never following one.

use serde_json::json;

use crate::support::{Run, Running, Sandbox, assert_has};

/// Returns a store in which every stream goes to the table catalog `lake`.
fn with_lake(connection: &str) -> Sandbox {
    let sandbox = Sandbox::with_store();
    sandbox.ok(&format!("table-catalog register lake --type iceberg {connection}"));
    sandbox.ok("policy set --default --catalog lake");
    sandbox
}

#[test]
fn a_connection_is_rotated_to_references_while_inline_secrets_are_refused() {
    let sandbox = with_lake("--connection password=hunter2 --connection token=hunter2");
    sandbox.ok("stream create web/clicks");
    assert_has(&sandbox.ok("secrets refuse-inline").stdout, "now refuses inline secrets");
    assert_has(&sandbox.ok("secrets refuse-inline").stdout, "already refuses");
    assert_has(&sandbox.ok("status").stdout, "Inline secrets are refused");

    let head = sandbox.head();
    let inline = "table-catalog update lake --connection password=hunter3";
    let refusal = sandbox.fails(inline, 1, "invalid_argument");
    assert!(refusal.contains("connection.password") && !refusal.contains("hunter"), "{refusal}");
    sandbox.write("plan.toml", "[[namespaces]]\nname = 'web'\nproperties.token = 'hunter3'");
    assert_has(&sandbox.fails("apply plan.toml", 1, "invalid_argument"), "properties.token");

    for (entries, change, connection) in [
        (1, "--connection password=env:A", json!({"password": "env:A", "token": "<redacted>"})),
        (2, "--remove-connection token", json!({"password": "env:A"})),
        (3, "--connection password=vault:kv/lake#b", json!({"password": "vault:kv/lake#b"})),
    ] {
        assert_eq!(sandbox.ok(&format!("table-catalog update lake {change}")).stderr, "");
        assert_eq!(sandbox.head(), head + entries);
        assert_eq!(sandbox.one("policy resolve web/clicks")["catalog"]["connection"], connection);
    }

    sandbox.ok("secrets allow-inline");
    assert_has(&sandbox.ok(inline).stderr, "looks like a secret");
}

#[test]
fn neither_a_command_nor_the_server_resolves_a_reference() {
    let sandbox = with_lake("--connection password=env:LAKE_PASSWORD");
    sandbox.write("token", "hunter2");
    let file = format!("file:{}", sandbox.path("token").display());
    let command = |line: &str| {
        let mut command = sandbox.command(line);
        command.env("LAKE_PASSWORD", "hunter2");
        command
    };
    let output = |line: &str| {
        let run = Run::from(command(line).output().unwrap()).exits(0);
        run.stdout + &run.stderr
    };
    let check = |flag: &str, stream: &str| {
        output(&format!("{flag} stream create {stream}"));
        output(&format!("{flag} table-catalog update lake --connection 'token={file}'"));
        let resolve = format!("policy resolve {stream}");
        for read in ["table-catalog show lake", &resolve, "export", "watch", "log dump"] {
            let shown = output(&format!("{flag} --json --show-secrets {read}"));
            assert!(shown.contains("env:LAKE_PASSWORD") && shown.contains(&file), "{shown}");
            assert!(!shown.contains("hunter2"), "{shown}");
        }
    };
    check("", "web/direct");
    let server = Running::start(command("serve --json --listen 127.0.0.1:0"));
    check(&format!("--url {}", server.next_line()["url"]), "web/served");
}

#[test]
fn a_secret_in_a_logical_name_is_printed_only_on_request() {
    let sandbox = with_lake("");
    let url = "postgres://app:hunter2@db";
    sandbox.ok(&format!("stream create web/clicks --logical-name {url}"));
    for read in ["policy resolve web/clicks", "policy resolve web/clicks --explain"] {
        for format in ["", "--json"] {
            let shown = sandbox.ok(&format!("{format} {read}")).stdout;
            assert!(shown.contains("<redacted>") && !shown.contains("hunter2"), "{shown}");
        }
        assert_has(&sandbox.ok(&format!("--show-secrets {read}")).stdout, url);
    }

    sandbox.write("plan.toml", "[[streams]]\nnamespace = 'web'\nname = 'clicks'");
    let Run { stdout, stderr, .. } = sandbox.ok("apply plan.toml --yes");
    let shown = stdout + &stderr + &sandbox.ok("--json watch").stdout;
    assert_has(&shown, r#"the logical name changed from "<redacted>" to "clicks""#);
    assert!(!shown.contains("hunter2"), "{shown}");
}
