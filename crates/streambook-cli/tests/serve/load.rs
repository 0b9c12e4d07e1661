//! A mixed load from 64 connections has no error, memory stays level, and the store verifies.

use std::{
    fs,
    io::{BufRead, BufReader},
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    thread,
    time::Duration,
};

use serde_json::{Value, json};
use ureq::{Agent, http::Request};

use crate::{
    served::{PATIENCE, Served, agent, eventually},
    support::Sandbox,
};

const WORKERS: usize = 60;
const WATCHERS: usize = 4;
/// Small, so that the store's caches fill early, and what grows after that is a leak.
const MEMORY_MIB: u64 = 8;
const FEEDS_PER_WORKER: u64 = 20;

/// One connection, which checks each answer against what it has done itself.
struct Worker<'a> {
    agent: Agent,
    url: &'a str,
    name: String,
    requests: &'a AtomicU64,
}

impl Worker<'_> {
    #[track_caller]
    fn text(&self, method: &str, path: &str, body: &Value) -> String {
        let root = if path.starts_with('/') { "" } else { "/v1/tenants/default/" };
        let request = Request::builder().method(method).uri(format!("{}{root}{path}", self.url));
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let mut response = self.agent.run(request.body(body).unwrap()).unwrap();
        let text = response.body_mut().read_to_string().unwrap();
        assert_eq!(response.status(), 200, "{method} {path}: {text}");
        self.requests.fetch_add(1, Relaxed);
        text
    }

    #[track_caller]
    fn call(&self, method: &str, path: &str, body: Value) -> Value {
        serde_json::from_str(&self.text(method, path, &body)).unwrap()
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        self.call("GET", path, Value::Null)
    }

    fn round(&self, round: u64) {
        let (name, streams) = (&self.name, format!("namespaces/{}/streams", self.name));
        let stream = format!("{streams}/s{round}");
        self.call("POST", &streams, json!({"name": format!("s{round}"), "partitions": 2}));
        self.call("POST", &format!("{stream}/entries"), json!({"payload": stream}));
        assert_eq!(self.get(&format!("{stream}/entries"))["entries"][0]["payload"], stream);
        assert_eq!(self.get(&stream)["state"], "active");

        let symbol = format!("{name}-{}", round % FEEDS_PER_WORKER);
        let mut feed =
            json!({"exchange": "x", "market_type": "m", "symbol": symbol, "datatype": "d"});
        self.call("POST", "declarations", json!({"declarations": [feed]}));
        (feed["op"], feed["row_count"]) = (json!("observe"), json!(round + 1));
        assert_eq!(self.call("POST", "batch", feed)["ok"], true);
        assert_eq!(
            self.get(&format!("presence?symbol={symbol}"))["items"][0]["row_count"],
            round + 1
        );
        self.get("presence?order=worst_first&limit=10");
        self.get("presence/summary");

        self.call("DELETE", &format!("{stream}?purge=true"), Value::Null);
        assert_eq!(self.get(&streams)["items"], json!([]));
        self.text("GET", ["status", "/metrics", "/readyz", "/"][round as usize % 4], &Value::Null);
    }
}

/// Counts the streams that a watch sees created, until it sees the one named `last`.
fn watch(served: &Served, length: Duration) -> u64 {
    let request = agent().get(format!("{}/v1/tenants/default/watch?family=streams", served.url));
    let request = request.config().timeout_global(Some(length + 2 * PATIENCE)).build();
    let events = request.call().unwrap().into_body();
    let lines = BufReader::new(events.into_reader()).lines().map(Result::unwrap);
    let created = lines.filter(|line| line.contains(r#""kind":"stream_created""#));
    created.take_while(|line| !line.contains(r#""name":"last""#)).count() as u64
}

fn resident_mib(served: &Served) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", served.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() / 1024
}

/// Gives the server's resident memory after each sixth of the run.
#[expect(clippy::print_stdout, reason = "the figures are for whoever runs the long load")]
fn run(length: Duration) -> [u64; 6] {
    let sandbox = Sandbox::empty();
    let mut served = Served::start(&sandbox, &format!("--memory-mib {MEMORY_MIB}"));
    let (is_over, requests) = (&AtomicBool::new(false), &AtomicU64::new(0));
    let worker = |name: String| Worker { agent: agent(), url: &served.url, name, requests };
    let memory = thread::scope(|scope| {
        let watchers = [(); WATCHERS].map(|()| scope.spawn(|| watch(&served, length)));
        let work = |worker: Worker<'_>| {
            let rounds = (0..).take_while(|&round| round == 0 || !is_over.load(Relaxed));
            rounds.map(|round| worker.round(round)).count() as u64
        };
        let workers: [_; WORKERS] = std::array::from_fn(|at| {
            let worker = worker(format!("w{at}"));
            scope.spawn(move || work(worker))
        });
        let memory = [(); 6].map(|()| {
            thread::sleep(length / 6);
            resident_mib(&served)
        });
        is_over.store(true, Relaxed);
        eventually("the workers finish", || workers.iter().all(|it| it.is_finished()));
        worker(String::new()).call("POST", "namespaces/end/streams", json!({"name": "last"}));
        let rounds: u64 = workers.into_iter().map(|it| it.join().unwrap()).sum();
        assert_eq!(watchers.map(|it| it.join().unwrap()), [rounds; WATCHERS]);
        memory
    });
    served.signal("TERM");
    assert_eq!(served.exit_status(), Some(0));
    assert!(served.log().lines().all(|it| it.contains(r#""level":"INFO""#)), "{}", served.log());
    assert_eq!(sandbox.one("verify")["verdict"], "ok");
    println!("{requests:?} requests, {} entries, resident MiB {memory:?}", sandbox.head());
    memory
}

#[test]
#[cfg(target_os = "linux")]
fn a_short_load_has_no_error() {
    run(Duration::from_secs(3));
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "takes over a minute"]
fn a_long_load_has_no_error_and_level_memory() {
    let seconds = std::env::var("STREAMBOOK_LOAD_SECONDS").map_or(60, |it| it.parse().unwrap());
    let [_, _, half_way, .., end] = run(Duration::from_secs(seconds));
    assert!(end <= half_way + half_way / 5, "it grew from {half_way} MiB to {end} MiB");
}
