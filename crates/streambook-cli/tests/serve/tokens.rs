//! `token`, beside a running server.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use crate::{
    server_process::{ServerProcess, agent},
    support::{Run, Sandbox, assert_has, column},
};

const PRESENCE: &str = "/v1/tenants/default/presence";

#[test]
fn a_token_works_from_its_creation_until_its_revocation_and_is_stored_nowhere() {
    let sandbox = Sandbox::empty();
    let server = ServerProcess::start(&sandbox, "");
    assert_eq!(server.status(PRESENCE, None), 200);

    let made = sandbox.one("token create ingest --grant write");
    let secret = made["token"].as_str().unwrap();
    assert_eq!([None, Some(secret)].map(|token| server.status(PRESENCE, token)), [401, 200]);
    let file = sandbox.path("store/tokens.json");
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!fs::read_to_string(&file).unwrap().contains(&secret[4..]));

    let mut create = sandbox.command(&format!("--url {} --json stream create a/b", server.url));
    assert!(create.env("STREAMBOOK_TOKEN", secret).output().unwrap().status.success());
    assert_eq!(sandbox.json("watch streams")[0]["actor"], "ingest");

    sandbox.ok("token revoke ingest");
    assert_eq!([None, Some(secret)].map(|token| server.status(PRESENCE, token)), [401, 401]);
    drop(server);
    assert_eq!(ServerProcess::start(&sandbox, "").status(PRESENCE, None), 401);
}

#[test]
fn tokens_are_listed_without_secrets_and_mistakes_are_refused() {
    let sandbox = Sandbox::empty();
    sandbox.fails("token create a", 3, "no_such_store");
    sandbox.ok("init");
    sandbox.ok("token create ops --operator --grant admin");
    sandbox.ok("token create '\u{1b}[2J' --tenant acme");
    let listed = sandbox.json("token list");
    assert_eq!(column(&listed, "/tenant"), json!([null, "acme"]));
    assert_eq!(column(&listed, "/grant"), json!(["admin", "read"]));
    assert_eq!(listed[0].as_object().unwrap().len(), 4);
    assert!(!sandbox.ok("token list").stdout.contains('\u{1b}'));

    assert_has(&sandbox.fails("token create ops", 1, "invalid_argument"), "already named");
    assert_has(&sandbox.fails("token revoke opz", 1, "invalid_argument"), "no token is named");
    sandbox.fails("token create b --operator --tenant acme", 2, "invalid_argument");
    sandbox.fails(&format!("token create {}", "x".repeat(1025)), 2, "limit_exceeded");
    assert_eq!(sandbox.json("token list"), listed);
}

#[test]
fn a_rotation_keeps_the_old_secret_for_its_overlap() {
    let sandbox = Sandbox::empty();
    let server = ServerProcess::start(&sandbox, "");
    let [first, second] =
        ["token create a", "token rotate a --overlap 1h"].map(|it| sandbox.one(it));
    let status = |made: &Value| server.status(PRESENCE, made["token"].as_str());
    assert_eq!([&first, &second].map(status), [200, 200]);
    assert!(second["overlap_ends_at"].is_u64());
    assert_eq!(sandbox.one("token list")["overlap_ends_at"], second["overlap_ends_at"]);

    let third = sandbox.one("token rotate a --overlap 0");
    assert_eq!([&first, &second, &third].map(status), [401, 401, 200]);
    assert!(sandbox.one("token list")["overlap_ends_at"].is_null());
    assert_has(&sandbox.fails("token rotate b --overlap 0", 1, "invalid_argument"), "no token");
    sandbox.fails("token rotate a --overlap 366d", 1, "limit_exceeded");
    assert_eq!(sandbox.head(), 0);
}

#[test]
fn a_named_token_file_can_be_made_before_its_store() {
    let sandbox = Sandbox::empty();
    let secret = sandbox.ok("token create reader --token-file keys.json").stdout;
    let server = ServerProcess::start(&sandbox, "--token-file keys.json");
    assert_eq!([None, Some(secret.trim())].map(|it| server.status(PRESENCE, it)), [401, 200]);
}

#[test]
fn token_commands_use_the_file_of_the_running_server() {
    let sandbox = Sandbox::empty();
    sandbox.ok("token create first --token-file keys.json");
    let server = ServerProcess::start(&sandbox, "--token-file keys.json");

    let mut create = sandbox.command("--dir . token create second");
    let secret = Run::from(create.current_dir(sandbox.path("store")).output().unwrap()).stdout;
    assert_eq!(server.status(PRESENCE, Some(secret.trim())), 200);
    assert_eq!(column(&sandbox.json("token list"), "/name"), json!(["first", "second"]));
    sandbox.ok("token revoke second");
    assert_eq!(server.status(PRESENCE, Some(secret.trim())), 401);
    assert!(!sandbox.path("store/tokens.json").exists());

    fs::rename(sandbox.path("keys.json"), sandbox.path("moved.json")).unwrap();
    assert_has(&sandbox.fails("token create third", 2, "invalid_argument"), "keys.json");

    drop(server);
    assert_has(&sandbox.ok("token create third").stderr, "the last server here used");
    let server = ServerProcess::start(&sandbox, "");
    let secret = sandbox.ok("token create fourth").stdout;
    assert_eq!(server.status(PRESENCE, Some(secret.trim())), 200);
}

#[test]
fn a_read_token_sees_no_secret_in_a_diagnostic_or_a_reason() {
    let sandbox = Sandbox::with_store();
    let text = "postgres://app:hunter2@db is down";
    sandbox.ok("namespace create a");
    sandbox.ok("watch --consumer c");
    sandbox.ok(&format!("stream create a/b --reason '{text}'"));
    let server = ServerProcess::start(&sandbox, "");
    let diagnostic = json!({"severity": "error", "index": sandbox.head(), "message": text});
    let url = format!("{}/v1/tenants/default/consumers/c/diagnostics", server.url);
    let recorded = agent().post(url).content_type("application/json").send(diagnostic.to_string());
    assert_eq!(recorded.unwrap().status(), 200);
    sandbox.ok(&format!("consumer quarantine c 1 --reason '{text}'"));
    let token = sandbox.ok("token create reader").stdout;

    let lines =
        ["diagnostics", "consumer list", "consumer quarantines", "stream history a/b", "log dump"];
    let assert_hidden = |shown: String| {
        assert!(shown.contains("<redacted>@db is down") && !shown.contains("hunter2"), "{shown}");
    };
    for path in ["diagnostics", "quarantines", "consumers", "log", "watch?follow=false"] {
        let answer = server.open(&format!("/v1/tenants/default/{path}"), Some(token.trim()));
        assert_hidden(answer.into_body().read_to_string().unwrap());
    }
    drop(server);
    for line in lines {
        assert_hidden(sandbox.ok(line).stdout);
        assert_has(&sandbox.ok(&format!("{line} --show-secrets")).stdout, text);
    }
}
