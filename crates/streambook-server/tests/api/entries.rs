//! The listing of the newest entries.

use serde_json::json;

use crate::{
    presence::feed,
    support::{Server, listed},
};

#[test]
fn entries_are_summarised_newest_first() {
    let server = Server::new();
    server.call("POST namespaces/web/streams?reason=launch", json!({"name": "clicks"}));
    server.call("POST /v1/tenants", json!({"name": "other"}));
    let declarations = ["a", "b"].map(|it| feed(it, json!({})));
    server.call("POST declarations", json!({"declarations": declarations}));
    server.call("POST consumers/c/lease", json!({"owner": "o", "duration_ms": 60_000}));

    let page = server.get("entries");
    assert_eq!(listed(&page, "/index"), json!([3, 1]));
    assert_eq!(listed(&page, "/reason"), json!([null, "launch"]));
    let declared = json!({"kind": "declared", "count": 2, "first": {"feed": feed("a", json!({}))}});
    assert_eq!(page["items"][0]["events"][0], declared);
    assert_eq!(listed(&server.get("entries?family=streams"), "/index"), json!([1]));
    assert_eq!(listed(&server.get("entries?at_index=2"), "/index"), json!([1]));
    server.send("GET entries?page_token=junk", &[], "").fails(422, "invalid_argument");
}

#[test]
fn pages_of_any_size_give_each_entry_once() {
    let server = Server::new();
    for number in 1..=60 {
        server.call("POST namespaces", json!({"name": number.to_string()}));
    }
    for limit in [1, 7, 25, 60, 61] {
        let mut indexes = Vec::new();
        let mut token = Some(String::new());
        while let Some(more) = token {
            let page = server.get(&format!("entries?limit={limit}{more}"));
            indexes.extend(page["items"].as_array().unwrap().iter().map(|it| it["index"].clone()));
            token = page["next_page_token"].as_str().map(|it| format!("&page_token={it}"));
        }
        assert_eq!(indexes, Vec::from_iter((1..=60).rev()), "in pages of {limit}");
    }
}
