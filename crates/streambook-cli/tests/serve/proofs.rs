//! Keys, signed heads, proofs and the monitor, on the command line and through a server.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    process::Command,
    thread,
};

use serde_json::{Value, json};

use crate::{
    server_process::ServerProcess,
    support::{Run, Sandbox, assert_has},
    wait::wait_until,
};

const PASSWORD: &str = "hunter2-s3cret";

/// Returns a sandbox with a signing key in `key`, and its verifier key as a flag.
fn with_key() -> (Sandbox, String) {
    let sandbox = Sandbox::with_store();
    let made = sandbox.one("log keygen key --name example.com/catalog");
    let flag = format!("--verifier-key {}", made["verifier_key"].as_str().unwrap());
    (sandbox, flag)
}

/// Logs a secret, a stream and its drop, and signs that as `head`.
fn with_drop() -> (Sandbox, String) {
    let (sandbox, key) = with_key();
    sandbox.ok(&format!("stream create web/logins --property password={PASSWORD}"));
    sandbox.ok("stream create web/clicks");
    sandbox.ok("stream drop web/clicks --reason erasure");
    assert_eq!(sandbox.one("log sign head --key key")["size"], 3);
    (sandbox, key)
}

fn copy_store(sandbox: &Sandbox, to: &str) {
    let paths = [sandbox.path("store"), sandbox.path(to)];
    assert!(Command::new("cp").arg("-pR").args(paths).status().unwrap().success());
}

fn with_token(sandbox: &Sandbox, token: &Value, line: &str) -> Run {
    let mut command = sandbox.command(&format!("--json {line}"));
    command.env("STREAMBOOK_TOKEN", token["token"].as_str().unwrap()).output().unwrap().into()
}

#[test]
fn an_outsider_checks_a_drop_with_no_store() {
    let (sandbox, key) = with_drop();
    sandbox.ok("log prove 3 proof --signed-head head");
    fs::remove_dir_all(sandbox.path("store")).unwrap();
    let mut check = sandbox.command(&format!("verify --proof proof {key}"));
    let shown = Run::from(check.env_remove("STREAMBOOK_DIR").output().unwrap()).exits(0).stdout;
    assert!(shown.contains("stream_dropped") && shown.contains("erasure"), "{shown}");
    let proven = sandbox.one(&format!("verify --proof proof {key}"));
    assert_eq!(
        json!([proven["verdict"], proven["entry"]["index"], proven["head"]["size"]]),
        json!(["ok", 3, 3])
    );

    sandbox.write("altered", sandbox.read("proof").replace("index 2", "index 1"));
    let refused = sandbox.run(&format!("--json verify --proof altered {key}")).exits(1);
    assert_eq!(refused.lines()[0]["verdict"], "mismatch");
}

#[test]
fn one_head_extends_another_and_the_store_holds_both() {
    let (sandbox, key) = with_drop();
    copy_store(&sandbox, "old");
    sandbox.ok("stream create web/views");
    sandbox.ok("log sign new --key key");
    sandbox.ok("log prove --since head proof --signed-head new");
    assert_eq!(sandbox.one(&format!("verify --proof proof --since head {key}"))["head"]["size"], 4);
    sandbox.run(&format!("verify --proof proof --since new {key}")).exits(1);
    assert_has(
        &sandbox.fails(&format!("verify --proof proof {key}"), 2, "invalid_argument"),
        "--since",
    );
    sandbox.fails("log prove --since new proof --signed-head head", 1, "proof_failed");

    assert_eq!(sandbox.one(&format!("verify --signed-head head {key}"))["anchored_through"], 3);
    let report = sandbox.run(&format!("--json verify --signed-head new {key} --dir old")).exits(1);
    assert_eq!(report.lines()[0]["findings"][0]["code"], "signed_head_mismatch");
    sandbox.fails("log sign other --key key --dir old", 1, "proof_failed");
    assert!(!sandbox.path("other").exists());
    std::os::unix::fs::symlink("key", sandbox.path("link")).unwrap();
    sandbox.fails("log sign other --key link --dir old", 1, "proof_failed");
    sandbox.write("copied", sandbox.read("key"));
    assert_has(&sandbox.ok("log sign new --key copied").stderr, "knows of no earlier head");
    assert_eq!(sandbox.ok("log sign new --key key").stderr, "");
    sandbox.ok("restore old --dir restored");
    sandbox.ok("log sign other --key key --dir restored");
    let forked = sandbox.fails(
        "log prove --since head proof --signed-head other --dir restored",
        1,
        "proof_failed",
    );
    assert_has(&forked, "restored");
}

#[test]
fn files_are_read_as_windows_saves_them_and_mistakes_are_named() {
    let (sandbox, key) = with_drop();
    for name in ["key", "head"] {
        let saved = format!("\u{feff}{}", sandbox.read(name).replace('\n', "\r\n"));
        sandbox.write(name, Vec::from_iter(saved.encode_utf16().flat_map(u16::to_le_bytes)));
    }
    sandbox.ok("log prove 3 proof --signed-head head");
    sandbox.ok("log sign head --key key");

    let signing_key = sandbox.one("log keygen other --name a").to_string();
    assert_eq!(fs::metadata(sandbox.path("other")).unwrap().permissions().mode() & 0o777, 0o600);
    let secret = sandbox.read("other");
    assert!(!signing_key.contains(secret.trim()));
    sandbox.write("cut", &sandbox.read("proof")[..200]);
    for (line, part) in [
        (format!("verify --proof cut {key}"), "cut short"),
        (format!("verify --proof head {key}"), "first line"),
        (format!("verify --proof other {key}"), "signing key"),
        (format!("verify --proof proof --verifier-key {secret}"), "signing key"),
        (format!("verify {key}"), "--signed-head or --proof"),
        ("verify --signed-head head".to_owned(), "--verifier-key"),
        ("log sign new --key head".to_owned(), "not a signing key"),
        ("log sign new --key key --signer-state store/signer".to_owned(), "inside the store"),
        ("serve --listen 127.0.0.1:0 --signing-key key --offload .".to_owned(), "bucket"),
        ("log keygen new --name 'a b'".to_owned(), "space"),
        ("log prove 1 new --since head --signed-head head".to_owned(), "either"),
    ] {
        let message = sandbox.fails(&line, 2, "invalid_argument");
        assert!(message.contains(part) && !message.contains(&secret[24..60]), "{line}: {message}");
    }
    sandbox.fails("log prove 1 new --signed-head /dev/zero", 2, "limit_exceeded");
    for line in [
        "log keygen other --name a",
        "log sign other --key key",
        "log prove 3 other --signed-head head",
    ] {
        sandbox.fails(line, 1, "already_exists");
    }
    assert_eq!(sandbox.read("other"), secret);
}

#[test]
fn a_proof_needs_the_right_to_see_its_whole_entry() {
    let (sandbox, key) = with_drop();
    sandbox.ok("tenant create acme");
    sandbox.ok("stream create acme/orders --tenant acme");
    sandbox.ok("stream create web/retried --idempotency-key once");
    sandbox.ok("rebuild");
    sandbox.ok("log sign head --key key");
    let (secret, plain, theirs, keyed, rebuilt) = (1, 3, 5, 6, 7);
    sandbox.fails("log prove 1 proof --signed-head head", 1, "forbidden");
    sandbox.ok("log prove 1 proof --signed-head head --show-secrets");
    let shown =
        |flag| sandbox.ok(&format!("verify --proof proof {key} {flag}")).stdout.contains(PASSWORD);
    assert_eq!(["", "--json", "--show-secrets"].map(shown), [false, false, true]);

    let server = ServerProcess::start(&sandbox, "");
    for (token, flag, provable) in [
        ("reader", "", vec![plain]),
        ("writer --grant write", "--show-secrets", vec![]),
        ("admin --grant admin", "--show-secrets", vec![secret, plain, keyed]),
        ("acme --tenant acme --grant admin", "--show-secrets", vec![theirs]),
        ("operator --operator", "", vec![plain, theirs, rebuilt]),
    ] {
        let made = sandbox.one(&format!("token create {token}"));
        for index in [secret, plain, theirs, keyed, rebuilt] {
            let line =
                format!("--url {} log prove {index} proof --signed-head head {flag}", server.url);
            let code = with_token(&sandbox, &made, &line).lines()[0]["error"]["code"].clone();
            let expected = if provable.contains(&index) { Value::Null } else { json!("forbidden") };
            assert_eq!(code, expected, "{token}, entry {index}");
        }
    }
}

#[test]
fn a_monitor_follows_a_server_and_exits_1_only_on_an_alarm() {
    let (sandbox, key) = with_drop();
    copy_store(&sandbox, "old");
    let reader = sandbox.one("token create monitor");
    let monitor = |server: &ServerProcess| {
        with_token(&sandbox, &reader, &format!("--url {} log monitor state {key}", server.url))
    };
    let server = ServerProcess::start(&sandbox, "--signing-key key --sign-interval 10ms");
    assert_eq!(monitor(&server).exits(0).lines()[0]["previous"], Value::Null);
    sandbox.ok("stream create web/views");
    wait_until("the server signs", || sandbox.one("status")["signing"]["through"] == 4);
    let checked = monitor(&server).exits(0).lines().remove(0);
    assert_eq!(json!([checked["previous"]["size"], checked["newest"]["size"]]), json!([3, 4]));
    sandbox.ok("token revoke monitor");
    assert_eq!(monitor(&server).exits(3).lines()[0]["error"]["code"], "unauthorized");
    drop(server);

    sandbox.ok("restore old --dir restored");
    let monitor = |flags: &str| {
        let server = ServerProcess::start(&sandbox, &format!("--signing-key key {flags}"));
        let run = sandbox.run(&format!("--json --url {} log monitor state {key}", server.url));
        let alarm = run.exits(1).lines().remove(0)["alarm"].take();
        let kept = sandbox.read(&format!("{}/kept", alarm["evidence"].as_str().unwrap()));
        assert_eq!(kept, sandbox.read("state/signed-head"));
        (alarm["kind"].clone(), server)
    };
    let (kind, server) = monitor("--dir old");
    assert_eq!(kind, "unproven");
    wait_until("the refusal is a metric", || {
        let metrics = server.open("/metrics", None).into_body().read_to_string().unwrap();
        metrics.contains("streambook_signing_failing 1")
    });
    drop(server);
    assert_eq!(monitor("--dir old --signer-state forgetful").0, "rollback");
    sandbox.ok("stream create web/other --dir old");
    assert_eq!(monitor("--dir old --signer-state forgetful").0, "rewrite");
    assert_eq!(monitor("--dir restored").0, "fork");
}

#[test]
fn a_monitor_gives_up_on_a_server_that_never_answers() {
    let (sandbox, key) = with_key();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    sandbox.fails(&format!("--url {url} log monitor state {key} --timeout 50ms"), 3, "timed_out");
}

/// Answers one request with `body`, and then refuses connections.
fn answer_once(body: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        drop(listener);
        BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
        let head =
            format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}", body.len());
        let _ = write!(stream, "{head}\r\n\r\n{body}");
    });
    url
}

#[test]
fn a_monitor_keeps_what_a_server_shows_and_then_will_not_prove() {
    let (sandbox, key) = with_key();
    copy_store(&sandbox, "other");
    sandbox.ok("stream create a/kept");
    sandbox.ok("log sign head --key key");
    sandbox.ok(&format!("log monitor state {key}"));
    let monitor =
        |body| sandbox.run(&format!("--json --url {} log monitor state {key}", answer_once(body)));
    let show_other = |stream| {
        sandbox.ok(&format!("stream create {stream} --dir other"));
        let mut answer =
            sandbox.one("log sign head --key key --dir other --signer-state forgetful");
        answer["signed_head"] = sandbox.read("head").into();
        monitor(answer.to_string())
    };
    assert_eq!(show_other("a/first").exits(1).lines()[0]["alarm"]["kind"], "rewrite");
    show_other("a/second").exits(3);
    assert_eq!(sandbox.read("state/unchecked-head"), sandbox.read("head"));
    assert_has(&monitor(" ".repeat(2 << 20)).exits(3).stdout, "length limit");

    sandbox.ok("log export archive");
    sandbox.fails(&format!("log monitor state {key} --archive archive"), 3, "unsupported");
}
