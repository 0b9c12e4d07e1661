//! A disk that fills, is not mounted, goes away or belongs to another owner.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
    process::Command,
};

use crate::{
    server_process::ServerProcess,
    support::{Run, Sandbox, assert_has},
    wait::{eventually, wait_until},
};

const APPEND: &str = "stream append web/clicks --file payload";

fn with_stream() -> Sandbox {
    let sandbox = Sandbox::with_store();
    sandbox.ok("stream create web/clicks");
    sandbox.write("payload", vec![b'x'; 400_000]);
    sandbox
}

#[track_caller]
fn assert_appends_show_as_stopped(sandbox: &Sandbox, server: &ServerProcess) {
    wait_until("the server is not ready", || server.status("/readyz", None) == 503);
    let metrics = server.open("/metrics", None).into_body().read_to_string().unwrap();
    let gauge = metrics.lines().find_map(|it| it.strip_prefix("streambook_writes_stopped"));
    assert_eq!(gauge.unwrap().rsplit(' ').next().unwrap().parse(), Ok(1.0));
    let status = sandbox.one("status");
    assert!(status["data_stopped"].is_string() && status["writes_stopped"].is_string(), "{status}");
    assert_has(&sandbox.ok("status").stdout, "Appends to the partition logs are stopped");
}

#[test]
fn appends_that_a_full_disk_stopped_show_in_readiness_metrics_and_status() {
    let sandbox = with_stream();
    // No file may pass 1 MiB, and a write that would fails.
    let server = ServerProcess::start_limited(&sandbox, "-f 2048 && trap '' XFSZ");
    sandbox.ok(APPEND);
    sandbox.ok(APPEND);
    assert_eq!(server.status("/readyz", None), 200);
    sandbox.fails(APPEND, 3, "outcome_unknown");
    sandbox.fails(APPEND, 3, "writes_stopped");
    assert_appends_show_as_stopped(&sandbox, &server);
    sandbox.ok("stream create web/views");
}

#[test]
fn missing_partition_logs_show_before_any_append_and_only_a_reset_starts_them_afresh() {
    let sandbox = with_stream();
    sandbox.ok(APPEND);
    fs::remove_dir_all(sandbox.path("store/data")).unwrap();
    let server = ServerProcess::start(&sandbox, "");
    assert_appends_show_as_stopped(&sandbox, &server);
    assert_has(&sandbox.fails(APPEND, 3, "damaged"), "streambook data reset");
    drop(server);

    assert_has(&sandbox.ok("data reset").stdout, "starts again at offset 0");
    assert_eq!(sandbox.one(APPEND)["offset"], 0);
    assert_has(&sandbox.ok("status").stdout, "History forked");
    sandbox.fails("data reset", 1, "invalid_argument");
}

#[test]
fn a_server_whose_directory_was_deleted_stops_writing() {
    let sandbox = with_stream();
    let server = ServerProcess::start(&sandbox, "");
    // The server may add a file while the directory is being removed.
    eventually(|| fs::remove_dir_all(sandbox.path("store")));
    wait_until("the server is not ready", || server.status("/readyz", None) == 503);
    let mut names = 0..;
    wait_until("writes are refused", || {
        let create = format!("--url {} namespace create n{}", server.url, names.next().unwrap());
        sandbox.run(&create).stderr.contains("writes are stopped")
    });
    assert_has(&server.log(), "deleted, moved or replaced while it was open");
}

/// Runs `init` without the privileges that let root ignore owners and modes.
fn init_unprivileged(sandbox: &Sandbox, dir: &str) -> Run {
    let mut init = sandbox.command(&format!("--dir {dir} init"));
    if !is_root(sandbox) {
        return init.output().unwrap().into();
    }
    let mut setpriv = Command::new("setpriv");
    setpriv.args(["--bounding-set=-all", "--inh-caps=-all"]).arg(init.get_program());
    setpriv.args(init.get_args()).current_dir(sandbox.path("")).output().unwrap().into()
}

fn is_root(sandbox: &Sandbox) -> bool {
    sandbox.path("").metadata().unwrap().uid() == 0
}

#[test]
fn init_works_under_a_parent_that_it_may_not_read() {
    let sandbox = Sandbox::empty();
    fs::create_dir_all(sandbox.path("parent/existing")).unwrap();
    let set_mode = |mode| fs::set_permissions(sandbox.path("parent"), Permissions::from_mode(mode));
    set_mode(0o311).unwrap();
    let runs = ["parent/existing", "parent/new/store"].map(|dir| init_unprivileged(&sandbox, dir));
    set_mode(0o700).unwrap();
    for run in runs {
        run.exits(0);
    }
}

/// Only root can give a directory away, so for anyone else it stays their own.
#[test]
fn init_works_in_a_group_writable_volume_of_another_owner_and_keeps_its_files_private() {
    let sandbox = Sandbox::empty();
    let volume = sandbox.path("volume");
    fs::create_dir_all(volume.join("lost+found")).unwrap();
    fs::set_permissions(&volume, Permissions::from_mode(0o2775)).unwrap();
    if is_root(&sandbox) {
        chown(&volume, Some(12_345), None).unwrap();
    }
    init_unprivileged(&sandbox, "volume").exits(0);
    for database in ["log", "derived", "data"] {
        assert_eq!(volume.join(database).metadata().unwrap().mode() & 0o077, 0, "{database}");
    }
}
