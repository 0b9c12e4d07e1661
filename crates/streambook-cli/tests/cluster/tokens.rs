//! Tokens that hold for the whole cluster.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
};

use serde_json::{Value, json};
use streambook::{Format, Options, Store};

use crate::{
    members::{Members, Process, agent, run_with_retries},
    proxy::Link,
    support::{Run, assert_has, column},
    wait::{TIMEOUT, eventually},
};

const NAMESPACES: &str = "/v1/tenants/default/namespaces";
/// A member that is cut off gives up soon.
const SHORT_TIMEOUT: &str = "--cluster-timeout 1s";

fn status_at(url: &str, token: Option<&str>) -> u16 {
    let mut request = agent(TIMEOUT).get(url);
    if let Some(token) = token {
        request = request.header("authorization", format!("Bearer {token}"));
    }
    request.call().unwrap().status().as_u16()
}

fn status(members: &Members, node: u64, path: &str, token: Option<&str>) -> u16 {
    status_at(&(members.url(node).unwrap() + path), token)
}

/// Returns the first verdict of each member. A loaded machine may cause an election before it.
fn verdicts(members: &Members, token: Option<&str>) -> [u16; 3] {
    [1, 2, 3].map(|node| {
        eventually(|| match status(members, node, NAMESPACES, token) {
            503 => Err(node),
            verdict => Ok(verdict),
        })
    })
}

fn run(members: &Members, line: &str) -> Run {
    run_with_retries(&members.sandbox, line).exits(0)
}

fn secret(run: &Run) -> String {
    run.lines()[0]["token"].as_str().unwrap().to_owned()
}

fn through_url(members: &Members, node: u64, token: &str, line: &str) -> Run {
    let url = members.url(node).unwrap();
    let mut command = members.sandbox.command(&format!("--json --url {url} {line}"));
    Run::from(command.env("STREAMBOOK_TOKEN", token).output().unwrap())
}

/// Sends the head of a request with a token, and reads the answer through its status line.
fn open(members: &Members, node: u64, line: &str, token: &str, more: &str) -> BufReader<TcpStream> {
    let mut stream = TcpStream::connect(&members.url(node).unwrap()["http://".len()..]).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    write!(stream, "{line} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n{more}")
        .unwrap();
    let mut answer = BufReader::new(stream);
    read_until(&mut answer, "200 OK");
    answer
}

fn read_until(answer: &mut impl BufRead, part: &str) {
    assert!(answer.lines().any(|line| line.unwrap().contains(part)), "it ended before {part:?}");
}

/// Returns what comes until the member closes or resets the connection, which it must.
fn rest(mut answer: impl Read) -> String {
    let mut bytes = Vec::new();
    if let Err(cause) = answer.read_to_end(&mut bytes) {
        assert_eq!(cause.kind(), std::io::ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

#[test]
fn a_token_is_created_rotated_and_revoked_on_any_member_and_can_be_audited() {
    let members = Members::formed("--log-level debug");
    let root = secret(&run(&members, "--dir 1 token create root --operator --grant admin"));
    assert_eq!([None, Some(&*root)].map(|it| verdicts(&members, it)), [[401; 3], [200; 3]]);
    let first = secret(&through_url(&members, 2, &root, "token create app --grant admin").exits(0));
    let refused = through_url(&members, 3, &first, "token list").exits(1);
    assert_eq!(refused.lines()[0]["error"]["code"], "forbidden");

    let second = secret(&run(&members, "--dir 3 token rotate app --overlap 1h"));
    assert_eq!([&first, &second].map(|it| verdicts(&members, Some(it))), [[200; 3]; 2]);
    let listed = through_url(&members, 1, &root, "token list").exits(0).lines();
    assert_eq!(column(&listed, "/name"), json!(["root", "app"]));
    assert!(listed[1]["overlap_ends_at"].is_u64() && listed[1]["logged"] == true);
    let third = secret(&through_url(&members, 1, &root, "token rotate app --overlap 0").exits(0));
    assert_eq!([&first, &second].map(|it| verdicts(&members, Some(it))), [[401; 3]; 2]);

    let watch = open(&members, 1, "GET /v1/tenants/default/watch", &third, "\r\n");
    through_url(&members, 2, &root, "token revoke app --reason leaked").exits(0);
    assert_eq!(verdicts(&members, Some(&third)), [401; 3]);
    assert!(!rest(watch).contains("token_"));

    let log = run(&members, "--dir 3 log dump");
    let kinds =
        ["token_created", "token_created", "token_rotated", "token_rotated", "token_revoked"];
    assert_eq!(column(&log.lines(), "/events/0/kind"), json!(kinds));
    assert_eq!(
        json!([log.lines()[4]["actor"], log.lines()[4]["reason"]]),
        json!(["root", "leaked"])
    );
    let changes = run(&members, "--dir 2 diff 0").lines();
    assert_eq!(column(&changes, "/object"), json!(["/tokens/root"]));
    assert_eq!(changes[0]["after"]["grant"], "admin");
    assert_eq!(run(&members, "--dir 2 cluster verify").lines()[0]["verdict"], "ok");
    let written = [log.stdout, members.log(1), members.log(2), members.log(3)].concat();
    assert!([&root, &first, &second, &third].iter().all(|it| !written.contains(&it[4..])));

    run(&members, "--dir 1 token revoke root");
    assert_eq!([None, Some(&*root)].map(|it| verdicts(&members, it)), [[401; 3]; 2]);
    let again = secret(&run(&members, "--dir 2 token create root --operator"));
    assert_eq!(verdicts(&members, Some(&again)), [200; 3]);
}

#[test]
fn a_member_that_is_cut_off_serves_no_revoked_token_and_denies_no_new_one() {
    let members = Members::formed(SHORT_TIMEOUT);
    let [leader, behind, _] = members.wait_until_healthy();
    let token = |line: &str| run(&members, &format!("--dir {leader} token {line}"));
    let old = secret(&token("create old --grant write"));
    assert_eq!(verdicts(&members, Some(&old)), [200; 3]);
    let chunk = |name: &str| {
        let line = format!("{}\n", json!({"op": "create_namespace", "name": name}));
        format!("{:x}\r\n{line}\r\n", line.len())
    };
    let body = format!("Transfer-Encoding: chunked\r\n\r\n{}", chunk("before"));
    let mut batch = open(&members, behind, "POST /v1/tenants/default/batch", &old, &body);
    read_until(&mut batch, r#""ok":true"#);

    members.set_links(behind, Link::Closed);
    token("revoke old");
    let new = secret(&token("create new"));
    assert_eq!([&old, &new].map(|it| status(&members, behind, NAMESPACES, Some(it))), [503; 2]);
    // A route that is always local goes by what the member has applied.
    assert_eq!(status(&members, behind, "/metrics", Some(&old)), 200);

    batch.get_mut().write_all(chunk("after").as_bytes()).unwrap();
    members.set_links(behind, Link::Open);
    rest(batch);
    assert_eq!([&old, &new].map(|it| verdicts(&members, Some(it))), [[401; 3], [200; 3]]);
    assert_eq!(
        column(&run(&members, "--dir 1 namespace list").lines(), "/name"),
        json!(["before"])
    );
}

#[test]
fn a_member_that_missed_the_first_token_is_never_open() {
    let members = Members::formed(&format!("{SHORT_TIMEOUT} --local-reads"));
    members.stop(3);
    let token = secret(&run(&members, "--dir 1 token create first --operator"));
    members.set_links(3, Link::Closed);
    members.start(3);
    assert_eq!([NAMESPACES, "/metrics"].map(|path| status(&members, 3, path, None)), [503; 2]);
    members.set_links(3, Link::Open);
    assert_eq!([Some(&*token), None].map(|it| verdicts(&members, it)), [[200; 3], [401; 3]]);

    members.stop(3);
    fs::remove_dir_all(members.dir(3)).unwrap();
    members.start(3);
    assert_eq!([None, Some(&*token)].map(|it| verdicts(&members, it)), [[401; 3], [200; 3]]);
}

#[test]
fn a_token_in_the_members_files_is_revoked_and_rotated_on_all_of_them() {
    let members = Members::formed("");
    let [revoked, rotated, kept] = ["revoked", "rotated", "kept"]
        .map(|name| secret(&run(&members, &format!("token create {name} --token-file keys.json"))));
    for node in 1..=3 {
        fs::copy(members.sandbox.path("keys.json"), members.dir(node).join("tokens.json")).unwrap();
    }
    assert_eq!(verdicts(&members, Some(&revoked)), [200; 3]);
    let taken = run_with_retries(&members.sandbox, "--dir 1 token create kept").exits(1);
    assert_has(&taken.stdout, "already named");

    run(&members, "--dir 1 token revoke revoked");
    assert_eq!(verdicts(&members, Some(&revoked)), [401; 3]);
    let second = secret(&run(&members, "--dir 2 token rotate rotated --overlap 1h"));
    assert_eq!([&rotated, &second].map(|it| verdicts(&members, Some(it))), [[200; 3]; 2]);
    let listed = run(&members, "--dir 3 token list").lines();
    let places = listed.iter().map(|it| json!([it["name"], it["logged"]]));
    assert_eq!(Value::from_iter(places), json!([["kept", null], ["rotated", true]]));
    run(&members, "--dir 3 token rotate rotated --overlap 0");
    assert_eq!([&rotated, &kept].map(|it| verdicts(&members, Some(it))), [[401; 3], [200; 3]]);

    let named = run(&members, "--dir 1 token revoke kept --token-file 1/tokens.json");
    assert_has(&named.stderr, "only for the members that read this file");
    members.stop(3);
    assert_has(&run(&members, "--dir 3 token revoke kept").stderr, "this member only");
    assert_eq!([1, 2].map(|node| status(&members, node, "/metrics", Some(&kept))), [401, 200]);
}

#[test]
fn a_cluster_of_format_1_keeps_tokens_in_its_files_until_it_is_upgraded() {
    let members = Members::stopped(3, "");
    let old = Store::open_with(members.dir(1), Options::default().with_format(Format::V1)).unwrap();
    old.catalog().create_namespace("old").run().unwrap();
    old.close().unwrap();
    let members = members.form();

    let made = run(&members, "--dir 2 token create early --operator --grant admin");
    let remote = through_url(&members, 2, &secret(&made), "token create remote").exits(0);
    for warning in [&made.stderr, &remote.stderr] {
        assert_has(warning, "this member only");
        assert_has(warning, "upgrade");
    }
    assert_eq!(verdicts(&members, None), [200, 401, 200]);

    run(&members, "--dir 1 upgrade");
    let late = run(&members, "--dir 3 token create late");
    assert_eq!(late.stderr, "");
    assert_eq!(verdicts(&members, Some(&secret(&late))), [200; 3]);
    assert_eq!(verdicts(&members, Some(&secret(&made))), [401, 200, 401]);
}

#[test]
fn logged_tokens_outlive_their_cluster() {
    let members = Members::formed("");
    let [a, b, c] =
        ["a", "b", "c"].map(|name| secret(&run(&members, &format!("--dir 1 token create {name}"))));
    run(&members, "--dir 1 backup copy");
    members.kill(&members.nodes);
    let sandbox = &members.sandbox;
    assert_eq!(sandbox.json("--dir 1 token list").len(), 3);
    sandbox.fails("--dir 1 token revoke a", 1, "unsupported");
    sandbox.ok("restore copy");
    assert_eq!(column(&sandbox.json("token list"), "/name"), json!(["a", "b", "c"]));
    assert_has(&sandbox.fails("token create a", 1, "invalid_argument"), "already named");
    sandbox.ok("token revoke a");

    let server = Process::spawn(sandbox.command("--json serve --listen 127.0.0.1:0")).unwrap();
    let status = |token| status_at(&format!("{}{NAMESPACES}", server.url), token);
    assert_eq!([None, Some(&*a), Some(&*b), Some(&*c)].map(status), [401, 401, 200, 200]);
    sandbox.ok("token revoke b");
    let in_file = secret(&sandbox.ok("--json token create d"));
    assert_eq!([Some(&*b), Some(&*c), Some(&*in_file)].map(status), [401, 200, 200]);
    assert_eq!(column(&sandbox.json("token list"), "/name"), json!(["d", "c"]));
}
