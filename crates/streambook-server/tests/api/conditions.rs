//! `If-Match`, `If-None-Match` and `Idempotency-Key`.

use serde_json::json;

use crate::support::{Answer, Server};

const STREAM: &str = "namespaces/a/streams/x";

/// A server whose stream is at version 2.
fn server() -> Server {
    let server = Server::new();
    server.call("POST namespaces/a/streams", json!({"name": "x"}));
    server.call(&format!("PUT {STREAM}/partitions"), json!({"target": 2}));
    server
}

fn grow(server: &Server, query: &str, headers: &[(&str, &str)]) -> Answer {
    server.send(&format!("PUT {STREAM}/partitions{query}"), headers, r#"{"target":3}"#)
}

#[test]
fn a_write_to_a_stream_keeps_its_conditions() {
    let server = server();
    let cases: &[(&[(&str, &str)], u16)] = &[
        (&[("if-match", "*")], 200),
        (&[("if-match", r#""2""#)], 200),
        (&[("if-match", "2")], 200),
        (&[("if-match", r#""7", "2" ,"x,y""#)], 200),
        (&[("if-match", r#""1""#), ("if-match", r#""2""#)], 200),
        (&[("if-match", r#""1", "3""#)], 412),
        (&[("if-match", r#"W/"2""#)], 412),
        (&[("if-match", r#"W/"1", "2""#)], 200),
        (&[("if-match", r#""other""#)], 412),
        (&[("if-match", r#""1" "2""#)], 422),
        (&[("if-match", "two")], 422),
        (&[("if-none-match", "*")], 412),
        (&[("if-none-match", r#""1", W/"2""#)], 412),
        (&[("if-none-match", r#""1""#)], 200),
        (&[("if-match", r#""2""#), ("if-none-match", r#""2""#)], 412),
        (&[("if-match", "*"), ("if-none-match", r#""1""#)], 200),
    ];
    for (headers, status) in cases {
        assert_eq!(grow(&server, "?dry_run=true", headers).status, *status, "{headers:?}");
        let drop = server.send(&format!("DELETE {STREAM}?dry_run=true"), headers, "");
        assert_eq!(drop.status, *status, "{headers:?}");
    }
    grow(&server, "", &[("if-none-match", "*")]).fails(412, "version_conflict");
    assert_eq!(server.get(STREAM)["metadata_version"], 2);
    assert_eq!(grow(&server, "", &[("if-match", r#""1", "2""#)]).headers["etag"], r#""3""#);
}

#[test]
fn a_missing_stream_meets_no_if_match() {
    let server = Server::new();
    let any = [("if-match", "*")];
    grow(&server, "", &any).fails(404, "no_such_stream");
    // Without the condition, this would bar the name for ever.
    server.send(&format!("DELETE {STREAM}"), &any, "").fails(412, "version_conflict");
    server.call("POST namespaces/a/streams", json!({"name": "x"}));
}

#[test]
fn a_read_of_a_stream_keeps_its_conditions() {
    let server = server();
    let get = |name, value| server.send(&format!("GET {STREAM}"), &[(name, value)], "");
    let unchanged = get("if-none-match", r#"W/"2""#);
    assert_eq!((unchanged.status, unchanged.text.as_str()), (304, ""));
    assert_eq!(unchanged.headers["etag"], r#""2""#);
    get("if-none-match", r#""1""#).ok();
    get("if-none-match", "abc").ok();
    get("if-match", "abc").ok();
    get("if-match", r#""2""#).ok();
    get("if-match", r#""1""#).fails(412, "version_conflict");
}

#[test]
fn if_none_match_any_overwrites_nothing() {
    let server = Server::new();
    let absent = [("if-none-match", "*")];
    let create = || server.send("POST namespaces", &absent, r#"{"name":"a"}"#);
    create().ok();
    create().fails(412, "already_exists");
    for path in ["default-policy", "namespaces/a/policy"] {
        let set = || server.send(&format!("PUT {path}"), &absent, r#"{"policy":{}}"#);
        set().fails(422, "invalid_argument");
        server.call(&format!("PUT {path}"), json!({"policy": {}}));
        set().fails(412, "version_conflict");
    }
    let head = server.store.head().unwrap();
    let properties = r#"{"properties":{"k":"v"}}"#;
    server
        .send("PATCH namespaces/a/properties", &absent, properties)
        .fails(422, "invalid_argument");
    assert_eq!(server.store.head().unwrap(), head);
}

#[test]
fn a_retry_under_a_list_of_tags_gets_the_first_answer() {
    let server = server();
    let headers = [("if-match", r#""1", "2", "3""#), ("idempotency-key", "k")];
    assert_eq!(grow(&server, "", &headers).ok(), grow(&server, "", &headers).ok());
}

#[test]
fn a_retry_under_a_condition_that_names_no_version_gets_the_first_answer() {
    // The first try moves the stream to version 3, for which the second condition fails.
    for condition in [r#""7""#, r#""3""#] {
        let server = server();
        let headers = [("if-none-match", condition), ("idempotency-key", "k")];
        let first = grow(&server, "", &headers).ok();
        assert_eq!(grow(&server, "", &headers).ok(), first);
        let other = server.send(&format!("PUT {STREAM}/partitions"), &headers, r#"{"target":9}"#);
        other.fails(409, "idempotency_conflict");
    }
    let server = server();
    let headers = [("if-match", "*"), ("idempotency-key", "k")];
    let drop = || server.send(&format!("DELETE {STREAM}"), &headers, "").ok();
    assert_eq!(drop(), drop());
}

#[test]
fn a_quoted_idempotency_key_is_the_same_key() {
    let server = Server::new();
    for (name, plain, quoted) in [("a", "k1", r#""k1""#), ("b", r#"k"\2"#, r#""k\"\\2""#)] {
        let body = json!({"name": name}).to_string();
        let create = |key| server.send("POST namespaces", &[("idempotency-key", key)], &body).ok();
        assert_eq!(create(plain), create(quoted));
    }
}
