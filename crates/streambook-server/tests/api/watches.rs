//! Server-sent events, and a consumer whose handler is the client.

use std::io::{self, BufRead, BufReader};

use serde_json::{Value, json};

use crate::support::{BidiRequest, Server, column};

fn create(server: &Server, namespace: &str, name: &str) {
    server.call(&format!("POST namespaces/{namespace}/streams"), json!({"name": name}));
}

#[test]
fn a_watch_replays_follows_and_resumes_at_the_last_event_id() {
    let server = Server::new();
    create(&server, "a", "x");
    let mut live = server.events("watch?family=streams&namespace=a", &[]);
    let first = live.next().unwrap();
    create(&server, "ab", "other");
    let mark = live.next().unwrap();
    assert_eq!(json!([mark["kind"], mark["index"]]), json!(["progress", 2]));
    create(&server, "a", "y");
    assert_eq!(live.next().unwrap()["object"], "/streams/a/y");

    let path = "watch?family=streams&namespace=a&after_index=0&follow=false";
    let text = server.send(&format!("GET {path}"), &[], "").text;
    let id = text.lines().find_map(|line| line.strip_prefix("id: ")).unwrap();
    assert_eq!(id, first["cursor"]);
    let resumed: Vec<_> = server.events(path, &[("last-event-id", id)]).collect();
    assert_eq!(column(&resumed, "/object"), json!(["/streams/a/y"]));
    for id in [id, "junk"] {
        server.send("GET watch", &[("last-event-id", id)], "").fails(422, "invalid_cursor");
    }
}

#[test]
fn a_watch_from_the_head_first_gives_the_cursor_that_resumes_it() {
    let server = Server::new();
    create(&server, "a", "old");
    let path = "watch?family=streams&from_head=true";
    let mark = server.events(path, &[]).next().unwrap();
    assert_eq!(json!([mark["kind"], mark["index"]]), json!(["progress", 1]));
    create(&server, "a", "new");
    let mut resumed = server.events(path, &[("last-event-id", mark["cursor"].as_str().unwrap())]);
    assert_eq!(resumed.next().unwrap()["object"], "/streams/a/new");
    server.send(&format!("GET {path}&after_index=0"), &[], "").fails(422, "invalid_argument");
}

#[test]
fn a_watch_from_the_start_misses_nothing_under_writes() {
    let server = Server::new();
    std::thread::scope(|scope| {
        for writer in ["a", "b", "c", "d"] {
            let server = &server;
            scope.spawn(move || (0..25).for_each(|n| create(server, writer, &n.to_string())));
        }
        let events: Vec<_> = server.events("watch", &[]).take(100).collect();
        assert_eq!(column(&events, "/index"), (1..=100).collect::<Value>());
    });
}

#[test]
fn each_of_many_watchers_gets_its_own_events_and_then_reaches_the_head() {
    const WATCHERS: u64 = 40;
    let server = Server::new();
    let watch = |n| server.events(&format!("watch?namespace=n{n}"), &[]);
    let watches: Vec<_> = (0..WATCHERS).map(watch).collect();
    for name in ["x", "y"] {
        (0..WATCHERS).for_each(|n| create(&server, &format!("n{n}"), name));
    }
    create(&server, "other", "x");
    for (n, events) in (0..).zip(watches) {
        let mut events = events.take_while(|it| it["index"] != 2 * WATCHERS + 1);
        let own: Vec<_> = events.by_ref().filter(|it| it["kind"] != "progress").collect();
        assert_eq!(column(&own, "/index"), json!([n + 1, WATCHERS + n + 1]));
    }
}

#[test]
fn what_is_followed_ends_with_a_problem_that_says_why() {
    let server = Server::new();
    create(&server, "a", "x");
    let mut tail = server.events("namespaces/a/streams/x/tail", &[]);
    server.call("POST namespaces/a/streams/x/entries", json!({"payload": "one\ntwo"}));
    assert_eq!(tail.next().unwrap()["payload"], "one\ntwo");
    server.call("DELETE namespaces/a/streams/x", Value::Null);
    assert_eq!(
        column(&tail.collect::<Vec<_>>(), "/problem/code"),
        json!(["stream_permanently_deleted"])
    );

    let watch = server.events("watch?after_index=2", &[]);
    server.shutdown.cancel();
    assert_eq!(column(&watch.collect::<Vec<_>>(), "/problem/code"), json!(["closed"]));
}

#[test]
fn a_consumer_is_checkpointed_only_past_what_its_client_has_done() {
    let server = Server::new();
    ["x", "y"].into_iter().for_each(|name| create(&server, "a", name));
    let run = || {
        BidiRequest::begin(&server, "consumers/c/run?batch_size=1&attempts=2&follow=true&owner=o")
    };
    let mut first = run();
    assert_eq!(first.receive().unwrap()["envelopes"][0]["index"], 1);
    first.send("\"done\"\n");
    assert_eq!(first.receive().unwrap()["envelopes"][0]["index"], 2);
    first.end();
    assert_eq!(first.receive(), None);
    let consumer = server.get("consumers/c");
    assert_eq!(json!([consumer["applied"], consumer["lease"]]), json!([1, null]));

    let mut second = run();
    for (number, pause) in [(1, Some(100)), (2, None)] {
        let batch = second.receive().unwrap();
        assert_eq!(batch["envelopes"][0]["index"], 2);
        assert_eq!(batch["attempt"], json!({"number": number, "retry_after_ms": pause}));
        second.send("{\"failed\":\"no room\"}\n");
    }
    let problem = &second.receive().unwrap()["problem"];
    assert_eq!(json!([problem["code"], problem["index"]]), json!(["poisoned", 2]));
}

#[test]
fn events_have_exactly_these_bytes() {
    let server = Server::new();
    create(&server, "a", "x");
    server.call("POST namespaces/a/streams/x/entries", json!({"payload": "one"}));
    let tail = server.start("GET namespaces/a/streams/x/tail?offset=0", &[], b"");
    let mut tail = BufReader::new(tail.into_body().into_reader());
    let mut text = String::new();
    while !text.ends_with("}\n\n") {
        assert_ne!(tail.read_line(&mut text).unwrap(), 0, "{text}");
    }
    assert!(text.starts_with(":\n\nid: 1\ndata: {\"offset\":0,"), "{text}");

    server.shutdown.cancel();
    let trailer = io::read_to_string(tail).unwrap();
    assert!(trailer.starts_with("event: problem\ndata: {\"problem\":{"), "{trailer}");
    assert!(trailer.ends_with("}}\n\n") && trailer.lines().count() == 3, "{trailer}");
}
