//! What routes have in common: names, retries, conditions, pages, the past, and problems.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use crate::support::{Server, listed};

#[test]
fn any_name_survives_the_path() {
    let server = Server::new();
    let plain = ["a/b", "a%2Fb", "a b+c", "100%", "日本語", "?#&=", "~x", "...", "{name}", "a//"];
    let plain = plain.map(|name| (name, utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()));
    let odd = [(".", "~."), ("..", "~.."), ("~", "~~"), ("~..", "~~..")];
    for (name, segment) in plain.into_iter().chain(odd.map(|(name, it)| (name, it.to_owned()))) {
        server.call("POST /v1/tenants", json!({"name": name}));
        let streams = format!("/v1/tenants/{segment}/namespaces/{segment}/streams");
        server.call(&format!("POST {streams}"), json!({"name": ".."}));
        let id = json!({"namespace": name, "name": ".."});
        assert_eq!(server.get(&format!("{streams}/~.."))["identifier"], id);
        let catalog = server.store.tenant(&name.parse().unwrap()).unwrap();
        assert_eq!(json!(catalog.list_streams(name).unwrap().into_vec().unwrap()), json!([id]));
    }
    server.send("GET namespaces/%FF", &[], "").fails(422, "invalid_argument");
}

#[test]
fn a_retry_gets_the_first_answer_and_a_stale_version_is_refused() {
    let server = Server::new();
    let create = |body| server.send("POST namespaces/a/streams", &[("idempotency-key", "k")], body);
    assert_eq!(create(r#"{"name":"x"}"#).ok(), create(r#"{"name": "x"}"#).ok());
    create(r#"{"name":"y"}"#).fails(409, "idempotency_conflict");

    let tag = server.send("GET namespaces/a/streams/x", &[], "").headers["etag"].clone();
    let condition = [("if-match", tag.to_str().unwrap())];
    let grow =
        || server.send("PUT namespaces/a/streams/x/partitions", &condition, r#"{"target":2}"#);
    assert_eq!(grow().headers["etag"], "\"2\"");
    grow().fails(412, "version_conflict");
    server.send("DELETE namespaces/a/streams/x", &condition, "").fails(412, "version_conflict");

    server.send("DELETE namespaces/a", &condition, "").fails(422, "invalid_argument");
    let append = "POST namespaces/a/streams/x/entries";
    server
        .send(append, &[("idempotency-key", "j")], r#"{"payload":""}"#)
        .fails(422, "invalid_argument");
    server
        .send(&format!("{append}?dry_run=true"), &[], r#"{"payload":""}"#)
        .fails(422, "invalid_argument");
    assert_eq!(
        server.call("DELETE namespaces/a/streams/x?dry_run=true", json!(null))["result"],
        true
    );
    assert_eq!(server.get("/v1/log/head")["index"], 2);
}

#[test]
fn paging_gives_each_untouched_stream_once_while_others_change() {
    let server = Server::new();
    let line = |n| format!(r#"{{"op":"create_stream","id":{{"namespace":"a","name":"s{n:04}"}}}}"#);
    server.send("POST batch", &[], (0..2501).map(line).collect::<Vec<_>>().join("\n")).lines();
    let mut names = Vec::new();
    let mut token = Some(String::new());
    while let Some(more) = token {
        let page = server.get(&format!("namespaces/a/streams?prefix=s{more}"));
        names.extend(listed(&page, "/identifier/name").as_array().unwrap().clone());
        token = page["next_page_token"].as_str().map(|it| format!("&page_token={it}"));
        server.call("POST namespaces/a/streams", json!({"name": format!("s-{}", names.len())}));
        if let Some(foreign) = &token {
            server
                .send(&format!("GET tombstones?limit=1{foreign}"), &[], "")
                .fails(422, "invalid_argument");
        }
    }
    assert_eq!(names, (0..2501).map(|n| json!(format!("s{n:04}"))).collect::<Vec<_>>());
}

#[test]
fn tenants_are_paged_too() {
    let server = Server::new();
    ["a", "b"].iter().for_each(|name| drop(server.call("POST /v1/tenants", json!({"name": name}))));
    let mut more = String::new();
    for name in ["default", "a", "b"] {
        let page = server.get(&format!("/v1/tenants?limit=1{more}"));
        assert_eq!(
            (listed(&page, "/name"), page["next_page_token"].is_null()),
            (json!([name]), name == "b")
        );
        more = format!("&page_token={}", page["next_page_token"].as_str().unwrap_or_default());
    }
}

#[test]
fn a_read_can_require_an_index_or_look_back() {
    let server = Server::new();
    let lagging =
        server.send("GET namespaces?min_index=1&wait_ms=0", &[], "").fails(409, "lagging");
    assert!(lagging.contains("index 0") && lagging.contains("requires 1"), "{lagging}");
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| server.get("namespaces?min_index=1&wait_ms=10000"));
        server.call("POST namespaces", json!({"name": "a"}));
        assert_eq!(listed(&waiting.join().unwrap(), "/name"), json!(["a"]));
    });
    let names = |query| listed(&server.get(&format!("namespaces?{query}")), "/name");
    assert_eq!(names("at_time=99999999999999"), json!(["a"]));
    server.call("POST namespaces", json!({"name": "b"}));
    assert_eq!(names("at_time=99999999999999"), json!(["a", "b"]));
    assert_eq!([names("at_index=1"), names("at_index=0")], [json!(["a"]), json!([])]);
    server.send("DELETE namespaces/a?at_index=1", &[], "").fails(409, "read_only");
}

#[test]
fn an_atomic_entry_is_all_or_nothing() {
    let server = Server::new();
    let create = json!({"op": "create_namespace", "name": "a"});
    let commit = |second| {
        server.send("POST atomic", &[], json!({"operations": [create, second]}).to_string())
    };
    commit(create.clone()).fails(409, "already_exists");
    assert!(
        commit(json!({"op": "list_namespaces"})).fails(422, "invalid_argument").contains("[1]")
    );
    let written = commit(json!({"op": "drop_namespace", "name": "a"})).ok();
    assert_eq!(json!([written["result"], written["index"]]), json!([[null, true], 1]));
}

#[test]
fn a_malformed_request_is_a_problem_that_names_its_fault() {
    let server = Server::new();
    for (body, named) in [
        (&b""[..], "missing field `name`"),
        (b"[]", "one JSON object"),
        (b"{\"name\":\n\"a\",}", "line 2 column 5"),
        (b"{\"name\":\"a\"} x", "trailing"),
        (b"{\"name\":\"a\",\"partitons\":1}", "partitons"),
        (b"{\"name\":\"a\",\"namespace\":\"b\"}", "in the path"),
        (b"{\"name\":\"a\",\"schema\":{\"schema_type\":1}}", "schema.schema_type"),
        (b"{\"name\":\"\xff\"}", "UTF-8"),
    ] {
        let detail =
            server.send("POST namespaces/a/streams", &[], body).fails(422, "invalid_argument");
        assert!(detail.contains(named), "{detail}");
    }
    server.send("GET namespace", &[], "").fails(404, "no_such_route");
    server.send("GET /v1/tenants/nobody/presence", &[], "").fails(404, "no_such_tenant");
    server.send("POST /v1/tenants/nobody/batch", &[], "{}").fails(404, "no_such_tenant");
    let refused = server.send("PUT presence", &[], "{}");
    refused.fails(405, "method_not_allowed");
    assert_eq!(refused.headers["allow"], "GET,HEAD");
}

#[test]
fn a_body_may_start_with_a_byte_order_mark() {
    let server = Server::new();
    server.send("POST namespaces", &[], "\u{feff}{\"name\":\"é\"}").ok();
    assert_eq!(server.get("namespaces/%C3%A9")["name"], "é");
}

#[test]
fn a_code_prints_as_in_json() {
    use streambook_server::Code;
    let codes = [Code::NoSuchRoute, Code::Store(streambook::ErrorCode::NoSuchStream)];
    assert_eq!(codes.map(|it| it.to_string()), ["no_such_route", "no_such_stream"]);
}
