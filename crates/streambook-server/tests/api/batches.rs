//! `batch`, whole and streamed.

use serde_json::{Value, json};

use crate::support::{Dialogue, Server, column};

#[test]
fn a_line_is_answered_before_the_next_is_sent_and_half_a_line_is_never_run() {
    let server = Server::new();
    let mut batch = Dialogue::begin(&server, "batch");
    batch.say("{\"op\":\"create_namespace\",\"name\":\"a\"}\n{\"op\":");
    assert_eq!(batch.hear().unwrap(), json!({"ok": true, "result": null, "index": 1}));
    batch.say("\"explode\"}\n");
    assert_eq!(batch.hear().unwrap()["error"]["message"], "line 2: unknown op `explode`");
    batch.say("{\"op\":\"drop_namespace\",\"name\":\"a\"}");
    server.shutdown.cancel();
    assert_eq!(batch.hear().unwrap()["problem"]["code"], "closed");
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
