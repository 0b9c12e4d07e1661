//! Tokens in the log of a single store, as after the restore of a cluster, and the routes for tokens.

use std::{fs, time::Duration};

use serde_json::{Value, json};
use streambook::{ManualClock, Store, TokenHash, UnixMs, internal::TokenInternals};
use streambook_server::{Grant, Options};

use crate::support::*;

const HOUR: Duration = Duration::from_hours(1);

/// Logs a token whose secret is its name.
fn log_token(store: &Store, name: &str, tenant: Option<&str>, grant: Grant) {
    let tenant = tenant.map(|it| it.parse().unwrap());
    let hash = TokenHash::of(name.as_bytes());
    store.create_token(name.parse().unwrap(), tenant, grant, hash).run().unwrap();
}

fn call(server: &TestServer, line: &str, token: &str, body: &Value) -> (u16, Value) {
    let answer =
        server.ask(line, &[("authorization", &format!("Bearer {token}"))], &body.to_string());
    (answer.status, serde_json::from_str(&answer.text).unwrap())
}

fn rotate(server: &TestServer, name: &str, overlap_ms: u128) -> String {
    let line = format!("POST /v1/tokens/{name}/rotate");
    let (status, issued) = call(server, &line, "root", &json!({"overlap_ms": overlap_ms}));
    assert_eq!(status, 200, "{issued}");
    issued["secret"].as_str().unwrap().to_owned()
}

#[test]
fn a_logged_token_closes_the_server_for_good_and_its_watch_ends_with_it() {
    let server = TestServer::new();
    assert_eq!(server.status(PRESENCE), 200);
    log_token(&server.store, "reader", Some("default"), Grant::Read);
    assert_eq!([server.status(PRESENCE), server.get(PRESENCE, "reader").status], [401, 200]);
    let mut watch = server.send(&head(&format!("GET {WATCH}"), "Authorization: Bearer reader\r\n"));
    read_until(&mut watch, "200 OK");

    server.store.revoke_token("reader".parse().unwrap(), None).run().unwrap();
    server.store.catalog().create_namespace("later").run().unwrap();
    assert!(!rest(watch).contains("later"));
    assert_eq!([server.status(PRESENCE), server.get(PRESENCE, "reader").status], [401, 401]);
}

#[test]
fn a_server_that_requires_a_token_is_closed_before_it_has_one() {
    let server = TestServer::with(Options::default().with_token_required(true));
    assert_eq!([server.status(PRESENCE), server.status("/readyz")], [401, 200]);
    log_token(&server.store, "reader", None, Grant::Read);
    assert_eq!(server.get(PRESENCE, "reader").status, 200);
}

#[test]
fn an_old_secret_works_until_the_overlap_ends() {
    let clock = ManualClock::new(UnixMs::new(1_800_000_000_000));
    let options = streambook::Options::default().with_clock(clock.clone());
    let server = TestServer::of(Store::temporary_with(options).unwrap(), Options::default());
    log_token(&server.store, "root", None, Grant::Admin);
    log_token(&server.store, "app", None, Grant::Read);
    let new = rotate(&server, "app", HOUR.as_millis());
    let statuses = || ["app", &new].map(|it| server.get(PRESENCE, it).status);
    let shows_overlap = || server.get("/v1/tokens", "root").text.contains("overlap_ends_at");

    clock.advance(HOUR - Duration::from_millis(1));
    assert_eq!((statuses(), shows_overlap()), ([200, 200], true));
    clock.advance(Duration::from_millis(1));
    assert_eq!((statuses(), shows_overlap()), ([401, 200], false));
}

#[test]
fn a_single_store_keeps_new_tokens_in_its_file_and_rotates_them_there() {
    let server = TestServer::new();
    log_token(&server.store, "root", None, Grant::Admin);
    let new = json!({"name": "app", "tenant": "default", "grant": "read"});
    let first = call(&server, "POST /v1/tokens", "root", &new).1["secret"].clone();
    let second = rotate(&server, "app", HOUR.as_millis());
    let statuses = || [first.as_str().unwrap(), &second].map(|it| server.get(PRESENCE, it).status);
    assert_eq!((statuses(), server.store.head().unwrap().index.get()), ([200, 200], 1));

    let read = || fs::read_to_string(server.tokens.path()).unwrap();
    let mut file: Value = serde_json::from_str(&read()).unwrap();
    file[0]["old_secrets"][0]["expires_at"] = 1.into();
    fs::write(server.tokens.path(), file.to_string()).unwrap();
    assert_eq!(statuses(), [401, 200]);
    // Without that field, a release that knows no rotation can read the file again.
    rotate(&server, "app", 0);
    assert_eq!((statuses(), read().contains("old_secrets")), ([401, 401], false));
}

#[test]
fn mistakes_are_refused() {
    let server = TestServer::new();
    log_token(&server.store, "root", None, Grant::Admin);
    let check = |line: &str, body: Value, code: &str| {
        assert_eq!(call(&server, line, "root", &body).1["code"], code, "{line} {body}");
    };
    for body in [
        json!({"name": "a", "grant": "read"}),
        json!({"name": "a", "grant": "read", "tenant": "b", "operator": true}),
        json!({"name": "root", "grant": "read", "operator": true}),
    ] {
        check("POST /v1/tokens", body, "invalid_argument");
    }
    let long = json!({"name": "x".repeat(1025), "grant": "read", "operator": true});
    check("POST /v1/tokens", long, "limit_exceeded");
    check("POST /v1/tokens/none/rotate", json!({"overlap_ms": 0}), "invalid_argument");
    check("POST /v1/tokens/root/rotate", json!({"overlap_ms": u64::MAX}), "limit_exceeded");
    assert!(server.tokens.list().unwrap().is_empty());
}

#[test]
fn only_the_operator_sees_tokens_in_the_log() {
    let server = TestServer::new();
    log_token(&server.store, "root", None, Grant::Admin);
    log_token(&server.store, "tenant", Some("default"), Grant::Admin);
    log_token(&server.store, "hidden", Some("acme"), Grant::Read);
    rotate(&server, "hidden", 0);
    for path in ["log", "entries", "watch?follow=false", "diff?from=0"] {
        let [operator, tenant] =
            ["root", "tenant"].map(|it| server.get(&format!("/v1/tenants/default/{path}"), it));
        assert_has(&operator.text, "hidden");
        assert!(tenant.status == 200 && !tenant.text.contains("hidden"), "{path}: {tenant:?}");
    }
}
