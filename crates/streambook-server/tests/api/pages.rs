//! Long answers come in bounded parts, and lose nothing between them.

use std::iter;

use serde_json::{Value, json};
use streambook::{Declaration, FeedKey, Namespace, NewStream, StreamIdentifier, data::RoutingKey};

use crate::support::{Server, column};

const MIB: usize = 1024 * 1024;

/// The items of each page, which must be at most 8 MiB.
fn pages(server: &Server, path: &str) -> Vec<Vec<Value>> {
    let mut query = Some(String::new());
    let next = || {
        let answer = server.send(&format!("GET {path}{}", query.take()?), &[], "");
        assert!(answer.text.len() <= 8 * MIB, "a page has {} bytes", answer.text.len());
        let page = answer.ok();
        query = page["next_page_token"].as_str().map(|token| format!("&page_token={token}"));
        page["items"].as_array().cloned()
    };
    iter::from_fn(next).collect()
}

#[test]
fn streams_are_listed_across_namespaces_with_the_filters_of_one() {
    let server = Server::new();
    for id in ["a/cart", "a/view", "c/view", "d/cart", "d/click"] {
        let id: StreamIdentifier = id.parse().unwrap();
        server.store.catalog().create_stream(&id).run().unwrap();
    }
    let names = |query: &str| {
        let streams = pages(&server, &format!("streams?limit=1&{query}")).concat();
        let id = |it: &Value| serde_json::from_value::<StreamIdentifier>(it["identifier"].clone());
        Vec::from_iter(streams.iter().map(|it| id(it).unwrap().to_string()))
    };
    assert_eq!(names("all=true").len(), 5);
    assert_eq!(names("prefix=c"), ["a/cart", "d/cart", "d/click"]);
    assert_eq!(names("prefix=c&namespace=d"), ["d/cart", "d/click"]);
    assert_eq!(names("prefix=c&at_index=4"), ["a/cart", "d/cart"]);
    let line = json!({"op": "list_stream_records", "prefix": "c", "all": true});
    assert_eq!(server.call("POST batch", line)["result"], server.get("streams?prefix=c")["items"]);
}

#[test]
fn a_history_comes_in_pages_of_8_mib() {
    let server = Server::new();
    let id = StreamIdentifier::new("a", "x");
    let catalog = server.store.catalog();
    catalog.create_stream(&id).run().unwrap();
    for revision in 1..=12 {
        let properties = [("k", "v".repeat(1_000_000))];
        catalog.replace_stream_properties(&id, properties, revision).run().unwrap();
    }
    let pages = pages(&server, "namespaces/a/streams/x/history?show_secrets=true");
    assert_eq!(pages.len(), 2);
    assert_eq!(column(&pages.concat(), "/index"), json!(Vec::from_iter(1..=13)));
}

#[test]
fn every_page_of_an_inherited_history_knows_the_state_before_it() {
    let server = Server::new();
    server.call("POST table-catalogs", json!({"name": "lake", "type": "none"}));
    server.call("POST namespaces", json!({"name": "a"}));
    for name in ["x", "y"] {
        let properties = json!({"lakestream.source.logical.name": "x"});
        server.call("POST namespaces/a/streams", json!({"name": name, "properties": properties}));
    }
    for (layer, table) in [("default-policy", "1"), ("namespaces/a/policy", "2")] {
        let policy = json!({"catalog_ref": "lake", "table_naming": {"table_name_template": table}});
        server.call(&format!("PUT {layer}"), json!({"policy": policy}));
        server.call("PUT namespaces/a/streams/y/partitions", json!({"target": 2}));
    }
    let history = "namespaces/a/streams/x/history?inherited=true";
    let whole = pages(&server, history).concat();
    let from = column(&whole, "/table/from/table_identifier/name");
    assert_eq!(from, json!([null, null, null, null, null, "1", "1"]));
    for limit in 1..=3 {
        assert_eq!(pages(&server, &format!("{history}&limit={limit}")).concat(), whole);
    }
}

#[test]
fn a_page_of_history_may_end_within_an_entry() {
    let server = Server::new();
    let id = json!({"namespace": "a", "name": "x"});
    let grow = |target| json!({"op": "increase_partitions", "id": id, "target": target});
    server.call("POST namespaces/a/streams", json!({"name": "x"}));
    server.call("POST atomic", json!({"operations": Vec::from_iter((2..=6).map(grow))}));
    server.call("POST atomic", json!({"operations": Vec::from_iter((7..=9).map(grow))}));
    let history = "namespaces/a/streams/x/history";
    let version = "/event/stream/metadata_version";
    for limit in 1..=4 {
        let all = pages(&server, &format!("{history}?limit={limit}")).concat();
        assert_eq!(column(&all, version), json!(Vec::from_iter(1..=9)), "limit {limit}");
    }
    // Release 135b6b4 counted the events in its tokens.
    let page = server.get(&format!("{history}?limit=2&page_token=3"));
    assert_eq!(column(page["items"].as_array().unwrap(), version), json!([4, 5]));
    let token = page["next_page_token"].as_str().unwrap();
    let rest = server.get(&format!("{history}?page_token={token}"));
    assert_eq!(column(rest["items"].as_array().unwrap(), version), json!([6, 7, 8, 9]));
}

#[test]
fn a_listing_is_bounded_by_the_size_of_its_json() {
    let server = Server::new();
    for name in 0..6 {
        // Each of these bytes takes six in JSON.
        let properties = [("k", "\u{1}".repeat(300_000))];
        let namespace = Namespace::new(name.to_string()).with_properties(properties);
        server.store.catalog().create_namespace(namespace).run().unwrap();
    }
    let all = pages(&server, "namespaces?show_secrets=true").concat();
    assert_eq!(column(&all, "/name"), json!(["0", "1", "2", "3", "4", "5"]));
}

#[test]
fn the_worst_feeds_first_come_in_pages_of_8_mib_too() {
    let server = Server::new();
    let long = "x".repeat(1000);
    let feed = |n| Declaration::new(FeedKey::new(&long, &long, format!("{n:04}{long}"), &long));
    server.store.catalog().declare((0..2200).map(feed)).run().unwrap();
    let pages = pages(&server, "presence?order=worst_first&limit=10000");
    assert_eq!((pages.len(), pages.iter().map(Vec::len).sum()), (2, 2200));
}

#[test]
fn a_folder_too_large_for_one_pass_is_listed_whole_and_in_order() {
    let server = Server::new();
    let catalog = server.store.catalog();
    let namespace = "n".repeat(1000);
    let padding = "x".repeat(1000);
    let create = |n| {
        let id = StreamIdentifier::new(&namespace, format!("{n}{padding}"));
        catalog.create_stream(id).into_step().unwrap()
    };
    catalog.atomically((0..4500).map(create)).run().unwrap();
    let lines = server.send("GET paths?recursive=true", &[], "").lines();
    assert_eq!(lines.len(), 2 * 4500);
    assert!(lines.is_sorted_by(|a, b| a["path"].as_str() < b["path"].as_str()));
}

#[test]
fn secrets_are_redacted_in_a_long_answer_as_in_a_short_one() {
    let server = Server::new();
    let catalog = server.store.catalog();
    let create = |n: u32| {
        let stream = NewStream::new(StreamIdentifier::new("a", n.to_string()));
        let stream = stream.with_properties([("password", "hunter2"), ("tier", "gold")]);
        catalog.create_stream(stream.with_partitions(1 + n / 199 * 20_000)).into_step().unwrap()
    };
    catalog.atomically((0..200).map(create)).run().unwrap();
    for path in ["log?", "namespaces/a/streams?", "namespaces/a/streams/199?"] {
        let text = |query| server.send(&format!("GET {path}{query}"), &[], "").text;
        let whole = text("show_secrets=true");
        assert!(whole.contains("hunter2"));
        assert!(text("") == whole.replace("hunter2", "<redacted>"), "{path}");
    }
}

#[test]
fn a_read_in_a_batch_gives_what_one_read_of_the_library_does() {
    let server = Server::new();
    let id = StreamIdentifier::new("a", "x");
    let catalog = server.store.catalog();
    catalog.create_stream(&id).run().unwrap();
    let writer = catalog.open_writer(&id).wait().unwrap();
    for _ in 0..5 {
        writer.write(RoutingKey::from(Some(0)), 3, vec![b'x'; MIB / 2]).wait().unwrap();
    }
    let log = catalog.open_partition(&id, 0).wait().unwrap();
    for most in [1, 6, 7, 10, 100] {
        let read =
            json!({"op": "read", "id": id, "partition": 0, "offset": 1, "max_records": most});
        let result = &server.call("POST batch", read)["result"];
        let expected = log.read_entries(streambook::data::Offset::new(1), most, 0).wait().unwrap();
        assert_eq!(result["entries"].as_array().unwrap().len(), expected.len(), "{most}");
        assert_eq!(result["next_offset"], 3 * expected.len());
    }
}

#[test]
fn every_streamed_answer_tells_nginx_not_to_buffer_it() {
    let server = Server::new();
    server.call("POST namespaces/a/streams", json!({"name": "x"}));
    let tail = "GET namespaces/a/streams/x/tail";
    for line in ["GET watch", tail, "GET log", "GET paths", "GET diff?from=0", "POST batch"] {
        assert_eq!(server.start(line, &[], b"").headers()["x-accel-buffering"], "no", "{line}");
    }
    let headers = crate::support::BidiRequest::begin(&server, "consumers/c/run").headers;
    assert!(headers.iter().any(|it| it == "x-accel-buffering: no"), "{headers:?}");
}
