//! History, snapshots and partition logs in directories that stand for buckets.

use std::fs;

use serde_json::json;

use crate::{
    release::{anchor_flag, assert_same_answers, unpack_since_format_2},
    stores::{assert_keeps_its_epoch, assert_opens_whole, assert_takes_writes, assert_verifies},
    support::{Running, Sandbox, assert_has, column},
};

/// The URL that the trimmed store remembers. It names `bucket` in the working directory of each run.
const BUCKET: &str = "file:///proc/self/cwd/bucket";

#[test]
fn a_trimmed_store_reads_through_takes_writes_and_goes_on_offloading() {
    for sandbox in unpack_since_format_2() {
        let offload = || sandbox.one("--dir trimmed status")["offload"].take();
        let before = offload();
        assert!(before["trimmed"].as_u64() > Some(0), "{before}");
        assert_opens_whole(&sandbox, "trimmed", 6);

        sandbox.ok(&format!("--dir trimmed log offload {BUCKET} --keep-local 1"));
        assert!(offload()["trimmed"].as_u64() > before["trimmed"].as_u64());
        assert_eq!(sandbox.one("--archive bucket kv get upgraded")["value"], "yes");
    }
}

#[test]
fn a_bucket_alone_verifies_restores_and_takes_writes() {
    for sandbox in unpack_since_format_2() {
        let anchor = anchor_flag(&sandbox, "trimmed");
        assert_verifies(&sandbox, &format!("--archive bucket {anchor}"));
        sandbox.ok("restore bucket");
        assert_same_answers(&sandbox, "bucket", |line| sandbox.json(line));
        sandbox.ok("consumer resume mirror --reason restored");
        assert_takes_writes(&|line| sandbox.json(line));
        assert_verifies(&sandbox, &anchor);
    }
}

/// A snapshot that was overlooked would pass every other test.
#[test]
fn a_verification_finds_the_snapshots() {
    for sandbox in unpack_since_format_2() {
        let manifests = fs::read_dir(sandbox.path("trimmed/snapshots/manifests")).unwrap();
        let manifest = manifests.last().unwrap().unwrap();
        fs::write(manifest.path(), "{}").unwrap();
        let report = sandbox.run("--dir trimmed verify").exits(1);
        assert_has(&report.stdout, manifest.file_name().to_str().unwrap());
    }
}

fn serve_diskless(sandbox: &Sandbox) -> Running {
    let server =
        sandbox.spawn("--dir diskless --json serve --listen 127.0.0.1:0 --data diskless.data");
    server.next_line();
    server
}

#[test]
#[cfg_attr(not(feature = "cloud"), ignore = "it needs SlateDB")]
fn partition_logs_in_a_bucket_open_whole_and_take_writes() {
    for sandbox in unpack_since_format_2() {
        let run = |line: &str| sandbox.json(&format!("--dir diskless {line}"));
        let server = serve_diskless(&sandbox);
        assert_same_answers(&sandbox, "diskless", run);
        assert_eq!(run("stream append web/clicks today")[0]["offset"], 12);
        assert_keeps_its_epoch(&sandbox, "diskless");
        drop(server);

        // What today's binary has added to the database must open again too.
        let _server = serve_diskless(&sandbox);
        let read = run("stream read web/clicks --offset 10");
        assert_eq!(column(&read, "/payload"), json!(["late", "today"]));
        assert_verifies(&sandbox, &format!("--dir diskless {}", anchor_flag(&sandbox, "diskless")));
    }
}
