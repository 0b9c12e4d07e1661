//! The directories of three members. The third had stopped early, and lacks the last writes.

use std::{
    net::TcpListener,
    process::{Child, Stdio},
};

use serde_json::Value;
use streambook::Format;

use crate::{
    release::{
        anchor_flag, assert_same_answers, assert_same_tokens, assert_upgrades, format_of,
        unpack_each,
    },
    support::Sandbox,
    wait::eventually,
};

const NODES: [u64; 3] = [1, 2, 3];
const SECRET: &str = "what only the members know";

/// The processes of the members. Dropping it kills them.
struct Members {
    processes: Vec<Child>,
    /// Only this member has a token file.
    first_url: String,
}

impl Members {
    /// Each test has a loopback address of its own, so no other takes a port that it found free.
    fn start(sandbox: &Sandbox, name: &str, host: &str) -> Self {
        let free = NODES.map(|node| (node, TcpListener::bind((host, 0)).unwrap()));
        let addresses = free.map(|(node, listener)| (node, listener.local_addr().unwrap()));
        let peers = addresses.map(|(node, address)| format!("{node}={address}")).join(",");
        let mut members =
            Self { processes: Vec::new(), first_url: format!("http://{}", addresses[0].1) };
        for (node, address) in addresses {
            let mut serve = sandbox.command(&format!(
                "--dir {name}/{node} serve --node-id {node} --listen {address} --peers {peers} \
                 --memory-mib 16 --log-level warn"
            ));
            if has_payloads(sandbox, name) {
                serve.args(["--data", &format!("{name}.data")]);
            }
            // After the upgrade, the leader would otherwise log the loss of the release's observer.
            serve.env("STREAMBOOK_OBSERVATION_STALE_AFTER", "36500d");
            serve.env("STREAMBOOK_CLUSTER_SECRET", SECRET).stdout(Stdio::null());
            members.processes.push(serve.spawn().unwrap());
        }
        for (_, address) in addresses {
            let is_ready = || ureq::get(format!("http://{address}/readyz")).config().proxy(None);
            eventually(|| is_ready().build().call());
        }
        members
    }
}

impl Drop for Members {
    fn drop(&mut self) {
        for member in &mut self.processes {
            let _ = member.kill().and_then(|()| member.wait());
        }
    }
}

fn has_payloads(sandbox: &Sandbox, name: &str) -> bool {
    sandbox.path(&format!("{name}.data")).exists()
}

/// Repeats a command that could not be done, since a loaded machine may cause an election.
fn run_on(sandbox: &Sandbox, dir: &str, line: &str) -> Vec<Value> {
    let run = eventually(|| {
        let run = sandbox.run(&format!("--json --dir {dir} {line}"));
        if run.status == Some(3) { Err(run) } else { Ok(run) }
    });
    run.exits(0).lines()
}

fn assert_the_cluster_goes_on(sandbox: &Sandbox, name: &str, host: &str) {
    let format = format_of(sandbox);
    let dirs = NODES.map(|node| format!("{name}/{node}"));
    for dir in &dirs {
        assert_eq!(sandbox.one(&format!("--dir {dir} verify"))["verdict"], "ok");
    }

    let members = Members::start(sandbox, name, host);
    assert_same_answers(sandbox, name, |line| run_on(sandbox, &dirs[2], line));
    if format >= Format::V2 {
        assert_same_tokens(sandbox, name, &members.first_url);
    }
    if has_payloads(sandbox, name) {
        run_on(sandbox, &dirs[2], "stream append web/clicks today --expected-offset 6");
    }
    for (node, dir) in NODES.iter().zip(&dirs) {
        run_on(sandbox, dir, &format!("stream create today/{node} --idempotency-key {node}"));
    }
    assert_upgrades(format, |line| run_on(sandbox, &dirs[1], line));
    assert_eq!(run_on(sandbox, &dirs[0], "cluster verify")[0]["verdict"], "ok");

    // What today's binary has added to the directories must start again too.
    drop(members);
    let _members = Members::start(sandbox, name, host);
    for dir in &dirs {
        assert_eq!(run_on(sandbox, dir, "stream list today").len(), NODES.len());
        assert_eq!(run_on(sandbox, dir, "kv get upgraded")[0]["value"], "yes");
        let verified = run_on(sandbox, dir, &format!("verify {}", anchor_flag(sandbox, name)));
        assert_eq!(verified[0]["verdict"], "ok");
    }
}

#[test]
#[cfg_attr(not(feature = "cloud"), ignore = "their partition logs are in a bucket")]
fn members_that_were_closed_start_catch_up_and_take_writes() {
    for sandbox in unpack_each() {
        assert_the_cluster_goes_on(&sandbox, "closed-members", "127.0.0.2");
    }
}

#[test]
fn members_that_were_killed_start_catch_up_and_take_writes() {
    for sandbox in unpack_each() {
        assert_the_cluster_goes_on(&sandbox, "killed-members", "127.0.0.3");
    }
}
