//! `serve` with default options, under limits on its address space and its open files.

#![cfg(target_os = "linux")]

use std::{
    fs,
    io::Write,
    net::TcpStream,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use serde_json::{Value, json};
use ureq::http::Request;

use crate::{
    patience::wait_until,
    served::{Served, agent},
    support::Sandbox,
};

const MIB: usize = 1024 * 1024;
const RESIDENT_BYTES_MAX: usize = 512_000_000;
/// Releasing 500,000 feeds logs 48 MiB, and may add 25 times that, as docs/limits.md states.
const RELEASE_BYTES_MAX: usize = 25 * 48 * MIB;
/// Thread stacks and the allocator's arenas take address space that never becomes resident.
const ADDRESS_SPACE: &str = "-v 2097152";
const LARGE_ADDRESS_SPACE: &str = "-v 3145728";
const API: &str = "/v1/tenants/default";
const HISTORY: &str = "GET namespaces/a/streams/x/history";

struct Capped {
    served: Served,
    _sandbox: Sandbox,
}

impl Capped {
    fn start(limit: &str) -> Self {
        let sandbox = Sandbox::empty();
        Self { served: Served::start_limited(&sandbox, limit), _sandbox: sandbox }
    }

    fn send(&self, line: &str, body: &str) -> (u16, String) {
        let (method, path) = line.split_once(' ').unwrap();
        let url = format!("{}{API}/{path}", self.served.url);
        let request = Request::builder().method(method).uri(url).body(body).unwrap();
        let agent = agent();
        let request = agent.configure_request(request).timeout_global(None).build();
        let mut response = agent.run(request).unwrap();
        let text = response.body_mut().with_config().limit(u64::MAX).read_to_string().unwrap();
        (response.status().as_u16(), text)
    }

    #[track_caller]
    fn ok(&self, line: &str, body: &str) -> String {
        let (status, text) = self.send(line, body);
        assert_eq!(status, 200, "{line}: {text}");
        text
    }

    /// Sends a request until it is not refused with 429, which must say why.
    fn insist(&self, line: &str, body: &str) -> (u16, String) {
        loop {
            match self.send(line, body) {
                (429, text) => assert!(text.contains("too_many_requests"), "{text}"),
                answer => return answer,
            }
        }
    }

    /// A request whose answer is never read.
    fn stall(&self, path: &str) -> TcpStream {
        let mut stream = self.connect();
        write!(stream, "GET {API}/{path} HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        stream
    }

    fn connect(&self) -> TcpStream {
        TcpStream::connect(self.served.url.trim_start_matches("http://")).unwrap()
    }

    /// Runs `load` while another client's small requests must all succeed.
    fn beside_a_small_client(&self, load: impl FnOnce() + Send) {
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            let load = scope.spawn(load);
            while !is_over.swap(load.is_finished(), Relaxed) {
                assert_eq!(self.served.status("/readyz", None), 200);
                self.ok("PUT default-policy", r#"{"policy":{}}"#);
                self.ok("GET default-policy", "");
                thread::sleep(Duration::from_millis(100));
            }
        });
    }

    /// A number from a file under `/proc`.
    fn counter(&self, file: &str, name: &str) -> usize {
        let text = fs::read_to_string(format!("/proc/{}/{file}", self.served.pid())).unwrap();
        let line = text.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        line.trim_end_matches("kB").trim().parse().unwrap()
    }

    #[track_caller]
    #[expect(clippy::print_stdout, reason = "the figure is for whoever measures it")]
    fn assert_peak(&self, bytes_max: usize) {
        let peak = 1024 * self.counter("status", "VmHWM:");
        println!("{}: peak {} MB", thread::current().name().unwrap(), peak / 1_000_000);
        assert!(peak <= bytes_max, "the server held {peak} bytes");
    }

    /// Gives the stream `a/x` this many updates, each of which logs its whole record.
    fn update_often(&self, property: &str, updates: usize) {
        let stream = json!({"name": "x", "properties": {"k": property}});
        self.ok("POST namespaces/a/streams", &stream.to_string());
        for _ in 0..updates {
            self.ok("PUT namespaces/a/streams/x/policy", r#"{"policy":{}}"#);
        }
    }

    fn read_history(&self) {
        let (status, text) = self.insist(HISTORY, "");
        assert!(status == 200 && text.len() <= 8 * MIB, "{status} with {} bytes", text.len());
        assert!(!text.contains(r#""next_page_token":null"#));
    }

    fn send_tiny_values(&self) {
        let body = format!(r#"{{"name":"y","unknown":[{}0]}}"#, "0,".repeat(63 * MIB / 2));
        let (status, text) = self.insist("POST namespaces/a/streams", &body);
        assert!(status == 422 && text.contains("limit_exceeded"), "{status}: {text}");
    }

    /// A dry run that makes this many streams of 100,000 partitions.
    fn create_wide_streams(&self, count: usize) {
        let create = |n| {
            let id = json!({"namespace": "wide", "name": format!("s{n}")});
            json!({"op": "create_stream", "id": id, "partitions": 100_000})
        };
        let body = json!({"operations": Vec::from_iter((0..count).map(create))});
        let (status, text) = self.insist("POST atomic?dry_run=true", &body.to_string());
        assert_eq!((status, text.matches("log_ids").count()), (200, count));
    }

    fn declare_500_000_feeds(&self) {
        for part in 0..50 {
            let feed = |n| json!({"exchange": format!("x{part}"), "market_type": "spot", "symbol": format!("S{n}"), "datatype": "trades", "binding_id": "b"});
            let body = json!({"declarations": Vec::from_iter((0..10_000).map(feed))});
            self.ok("POST declarations", &body.to_string());
        }
    }

    fn release_feeds(&self) {
        let (status, text) = self.insist("POST declarations/release", r#"{"binding_id":"b"}"#);
        assert!(status == 200 && text.contains("500000"), "{status}: {text}");
    }
}

fn at_once(clients: usize, client: impl Fn() + Sync) {
    thread::scope(|scope| (0..clients).for_each(|_| drop(scope.spawn(&client))));
}

#[test]
fn readers_of_a_long_history_stay_within_the_bound() {
    let server = Capped::start(ADDRESS_SPACE);
    server.update_often(&"v".repeat(1_000_000), 400);
    server.beside_a_small_client(|| at_once(8, || server.read_history()));
    server.assert_peak(RESIDENT_BYTES_MAX);
}

#[test]
fn bodies_of_tiny_values_stay_within_the_bound() {
    let server = Capped::start(ADDRESS_SPACE);
    server.beside_a_small_client(|| at_once(4, || server.send_tiny_values()));
    server.assert_peak(RESIDENT_BYTES_MAX);
}

#[test]
fn writes_that_expand_stay_within_the_bound() {
    let server = Capped::start(ADDRESS_SPACE);
    server.beside_a_small_client(|| at_once(4, || server.create_wide_streams(20)));
    server.assert_peak(RESIDENT_BYTES_MAX);
}

#[test]
fn readers_that_stall_stay_within_the_bound() {
    let server = Capped::start(ADDRESS_SPACE);
    server.update_often(&"v".repeat(1_000_000), 10);
    let payload = json!({"payload": "p".repeat(8 * MIB)}).to_string();
    server.ok("POST namespaces/a/streams/x/entries", &payload);
    let of_stream =
        ["history", "entries", "tail?offset=0"].map(|it| format!("namespaces/a/streams/x/{it}"));
    let paths = of_stream.iter().map(String::as_str).chain(["watch", "log"]);
    let stalled: Vec<_> = paths.cycle().take(200).map(|path| server.stall(path)).collect();
    // Each gets the head of an answer or a refusal.
    server.beside_a_small_client(|| {
        stalled.iter().for_each(|it| assert_eq!(it.peek(&mut [0]).unwrap(), 1))
    });
    server.assert_peak(RESIDENT_BYTES_MAX);
}

#[test]
#[ignore = "takes minutes in a debug build"]
fn long_memory_of_120_wide_streams() {
    let server = Capped::start(ADDRESS_SPACE);
    server.beside_a_small_client(|| at_once(2, || server.create_wide_streams(120)));
    server.assert_peak(RESIDENT_BYTES_MAX);
}

#[test]
#[ignore = "takes minutes in a debug build"]
fn long_memory_of_releasing_500_000_feeds() {
    let server = Capped::start(LARGE_ADDRESS_SPACE);
    server.declare_500_000_feeds();
    server.beside_a_small_client(|| server.release_feeds());
    server.assert_peak(RESIDENT_BYTES_MAX + RELEASE_BYTES_MAX);
}

#[test]
#[ignore = "takes minutes in a debug build"]
fn long_memory_of_everything_together() {
    let server = Capped::start(LARGE_ADDRESS_SPACE);
    server.update_often(&"v".repeat(1_000_000), 400);
    server.declare_500_000_feeds();
    server.beside_a_small_client(|| {
        thread::scope(|scope| {
            scope.spawn(|| at_once(8, || server.read_history()));
            scope.spawn(|| at_once(2, || server.send_tiny_values()));
            scope.spawn(|| at_once(2, || server.create_wide_streams(120)));
            server.release_feeds();
        });
    });
    server.assert_peak(RESIDENT_BYTES_MAX + RELEASE_BYTES_MAX);
}

/// Counts the bytes that the server reads from its files.
#[test]
fn a_late_page_of_history_costs_what_an_early_one_does() {
    let server = Capped::start(ADDRESS_SPACE);
    // Text that does not compress, and in all more than the log's cache holds.
    let mut random = fastrand::Rng::with_seed(1);
    server.update_often(&String::from_iter((0..200_000).map(|_| random.alphanumeric())), 199);
    let (before, mut query) = (server.counter("io", "rchar:"), Some(String::new()));
    while let Some(token) = query {
        let page = server.ok(&format!("{HISTORY}?show_secrets=true&limit=10{token}"), "");
        let page: Value = serde_json::from_str(&page).unwrap();
        query = page["next_page_token"].as_str().map(|token| format!("&page_token={token}"));
    }
    let bytes = server.counter("io", "rchar:") - before;
    assert!(bytes < 3 * 200 * 200_000, "it read {bytes} bytes");
}

#[test]
fn idle_connections_leave_the_store_its_files_and_the_server_recovers() {
    rlimit::increase_nofile_limit(4096).unwrap();
    let server = Capped::start("-n 1024");
    let writer = agent();
    let write = |name: usize| {
        let body = json!({"name": name.to_string(), "properties": {"k": "v".repeat(1_000_000)}});
        let url = format!("{}{API}/namespaces", server.served.url);
        let mut response = writer.post(url).send(body.to_string()).unwrap();
        let text = response.body_mut().read_to_string().unwrap();
        assert_eq!(response.status(), 200, "{text}");
    };
    write(0);
    let idle: Vec<_> = (0..1020).map(|_| server.connect()).collect();
    // On the connection that it already has, and enough that the log needs new files.
    (1..12).for_each(write);
    drop(idle);
    let ready = || agent().get(format!("{}/readyz", server.served.url)).call();
    wait_until("the server is ready", || ready().is_ok_and(|it| it.status() == 200));
    server.ok("GET presence", "");
}
