//! Requests in hand share one budget, and no tenant takes all of anything.

use std::{
    io::{BufRead, BufReader, Read},
    net::TcpStream,
};

use serde_json::{Value, json};
use streambook::{
    Declaration, FeedKey, Namespace, Store, StreamIdentifier, TenantName, data::RoutingKey,
};
use streambook_server::api::{Limits, MemoryBudget};

use crate::{
    limits::retry_while_busy,
    support::{AS, BidiRequest, Server, column},
};

const MIB: usize = 1024 * 1024;

/// Reads and writes get 4 MiB each, and a tenant 2 MiB of either.
fn server() -> Server {
    let limits = Limits::default().with_memory(MemoryBudget::new(8 * MIB));
    let server = Server::with(Store::temporary().unwrap(), limits);
    server.store.initialize(&TenantName::new("acme").unwrap()).unwrap();
    server
}

/// A write that the server has admitted, and whose body never comes.
fn begin_body(server: &Server, caller: &str, bytes: usize) -> TcpStream {
    begin_body_of(server, "POST namespaces", caller, bytes)
}

fn begin_body_of(server: &Server, line: &str, caller: &str, bytes: usize) -> TcpStream {
    let headers = format!("{AS}: {caller}\r\nexpect: 100-continue\r\ncontent-length: {bytes}");
    let stream = server.begin(line, &headers);
    assert_eq!(BufReader::new(&stream).lines().next().unwrap().unwrap(), "HTTP/1.1 100 Continue");
    stream
}

fn namespace(name: &str, bytes: usize) -> String {
    json!({"name": name, "properties": {"k": "v".repeat(bytes)}}).to_string()
}

fn declare(server: &Server, binding: &str, feeds: usize) {
    let feed = |n| Declaration::new(FeedKey::new(binding, "spot", format!("S{n}"), "trades"));
    let catalog = server.store.catalog();
    catalog.sync_declarations(binding.parse().unwrap(), (0..feeds).map(feed)).run().unwrap();
}

#[test]
fn a_tenant_past_its_share_is_refused_and_the_others_go_on() {
    let server = server();
    let tenant = [(AS, "default:write")];
    let held = begin_body(&server, "default:write", 500_000);
    let create = || server.send("POST namespaces", &tenant, namespace("large", 200_000));
    let refused = create();
    assert!(refused.fails(429, "too_many_requests").contains("memory"));
    assert_eq!(refused.headers["retry-after"], "1");

    server.send("POST namespaces", &tenant, namespace("small", 1000)).ok();
    let other = [(AS, "acme:write")];
    server.send("POST /v1/tenants/acme/namespaces", &other, namespace("large", 200_000)).ok();
    drop(held);
    retry_while_busy(create).ok();
}

#[test]
fn one_oversized_write_runs_at_a_time_beside_the_others() {
    let server = server();
    let held = begin_body(&server, "operator:write", 60 * MIB);
    let create = || {
        server.send("POST namespaces", &[], format!("{}{}", " ".repeat(2 * MIB), namespace("a", 1)))
    };
    create().fails(429, "too_many_requests");
    server.send("POST namespaces", &[], namespace("b", 200_000)).ok();
    drop(held);
    retry_while_busy(create).ok();
}

#[test]
fn an_oversized_write_that_would_fit_the_budget_leaves_it_to_the_others() {
    let server = server();
    let _held = begin_body(&server, "operator:write", MIB);
    server.send("POST namespaces", &[], namespace("a", 200_000)).ok();
}

#[test]
fn releasing_the_many_feeds_of_a_binding_counts_as_large() {
    let server = server();
    for (binding, feeds) in [("a", 2000), ("b", 2000), ("few", 10)] {
        declare(&server, binding, feeds);
    }
    let release = |binding| {
        server.send("POST declarations/release", &[], json!({"binding_id": binding}).to_string())
    };
    let sync = || server.send("POST declarations", &[], r#"{"declarations":[],"sync":"b"}"#);
    let held = begin_body(&server, "operator:write", 60 * MIB);
    release("a").fails(429, "too_many_requests");
    sync().fails(429, "too_many_requests");
    release("few").ok();
    drop(held);
    assert_eq!(retry_while_busy(|| release("a")).ok()["result"]["released"], 2000);
    assert_eq!(retry_while_busy(sync).ok()["result"]["released"], 2000);
}

#[test]
fn a_short_write_with_a_long_answer_counts_as_large() {
    let server = server();
    let create = |name: &str| json!({"op": "create_stream", "id": {"namespace": "a", "name": name}, "partitions": 100_000});
    let atomic = json!({"operations": [create("x"), create("y")]}).to_string();
    let held = begin_body(&server, "operator:write", 60 * MIB);
    server.send("POST atomic", &[], &atomic).fails(429, "too_many_requests");
    assert_eq!(server.get("namespaces/a/streams")["items"], json!([]));
    drop(held);
    retry_while_busy(|| server.send("POST atomic", &[], &atomic)).ok();

    // Each of these changes nothing, and would be answered with the whole record.
    let id = json!({"namespace": "a", "name": "x"});
    let operations = vec![json!({"op": "increase_partitions", "id": id, "target": 1}); 200];
    let refused = server.send("POST atomic", &[], json!({"operations": operations}).to_string());
    refused.fails(422, "limit_exceeded");
}

#[test]
fn json_with_more_values_than_any_request_has_is_refused_unparsed() {
    let server = Server::new();
    let list = format!("[{}0]", "0,".repeat(1 << 20));
    let body = format!(r#"{{"name":"x","unknown":{list}}}"#);
    let detail = server.send("POST namespaces/a/streams", &[], &body).fails(422, "limit_exceeded");
    assert!(detail.contains("items in a JSON list"), "{detail}");
    let [line] = server.send("POST batch", &[], &body).lines().try_into().unwrap();
    assert_eq!(line["error"]["code"], "limit_exceeded");
    // Commas and brackets within text are no values.
    let text = format!("\\\"{}", "[,".repeat(200_000));
    server.call("POST namespaces", json!({"name": "a", "properties": {"k": text}}));
}

#[test]
fn json_that_is_nested_too_deeply_is_refused_unparsed() {
    let server = Server::new();
    let body = "[".repeat(129);
    let detail = server.send("POST namespaces", &[], &body).fails(422, "limit_exceeded");
    assert!(detail.contains("nesting"), "{detail}");
    let [line] = server.send("POST batch", &[], &body).lines().try_into().unwrap();
    assert_eq!(line["error"]["code"], "limit_exceeded");
}

#[test]
fn a_stream_that_waits_for_memory_leaves_what_is_free_to_the_others() {
    let server = server();
    for (name, bytes) in [("large", 120_000), ("small", 100_000)] {
        server.send("POST namespaces", &[], namespace(name, bytes)).ok();
    }
    // These leave room for the small record, but not for the decoding of an entry.
    let held =
        [(); 2].map(|()| begin_body_of(&server, "POST feeds/lookup", "operator:read", 450_000));
    let mut waiting = server.start("GET log?all_tenants=true", &[], b"").into_body().into_reader();
    // The first entry is sent only once the second has begun to wait.
    waiting.read_exact(&mut [0]).unwrap();
    server.get("namespaces/small");
    drop(held);
    assert_eq!(BufReader::new(waiting).lines().count(), 3);
}

#[test]
fn paths_wait_for_memory() {
    let server = server();
    let catalog = server.store.catalog();
    let create = |n| {
        let id = StreamIdentifier::new("a", format!("{n}{}", "x".repeat(1000)));
        catalog.create_stream(id).into_step().unwrap()
    };
    catalog.atomically((0..300).map(create)).run().unwrap();
    let held = begin_body_of(&server, "POST feeds/lookup", "default:read", 500_000);
    let answer = server.start("GET paths?recursive=true", &[(AS, "default:read")], b"");
    assert_eq!(answer.status(), 200);
    drop(held);
    let lines = BufReader::new(answer.into_body().into_reader()).lines().map(Result::unwrap);
    assert_eq!(lines.filter(|it| it.starts_with(r#"{"path":"#)).count(), 600);
}

#[test]
fn streamed_answers_wait_for_memory_and_miss_nothing() {
    let server = server();
    let id = StreamIdentifier::new("a", "x");
    let catalog = server.store.catalog();
    catalog.create_stream(&id).run().unwrap();
    let writer = catalog.open_writer(&id).wait().unwrap();
    // Some fit the budget a few at a time, and some are oversized.
    let sizes = [100_000, 10, 900_000, 100_000, 10, 900_000];
    for (name, bytes) in sizes.into_iter().enumerate() {
        let properties = [("k", "v".repeat(bytes))];
        let namespace = Namespace::new(name.to_string()).with_properties(properties);
        catalog.create_namespace(namespace).run().unwrap();
        writer.write(RoutingKey::from(Some(0)), 1, vec![b'v'; bytes]).wait().unwrap();
    }
    let check = |items: Vec<Value>, pointer: &str| {
        let texts = items.iter().filter_map(|it| it.pointer(pointer)?.as_str());
        assert_eq!(texts.map(str::len).collect::<Vec<_>>(), sizes, "{pointer}");
    };
    let read = |kind: usize| match kind % 3 {
        0 => {
            let events = server.events("watch?follow=false&show_secrets=true", &[]);
            check(events.collect(), "/event/namespace/properties/k");
        }
        1 => {
            let lines = server.send("GET log?show_secrets=true", &[], "").lines();
            check(lines, "/events/0/namespace/properties/k");
        }
        _ => {
            let events = server.events("namespaces/a/streams/x/tail?offset=0", &[]);
            check(events.take(sizes.len()).collect(), "/payload");
        }
    };
    std::thread::scope(|scope| (0..18).for_each(|kind| drop(scope.spawn(move || read(kind)))));
}

#[test]
fn a_consumer_gets_every_entry_within_a_small_budget() {
    let server = server();
    for name in 0..8 {
        let namespace =
            Namespace::new(name.to_string()).with_properties([("k", "v".repeat(100_000))]);
        server.store.catalog().create_namespace(namespace).run().unwrap();
    }
    let mut consumer = BidiRequest::begin(&server, "consumers/c/run?family=namespaces");
    let mut batches = Vec::new();
    while let Some(batch) = consumer.receive() {
        batches.push(batch["envelopes"].as_array().unwrap().len());
        consumer.send("\"done\"\n");
    }
    assert_eq!(batches.iter().sum::<usize>(), 8, "{batches:?}");
}

#[test]
fn consumers_hold_no_memory_while_their_clients_work() {
    let server = server();
    server.call("POST namespaces", json!({"name": "a"}));
    // This entry is oversized, and lies behind the batch of the first consumer.
    declare(&server, "a", 4000);
    let begin = |(name, query): (usize, &str)| {
        let mut consumer = BidiRequest::begin(&server, &format!("consumers/c{name}/run?{query}"));
        let batch = consumer.receive().unwrap();
        (consumer, batch)
    };
    let queries = ["batch_size=1", "family=declarations", "family=declarations"];
    let [_, _, (mut consumer, batch)] = [0, 1, 2].map(|at| begin((at, queries[at])));
    assert_eq!(batch["envelopes"].as_array().unwrap().len(), 4000);
    assert_eq!(server.send("GET log?family=declarations", &[], "").lines().len(), 1);

    consumer.send("{\"failed\":\"not yet\"}\n");
    let again = consumer.receive().unwrap();
    let cursors = |batch: &Value| column(batch["envelopes"].as_array().unwrap(), "/cursor");
    assert_eq!(cursors(&again), cursors(&batch));
    consumer.send("\"done\"\n");
    assert_eq!(consumer.receive(), None);
}

#[test]
fn batches_that_outgrow_the_budget_slow_down_and_lose_no_line() {
    let server = server();
    let run = |batch: usize| {
        let line = |n| {
            let properties = json!({"k": "v".repeat(100_000)});
            json!({"op": "create_namespace", "name": format!("{batch}-{n}"), "properties": properties})
        };
        let body: String = (0..20).map(|n| format!("{}\n", line(n))).collect();
        let answers = server.send("POST batch", &[], body).lines();
        assert!(answers.len() == 20 && answers.iter().all(|it| it["ok"] == true), "{answers:?}");
    };
    std::thread::scope(|scope| (0..4).for_each(|batch| drop(scope.spawn(move || run(batch)))));
}

#[test]
fn slow_readers_of_one_tenant_leave_replays_for_the_others() {
    let server = Server::new();
    server.store.initialize(&TenantName::new("acme").unwrap()).unwrap();
    let catalog = server.store.catalog();
    // The answers are more than the sockets' buffers hold.
    let create = |n| {
        let id = StreamIdentifier::new("n".repeat(1000), format!("{n}{}", "x".repeat(1000)));
        catalog.create_stream(id).into_step().unwrap()
    };
    catalog.atomically((0..2000).map(create)).run().unwrap();
    let begin = |path: &str| {
        let stream = server.begin(&format!("GET {path}"), &format!("{AS}: default:read"));
        let status = BufReader::new(&stream).lines().next().unwrap().unwrap();
        (status.split(' ').nth(1).unwrap().to_owned(), stream)
    };
    let paths = [(); 4].map(|()| begin("paths?recursive=true"));
    assert_eq!(paths.each_ref().map(|(status, _)| status), ["200"; 4]);
    server.send("POST /v1/verify", &[(AS, "operator:read")], "").ok();
    let diffs = [(); 4].map(|()| begin("diff?from=0"));
    assert_eq!(diffs.each_ref().map(|(status, _)| status), ["200", "200", "429", "429"]);
    server.send("GET /v1/tenants/acme/namespaces?at_index=1", &[(AS, "acme:read")], "").ok();
}
