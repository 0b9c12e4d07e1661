//! The token file, as it changes under a running server.

use std::{
    fs::{self, Permissions},
    io::Write,
    os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink},
    path::Path,
    process::Command,
    thread,
};

use streambook::{ErrorCode, Family, Start};
use streambook_server::{Grant, Options, Server, Token, TokenFile};

use crate::support::*;

fn bearer(secret: &str) -> String {
    format!("Authorization: Bearer {secret}\r\n")
}

#[test]
fn a_watch_ends_with_its_token_and_shows_nothing_later() {
    let server = TestServer::new();
    let watch = |more: &str| {
        let mut watch = server.send(&head(&format!("GET {WATCH}"), more));
        read_until(&mut watch, "200 OK");
        watch
    };
    let from_before_tokens = watch("");
    let [quiet, busy, mut kept] = ["quiet", "busy", "kept"]
        .map(|name| watch(&bearer(&server.token(name, Some("default"), Grant::Read))));
    rest(from_before_tokens);

    assert!(server.tokens.revoke(&"quiet".parse().unwrap()).unwrap());
    rest(quiet);
    assert!(server.tokens.revoke(&"busy".parse().unwrap()).unwrap());
    server.store.catalog().create_namespace("later").run().unwrap();
    assert!(!rest(busy).contains("later"));
    read_until(&mut kept, "later");
}

#[test]
fn an_open_batch_writes_as_its_token_and_only_while_that_is_valid() {
    let server = TestServer::new();
    let more = bearer(&server.token("ingest", Some("default"), Grant::Write))
        + "Streambook-Actor: someone-else\r\nTransfer-Encoding: chunked\r\n";
    let chunk = |name: &str| {
        let line = format!("{{\"op\":\"create_namespace\",\"name\":\"{name}\"}}\n");
        format!("{:x}\r\n{line}\r\n", line.len())
    };
    let mut batch =
        server.send(&(head("POST /v1/tenants/default/batch", &more) + &chunk("before")));
    read_until(&mut batch, r#""ok":true"#);
    server.tokens.revoke(&"ingest".parse().unwrap()).unwrap();
    let _ = batch.get_mut().write_all(chunk("after").as_bytes());
    rest(batch);

    assert_eq!(server.store.head().unwrap().index.get(), 1);
    let mut watch = server.store.catalog().watch(Family::All, Start::Beginning).unwrap();
    let first = watch.next_within(TIMEOUT).unwrap().unwrap();
    assert_eq!(first.envelopes()[0].actor.as_str(), "ingest");
}

#[test]
fn a_body_that_arrives_after_a_revocation_writes_nothing() {
    let server = TestServer::new();
    let body = r#"{"name":"late"}"#;
    let more = bearer(&server.token("ingest", Some("default"), Grant::Write))
        + &format!("Content-Length: {}\r\nExpect: 100-continue\r\n", body.len());
    let mut request = server.send(&head("POST /v1/tenants/default/namespaces", &more));
    read_until(&mut request, "100 Continue");
    server.tokens.revoke(&"ingest".parse().unwrap()).unwrap();
    request.get_mut().write_all(body.as_bytes()).unwrap();
    read_until(&mut request, "400 Bad Request");
    assert_eq!(server.store.head().unwrap().index.get(), 0);
}

#[test]
fn a_lost_or_damaged_file_closes_the_server_until_it_is_back() {
    let server = TestServer::new();
    let secret = server.token("a", Some("default"), Grant::Read);
    let path = server.tokens.path();
    let good = fs::read_to_string(path).unwrap();
    let write = |text: &str| fs::write(path, text).unwrap();
    let faults: [&dyn Fn(&Path); 7] = [
        &|path| fs::remove_file(path).unwrap(),
        &|_| write(""),
        &|_| write(&good[..good.len() / 2]),
        // Left out, the tenant must not read as "the operator".
        &|_| write(&good.replace(r#""tenant": "default","#, "")),
        &|path| fs::set_permissions(path, Permissions::from_mode(0o666)).unwrap(),
        &|path| fs::remove_file(path).and_then(|()| symlink("nowhere", path)).unwrap(),
        &|path| fs::remove_file(path).and_then(|()| fs::create_dir(path)).unwrap(),
    ];
    for (at, fault) in faults.into_iter().enumerate() {
        assert_eq!(
            (server.get(PRESENCE, &secret).status, server.status("/readyz")),
            (200, 200),
            "{at}"
        );
        fault(path);
        let answer = server.get(PRESENCE, &secret);
        assert_eq!(
            [answer.status, server.status(PRESENCE), server.status("/readyz")],
            [503; 3],
            "{at}"
        );
        assert!(!answer.text.contains("tokens.json"));
        let _ = fs::remove_file(path).or_else(|_| fs::remove_dir(path));
        write(&good);
        fs::set_permissions(path, Permissions::from_mode(0o600)).unwrap();
    }
}

#[test]
fn a_file_that_an_editor_on_windows_saved_is_read() {
    let server = TestServer::new();
    let secret = server.token("a", Some("default"), Grant::Read);
    let path = server.tokens.path();
    let text = format!("\u{feff}{}", fs::read_to_string(path).unwrap().replace('\n', "\r\n"));
    let utf16 = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [text.into_bytes(), utf16] {
        fs::write(path, saved).unwrap();
        assert_eq!([server.get(PRESENCE, &secret).status, server.status(PRESENCE)], [200, 401]);
    }
}

#[test]
fn a_file_that_hangs_holds_up_only_the_requests_that_need_it() {
    let server = TestServer::new();
    let secret = server.token("a", Some("default"), Grant::Read);
    let path = server.tokens.path();
    let good = fs::read(path).unwrap();
    let aside = path.with_extension("aside");
    fs::rename(path, &aside).unwrap();
    assert!(Command::new("mkfifo").args(["-m", "600"]).arg(path).status().unwrap().success());
    let mut waiting = server.send(&head(&format!("GET {PRESENCE}"), &bearer(&secret)));
    // This returns once the server has opened the pipe, which it then reads until it is closed.
    let mut pipe = fs::File::options().write(true).open(path).unwrap();
    assert_eq!([server.status("/healthz"), server.status("/")], [200; 2]);

    fs::rename(aside, path).unwrap();
    pipe.write_all(&good).unwrap();
    drop(pipe);
    read_until(&mut waiting, "200 OK");
}

#[test]
fn a_public_address_needs_a_token() {
    let dir = tempfile::tempdir().unwrap();
    let file = TokenFile::in_store(&dir);
    let refusal = |options| Server::bind(([0, 0, 0, 0], 0).into(), options).unwrap_err().code();
    let with_file = || Options::default().with_tokens(file.clone());
    assert_eq!(
        [refusal(Options::default()), refusal(with_file())],
        [ErrorCode::InvalidArgument; 2]
    );
    fs::write(file.path(), "[").unwrap();
    fs::set_permissions(file.path(), Permissions::from_mode(0o600)).unwrap();
    assert_eq!(refusal(with_file()), ErrorCode::Damaged);
    fs::write(file.path(), "[]").unwrap();
    assert_eq!(refusal(with_file()), ErrorCode::InvalidArgument);
}

#[test]
fn neither_a_hash_nor_another_scheme_passes_for_a_token() {
    let server = TestServer::new();
    let secret = server.token("a", None, Grant::Read);
    let stored: serde_json::Value =
        serde_json::from_slice(&fs::read(server.tokens.path()).unwrap()).unwrap();
    let status =
        |value: String| server.ask("GET /v1/tenants", &[("authorization", &value)], "").status;
    assert_eq!(status(format!("bearer {secret}")), 200);
    let hash = stored[0]["hash"].as_str().unwrap();
    for wrong in [format!("Bearer {hash}"), format!("Basic {secret}"), "Bearer ".to_owned(), secret]
    {
        assert_eq!(status(wrong), 401);
    }
}

#[test]
fn editors_at_once_lose_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let file = &TokenFile::in_store(&dir);
    thread::scope(|scope| {
        for at in 0..8 {
            let token = Token::of_operator(format!("t{at}").parse().unwrap(), Grant::Read);
            scope.spawn(move || file.create(token).unwrap());
        }
    });
    assert_eq!(file.list().unwrap().len(), 8);
}

#[test]
fn the_file_belongs_to_the_stores_owner_even_if_root_made_it() {
    let dir = tempfile::tempdir().unwrap();
    // It takes root to give a directory away. For anyone else the two owners are the same anyway.
    let _ = chown(&dir, Some(12_345), None);
    let file = TokenFile::in_store(&dir);
    file.create(Token::of_operator("ops".parse().unwrap(), Grant::Read)).unwrap();
    assert_eq!(fs::metadata(file.path()).unwrap().uid(), fs::metadata(&dir).unwrap().uid());
}

#[test]
fn a_token_file_of_format_1_still_lets_its_bearer_in() {
    let server = TestServer::new();
    let text = r#"[{
        "token": {"name": "pager", "tenant": "default", "grant": "read", "created_at": 1800000000000},
        "hash": "28727339399c4d0961e3e6221ceeb58a6bff6c1c60294554cce0f8ea9909780c"
    }]"#;
    fs::write(server.tokens.path(), text).unwrap();
    fs::set_permissions(server.tokens.path(), Permissions::from_mode(0o600)).unwrap();
    assert_eq!(["sbk_example", "sbk_other"].map(|it| server.get(PRESENCE, it).status), [200, 401]);
}
