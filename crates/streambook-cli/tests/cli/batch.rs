//! `batch`

use serde_json::{Value, json};

use crate::support::{Run, Sandbox, assert_has, column};

fn on(op: &str, name: &str, mut fields: Value) -> Value {
    fields["op"] = op.into();
    fields["id"] = json!({"namespace": "md", "name": name});
    fields
}

#[test]
fn each_line_sees_those_before_it() {
    let lines = Sandbox::with_store()
        .batch(&[
            on("create_stream", "a", json!({})),
            on("append", "a", json!({"payload": "one", "records": 2})),
            on("increase_partitions", "a", json!({"target": 2.0})),
            on("append", "a", json!({"partition": 1, "payload_base64": "/w=="})),
            on("read", "a", json!({"partition": 0, "offset": 0})),
            on("read", "a", json!({"partition": 1, "offset": 0})),
            on("append", "a", json!({"partition": 0, "payload": "last"})),
            on("drop_stream", "a", json!({"purge": true})),
            on("append", "a", json!({"payload": "late"})),
            on("create_stream", "a", json!({})),
            on("stream_exists", "a", json!({})),
        ])
        .exits(1)
        .lines();
    let entry = json!({"offset": 0, "number_of_records": 2, "payload": "one"});
    assert_eq!(lines[4]["result"], json!({"entries": [entry], "next_offset": 2}));
    assert_eq!(lines[5]["result"]["entries"][0]["payload_base64"], "/w==");
    assert_eq!(lines[6]["result"], json!({"log_id": 1, "offset": 2}));
    assert_eq!(lines[7]["result"], true);
    let gone = "stream_permanently_deleted";
    assert_eq!(column(&lines[8..10], "/error/code"), json!([gone, gone]));
    assert_eq!(lines[10], json!({"ok": true, "result": false}));
}

#[test]
fn more_lines_than_are_ever_in_flight_come_back_in_order() {
    let names: Vec<_> = (0..10_000).map(|number| format!("s{number}")).collect();
    let creates: Vec<_> = names.iter().map(|name| on("create_stream", name, json!({}))).collect();
    let lines = Sandbox::with_store().batch(&creates).exits(0).lines();
    assert_eq!(column(&lines, "/result/identifier/name"), json!(names));
    assert_eq!(column(&lines, "/index"), json!((1..=10_000).collect::<Vec<_>>()));
}

#[test]
fn a_result_is_printed_without_more_input_and_survives_a_kill() {
    let sandbox = Sandbox::with_store();
    let mut batch = sandbox.spawn("batch -");
    batch.send(&format!("{}\n\n{{\"op\":", on("create_stream", "a", json!({}))));
    assert_eq!(batch.next_line()["index"], 1);
    batch.send("\"list_namespaces\"}\n");
    assert_eq!(batch.next_line()["result"], json!([]));
    assert_eq!(batch.signal("KILL"), None);
    assert_eq!(sandbox.one("stream show md/a")["metadata_version"], 1);
}

#[test]
fn a_batch_whose_output_is_closed_stops_and_exits_as_unfinished() {
    let sandbox = Sandbox::with_store();
    sandbox.write("long.jsonl", "{\"op\":\"list_namespaces\"}\n".repeat(100_000));
    let (_, writer) = std::io::pipe().unwrap();
    let run = Run::from(sandbox.command("batch long.jsonl").stdout(writer).output().unwrap());
    assert_eq!(run.exits(3).stderr, "");
}

#[test]
fn a_bad_line_names_its_fault_and_writes_nothing() {
    let cases = [
        (on("create_stream", "a", json!({"partitons": 2})), "partitons"),
        (on("create_stream", "a", json!({"schema": {"kind": "x"}})), "kind"),
        (on("create_stream", "a", json!({"partitions": -1})), "-1"),
        (on("increase_partitions", "a", json!({"target": -1})), "target"),
        (on("append", "a", json!({"records": 1.5, "payload": ""})), "records"),
        (on("append", "a", json!({"payload_base64": "!"})), "payload_base64"),
        (on("load_stream", "a", json!({"idempotency_key": "k"})), "idempotency_key"),
        (json!({"op": "drop_namespace", "nmae": "a"}), "nmae"),
        (json!({"op": "explode"}), "explode"),
        (json!([1]), "line 10: each line must be one JSON object"),
    ];
    let sandbox = Sandbox::with_store();
    let lines = sandbox.batch(&cases.clone().map(|(line, _)| line)).exits(1).lines();
    assert_eq!(lines.len(), cases.len());
    for (line, (_, named)) in lines.iter().zip(cases) {
        assert_eq!(line["error"]["code"], "invalid_argument", "{line}");
        assert_has(line["error"]["message"].as_str().unwrap(), named);
    }
    assert_eq!(sandbox.head(), 0);
    sandbox.fails("batch missing.jsonl", 2, "invalid_argument");
}

#[test]
fn keys_versions_and_feeds_work_in_a_file_saved_on_windows() {
    let create = on("create_stream", "a", json!({"idempotency_key": "k"}));
    let grow = on("increase_partitions", "a", json!({"target": 2, "expected_version": 7}));
    let declare = |updated_at: u64| {
        json!({"op": "declare", "exchange": "x", "market_type": "m", "symbol": "s",
               "datatype": "d", "is_active": 1, "updated_at": updated_at})
    };
    let text =
        format!("\u{feff}{create}\r\n\r\n{create}\r\n{grow}\r\n{}\r\n{}", declare(2), declare(1));
    let sandbox = Sandbox::with_store();
    sandbox.write("in.txt", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let lines = sandbox.run("batch in.txt").exits(1).lines();
    assert_eq!((&lines[0]["ok"], &lines[0]), (&json!(true), &lines[1]));
    assert_eq!(lines[2]["error"]["code"], "version_conflict");
    assert_eq!(column(&lines[3..], "/result"), json!([true, false]));
    assert_eq!(sandbox.one("presence")["is_active"], true);
}

#[test]
fn a_listing_too_long_for_memory_is_still_one_line_and_no_failure() {
    let sandbox = Sandbox::with_store();
    let properties = json!({"k": "\u{202e}".repeat(30_000)});
    let mut batch = sandbox.spawn("batch -");
    for name in ["a", "b", "c", "d"] {
        batch.send(&format!("{}\n", on("create_stream", name, json!({"properties": properties}))));
        assert_eq!(batch.next_line()["ok"], true);
    }
    batch.send("{\"op\":\"list_stream_entries\",\"namespace\":\"md\"}\n");
    let listed = batch.next_line()["result"].take();
    assert_eq!(column(listed.as_array().unwrap(), "/properties"), json!(vec![properties; 4]));
    assert_eq!(batch.finish(), Some(0));
}
