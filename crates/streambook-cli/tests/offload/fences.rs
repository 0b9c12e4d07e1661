//! Restores of a store whose partition logs are in a bucket.

use serde_json::json;

use crate::{
    bucket::new_bucket,
    server_process::ServerProcess,
    support::{Sandbox, assert_has, column},
};

#[test]
fn a_stream_whose_drop_is_undone_is_named_and_can_be_read_but_not_written() {
    let (sandbox, bucket) = (Sandbox::empty(), new_bucket());
    let flags = format!("--data {bucket} --offload {bucket}");
    let server = ServerProcess::start(&sandbox, &flags);
    for stream in ["web/kept", "web/purged"] {
        sandbox.ok(&format!("stream create {stream}"));
        sandbox.ok(&format!("stream append {stream} first"));
    }
    sandbox.ok("stream create web/later");
    for drop in ["web/kept", "web/purged", "web/purged --purge", "web/later"] {
        sandbox.ok(&format!("stream drop {drop}"));
    }
    sandbox.ok(&format!("log offload {bucket}"));
    drop(server);

    let restored = sandbox.ok(&format!("--json restore {bucket} --to 2 --dir undone"));
    assert_eq!(
        column(restored.lines()[0]["fenced_streams"].as_array().unwrap(), "/purged"),
        json!([false, true])
    );
    assert_has(&restored.stderr, r#""web/kept" is undone only in the catalog: its records can be"#);
    assert_has(&restored.stderr, r#""web/purged" is undone only in the catalog: its records were"#);

    let _server = ServerProcess::start(&sandbox, &format!("--dir undone {flags}"));
    for read in ["read", "tail"] {
        assert_eq!(
            sandbox.one(&format!("stream {read} web/kept --dir undone"))["payload"],
            "first"
        );
        assert!(sandbox.json(&format!("stream {read} web/purged --dir undone")).is_empty());
    }
    let followed =
        sandbox.run("--json stream tail web/kept --follow --dir undone").exits(1).lines();
    assert_eq!(followed[0]["payload"], "first");
    assert_eq!(followed[1]["error"]["code"], "log_fenced");

    let refusal = sandbox.fails("stream append web/kept second --dir undone", 1, "log_fenced");
    for part in ["web/kept", "undid or lost its drop", "drop this one again"] {
        assert_has(&refusal, part);
    }
    let id = json!({"namespace": "web", "name": "kept"});
    let lines = [
        json!({"op": "last_offset", "id": id, "partition": 0}),
        json!({"op": "append", "id": id, "payload": "second"}),
        json!({"op": "trim", "id": id, "partition": 0, "before": 1}),
    ];
    sandbox.write("lines", lines.map(|it| format!("{it}\n")).concat());
    let answers = sandbox.run("batch lines --dir undone").lines();
    assert_eq!(answers[0]["result"]["offset"], 0, "{answers:?}");
    assert_eq!(column(&answers[1..], "/error/message"), json!([refusal, refusal]));
    sandbox.ok("stream drop web/kept --dir undone");
}

#[test]
fn a_single_node_without_its_data_flag_shows_an_outage() {
    let (sandbox, bucket) = (Sandbox::empty(), new_bucket());
    let server = ServerProcess::start(&sandbox, &format!("--data {bucket}"));
    sandbox.ok("stream create web/clicks");
    assert!(sandbox.one("status")["data_outage"].is_null());
    drop(server);
    assert!(sandbox.one("status")["data_outage"].is_null(), "a stopped store has no outage");
    assert_has(&sandbox.ok("restore store --dir restored").stderr, "--data URL");

    for dir in ["store", "restored"] {
        let server = ServerProcess::start(&sandbox, &format!("--dir {dir}"));
        assert_has(&server.log(), "without its log storage");
        assert_has(&sandbox.ok(&format!("status --dir {dir}")).stdout, "--data");
        let metrics = server.open("/metrics", None).into_body().read_to_string().unwrap();
        assert_has(&metrics, "streambook_data_outage 1");
    }
}
