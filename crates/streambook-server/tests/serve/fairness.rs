//! Work that hangs and clients that are slow.

use std::{
    io::{BufReader, Read},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use streambook::{
    LogIndex, Namespace, Store,
    data::{Fault, FaultyLogStorage, MemoryLogStorage, StorageOp},
};
use streambook_server::{Grant, Options};

use crate::support::*;

const API: &str = "/v1/tenants/default";

#[test]
fn reads_health_and_other_writes_go_on_while_provisioning_hangs() {
    rlimit::increase_nofile_limit(4096).unwrap();
    let storage = FaultyLogStorage::new(Arc::new(MemoryLogStorage::new())).with_provisioning();
    let pause = storage.pause(Fault::on(StorageOp::Provision).always());
    let options = streambook::Options::default().with_log_storage(Arc::new(storage));
    let server = TestServer::of(Store::temporary_with(options).unwrap(), Options::default());

    let body = r#"{"name":"x"}"#;
    let length = format!("Content-Length: {}\r\n", body.len());
    let create = head(&format!("POST {API}/namespaces/a/streams"), &length) + body;
    // These are more than the blocking threads of a runtime.
    let _retries: Vec<_> = (0..600).map(|_| server.send(&create)).collect();
    pause.reached(TIMEOUT).wait().unwrap();
    for name in 0..20 {
        assert_eq!(
            [server.status("/readyz"), server.status("/metrics"), server.status(PRESENCE)],
            [200; 3]
        );
        let body = format!(r#"{{"name":"{name}"}}"#);
        assert_eq!(server.ask(&format!("POST {API}/namespaces"), &[], &body).status, 200);
    }
    pause.resume();
}

#[test]
fn a_write_whose_client_has_left_keeps_its_slot() {
    const SLOTS_OF_A_TENANT: u64 = 48;
    let storage = FaultyLogStorage::new(Arc::new(MemoryLogStorage::new())).with_provisioning();
    let pause = storage.pause(Fault::on(StorageOp::Provision).always());
    let options = streambook::Options::default().with_log_storage(Arc::new(storage));
    let server = TestServer::of(Store::temporary_with(options).unwrap(), Options::default());
    let secret = server.token("ingest", Some("default"), Grant::Write);
    let create = |name: u64| {
        let body = format!(r#"{{"name":"{name}"}}"#);
        let more = format!("Authorization: Bearer {secret}\r\nContent-Length: {}\r\n", body.len());
        server.send(&(head(&format!("POST {API}/namespaces/a/streams"), &more) + &body))
    };
    for index in 1..=SLOTS_OF_A_TENANT {
        let _client = create(index);
        server.store.wait_for(LogIndex::new(index), TIMEOUT).unwrap();
    }
    read_until(&mut create(0), "429 Too Many Requests");
    assert_eq!(server.store.head().unwrap().index.get(), SLOTS_OF_A_TENANT);
    pause.resume();
}

#[test]
fn readiness_needs_no_blocking_thread() {
    let dir = tempfile::tempdir().unwrap();
    let options = Options::default().with_tokens(streambook_server::TokenFile::in_store(&dir));
    let server = streambook_server::Server::bind(([127, 0, 0, 1], 0).into(), options).unwrap();
    let url = server.url();
    let routes = streambook_server::router(Store::temporary().unwrap(), server.options());
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.max_blocking_threads(1).enable_all().build().unwrap();
    let (_hold, held) = crossbeam_channel::bounded::<()>(0);
    runtime.spawn_blocking(move || held.recv());
    runtime.spawn(server.run(routes));
    assert_eq!(agent().get(format!("{url}/readyz")).call().unwrap().status(), 200);
}

#[test]
fn a_create_a_cached_load_and_a_watch_at_the_head_need_no_blocking_thread() {
    let server =
        streambook_server::Server::bind(([127, 0, 0, 1], 0).into(), Options::default()).unwrap();
    let url = format!("{}{API}", server.url());
    let routes = streambook_server::router(Store::temporary().unwrap(), server.options());
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.max_blocking_threads(1).enable_all().build().unwrap();
    runtime.spawn(server.run(routes));
    let streams = format!("{url}/namespaces/a/streams");
    let create = |name| agent().post(&streams).send(format!(r#"{{"name":"{name}"}}"#)).unwrap();
    let load = || agent().get(format!("{streams}/cached")).call().unwrap();
    assert_eq!([create("cached").status(), load().status()], [200; 2]);
    let watch = agent().get(format!("{url}/watch")).call().unwrap();
    let mut watch = BufReader::new(watch.into_body().into_reader());
    read_until(&mut watch, "/streams/a/cached");

    let (hold, held) = crossbeam_channel::bounded::<()>(0);
    runtime.spawn_blocking(move || held.iter().count());
    hold.send(()).unwrap();
    assert_eq!([create("later").status(), load().status()], [200; 2]);
    read_until(&mut watch, "/streams/a/later");
}

/// As 20 KB/s does with the default timeout, this takes 600 KB in each timeout.
#[test]
#[cfg(target_os = "linux")]
fn a_slow_but_steady_reader_is_served() {
    const WRITE_TIMEOUT: Duration = Duration::from_secs(3);
    const BYTES_PER_SECOND: f64 = 200_000.0;
    let server = TestServer::with(Options::default().with_write_timeout(WRITE_TIMEOUT));
    for name in 0..10 {
        let properties = [("k", "v".repeat(1_000_000))];
        let namespace = Namespace::new(format!("n{name}")).with_properties(properties);
        server.store.catalog().create_namespace(namespace).run().unwrap();
    }
    let request = head(&format!("GET {API}/log?show_secrets=true"), "Connection: close\r\n");
    let mut answer = server.send(&request);
    let started = Instant::now();
    let mut bytes = 0;
    while started.elapsed() < 2 * WRITE_TIMEOUT {
        bytes += answer.read(&mut [0; 4096]).unwrap();
        let due = Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND);
        thread::sleep(due.saturating_sub(started.elapsed()));
    }
    let rest = rest(answer);
    assert!(rest.len() > 5_000_000, "the slow reads had taken most of the answer");
    assert!(rest.contains(r#""name":"n9""#) && rest.ends_with("0\r\n\r\n"));
}
