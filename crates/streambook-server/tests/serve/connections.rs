//! Clients that are too many, too slow, or gone.

use std::{io::Write, thread, time::Duration};

use streambook::data::RoutingKey;
use streambook_server::{Options, api::Limits};

use crate::support::*;

const SHORT: Duration = Duration::from_millis(300);

#[test]
fn past_the_limit_a_connection_gets_429_and_the_others_carry_on() {
    let rig = Rig::with(Options::default().with_connections_max(2).with_idle_timeout(PATIENCE));
    let ask = head("GET /healthz", "");
    let [mut first, second] = [(); 2].map(|()| {
        let mut connection = rig.send(&ask);
        read_until(&mut connection, "200 OK");
        connection
    });

    let refused = rest(rig.send(&ask));
    for part in ["429 Too Many Requests", "retry-after: 1", r#""code":"too_many_requests""#] {
        assert_has(&refused, part);
    }
    first.get_mut().write_all(ask.as_bytes()).unwrap();
    read_until(&mut first, "200 OK");
    drop(second);
    eventually("the place is free", || rig.status("/healthz") == 200);
}

#[test]
fn a_connection_that_brings_no_whole_head_is_closed() {
    let rig = Rig::with(Options::default().with_idle_timeout(SHORT));
    let [silent, unfinished, idle] =
        ["", "GET /healthz HTTP/1.1\r\nHo", &head("GET /healthz", "")].map(|it| rig.send(it));
    let mut trickle = rig.send("GET /healthz HTTP/1.1\r\nSlow: ");
    eventually("a trickle is cut off", || trickle.get_mut().write_all(b"x").is_err());
    assert_eq!(rest(silent), "");
    assert!(!rest(unfinished).contains("200"));
    rest(idle);
}

#[test]
fn a_quiet_watch_is_not_idle() {
    let rig = Rig::with(Options::default().with_idle_timeout(SHORT * 5).with_write_timeout(SHORT));
    let mut watch = rig.send(&head(&format!("GET {WATCH}"), ""));
    read_until(&mut watch, "200 OK");
    rest(rig.send(""));
    thread::sleep(SHORT);
    rig.store.catalog().create_namespace("late").run().unwrap();
    read_until(&mut watch, "namespace_created");
}

#[test]
fn a_client_that_stops_reading_loses_its_connection() {
    let options = Options::default().with_connections_max(1).with_write_timeout(SHORT * 5);
    let rig = Rig::with(options.with_idle_timeout(PATIENCE * 2));
    let (catalog, id) = (rig.store.catalog(), "a/b".parse().unwrap());
    catalog.create_stream(&id).run().unwrap();
    let writer = catalog.open_writer(&id).wait().unwrap();
    writer.write(RoutingKey::from(Some(0)), 1, vec![b'x'; 1 << 20]).wait().unwrap();

    // The answers to these are far more than a socket's buffers hold.
    let read = "GET /v1/tenants/default/namespaces/a/streams/b/entries?partition=0&offset=0";
    let mut stalled = rig.send(&head(read, "").repeat(64));
    read_until(&mut stalled, "200 OK");
    eventually("its place is free", || rig.status("/healthz") == 200);
    assert!(rest(stalled).len() < 63 << 20);
}

#[test]
fn a_watcher_that_hangs_up_frees_its_place() {
    let rig = Rig::with(Options::default().with_limits(Limits::default().with_watchers_max(1)));
    let watch = || rig.open(&format!("GET {WATCH}"), &[], "");
    let first = watch();
    assert_eq!([first.status(), watch().status()], [200, 429]);
    drop(first);
    eventually("its place is free", || watch().status() == 200);
}

#[test]
fn a_huge_head_and_a_huge_body_are_refused_in_words_that_arrive() {
    let rig = Rig::with(Options::default().with_limits(Limits::default().with_body_bytes_max(64)));
    let huge = format!("Huge: {}\r\n", "x".repeat(100_000));
    assert_has(&rest(rig.send(&head("GET /healthz", &huge))), "431");
    // This client reads nothing until it has sent everything.
    let answer = rig.ask("POST /v1/tenants/default/namespaces", &[], &" ".repeat(8 << 20));
    assert_eq!(answer.status, 413);
}
