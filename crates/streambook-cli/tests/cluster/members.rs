//! `streambook serve` processes that reach each other only through proxies.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;

use crate::{
    machine::Machine,
    proxy::{Link, Proxy},
    support::{Run, Sandbox},
    wait::{TIMEOUT, eventually},
};

pub const SECRET: &str = "what only the members know";
/// With these flags a busy machine causes no election, for a test that allows no write to fail.
pub const CALM: &str = "--election-timeout 4s --cluster-timeout 20s";

/// A running `serve`, which logs to `NODE.log`. Dropping it kills it.
pub struct Process {
    child: Child,
    pub url: String,
}

impl Process {
    /// Returns once it listens.
    pub fn start(sandbox: &Sandbox, node: u64, flags: &str) -> Self {
        Self::spawn(serve(sandbox, node, &node.to_string(), flags)).unwrap()
    }

    /// Returns once it listens, or returns the error with which it exits.
    pub fn spawn(mut serve: Command) -> Result<Self, Value> {
        let mut child = serve.stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let mut process = Self { child, url: String::new() };
        let listening: Value = serde_json::from_str(&line).unwrap();
        let Some(url) = listening["url"].as_str() else {
            assert!(!process.child.wait().unwrap().success(), "{line}");
            return Err(listening["error"].clone());
        };
        url.clone_into(&mut process.url);
        Ok(process)
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub fn wait_for_clean_exit(mut self) {
        assert_eq!(self.child.wait().unwrap().code(), Some(0));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

pub fn serve(sandbox: &Sandbox, node: u64, dir: &str, flags: &str) -> Command {
    let log = File::options().create(true).append(true).open(sandbox.path(&format!("{node}.log")));
    let mut serve =
        sandbox.command(&format!("--json --dir '{dir}' serve --node-id {node} {flags}"));
    serve.args(["--memory-mib", "16"]).env("STREAMBOOK_CLUSTER_SECRET", SECRET);
    serve.stderr(log.unwrap());
    serve
}

pub struct Members {
    running: Mutex<BTreeMap<u64, Process>>,
    /// The ids of the members, from 1.
    pub nodes: Vec<u64>,
    /// The proxy from one member to another. A member's proxy to itself is its own peer address,
    /// which it cannot bind.
    pub proxies: BTreeMap<(u64, u64), Proxy>,
    /// The machine of each member, if they are simulated.
    machines: BTreeMap<u64, Mutex<Machine>>,
    pub flags: String,
    /// Variables that each member gets.
    pub variables: Vec<(&'static str, String)>,
    pub sandbox: Sandbox,
}

impl Members {
    /// Forms a cluster of three members on the real own disk and clock.
    pub fn formed(flags: &str) -> Self {
        Self::stopped(3, flags).form()
    }

    /// Forms a cluster of members with a simulated disk and clock each, which needs Linux.
    pub fn simulated(count: u64, flags: &str) -> Self {
        Self::on_machines(count, flags, |_, root| Machine::new(root))
    }

    /// Like [`simulated`](Self::simulated), with the machine that `make` gives for each member.
    pub fn on_machines(count: u64, flags: &str, make: impl Fn(u64, &Path) -> Machine) -> Self {
        let mut members = Self::stopped(count, flags);
        for node in 1..=count {
            let machine = make(node, &members.sandbox.path(&format!("machine-{node}")));
            // The link lets commands find the directory under the usual name.
            std::os::unix::fs::symlink(machine.store(), members.dir(node)).unwrap();
            members.machines.insert(node, Mutex::new(machine));
        }
        members.form()
    }

    /// Returns members that have never run.
    pub fn stopped(count: u64, flags: &str) -> Self {
        let pairs = (1..=count).flat_map(|from| (1..=count).map(move |to| (from, to)));
        Self {
            running: Mutex::default(),
            nodes: (1..=count).collect(),
            proxies: pairs.map(|pair| (pair, Proxy::new())).collect(),
            machines: BTreeMap::new(),
            flags: flags.to_owned(),
            variables: Vec::new(),
            sandbox: Sandbox::empty(),
        }
    }

    /// Starts every member, and waits until all of them vote.
    pub fn form(self) -> Self {
        for &node in &self.nodes {
            self.start(node);
        }
        self.wait_until_healthy();
        self
    }

    pub fn dir(&self, node: u64) -> PathBuf {
        self.sandbox.path(&node.to_string())
    }

    pub fn machine(&self, node: u64) -> MutexGuard<'_, Machine> {
        self.machines[&node].lock()
    }

    #[track_caller]
    pub fn start(&self, node: u64) {
        self.try_start(node).unwrap();
    }

    /// Starts a member, or returns the error with which it refuses to start.
    pub fn try_start(&self, node: u64) -> Result<(), Value> {
        let peer = |&to| format!("{to}={}", self.proxies[&(node, to)].address);
        let peers = self.nodes.iter().map(peer).collect::<Vec<_>>().join(",");
        let flags = format!("--listen 127.0.0.1:0 --peers {peers} {}", self.flags);
        let machine = self.machines.get(&node);
        let dir = machine.map_or_else(|| self.dir(node), |it| it.lock().store());
        let mut command = serve(&self.sandbox, node, dir.to_str().unwrap(), &flags);
        command.envs(self.variables.iter().cloned());
        if let Some(machine) = machine {
            machine.lock().attach(&mut command);
        }
        let process = Process::spawn(command)?;
        self.forward_to(node, process.url.strip_prefix("http://"));
        self.running.lock().insert(node, process);
        Ok(())
    }

    /// Stops a member cleanly.
    pub fn stop(&self, node: u64) {
        self.signal(node, "TERM");
        self.take(node).wait_for_clean_exit();
    }

    /// Kills these members at the same moment.
    pub fn kill(&self, nodes: &[u64]) {
        for &node in nodes.iter() {
            self.signal(node, "KILL");
        }
        for &node in nodes.iter() {
            drop(self.take(node));
        }
    }

    /// Takes a member's process out of the cluster. Dropping the result kills it.
    pub fn take(&self, node: u64) -> Process {
        self.forward_to(node, None);
        self.running.lock().remove(&node).unwrap()
    }

    pub fn signal(&self, node: u64, name: &str) {
        self.running.lock()[&node].signal(name);
    }

    /// Returns whether a member has exited by itself with an error.
    pub fn has_failed(&self, node: u64) -> bool {
        let status = self.running.lock().get_mut(&node).unwrap().child.try_wait().unwrap();
        status.and_then(|it| it.code()).is_some_and(|code| code != 0)
    }

    pub fn url(&self, node: u64) -> Option<String> {
        self.running.lock().get(&node).map(|it| it.url.clone())
    }

    /// Sets the links on which the others call `node`, but not those on which it calls them.
    pub fn set_inbound_links(&self, node: u64, link: Link) {
        for (_, proxy) in self.proxies.iter().filter(|((_, to), _)| *to == node) {
            proxy.set(link);
        }
    }

    /// Sets every link to and from `node`.
    pub fn set_links(&self, node: u64, link: Link) {
        let touching = self.proxies.iter().filter(|((from, to), _)| *from == node || *to == node);
        for (_, proxy) in touching {
            proxy.set(link);
        }
    }

    /// Waits until every member finds all of them voting, and returns the leader, then two others.
    pub fn wait_until_healthy(&self) -> [u64; 3] {
        let leader = eventually(|| {
            let statuses: Vec<_> =
                self.nodes.iter().map(|&it| self.json(it, "/v1/cluster")).collect();
            let agrees = |it: &Value| {
                is_healthy(it, self.nodes.len()) && it["leader"] == statuses[0]["leader"]
            };
            statuses[0]["leader"].as_u64().filter(|_| statuses.iter().all(agrees)).ok_or(statuses)
        });
        let count = self.nodes.len() as u64;
        [leader, leader % count + 1, (leader + 1) % count + 1]
    }

    /// Returns the status and the body of a running member's answer.
    pub fn get(&self, node: u64, path: &str) -> (u16, String) {
        let answer = agent(TIMEOUT).get(self.url(node).unwrap() + path).call().unwrap();
        (answer.status().as_u16(), answer.into_body().read_to_string().unwrap())
    }

    pub fn json(&self, node: u64, path: &str) -> Value {
        serde_json::from_str(&self.get(node, path).1).unwrap()
    }

    fn forward_to(&self, node: u64, address: Option<&str>) {
        for &from in &self.nodes {
            self.proxies[&(from, node)].forward_to(address);
        }
    }

    pub fn log(&self, node: u64) -> String {
        fs::read_to_string(self.sandbox.path(&format!("{node}.log"))).unwrap_or_default()
    }
}

impl Drop for Members {
    fn drop(&mut self) {
        for &node in self.nodes.iter().filter(|_| thread::panicking()) {
            let log = self.log(node);
            let last: Vec<_> = log.lines().rev().take(40).collect();
            for line in last.iter().rev() {
                println!("{node}: {line}");
            }
        }
    }
}

pub fn is_healthy(status: &Value, count: usize) -> bool {
    let votes = |it: &Value| it["role"] != "joining" && it["problem"].is_null();
    let members = status["members"].as_array();
    status["has_quorum"] == true
        && members.is_some_and(|it| it.len() == count && it.iter().all(votes))
}

/// Repeats a command that could not be done, since a loaded machine may cause an election.
pub fn run_with_retries(sandbox: &Sandbox, line: &str) -> Run {
    eventually(|| {
        let run = sandbox.run(&format!("--json {line}"));
        if run.status == Some(3) { Err(run) } else { Ok(run) }
    })
}

/// Returns a number from the environment, for a long run.
pub fn number_from_env(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |it| it.parse().unwrap())
}

pub fn agent(timeout: Duration) -> ureq::Agent {
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
    config.timeout_global(Some(timeout)).build().into()
}
