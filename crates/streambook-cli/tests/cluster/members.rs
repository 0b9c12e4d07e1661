//! Three `streambook serve` processes, which reach each other only through proxies.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    patience::{PATIENCE, eventually},
    proxy::{Link, Proxy},
    support::{Run, Sandbox},
};

pub const NODES: [u64; 3] = [1, 2, 3];
pub const SECRET: &str = "what only the members know";
/// A running `serve`, which logs to `NODE.log`. Dropping it kills it.
pub struct Process {
    child: Child,
    pub url: String,
}

impl Process {
    /// Returns once it listens.
    pub fn start(sandbox: &Sandbox, node: u64, flags: &str) -> Self {
        let log =
            File::options().create(true).append(true).open(sandbox.path(&format!("{node}.log")));
        let mut serve =
            sandbox.command(&format!("--json --dir {node} serve --node-id {node} {flags}"));
        serve.args(["--memory-mib", "16"]).env("STREAMBOOK_CLUSTER_SECRET", SECRET);
        let mut child = serve.stdout(Stdio::piped()).stderr(log.unwrap()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let mut process = Self { child, url: String::new() };
        let listening: Value = serde_json::from_str(&line).unwrap();
        listening["url"].as_str().expect(&line).clone_into(&mut process.url);
        process
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub fn await_clean_exit(mut self) {
        assert_eq!(self.child.wait().unwrap().code(), Some(0));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

pub struct Members {
    running: Mutex<BTreeMap<u64, Process>>,
    /// From the first to the second. A member's own is the address that it cannot bind.
    pub proxies: BTreeMap<(u64, u64), Proxy>,
    flags: String,
    pub sandbox: Sandbox,
}

impl Members {
    pub fn formed(flags: &str) -> Self {
        let pairs = NODES.into_iter().flat_map(|from| NODES.map(|to| ((from, to), Proxy::new())));
        let (running, flags) = (Mutex::default(), flags.to_owned());
        let members = Self { running, proxies: pairs.collect(), flags, sandbox: Sandbox::empty() };
        NODES.into_iter().for_each(|node| members.start(node));
        members.await_whole();
        members
    }

    pub fn peers_of(&self, node: u64) -> String {
        NODES.map(|to| format!("{to}={}", self.proxies[&(node, to)].address)).join(",")
    }

    pub fn start(&self, node: u64) {
        let flags = format!("--listen 127.0.0.1:0 --peers {} {}", self.peers_of(node), self.flags);
        let process = Process::start(&self.sandbox, node, &flags);
        self.lead_to(node, process.url.strip_prefix("http://"));
        self.running.lock().insert(node, process);
    }

    /// Dropping the result kills it.
    pub fn take(&self, node: u64) -> Process {
        self.lead_to(node, None);
        self.running.lock().remove(&node).unwrap()
    }

    pub fn signal(&self, node: u64, name: &str) {
        self.running.lock()[&node].signal(name);
    }

    pub fn url(&self, node: u64) -> Option<String> {
        self.running.lock().get(&node).map(|it| it.url.clone())
    }

    /// Sets every link to and from `node`.
    pub fn set_links(&self, node: u64, link: Link) {
        let touching = self.proxies.iter().filter(|((from, to), _)| *from == node || *to == node);
        touching.for_each(|(_, proxy)| proxy.set(link));
    }

    /// Waits until every member finds all three voting, and gives the leader, then the other two.
    pub fn await_whole(&self) -> [u64; 3] {
        let leader = eventually(|| {
            let statuses = NODES.map(|node| self.status(node));
            let is_agreed =
                statuses.iter().all(|it| is_whole(it, 3) && it["leader"] == statuses[0]["leader"]);
            statuses[0]["leader"].as_u64().filter(|_| is_agreed).ok_or(statuses)
        });
        [leader, leader % 3 + 1, (leader + 1) % 3 + 1]
    }

    fn status(&self, node: u64) -> Value {
        let answer = agent(PATIENCE).get(format!("{}/v1/cluster", self.url(node).unwrap())).call();
        serde_json::from_reader(answer.unwrap().into_body().into_reader()).unwrap()
    }

    fn lead_to(&self, node: u64, address: Option<&str>) {
        NODES.into_iter().for_each(|from| self.proxies[&(from, node)].lead_to(address));
    }

    pub fn log(&self, node: u64) -> String {
        fs::read_to_string(self.sandbox.path(&format!("{node}.log"))).unwrap_or_default()
    }
}

impl Drop for Members {
    fn drop(&mut self) {
        for node in NODES.into_iter().filter(|_| thread::panicking()) {
            let log = self.log(node);
            let last: Vec<_> = log.lines().rev().take(40).collect();
            last.iter().rev().for_each(|line| println!("{node}: {line}"));
        }
    }
}

pub fn is_whole(status: &Value, count: usize) -> bool {
    let votes = |it: &Value| it["role"] != "joining" && it["problem"].is_null();
    let members = status["members"].as_array();
    status["has_quorum"] == true
        && members.is_some_and(|it| it.len() == count && it.iter().all(votes))
}

/// Repeats a command that could not be done, since a loaded machine may cause an election.
pub fn settled(sandbox: &Sandbox, line: &str) -> Run {
    eventually(|| {
        let run = sandbox.run(&format!("--json {line}"));
        if run.status == Some(3) { Err(run) } else { Ok(run) }
    })
}

pub fn agent(timeout: Duration) -> ureq::Agent {
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
    config.timeout_global(Some(timeout)).build().into()
}
