//! Clients that are too many, too slow, or gone.

use std::{io::Write, thread, time::Duration};

use streambook::data::RoutingKey;
use streambook_client::Client;
use streambook_operations::GetHead;
use streambook_server::{Options, api::Limits};

use crate::support::*;

const SHORT: Duration = Duration::from_millis(300);

#[test]
fn past_the_limit_a_connection_gets_429_and_the_others_carry_on() {
    let server =
        TestServer::with(Options::default().with_connections_max(2).with_idle_timeout(TIMEOUT));
    let ask = head("GET /healthz", "");
    let [mut first, second] = [(); 2].map(|()| {
        let mut connection = server.send(&ask);
        read_until(&mut connection, "200 OK");
        connection
    });

    let refused = rest(server.send(&ask));
    for part in ["429 Too Many Requests", "retry-after: 1", r#""code":"too_many_requests""#] {
        assert_has(&refused, part);
    }
    first.get_mut().write_all(ask.as_bytes()).unwrap();
    read_until(&mut first, "200 OK");
    drop(second);
    wait_until("a permit is released", || server.status("/healthz") == 200);
}

#[test]
fn a_connection_that_brings_no_whole_head_is_closed() {
    let server = TestServer::with(Options::default().with_idle_timeout(SHORT));
    let [silent, unfinished, idle] =
        ["", "GET /healthz HTTP/1.1\r\nHo", &head("GET /healthz", "")].map(|it| server.send(it));
    let mut trickle = server.send("GET /healthz HTTP/1.1\r\nSlow: ");
    wait_until("a trickle is cut off", || trickle.get_mut().write_all(b"x").is_err());
    assert_eq!(rest(silent), "");
    assert!(!rest(unfinished).contains("200"));
    rest(idle);
}

#[test]
fn the_client_reconnects_after_its_connection_was_closed_as_idle() {
    let server = TestServer::with(Options::default().with_idle_timeout(SHORT));
    let client = Client::url(&format!("http://{}", server.address), None).unwrap();
    // The first round finds the initial connection closed, and the second a pooled one.
    for _ in 0..2 {
        // These are opened after the client's connection, so they are closed after it.
        rest(server.send(""));
        rest(server.send(""));
        assert_eq!(client.run(GetHead {}).unwrap().index.get(), 0);
    }
}

#[test]
fn a_quiet_watch_is_not_idle() {
    let server =
        TestServer::with(Options::default().with_idle_timeout(SHORT * 5).with_write_timeout(SHORT));
    let mut watch = server.send(&head(&format!("GET {WATCH}"), ""));
    read_until(&mut watch, "200 OK");
    rest(server.send(""));
    thread::sleep(SHORT);
    server.store.catalog().create_namespace("late").run().unwrap();
    read_until(&mut watch, "namespace_created");
}

#[test]
fn a_client_that_stops_reading_loses_its_connection() {
    let options = Options::default().with_connections_max(1).with_write_timeout(SHORT * 5);
    let server = TestServer::with(options.with_idle_timeout(TIMEOUT * 2));
    let catalog = server.store.catalog();
    let id = "a/b".parse().unwrap();
    catalog.create_stream(&id).run().unwrap();
    let writer = catalog.open_writer(&id).wait().unwrap();
    writer.write(RoutingKey::from(Some(0)), 1, vec![b'x'; 1 << 20]).wait().unwrap();

    // The answers to these are far more than a socket's buffers hold.
    let read = "GET /v1/tenants/default/namespaces/a/streams/b/entries?partition=0&offset=0";
    let mut stalled = server.send(&head(read, "").repeat(64));
    read_until(&mut stalled, "200 OK");
    wait_until("its permit is released", || server.status("/healthz") == 200);
    assert!(rest(stalled).len() < 63 << 20);
}

#[test]
fn a_watcher_that_hangs_up_releases_its_permit() {
    let server =
        TestServer::with(Options::default().with_limits(Limits::default().with_watchers_max(1)));
    let watch = || server.open(&format!("GET {WATCH}"), &[], "");
    let first = watch();
    assert_eq!([first.status(), watch().status()], [200, 429]);
    drop(first);
    wait_until("its permit is released", || watch().status() == 200);
}

#[test]
fn a_huge_head_and_a_huge_body_get_a_refusal_that_the_client_receives() {
    let server =
        TestServer::with(Options::default().with_limits(Limits::default().with_body_bytes_max(64)));
    let huge = format!("Huge: {}\r\n", "x".repeat(100_000));
    assert_has(&rest(server.send(&head("GET /healthz", &huge))), "431");
    // This client reads nothing until it has sent everything.
    let answer = server.ask("POST /v1/tenants/default/namespaces", &[], &" ".repeat(8 << 20));
    assert_eq!(answer.status, 413);
}
