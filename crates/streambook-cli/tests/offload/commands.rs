//! The main paths, which run against a directory and against an S3 server.

use std::fs;

use serde_json::{Value, json};

use crate::{
    bucket::new_bucket,
    server_process::ServerProcess,
    support::{Sandbox, assert_has, column},
    wait::wait_until,
};

fn put_keys(sandbox: &Sandbox, numbers: std::ops::Range<u64>) {
    let put =
        |it: u64| json!({"op": "kv_put", "key": format!("k{}", it % 5), "value": it.to_string()});
    sandbox.batch(&numbers.map(put).collect::<Vec<_>>()).exits(0);
}

fn digests(sandbox: &Sandbox, flags: &str) -> Value {
    let projections = &sandbox.one(&format!("status --digests {flags}"))["projections"];
    column(projections.as_array().unwrap(), "/digest")
}

#[test]
fn a_store_is_offloaded_trimmed_read_and_restored() {
    let (sandbox, bucket) = (Sandbox::with_store(), new_bucket());
    // The ninth upload follows a merge.
    for round in 0..9 {
        put_keys(&sandbox, 3 * round..3 * round + 3);
        assert_eq!(sandbox.one(&format!("log offload {bucket}"))["entries"], 3);
    }
    let (at_head, at_ten) = (digests(&sandbox, ""), digests(&sandbox, "--at-index 10"));
    let offloaded = sandbox.one(&format!("log offload {bucket} --keep-local 0B"));
    assert_eq!(offloaded, json!({"through": 27, "entries": 0, "trimmed": 27}));
    let status = &sandbox.one("status")["offload"];
    assert_eq!(
        (&status["through"], &status["lag_ms"], &status["error"]),
        (&json!(27), &json!(0), &Value::Null)
    );

    assert_eq!(sandbox.json("log dump").len(), 27);
    assert_eq!(digests(&sandbox, "--at-index 10"), at_ten);
    assert_eq!(digests(&sandbox, &format!("--archive {bucket} --at-index 10")), at_ten);
    sandbox.ok(&format!("verify --archive {bucket}"));
    let anchor = sandbox.one("log head")["anchor"].as_str().unwrap().to_owned();

    fs::remove_dir_all(sandbox.path("store")).unwrap();
    assert_has(
        &sandbox.fails(
            &format!("serve --listen 127.0.0.1:0 --offload {bucket}"),
            1,
            "invalid_argument",
        ),
        "another store",
    );
    assert_has(&sandbox.ok(&format!("restore {bucket}")).stderr, "uploads nothing until");
    assert_eq!(digests(&sandbox, ""), at_head);
    sandbox.ok(&format!("verify --anchor {anchor}"));
    assert_has(
        &sandbox.ok(&format!("restore {bucket} --to 10 --dir earlier")).stderr,
        "17 entries",
    );
    assert_eq!(digests(&sandbox, "--dir earlier"), at_ten);
}

#[test]
fn a_server_offloads_by_itself_and_again_after_a_restore() {
    let (sandbox, bucket) = (Sandbox::empty(), new_bucket());
    let flags = format!("--offload {bucket} --keep-local 1KiB --snapshot-entries 20");
    for head in [60, 121] {
        let server = ServerProcess::start(&sandbox, &flags);
        put_keys(&sandbox, 0..60);
        wait_until("a snapshot is taken", || sandbox.one("status")["disk"]["snapshots"] != 0);
        wait_until("the log is trimmed", || {
            let status = &server.json("/v1/tenants/default/status")["offload"];
            status["through"] == head && status["trimmed"].as_u64() > Some(head - 60)
        });
        // Through the server's socket, this waits for the upload of the snapshot.
        sandbox.ok(&format!("log offload {bucket}"));
        let metrics = server.open("/metrics", None).into_body().read_to_string().unwrap();
        assert_has(&metrics, "streambook_offload_lag_seconds 0");
        assert_has(&metrics, "streambook_offload_failing 0");
        assert_eq!(server.json("/v1/progress"), json!([]));
        let expected = digests(&sandbox, "");
        drop(server);

        fs::remove_dir_all(sandbox.path("store")).unwrap();
        assert!(sandbox.one(&format!("restore {bucket}"))["trimmed"].as_u64() >= Some(20));
        assert_eq!(digests(&sandbox, ""), expected);
    }
    assert_eq!(sandbox.one("verify")["forks"].as_array().unwrap().len(), 1);
}

#[test]
fn a_backup_is_rolled_forward_to_a_time_and_diff_takes_times() {
    let (sandbox, bucket) = (Sandbox::with_store(), new_bucket());
    sandbox.ok("stream create md/btc");
    sandbox.ok("backup backup");
    sandbox.ok("stream create md/eth");
    sandbox.ok("stream drop md/btc");
    sandbox.ok(&format!("log offload {bucket}"));
    fs::create_dir(sandbox.path("archives")).unwrap();
    sandbox.ok("log export archives/later --from 2");
    let time_of = |index| {
        let entry = sandbox.one(&format!("log dump --from {index} --to {index}"));
        jiff::Timestamp::from_millisecond(entry["committed_at"].as_i64().unwrap()).unwrap()
    };

    assert_eq!(
        sandbox.json(&format!("diff {} {}", time_of(1), time_of(2))),
        sandbox.json("diff 1 2")
    );
    for (dir, later) in [("one", &*bucket), ("two", "archives"), ("three", "archives/later")] {
        sandbox.ok(&format!("restore backup --with {later} --to-time {} --dir {dir}", time_of(2)));
        assert_eq!(sandbox.json(&format!("stream list md --dir {dir}")).len(), 2);
    }
}

#[test]
fn verify_goes_on_from_the_head_that_it_kept() {
    let sandbox = Sandbox::empty();
    let _server = ServerProcess::start(&sandbox, "--snapshot-entries 20");
    put_keys(&sandbox, 0..30);
    wait_until("a verification is resumed", || {
        !sandbox.one("verify --resume last")["resumed_after"].is_null()
    });
    assert_has(&sandbox.ok("verify --resume last").stdout, "Resumed    after index");
    let kept = fs::read_to_string(sandbox.path("last")).unwrap();
    assert_eq!(kept, sandbox.ok("log head").stdout);

    sandbox.write("last", format!("\u{feff}{}\r\n", kept.trim()));
    sandbox.ok("verify --resume last");
    let wrong = kept.replacen("30:", "29:", 1);
    sandbox.write("last", &wrong);
    sandbox.run("verify --resume last").exits(1);
    assert_eq!(fs::read_to_string(sandbox.path("last")).unwrap(), wrong);
    sandbox.write("last", "");
    assert_has(
        &sandbox.run("verify --resume last").exits(2).stderr,
        "does not hold one INDEX:HASH",
    );
}

#[test]
fn offloading_warns_of_a_secret_and_never_repeats_one() {
    let sandbox = Sandbox::with_store();
    sandbox.ok("table-catalog register lake --type iceberg --connection password=hunter2");
    let run = sandbox.ok(&format!("log offload {}", new_bucket()));
    assert_has(&run.stderr, "entry 1 holds a secret");

    for command in [
        "log offload",
        "restore --dir new",
        "verify --archive",
        "serve --listen 127.0.0.1:0 --offload",
    ] {
        let refused = sandbox.run(&format!("{command} s3://key:hunter2@bucket/prefix")).exits(2);
        assert_has(&refused.stderr, "in the environment");
        assert!(!format!("{refused:?}{run:?}").contains("hunter2"), "{refused:?}");
    }
}
