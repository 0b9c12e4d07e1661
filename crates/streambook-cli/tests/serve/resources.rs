//! `serve` with default options, under limits on its address space and its open files.

#![cfg(target_os = "linux")]

use std::{
    fs,
    io::{self, Read, Write},
    net::TcpStream,
    sync::Barrier,
    thread,
    time::Duration,
};

use serde_json::{Value, json};
use ureq::http::Request;

use crate::{
    server_process::{ServerProcess, agent},
    support::Sandbox,
    wait::wait_until,
};

const MIB: usize = 1024 * 1024;
const RESIDENT_BYTES_MAX: usize = 512_000_000;
/// The bound for a case that is scaled down, and so must stay well below the real one.
const SMALL_CASE_BYTES_MAX: usize = 200_000_000;
/// Releasing 500,000 feeds logs 48 MiB, and may add 20 times that (docs/reference/limits.md).
const RELEASE_BYTES_MAX: usize = 20 * 48 * MIB;
/// Thread stacks and the allocator's arenas take address space that never becomes resident.
const ADDRESS_SPACE: &str = "-v 2097152";
const LARGE_ADDRESS_SPACE: &str = "-v 3145728";
const API: &str = "/v1/tenants/default";
const HISTORY: &str = "GET namespaces/a/streams/x/history";

struct LimitedServer {
    process: ServerProcess,
    _sandbox: Sandbox,
}

impl LimitedServer {
    fn start(limit: &str) -> Self {
        let sandbox = Sandbox::empty();
        Self { process: ServerProcess::start_limited(&sandbox, limit), _sandbox: sandbox }
    }

    fn send(&self, line: &str, body: &str) -> (u16, String) {
        let (method, path) = line.split_once(' ').unwrap();
        let url = format!("{}{API}/{path}", self.process.url);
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
    fn send_until_admitted(&self, line: &str, body: &str) -> (u16, String) {
        loop {
            match self.send(line, body) {
                (429, text) => assert!(text.contains("too_many_requests"), "{text}"),
                answer => return answer,
            }
        }
    }

    /// Sends a request whose answer is never read.
    fn stall(&self, path: &str) -> TcpStream {
        let mut stream = self.connect();
        write!(stream, "GET {API}/{path} HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        stream
    }

    fn connect(&self) -> TcpStream {
        TcpStream::connect(self.process.url.trim_start_matches("http://")).unwrap()
    }

    /// Runs `load` while another client's small requests must all succeed.
    fn beside_a_small_client(&self, load: impl FnOnce() + Send) {
        let small_requests = || {
            assert_eq!(self.process.status("/readyz", None), 200);
            self.ok("PUT default-policy", r#"{"policy":{}}"#);
            self.ok("GET default-policy", "");
        };
        let start = Barrier::new(2);
        thread::scope(|scope| {
            let load = scope.spawn(|| {
                start.wait();
                load();
            });
            start.wait();
            let mut rounds = 0;
            while !load.is_finished() {
                small_requests();
                rounds += 1;
                thread::sleep(Duration::from_millis(100));
            }
            assert!(rounds > 0, "the load had ended before the first small request");
        });
        small_requests();
    }

    /// Returns a number from a file under `/proc`.
    fn counter(&self, file: &str, name: &str) -> usize {
        let text = fs::read_to_string(format!("/proc/{}/{file}", self.process.pid())).unwrap();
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

    /// Creates the stream `a/x`, and updates it this many times. Each update logs its whole record.
    fn update_often(&self, property: &str, updates: usize) {
        let stream = json!({"name": "x", "properties": {"k": property}});
        self.ok("POST namespaces/a/streams", &stream.to_string());
        for _ in 0..updates {
            self.ok("PUT namespaces/a/streams/x/policy", r#"{"policy":{}}"#);
        }
    }

    fn read_history(&self) {
        let (status, text) = self.send_until_admitted(HISTORY, "");
        assert!(status == 200 && text.len() <= 8 * MIB, "{status} with {} bytes", text.len());
        assert!(!text.contains(r#""next_page_token":null"#));
    }

    fn send_tiny_values(&self) {
        let body = format!(r#"{{"name":"y","unknown":[{}0]}}"#, "0,".repeat(63 * MIB / 2));
        let (status, text) = self.send_until_admitted("POST namespaces/a/streams", &body);
        assert!(status == 422 && text.contains("limit_exceeded"), "{status}: {text}");
    }

    /// Sends a dry run that makes this many streams of 100,000 partitions.
    fn create_wide_streams(&self, count: usize) {
        let create = |n| {
            let id = json!({"namespace": "wide", "name": format!("s{n}")});
            json!({"op": "create_stream", "id": id, "partitions": 100_000})
        };
        let body = json!({"operations": Vec::from_iter((0..count).map(create))});
        let (status, text) =
            self.send_until_admitted("POST atomic?dry_run=true", &body.to_string());
        assert_eq!((status, text.matches("log_ids").count()), (200, count));
    }

    fn declare(&self, binding: &str, feeds: usize) {
        for part in 0..feeds / 10_000 {
            self.ok("POST declarations", &declarations(binding, part, 10_000));
        }
    }

    fn release(&self, binding: &str, feeds: usize) {
        let body = json!({"binding_id": binding}).to_string();
        let (status, text) = self.send_until_admitted("POST declarations/release", &body);
        assert!(
            status == 200 && text.contains(&format!(r#""released":{feeds}"#)),
            "{status}: {text}"
        );
    }

    fn replay(&self) {
        let request = agent().get(format!("{}/v1/replay", self.process.url));
        assert_eq!(request.config().timeout_global(None).build().call().unwrap().status(), 200);
    }

    /// Has clients ask for much about the stream `a/x`, and read nothing.
    fn stall_readers(&self, clients: usize) -> Vec<TcpStream> {
        let of_stream = ["history", "entries", "tail?offset=0"]
            .map(|it| format!("namespaces/a/streams/x/{it}"));
        let paths = of_stream.iter().map(String::as_str).chain(["watch", "log"]);
        let stalled: Vec<_> = paths.cycle().take(clients).map(|path| self.stall(path)).collect();
        // Each gets the head of an answer or a refusal.
        for it in stalled.iter() {
            assert_eq!(it.peek(&mut [0]).unwrap(), 1);
        }
        stalled
    }
}

fn declarations(binding: &str, part: usize, feeds: usize) -> String {
    let feed = |n| json!({"exchange": format!("{binding}{part}"), "market_type": "spot", "symbol": format!("S{n}"), "datatype": "trades", "binding_id": binding});
    json!({"declarations": Vec::from_iter((0..feeds).map(feed))}).to_string()
}

/// Returns text that does not compress.
fn random_text(bytes: usize) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    String::from_iter((0..bytes).map(|_| random.alphanumeric()))
}

fn concurrently(clients: usize, client: impl Fn() + Sync) {
    thread::scope(|scope| {
        for _ in 0..clients {
            scope.spawn(&client);
        }
    });
}

#[test]
fn readers_of_a_long_history_stay_within_the_bound() {
    let server = LimitedServer::start(ADDRESS_SPACE);
    server.update_often(&"v".repeat(1_000_000), 50);
    server.beside_a_small_client(|| concurrently(8, || server.read_history()));
    server.assert_peak(SMALL_CASE_BYTES_MAX);
}

#[test]
fn a_consumer_of_many_events_with_a_long_reason_stays_within_the_bound() {
    let server = LimitedServer::start(ADDRESS_SPACE);
    let reason = "r".repeat(16 * 1024);
    let feeds = 3000;
    server.ok(&format!("POST declarations?reason={reason}"), &declarations("a", 0, feeds));
    let mut stream = server.connect();
    let path = "consumers/c/run?show_secrets=true";
    let headers = "Host: localhost\r\nTransfer-Encoding: chunked";
    write!(stream, "POST {API}/{path} HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
    // Each feed has two events.
    let bytes = (2 * feeds * reason.len()) as u64;
    assert_eq!(io::copy(&mut stream.take(bytes), &mut io::sink()).unwrap(), bytes);
    server.assert_peak(SMALL_CASE_BYTES_MAX);
}

#[test]
fn bodies_of_tiny_values_stay_within_the_bound() {
    let server = LimitedServer::start(ADDRESS_SPACE);
    server.beside_a_small_client(|| concurrently(4, || server.send_tiny_values()));
    server.assert_peak(RESIDENT_BYTES_MAX);
}

#[test]
fn writes_that_expand_stay_within_the_bound() {
    let server = LimitedServer::start(ADDRESS_SPACE);
    server.beside_a_small_client(|| concurrently(4, || server.create_wide_streams(10)));
    server.assert_peak(SMALL_CASE_BYTES_MAX);
}

#[test]
fn readers_that_stall_stay_within_the_bound() {
    let server = LimitedServer::start(ADDRESS_SPACE);
    server.update_often(&"v".repeat(1_000_000), 10);
    let payload = json!({"payload": "p".repeat(8 * MIB)}).to_string();
    server.ok("POST namespaces/a/streams/x/entries", &payload);
    server.beside_a_small_client(|| drop(server.stall_readers(200)));
    server.assert_peak(RESIDENT_BYTES_MAX);
}

#[test]
#[ignore = "takes minutes in a debug build"]
fn long_memory_of_120_wide_streams() {
    let server = LimitedServer::start(ADDRESS_SPACE);
    server.beside_a_small_client(|| concurrently(2, || server.create_wide_streams(120)));
    server.assert_peak(RESIDENT_BYTES_MAX);
}

#[test]
#[ignore = "takes minutes in a debug build"]
fn long_memory_of_a_history_of_400_updates() {
    let server = LimitedServer::start(ADDRESS_SPACE);
    server.update_often(&"v".repeat(1_000_000), 400);
    server.beside_a_small_client(|| concurrently(8, || server.read_history()));
    server.assert_peak(RESIDENT_BYTES_MAX);
}

/// The bound is only what one release may add, since this server holds little else.
#[test]
#[ignore = "takes minutes in a debug build"]
fn long_memory_of_two_releases_at_once() {
    let server = LimitedServer::start(LARGE_ADDRESS_SPACE);
    let bindings = ["a", "b"];
    for binding in bindings.iter() {
        server.declare(binding, 500_000);
    }
    server.beside_a_small_client(|| {
        thread::scope(|scope| {
            for binding in bindings.iter() {
                scope.spawn(|| server.release(binding, 500_000));
            }
        });
    });
    server.assert_peak(RELEASE_BYTES_MAX);
}

#[test]
#[ignore = "takes minutes in a debug build"]
fn long_memory_of_four_replays_of_a_large_entry() {
    let server = LimitedServer::start(ADDRESS_SPACE);
    server.declare("a", 150_000);
    server.release("a", 150_000);
    server.beside_a_small_client(|| concurrently(4, || server.replay()));
    server.assert_peak(RESIDENT_BYTES_MAX);
}

#[test]
#[ignore = "takes minutes in a debug build"]
fn long_memory_with_every_part_in_use() {
    rlimit::increase_nofile_limit(4096).unwrap();
    let server = LimitedServer::start(LARGE_ADDRESS_SPACE);
    let text = random_text(500_000);
    server.update_often(&text, 10);
    let payload = json!({"payload": text}).to_string();
    let append = || {
        assert_eq!(
            server.send_until_admitted("POST namespaces/a/streams/x/entries", &payload).0,
            200
        )
    };
    // These fill the caches of the rows, the log and the payloads.
    for n in 0..150 {
        let stream = json!({"name": n.to_string(), "properties": {"k": text}});
        server.ok("POST namespaces/a/streams", &stream.to_string());
        for _ in 0..2 {
            append();
        }
    }
    for n in 0..150 {
        server.ok(&format!("GET namespaces/a/streams/{n}?show_secrets=true"), "");
    }
    for offset in (0..300).step_by(8) {
        server.ok(&format!("GET namespaces/a/streams/x/entries?offset={offset}"), "");
    }
    thread::scope(|scope| {
        scope.spawn(|| concurrently(4, || server.replay()));
        scope.spawn(|| {
            concurrently(32, || {
                for _ in 0..10 {
                    append();
                }
            })
        });
        server.stall_readers(900)
    });
    server.assert_peak(RESIDENT_BYTES_MAX);
}

#[test]
#[ignore = "takes minutes in a debug build"]
fn long_memory_of_everything_together() {
    let server = LimitedServer::start(LARGE_ADDRESS_SPACE);
    server.update_often(&"v".repeat(1_000_000), 400);
    server.declare("b", 500_000);
    server.beside_a_small_client(|| {
        thread::scope(|scope| {
            scope.spawn(|| concurrently(8, || server.read_history()));
            scope.spawn(|| concurrently(2, || server.send_tiny_values()));
            scope.spawn(|| concurrently(2, || server.create_wide_streams(120)));
            server.release("b", 500_000);
        });
    });
    server.assert_peak(RESIDENT_BYTES_MAX + RELEASE_BYTES_MAX);
}

/// Counts the bytes that the server reads from its files.
#[test]
fn a_late_page_of_history_costs_what_an_early_one_does() {
    let server = LimitedServer::start(ADDRESS_SPACE);
    // In all this is more than the log's cache holds.
    server.update_often(&random_text(200_000), 199);
    let before = server.counter("io", "rchar:");
    let mut query = Some(String::new());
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
    let server = LimitedServer::start("-n 1024");
    let writer = agent();
    let write = |name: usize| {
        let body = json!({"name": name.to_string(), "properties": {"k": "v".repeat(1_000_000)}});
        let url = format!("{}{API}/namespaces", server.process.url);
        let mut response = writer.post(url).send(body.to_string()).unwrap();
        let text = response.body_mut().read_to_string().unwrap();
        assert_eq!(response.status(), 200, "{text}");
    };
    write(0);
    let idle: Vec<_> = (0..1020).map(|_| server.connect()).collect();
    // These writes use the connection that is already open, and are large enough that the log needs
    // new files.
    (1..12).for_each(write);
    drop(idle);
    let ready = || agent().get(format!("{}/readyz", server.process.url)).call();
    wait_until("the server is ready", || ready().is_ok_and(|it| it.status() == 200));
    server.ok("GET presence", "");
}

#[test]
fn a_moment_without_descriptors_is_not_taken_for_a_token_file() {
    let server = LimitedServer::start("-n 1024");
    let reader = agent();
    let status = || {
        let mut response =
            reader.get(format!("{}{API}/presence", server.process.url)).call().unwrap();
        // Only a connection whose answer was read is used again.
        response.body_mut().read_to_string().unwrap();
        response.status()
    };
    let allow = |files| {
        let pid = server.process.pid().try_into().unwrap();
        rlimit::prlimit(pid, rlimit::Resource::NOFILE, Some((files, 1024)), None).unwrap();
    };
    assert_eq!(status(), 200);
    allow(0);
    let meanwhile = status();
    allow(1024);
    assert_eq!([meanwhile, status()], [200; 2]);
}
