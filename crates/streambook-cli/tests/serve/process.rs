//! Starting, logging, sweeping and stopping.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
};

use serde_json::{Value, json};

use crate::{
    server_process::{ServerProcess, agent},
    support::{Sandbox, assert_has},
    wait::wait_until,
};

#[test]
fn it_makes_a_store_and_sigterm_finishes_requests_ends_watches_and_closes_it() {
    let sandbox = Sandbox::empty();
    let mut server = ServerProcess::start(&sandbox, "--drain-timeout 10m");
    let watch = server.open("/v1/tenants/default/watch", None);
    assert_eq!(watch.status(), 200);
    let address = server.url.strip_prefix("http://").unwrap().to_owned();
    let _idle = TcpStream::connect(&address).unwrap();

    // The server has begun on this request once it asks for the body.
    let mut writer = TcpStream::connect(&address).unwrap();
    let body = r#"{"name":"late"}"#;
    let head = "POST /v1/tenants/default/namespaces HTTP/1.1\r\nHost: localhost\r\n\
        Content-Type: application/json\r\nExpect: 100-continue\r\n";
    write!(writer, "{head}Content-Length: {}\r\n\r\n", body.len()).unwrap();
    let mut reader = BufReader::new(writer.try_clone().unwrap());
    let mut answer = String::new();
    reader.read_line(&mut answer).unwrap();
    assert_has(&answer, "100 Continue");

    server.signal("TERM");
    assert_has(&watch.into_body().read_to_string().unwrap(), "event: problem");
    writer.write_all(body.as_bytes()).unwrap();
    reader.read_to_string(&mut answer).unwrap();
    assert_has(&answer, "HTTP/1.1 200");
    assert_eq!(server.exit_status(), Some(0));

    assert!(!sandbox.path("store/socket").exists());
    assert_eq!(sandbox.one("namespace list")["name"], "late");
    let verified = sandbox.one("verify");
    assert_eq!((&verified["verdict"], &verified["witnessed_through"]), (&json!("ok"), &json!(1)));
}

#[test]
fn a_request_that_never_finishes_does_not_hold_up_the_stop() {
    let sandbox = Sandbox::empty();
    let mut server = ServerProcess::start(&sandbox, "--drain-timeout 100ms");
    let mut stuck = TcpStream::connect(server.url.strip_prefix("http://").unwrap()).unwrap();
    let head = "POST /v1/tenants/default/namespaces HTTP/1.1\r\nHost: localhost\r\n\
        Content-Type: application/json\r\nExpect: 100-continue\r\nContent-Length: 9\r\n\r\n";
    stuck.write_all(head.as_bytes()).unwrap();
    stuck.read_exact(&mut [0; 12]).unwrap();
    server.signal("INT");
    assert_eq!(server.exit_status(), Some(0));
    assert_has(&server.log(), "cut off requests");
}

#[test]
fn a_kill_leaves_a_socket_that_neither_commands_nor_copies_nor_a_new_server_mind() {
    let sandbox = Sandbox::empty();
    drop(ServerProcess::start(&sandbox, ""));
    assert!(sandbox.path("store/socket").exists());
    sandbox.ok("stream create a/b");
    assert_eq!(sandbox.one("verify")["verdict"], "ok");
    sandbox.ok("backup copy");
    assert!(sandbox.path("copy/log").exists() && !sandbox.path("copy/socket").exists());

    let _served = ServerProcess::start(&sandbox, "");
    sandbox.ok("stream create a/c");
    assert_eq!(sandbox.json("stream list").len(), 2);
}

#[test]
fn a_refused_start_says_why_and_makes_no_store() {
    let sandbox = Sandbox::empty();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let on_taken = format!("--listen {}", taken.local_addr().unwrap());
    sandbox.write("junk.pem", "hunter2");
    for (flags, status, code, why) in [
        ("--listen 0.0.0.0:0", 1, "invalid_argument", "needs tokens"),
        (&on_taken, 3, "io", "could not listen on"),
        ("--listen 7420", 2, "invalid_argument", "HOST:PORT"),
        ("--token-file mistyped", 2, "invalid_argument", "no token file"),
        ("--token-file junk.pem", 3, "damaged", "not a list of tokens"),
        ("--tls-cert junk.pem --tls-key junk.pem", 2, "invalid_argument", "no certificate"),
        ("--max-connections 0", 1, "invalid_argument", "above 0"),
    ] {
        assert_has(&sandbox.fails(&format!("serve {flags}"), status, code), why);
        assert!(!sandbox.path("store").exists(), "{flags}");
    }
}

#[test]
fn the_sweep_observes_a_declared_stream() {
    let sandbox = Sandbox::with_store();
    let id = json!({"namespace": "a", "name": "b"});
    let feed = json!({"op": "declare", "exchange": "x", "market_type": "m", "symbol": "s",
        "datatype": "d", "stream": id, "stale_after_ms": 3_600_000});
    sandbox.batch(&[json!({"op": "create_stream", "id": id}), feed]).exits(0);
    let server = ServerProcess::start(&sandbox, "");
    let append = json!({"op": "append", "id": id, "payload": "tick"});
    let url = format!("{}/v1/tenants/default/batch", server.url);
    let appended = agent().post(url).content_type("application/x-ndjson").send(append.to_string());
    assert_has(&appended.unwrap().into_body().read_to_string().unwrap(), r#""ok":true"#);
    wait_until("the feed is present", || {
        server.json("/v1/tenants/default/presence")["items"][0]["presence"] == "present"
    });
}

#[test]
fn the_log_is_json_and_holds_no_secret_even_at_its_fullest() {
    let sandbox = Sandbox::with_store();
    let token = sandbox.ok("token create ops --operator --grant admin").stdout;
    let mut server = ServerProcess::start(&sandbox, "--log-level trace");
    let token = token.trim();
    let catalog = json!({"name": "x", "type": "none", "connection": {"password": "7654321"}});
    let registered = (agent().post(format!("{}/v1/tenants/default/batch", server.url)))
        .header("authorization", format!("Bearer {token}"))
        .content_type("application/x-ndjson")
        .send(json!({"op": "register_table_catalog", "catalog": catalog}).to_string());
    assert_has(&registered.unwrap().into_body().read_to_string().unwrap(), r#""ok":true"#);
    assert_eq!(server.status("/v1/tenants/7654321/presence?symbol=7654321", Some("7654321")), 401);
    server.signal("TERM");
    assert_eq!(server.exit_status(), Some(0));

    let log = server.log();
    assert!(!log.contains("7654321") && !log.contains(token), "{log}");
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let refused = lines.iter().find(|line| line["status"] == 401).unwrap();
    assert_eq!(refused["route"], "/v1/tenants/{tenant}/presence");
    assert_eq!(lines.last().unwrap()["message"], "stopped");
}

#[test]
fn making_a_store_is_announced_and_a_flag_forbids_it() {
    let sandbox = Sandbox::empty();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    for member in ["", &format!("--node-id 1 --peers 1={}", taken.local_addr().unwrap())] {
        let line = format!("serve --listen 127.0.0.1:0 --no-create {member}");
        assert_has(&sandbox.fails(&line, 3, "no_such_store"), "store");
        assert!(!sandbox.path("store").exists());
    }

    let log = ServerProcess::start(&sandbox, "--log-level warn").log();
    assert_has(&log, "A NEW, EMPTY STORE WAS MADE");
    assert_has(&log, sandbox.path("store").to_str().unwrap());
    assert_eq!(ServerProcess::start(&sandbox, "--log-level warn --no-create").log(), "");
}

#[test]
fn sighup_does_not_end_a_server_without_a_certificate() {
    let sandbox = Sandbox::empty();
    let mut server = ServerProcess::start(&sandbox, "");
    server.signal("HUP");
    wait_until("it is logged", || server.log().contains("SIGHUP"));
    assert_eq!(server.status("/readyz", None), 200);
    server.signal("TERM");
    assert_eq!(server.exit_status(), Some(0));
}

#[test]
fn sighup_reloads_the_certificate_and_keeps_the_old_one_if_the_new_is_bad() {
    let sandbox = Sandbox::empty();
    let [old, new] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    sandbox.write("old.pem", old.cert.pem());
    sandbox.write("new.pem", new.cert.pem());
    sandbox.write("chain.pem", old.cert.pem());
    sandbox.write("key.pem", old.signing_key.serialize_pem());
    let server = ServerProcess::start(&sandbox, "--tls-cert chain.pem --tls-key key.pem");
    let is_signed_by = |file| {
        let mut command = sandbox.command(&format!("--url {} log head", server.url));
        command.env("SSL_CERT_FILE", file).output().unwrap().status.success()
    };

    // The key has not been replaced yet.
    sandbox.write("chain.pem", new.cert.pem());
    server.signal("HUP");
    wait_until("it is refused", || server.log().contains("the old one stays"));
    assert_eq!(["old.pem", "new.pem"].map(is_signed_by), [true, false]);

    sandbox.write("key.pem", new.signing_key.serialize_pem());
    server.signal("HUP");
    wait_until("it is reloaded", || server.log().contains("reloaded the certificate"));
    assert_eq!(["old.pem", "new.pem"].map(is_signed_by), [false, true]);
}
