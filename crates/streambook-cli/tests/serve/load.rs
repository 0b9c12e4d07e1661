//! A mixed load from 64 connections has no error, memory stays level, and the store verifies.

use std::{
    fs,
    io::{BufRead, BufReader},
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use ureq::{Agent, http::Request};

use crate::{
    server_process::{ServerProcess, agent},
    support::Sandbox,
    wait::wait_until,
};

const WORKERS: usize = 60;
const WATCHERS: usize = 4;
const MEMORY_MIB: u64 = 8;
/// The memtables of the log and of the payloads lie outside that budget. Each round writes enough
/// that the warm-up fills and flushes them several times, so what grows after it is a leak.
const PROPERTY_BYTES: usize = 4 * 1024;
const PAYLOAD_BYTES: usize = 16 * 1024;
const WARM_UP_ROUNDS: u64 = 8192;
/// A worker takes a new connection after this many rounds, and opens and leaves a watch.
const ROUNDS_PER_CONNECTION: u64 = 16;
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
        let name = &self.name;
        let streams = format!("namespaces/{}/streams", self.name);
        let stream = format!("{streams}/s{round}");
        let filled = |bytes| stream.repeat(bytes / stream.len());
        let properties = json!({"k": filled(PROPERTY_BYTES)});
        let payload = filled(PAYLOAD_BYTES);
        let new = json!({"name": format!("s{round}"), "partitions": 2, "properties": properties});
        self.call("POST", &streams, new);
        self.call("POST", &format!("{stream}/entries"), json!({"payload": payload}));
        assert_eq!(self.get(&format!("{stream}/entries"))["entries"][0]["payload"], payload);
        assert_eq!(self.get(&stream)["state"], "active");

        let symbol = format!("{name}-{}", round % FEEDS_PER_WORKER);
        let mut feed =
            json!({"exchange": "x", "market_type": "m", "symbol": symbol, "datatype": "d"});
        self.call("POST", "declarations", json!({"declarations": [feed]}));
        feed["op"] = json!("observe");
        feed["row_count"] = json!(round + 1);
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

    fn reconnect(&mut self) {
        let url = format!("{}/v1/tenants/default/watch?family=namespaces", self.url);
        assert_eq!(self.agent.get(url).call().unwrap().status(), 200);
        self.agent = agent();
    }
}

/// Counts the streams that a watch sees created, until it sees the one named `last`.
fn watch(server: &ServerProcess) -> u64 {
    let request = agent().get(format!("{}/v1/tenants/default/watch?family=streams", server.url));
    let request = request.config().timeout_global(None).build();
    let events = request.call().unwrap().into_body();
    let lines = BufReader::new(events.into_reader()).lines().map(Result::unwrap);
    let created = lines.filter(|line| line.contains(r#""kind":"stream_created""#));
    created.take_while(|line| !line.contains(r#""name":"last""#)).count() as u64
}

fn resident_kib(server: &ServerProcess) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap()
}

/// Returns the most that the server held in each sixth of `length`. Memtables make it rise and
/// fall.
fn peaks_kib(server: &ServerProcess, length: Duration) -> [u64; 6] {
    [(); 6].map(|()| {
        let started = Instant::now();
        let mut peak = 0;
        while started.elapsed() < length / 6 {
            peak = peak.max(resident_kib(server));
            thread::sleep(Duration::from_millis(50));
        }
        peak
    })
}

/// Runs the load, and returns the peaks of memory after the warm-up.
#[expect(clippy::print_stdout, reason = "the figures are for whoever runs the long load")]
fn run(warm_up_rounds: u64, length: Duration) -> [u64; 6] {
    let sandbox = Sandbox::with_store();
    let mut server = ServerProcess::start(&sandbox, &format!("--memory-mib {MEMORY_MIB}"));
    let is_over = &AtomicBool::new(false);
    let requests = &AtomicU64::new(0);
    let rounds = &AtomicU64::new(0);
    let worker = |name: String| Worker { agent: agent(), url: &server.url, name, requests };
    let work = |mut worker: Worker<'_>| {
        for round in (0..).take_while(|&round| round == 0 || !is_over.load(Relaxed)) {
            if round % ROUNDS_PER_CONNECTION == 0 {
                worker.reconnect();
            }
            worker.round(round);
            rounds.fetch_add(1, Relaxed);
        }
    };
    let (peaks, measured) = thread::scope(|scope| {
        let watchers = [(); WATCHERS].map(|()| scope.spawn(|| watch(&server)));
        let workers: [_; WORKERS] = std::array::from_fn(|at| {
            let worker = worker(format!("w{at}"));
            scope.spawn(move || work(worker))
        });
        // The warm-up may take longer than `wait_until` allows. A worker that has failed says why
        // when it is joined.
        while rounds.load(Relaxed) < warm_up_rounds && !workers.iter().any(|it| it.is_finished()) {
            thread::sleep(Duration::from_millis(50));
        }
        let before = requests.load(Relaxed);
        let peaks = peaks_kib(&server, length);
        let measured = requests.load(Relaxed) - before;
        is_over.store(true, Relaxed);
        wait_until("the workers finish", || workers.iter().all(|it| it.is_finished()));
        worker(String::new()).call("POST", "namespaces/end/streams", json!({"name": "last"}));
        for it in workers {
            it.join().unwrap();
        }
        assert_eq!(watchers.map(|it| it.join().unwrap()), [rounds.load(Relaxed); WATCHERS]);
        (peaks, measured)
    });
    server.signal("TERM");
    assert_eq!(server.exit_status(), Some(0));
    assert!(server.log().lines().all(|it| it.contains(r#""level":"INFO""#)), "{}", server.log());
    assert_eq!(sandbox.one("verify")["verdict"], "ok");
    println!(
        "{requests:?} requests and {} entries; after the warm-up {measured} requests, peak MiB {:?}",
        sandbox.head(),
        peaks.map(|kib| kib / 1024),
    );
    peaks
}

#[test]
#[cfg(target_os = "linux")]
fn a_short_load_has_no_error() {
    run(1, Duration::from_secs(3));
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "takes minutes, and wants a release build"]
fn a_long_load_has_no_error_and_level_memory() {
    let seconds = std::env::var("STREAMBOOK_LOAD_SECONDS").map_or(60, |it| it.parse().unwrap());
    let [a, b, _, _, y, z] = run(WARM_UP_ROUNDS, Duration::from_secs(seconds));
    let first_third = a.max(b);
    let last_third = y.max(z);
    assert!(last_third <= first_third + first_third / 10, "{first_third} KiB became {last_third}");
}
