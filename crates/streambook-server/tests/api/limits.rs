//! Past a limit, one client is refused and the others go on.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpStream,
    time::Duration,
};

use serde_json::json;
use streambook::Store;
use streambook_server::api::Limits;

use crate::{
    support::{AS, Answer, BidiRequest, Server},
    wait::eventually,
};

fn server(limits: Limits) -> Server {
    Server::with(Store::temporary().unwrap(), limits)
}

fn status_of(stream: TcpStream) -> String {
    let line = BufReader::new(stream).lines().next().unwrap().unwrap();
    line.split(' ').nth(1).unwrap().to_owned()
}

/// The first answer that is not a 429.
pub fn retry_while_busy(ask: impl Fn() -> Answer) -> Answer {
    eventually(|| {
        let answer = ask();
        if answer.status == 429 { Err("the server has no room") } else { Ok(answer) }
    })
}

#[test]
fn a_large_body_is_refused_before_it_is_read() {
    let server = server(Limits::default().with_body_bytes_max(100).with_batch_bytes_max(100));
    for line in ["POST namespaces", "POST batch"] {
        assert_eq!(status_of(server.begin(line, "content-length: 101")), "413");
    }
    let mut endless = server.begin("POST namespaces", "transfer-encoding: chunked");
    write!(endless, "65\r\n{}\r\n", " ".repeat(101)).unwrap();
    assert_eq!(status_of(endless), "413");
    server.send("POST namespaces", &[], format!("{:100}", r#"{"name":"a"}"#)).ok();
}

#[test]
fn large_bodies_share_one_limit_and_small_ones_are_exempt() {
    let server = server(Limits::default().with_bodies_bytes_max(0));
    let mut large = server.begin("POST namespaces", "content-length: 65537");
    large.write_all(&[b' '; 65_537]).unwrap();
    assert_eq!(status_of(large), "429");
    server.call("POST namespaces", json!({"name": "a"}));
}

#[test]
fn pages_waits_and_replays_have_limits() {
    let server = server(Limits::default().with_page_items_max(5).with_replays_max(0));
    server.get("presence?limit=5&wait_ms=10000");
    for query in ["limit=6", "limit=6&order=worst_first", "min_index=1&wait_ms=10001"] {
        server.send(&format!("GET presence?{query}"), &[], "").fails(422, "limit_exceeded");
    }
    for line in
        ["GET presence?at_index=0", "GET diff?from=0", "POST /v1/verify", "POST /v1/rebuild"]
    {
        server.send(line, &[], "").fails(429, "too_many_requests");
    }
}

#[test]
fn a_watcher_or_a_batch_that_leaves_releases_its_permit() {
    let server = server(Limits::default().with_watchers_max(1).with_dialogues_max(1));
    let watch = server.events("watch", &[]);
    let batch = BidiRequest::begin(&server, "batch");
    let others = ["GET watch?follow=false", "GET presence?min_index=1&wait_ms=0", "POST batch"];
    for line in others {
        let refused = server.send(line, &[], "");
        refused.fails(429, "too_many_requests");
        assert_eq!(refused.headers["retry-after"], "1");
    }
    server.get("presence?min_index=0");
    drop((watch, batch));
    for line in [others[0], others[2]] {
        assert_eq!(retry_while_busy(|| server.send(line, &[], "")).status, 200);
    }
}

#[test]
fn one_tenant_cannot_take_every_permit() {
    let server = server(Limits::default().with_watchers_max(2));
    let tenant = [(AS, "default:read")];
    let _held = server.events("watch", &tenant);
    server.send("GET watch?follow=false", &tenant, "").fails(429, "too_many_requests");
    assert_eq!(server.send("GET watch?follow=false", &[(AS, "operator:read")], "").status, 200);
}

#[test]
fn a_consumer_that_answers_unasked_is_disconnected() {
    let server = server(Limits::default());
    let mut consumer = BidiRequest::begin(&server, "consumers/c/run?follow=true&namespace=unused");
    consumer.send("\"done\"\n\"done\"\n");
    let last = consumer.receive().unwrap();
    assert_eq!(last["problem"]["detail"], "there are more answers than batches", "{last}");
}

#[test]
fn too_many_atomic_operations_are_refused_whatever_they_hold() {
    let operations = vec![json!({"a": 0}); 2 * streambook::limits::ATOMIC_COMMANDS_MAX];
    let body = json!({"operations": operations}).to_string();
    Server::new().send("POST atomic", &[], body).fails(422, "limit_exceeded");
}

#[test]
fn a_client_that_stalls_is_disconnected() {
    let stall_max = Duration::from_millis(100);
    let server = server(Limits::default().with_stall_max(stall_max).with_watchers_max(1));
    assert_eq!(status_of(server.begin("POST namespaces", "content-length: 9")), "408");
    let last = BidiRequest::begin(&server, "batch").receive().unwrap();
    assert!(last["problem"]["detail"].as_str().unwrap().contains("timed out"), "{last}");

    // This is more than the sockets' buffers hold.
    let catalog = server.store.catalog();
    let large = streambook::Namespace::new("a").with_properties([("k", "v".repeat(1_000_000))]);
    catalog.create_namespace(large).run().unwrap();
    for n in 0..20 {
        catalog.set_namespace_properties("a", [("n", n.to_string())]).run().unwrap();
    }
    let mut unread = server.events("watch?show_secrets=true", &[]);
    assert_eq!(unread.next().unwrap()["index"], 1);
    let another =
        retry_while_busy(|| server.send("GET watch?after_index=21&follow=false", &[], ""));
    assert_eq!(another.status, 200);
}
