//! A node's own keys, over HTTP.

use serde_json::{Value, json};
use streambook::{
    Format, Options, Store,
    limits::{KV_KEY_BYTES_MAX, KV_VALUE_BYTES_MAX},
};
use streambook_server::api::Limits;

use crate::support::{AS, Server, column, listed};

fn put(value: &str) -> String {
    json!({"value": value}).to_string()
}

#[test]
fn each_refusal_has_its_status_and_writes_nothing() {
    let server = Server::new();
    server.call("PUT kv/a", json!({"value": ""}));
    server.send("GET kv/b", &[], "").fails(404, "not_found");
    server.send("DELETE kv/a?if_version=7", &[], "").fails(412, "version_conflict");
    server.send("PUT kv/a", &[("If-Match", "\"1\"")], put("")).fails(422, "invalid_argument");
    for (body, status, code) in [
        (json!({"value": "", "if_version": 0}), 412, "version_conflict"),
        (json!({"value": "", "lease": 9}), 404, "no_such_lease"),
        (json!({}), 422, "invalid_argument"),
        (json!({"value": "", "value_base64": ""}), 422, "invalid_argument"),
        (json!({"value_base64": "?"}), 422, "invalid_argument"),
        (json!({"value": "x".repeat(KV_VALUE_BYTES_MAX + 1)}), 422, "limit_exceeded"),
    ] {
        server.send("PUT kv/a", &[], body.to_string()).fails(status, code);
    }
    let long = format!("PUT kv/{}", "x".repeat(KV_KEY_BYTES_MAX + 1));
    server.send(&long, &[], put("")).fails(422, "limit_exceeded");
    assert_eq!(server.get("/v1/log/head")["index"], 1);
}

#[test]
fn the_largest_key_and_value_pass_even_if_each_byte_needs_an_escape() {
    let server = Server::new();
    let (key, value) = ("\0".repeat(KV_KEY_BYTES_MAX), "\0".repeat(KV_VALUE_BYTES_MAX));
    let path = format!("kv/{}", "%00".repeat(KV_KEY_BYTES_MAX));
    server.send(&format!("PUT {path}"), &[], put(&value)).ok();
    assert!(server.get(&path)["value"] == value);

    let lines =
        [json!({"op": "kv_put", "key": "z", "value": value}), json!({"op": "kv_get", "key": key})];
    let answers =
        server.send("POST batch", &[], lines.map(|it| format!("{it}\n")).concat()).lines();
    assert!(answers[0]["ok"] == true && answers[1]["result"]["value"] == value);
    let first = server.get("kv?limit=1");
    let rest = server.get(&format!("kv?page_token={}", first["next_page_token"].as_str().unwrap()));
    assert_eq!(listed(&rest, "/key"), json!(["z"]));
}

#[test]
fn a_value_that_looks_secret_gets_a_warning_and_reads_back_whole() {
    let server = Server::new();
    let answer = server.call("PUT kv/password", json!({"value": "hunter2"}));
    assert_eq!(answer["warnings"].as_array().unwrap().len(), 1, "{answer}");
    let read = server.send("GET kv/password", &[(AS, "default:read")], "").ok();
    assert_eq!(read["value"], "hunter2");
}

#[test]
fn the_cursor_of_a_page_continues_it_in_a_watch() {
    let server = Server::new();
    server.call("PUT kv/b1", json!({"value": "old"}));
    server.call("POST namespaces/web/streams", json!({"name": "old"}));
    let pages = [server.get("kv?prefix=b"), server.get("streams?namespace=web")];
    for name in ["a", "b2"] {
        server.call(&format!("PUT kv/{name}"), json!({"value": "new"}));
    }
    server.call("POST namespaces/web/streams", json!({"name": "new"}));

    let next = |subject: &str, page: &Value| {
        let watch = format!("watch?{subject}&after={}", page["cursor"].as_str().unwrap());
        server.events(&watch, &[]).find(|it| it["kind"] != "progress").unwrap()
    };
    let events =
        [next("family=kv&prefix=b", &pages[0]), next("family=streams&namespace=web", &pages[1])];
    assert_eq!(column(&events, "/object"), json!(["/kv/b2", "/streams/web/new"]));
    assert_eq!(listed(&server.get("kv?at_index=3&start=a&end=b2"), "/key"), json!(["a", "b1"]));
}

#[test]
fn a_store_of_format_1_takes_keys_once_an_operator_has_upgraded_it() {
    let store = Store::temporary_with(Options::default().with_format(Format::V1)).unwrap();
    let server = Server::with(store, Limits::default());
    server.send("PUT kv/a", &[], put("")).fails(409, "upgrade_required");
    server.send("POST /v1/upgrade", &[(AS, "default:admin")], "").fails(403, "forbidden");
    server.call("POST /v1/upgrade?dry_run=true", Value::Null);
    assert_eq!(server.get("status")["format"], 1);
    assert_eq!(server.call("POST /v1/upgrade", Value::Null)["result"]["raised"], true);
    assert_eq!(server.get("status")["format"], 2);
    server.send("PUT kv/a", &[], put("")).ok();
}
