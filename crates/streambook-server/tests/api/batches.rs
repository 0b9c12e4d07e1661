//! `batch`, whole and streamed.

use std::io;

use serde_json::{Value, json};
use streambook::{Namespace, Store};
use streambook_client::Client;
use streambook_operations::{Batch, backend::Source, operation::LineSink};
use streambook_server::LocalSocket;

use crate::support::{BidiRequest, Server, column};

#[test]
fn a_line_is_answered_before_the_next_is_sent_and_half_a_line_is_never_run() {
    let server = Server::new();
    let mut batch = BidiRequest::begin(&server, "batch");
    batch.send("{\"op\":\"create_namespace\",\"name\":\"a\"}\n{\"op\":");
    assert_eq!(batch.receive().unwrap(), json!({"ok": true, "result": null, "index": 1}));
    batch.send("\"explode\"}\n");
    assert_eq!(batch.receive().unwrap()["error"]["message"], "line 2: unknown op `explode`");
    batch.send("{\"op\":\"drop_namespace\",\"name\":\"a\"}");
    server.shutdown.cancel();
    assert_eq!(batch.receive().unwrap()["problem"]["code"], "closed");
    assert_eq!(server.get("/v1/log/head")["index"], 1);
}

#[test]
fn a_client_that_sends_everything_before_it_reads_gets_every_answer() {
    let server = Server::new();
    let filler = "x".repeat(4000);
    let lines =
        (0..2000).map(|number| format!("{{\"op\":\"{number}{filler}\",\"pad\":\"{filler}\"}}\n"));
    server.call("POST namespaces", json!({"name": "a", "properties": {"k": filler.repeat(10)}}));
    let reads = "{\"op\":\"list_namespaces\"}\n".repeat(300);
    let answers = server.send("POST batch", &[], reads + &lines.collect::<String>()).lines();
    assert_eq!(column(&answers, "/ok"), (0..2300).map(|at| at < 300).collect::<Value>());
}

#[test]
fn warnings_are_extra_lines_and_only_on_request() {
    let server = Server::new();
    let line = |name| {
        json!({"op": "create_namespace", "name": name, "properties": {"pwd": "x"}}).to_string()
    };
    assert_eq!(server.send("POST batch", &[], line("a")).lines().len(), 1);
    let lines = server.send("POST batch?warnings=true", &[], line("b")).lines();
    assert!(
        lines[0]["warning"].as_str().unwrap().starts_with("line 1: ") && lines[1]["ok"] == true
    );
}

#[derive(Default)]
struct Chunks(Vec<String>);

impl LineSink for Chunks {
    fn write_line(&mut self, text: &str) -> io::Result<()> {
        self.write_part(&format!("{text}\n"))
    }

    fn write_part(&mut self, text: &str) -> io::Result<()> {
        self.0.push(text.to_owned());
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_long_listing_is_one_line_that_is_never_held_whole() {
    let store = Store::temporary().unwrap();
    let filler = "é\n".repeat(1000);
    let names: Vec<_> = (100..500).map(|number| number.to_string()).collect();
    let catalog = store.catalog();
    let create = |name: &String| {
        let namespace = Namespace::new(name).with_properties([("k", &*filler), ("pwd", "x")]);
        catalog.create_namespace(namespace).into_step().unwrap()
    };
    catalog.atomically(names.iter().map(create)).run().unwrap();
    let input = "{\"op\":\"list_namespaces\"}\n".repeat(2);
    let mut chunks = Chunks::default();
    let client = Client::direct(Source::Store(store.clone()));
    client
        .exchange(Batch::default(), Box::new(io::Cursor::new(input.clone())), &mut chunks)
        .unwrap();
    assert!(chunks.0.iter().all(|chunk| chunk.len() < 3 * filler.len()));

    let dir = tempfile::tempdir().unwrap();
    let _socket = LocalSocket::open(&store, &dir).unwrap();
    let mut relayed = Chunks::default();
    let client = Client::socket(dir.path()).unwrap();
    client
        .exchange(Batch::default(), Box::new(io::Cursor::new(input.clone())), &mut relayed)
        .unwrap();
    assert!(relayed.0.iter().all(|chunk| chunk.len() < 1024 * 1024));
    assert_eq!(relayed.0.concat(), chunks.0.concat());

    let served = Server::with(store, Default::default()).send("POST batch", &[], input);
    assert_eq!(served.text, chunks.0.concat());
    let [first, second] = served.lines().try_into().unwrap();
    assert_eq!(column(first["result"].as_array().unwrap(), "/name"), json!(names));
    assert_eq!(second["result"][399]["properties"], json!({"k": filler, "pwd": "<redacted>"}));
}

#[test]
fn the_client_sends_a_batch_that_was_saved_as_utf16() {
    let store = Store::temporary().unwrap();
    let dir = tempfile::tempdir().unwrap();
    let _socket = LocalSocket::open(&store, &dir).unwrap();
    let text = "\u{feff}{\"op\":\"create_namespace\",\"name\":\"é\"}\r\n";
    let input: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let mut output = Chunks::default();
    let client = Client::socket(dir.path()).unwrap();
    client.exchange(Batch::default(), Box::new(io::Cursor::new(input)), &mut output).unwrap();
    assert_eq!(output.0, ["{\"ok\":true,\"result\":null,\"index\":1}\n"]);
    assert!(store.catalog().namespace_exists("é").unwrap());
}

#[test]
fn an_atomic_write_names_the_operation_that_was_refused_or_changed_nothing() {
    let server = Server::new();
    let id = json!({"namespace": "web", "name": "clicks"});
    let create = json!({"op": "create_stream", "id": id});
    let replace = json!({"op": "replace_stream_properties", "id": id, "properties": {}, "source_revision": 7});

    let body = json!({"operations": [create, replace, create]}).to_string();
    let answer = server.send("POST atomic", &[], body);
    assert!(answer.fails(409, "already_exists").starts_with("operations[2]: "), "{answer:?}");
    assert_eq!(serde_json::from_str::<Value>(&answer.text).unwrap()["step"], 2);

    let written = server.call("POST atomic", json!({"operations": [create, replace, replace]}));
    assert_eq!(written["warnings"], json!(["step 2 (counting from 0) changed nothing"]));
}
