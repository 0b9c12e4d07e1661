//! The socket in a store's directory.

use std::{
    fs,
    io::{BufReader, Write},
    os::unix::{fs::PermissionsExt, net::UnixListener},
    path::Path,
};

use streambook::Store;
use streambook_operations::socket;
use streambook_server::LocalSocket;

use crate::support::*;

fn ask(dir: &Path) -> String {
    let mut stream = socket::connect(dir).unwrap();
    stream.write_all(head("GET /v1/tenants", "Connection: close\r\n").as_bytes()).unwrap();
    rest(stream)
}

#[test]
fn it_is_private_works_at_any_depth_and_goes_with_its_watches_when_dropped() {
    let scratch = tempfile::tempdir().unwrap();
    for dir in [scratch.path().join("near"), scratch.path().join("far".repeat(70))] {
        let store = Store::open(&dir).unwrap();
        let socket = LocalSocket::open(&store, &dir).unwrap();
        assert_eq!(fs::metadata(dir.join("socket")).unwrap().permissions().mode() & 0o777, 0o600);
        assert_has(&ask(&dir), r#""name":"default""#);

        let mut watch = BufReader::new(socket::connect(&dir).unwrap());
        watch.get_mut().write_all(head(&format!("GET {WATCH}"), "").as_bytes()).unwrap();
        read_until(&mut watch, "200 OK");
        drop(socket);
        assert_has(&rest(watch), "event: problem");
        assert!(!dir.join("socket").exists());

        // The socket has released the store too.
        drop(store);
        Store::open(&dir).unwrap();
    }
}

#[test]
fn it_replaces_a_stale_socket_and_nothing_else() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(&dir).unwrap();
    let path = dir.path().join("socket");
    drop(UnixListener::bind(&path).unwrap());
    let live = LocalSocket::open(&store, &dir).unwrap();
    assert_has(&LocalSocket::open(&store, &dir).unwrap_err().to_string(), "in use");
    assert_has(&ask(dir.path()), "200 OK");
    drop(live);

    fs::write(&path, "notes").unwrap();
    LocalSocket::open(&store, &dir).unwrap_err();
    assert_eq!(fs::read_to_string(&path).unwrap(), "notes");
}

#[test]
fn it_can_be_opened_and_dropped_inside_a_runtime() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(&dir).unwrap();
    runtime().block_on(async {
        let _socket = LocalSocket::open(&store, &dir).unwrap();
        assert_has(&ask(dir.path()), "200 OK");
    });
}
