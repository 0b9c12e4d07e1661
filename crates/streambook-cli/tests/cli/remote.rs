//! The same commands through `--url`, and through the socket of a server.

use std::{
    fs,
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    thread,
    time::Duration,
};

use serde_json::json;

use crate::{
    support::{Run, Running, Sandbox, assert_has, column},
    wait::wait_until,
};

/// A command of every kind, in an order that gives each something to show.
const SCRIPT: &str = r#"
tenant create 'a/..'
tenant list
namespace create .. --property 'k=v w' --actor 'zoë 50%' --reason 'a&b=c'
namespace create '日本 %2F' --tenant 'a/..' --idempotency-key '100% é'
namespace create '日本 %2F' --tenant 'a/..' --idempotency-key '100% é'
namespace set-properties .. password=hunter2
namespace remove-properties .. k
namespace show .. --show-secrets
namespace show ''
namespace exists .
stream create web/eu/. --partitions 2 --logical-name clicks --config pwd=x
stream create web/eu/. --dry-run --at-index 1
stream create web/eu/.
stream grow web/eu/. --partitions 3 --expected-version 9
stream properties web/eu/. a=1 lakestream.source.logical.name=clicks
stream layout web/eu/.
stream find web/eu/clicks
stream list
stream list --all --prefix .
namespace list
stream append web/eu/. 'one' --records 2 --event-time 5
stream append web/eu/. --file binary
stream trim web/eu/. --before 1
stream read web/eu/. --max-records 1
stream tail web/eu/. -n 1
stream read web/eu/. --partition 7
table-catalog register lake --type iceberg --connection token=x
policy set --default --catalog lake --set framework.commit.batch_size=5
policy show --default
policy resolve web/eu/.
policy resolve web/eu/. --explain
policy set --default --catalog lkae --dry-run
table list
table list --shared --catalog lake
table-catalog update lake --connection token=y --remove-property p
stream protect web/eu/.
stream drop web/eu/.
stream unprotect web/eu/.
table-catalog referrers lake
table-catalog list
table-catalog unregister lake
table-catalog show lake
declare feeds.csv --binding-id v1 --sync --updated-at 7
observe ticks.csv --exchange x --market-type m --datatype d --at 1700000002000
presence --check --observation-stale-after 0s
presence --undeclared
calendar set a/b --zone UTC --hours 'Mo-Su 00:00-24:00'
calendar close a/b 2024-01-01
calendar show a/b
amend --all --calendar a/b
calendar remove a/b
silence add --from 2099-01-01 --until 2099-01-02 --reason why
silence list
silence end 1
uptime --since 2024-01-01 --until 2024-04-01
release --binding-id v1
batch batch.jsonl
kv put .. 'a b' --if-version 0
kv put .. c --if-version 0
kv put 'a/é %2F' --file binary
kv get 'a/é %2F'
kv get none
kv list
kv list a/ --start a --end b
kv delete none
kv lease list
kv lease keep-alive 99
kv lease revoke 99
upgrade
secrets refuse-inline
secrets allow-inline
search ' CLICK '
search e --limit 1
search nowhere
ls -R
get /kv/..
get /admin/streams/web/eu/.
get /streams/web/eu/.-partition-1
get /feeds/x/m/A/d
get /nonsense
watch --consumer c --owner o --batch-size 3
consumer show c
consumer quarantine c 3 --reason known
consumer quarantines
consumer lift c 3
consumer rebuild c --reason again
consumer list
diagnostics
stream drop web/eu/. --purge
stream exists web/eu/.
tombstone list
tombstone show web/eu/.
stream history web/eu/clicks
stream history web/eu/clicks --inherited
stream list --at-index 7
stream list --at-index 999
diff 0
diff 7 9
watch
watch --after junk
log dump --kind stream_dropped --kind tenant_created
log head
log export all.archive --from 2
log export all.archive
replay --to 3
status --tenant nobody
cluster status --check
cluster hand-over --to 2
plan catalog.toml --check --at-index 1
apply catalog.toml --prune
apply catalog.toml --reason code
export --show-secrets
rebuild tombstones
verify
"#;

/// The script's observations are old, and a process that holds the store would log their observer's
/// loss at a time of its own.
const PATIENT: &str = "--observation-stale-after 36500d";
const MEASURES: [&str; 4] = ["observation_age_ms", "bytes", "lag_ms", "witnessed_through"];

/// Starts `serve`, and returns it with the flag that reaches it.
pub fn serve(sandbox: &Sandbox, address: &str) -> (Running, String) {
    let server = sandbox.spawn(&format!("{PATIENT} serve --json --listen {address}"));
    let flag = format!("--url {}", server.next_line()["url"]);
    (server, flag)
}

/// Replaces what differs from store to store: hashes, cursors, times, ages and sizes.
fn masked(text: &str) -> String {
    let words = text.split_inclusive(|it: char| !it.is_ascii_alphanumeric() && !"-_".contains(it));
    let mut before = ["", ""];
    let mut kept = String::new();
    for word in words {
        let is_measure = MEASURES.contains(&before[0].trim_end_matches('"'));
        let is_time = word.bytes().filter(u8::is_ascii_digit).count() == 13;
        kept += if word.len() > 30 || is_time || is_measure { "#" } else { word };
        before = [before[1], word];
    }
    kept
}

fn transcript(sandbox: &Sandbox, flag: &str) -> Vec<String> {
    sandbox.write("binary", [0xff, 0]);
    sandbox
        .write("catalog.toml", "[[streams]]\nnamespace = '..'\nname = 'é'\nproperties.pwd = 'x'");
    sandbox.write("feeds.csv", "exchange,market_type,symbol,datatype\nx,m,A,d\nx,m,B/C,d\n");
    sandbox.write("ticks.csv", "time,symbol\n1700000000000,A\n1700000001000,A\n1700000001000,Z\n");
    let secret = json!({"op": "create_namespace", "name": "\u{202e}", "properties": {"pwd": "x"}});
    sandbox.write("batch.jsonl", format!("{secret}\n\nnot json\n{{\"op\":\"list_namespaces\"}}"));
    let run_and_mask = |line| {
        let Run { status, stdout, stderr } =
            sandbox.run(&format!("--json {PATIENT} {flag} {line}"));
        assert!(matches!(status, Some(0 | 1)), "{flag} {line}: {status:?} {stdout} {stderr}");
        masked(&format!("{line}\n{status:?}\n{stdout}{stderr}"))
    };
    SCRIPT.trim().lines().map(run_and_mask).collect()
}

#[test]
fn every_command_prints_the_same_three_ways() {
    let [direct, by_socket, by_url] = [(); 3].map(|()| Sandbox::with_store());
    let _holder = serve(&by_socket, "127.0.0.1:0");
    let (_server, url) = serve(&by_url, "127.0.0.1:0");
    let expected = transcript(&direct, "");
    assert_eq!(expected.iter().filter(|it| it.contains("\nSome(1)\n")).count(), 19);
    for (sandbox, flag) in [(&by_socket, ""), (&by_url, &url)] {
        for (a, b) in transcript(sandbox, flag).iter().zip(&expected) {
            assert_eq!(a, b, "{flag}");
        }
        assert_eq!(sandbox.one("log dump --archive all.archive --limit 1")["index"], 2);
    }
}

/// Returns the `--url` of a relay to the same server, on which the route `streams` does not exist.
fn without_the_route_for_all_streams(flag: &str) -> String {
    let server = flag.trim_end_matches('"').rsplit('/').next().unwrap().to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let relay = listener.local_addr().unwrap();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let mut server = TcpStream::connect(&server).unwrap();
            let mut ends = (server.try_clone().unwrap(), client.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut ends.0, &mut ends.1));
            thread::spawn(move || {
                for line in BufReader::new(client).lines().map_while(Result::ok) {
                    let line = line.replace("/default/streams", "/default/unknown");
                    write!(server, "{line}\r\n").unwrap();
                }
            });
        }
    });
    format!("--url http://{relay}")
}

#[test]
fn streams_are_listed_across_namespaces_even_by_a_server_of_the_first_release() {
    let sandbox = Sandbox::with_store();
    for id in ["b/cart", "a/view", "a/click"] {
        sandbox.ok(&format!("stream create {id}"));
    }
    let (_server, url) = serve(&sandbox, "127.0.0.1:0");
    let listed = sandbox.json(&format!("{url} stream list --prefix c"));
    assert_eq!(column(&listed, "/identifier/name"), json!(["click", "cart"]));
    let older = without_the_route_for_all_streams(&url);
    assert_eq!(sandbox.json(&format!("{older} stream list --prefix c")), listed);
}

#[test]
fn every_command_prints_the_same_while_a_follower_holds_the_store() {
    let with_an_entry = || {
        let sandbox = Sandbox::with_store();
        sandbox.ok("tenant create other");
        sandbox.ok("--tenant other stream create held/open");
        sandbox.ok("--tenant other stream append held/open tick");
        sandbox
    };
    let expected = transcript(&with_an_entry(), "");
    for follower in ["watch --follow", "stream tail held/open --follow"] {
        let sandbox = with_an_entry();
        let holder = sandbox.spawn(&format!("--json {PATIENT} --tenant other {follower}"));
        holder.next_line();
        let locked = streambook::Options::default().with_lock_wait(Duration::ZERO);
        let refusal = streambook::Store::open_with(sandbox.path("store"), locked).unwrap_err();
        assert_eq!(refusal.code(), streambook::ErrorCode::Locked);
        for (line, expected) in transcript(&sandbox, "--lock-wait 0").iter().zip(&expected) {
            assert_eq!(line, expected, "beside {follower}");
        }
        assert_eq!(holder.signal("INT"), Some(0));
    }
}

#[test]
fn a_flag_overrides_a_variable_and_files_stay_on_this_machine() {
    let sandbox = Sandbox::with_store();
    sandbox.ok("--dir other init");
    let (server, url) = serve(&sandbox, "127.0.0.1:0");
    let with_variable = |line: &str| {
        let mut command = sandbox.command(line);
        command.env("STREAMBOOK_DIR", "other").env("STREAMBOOK_URL", url[6..].trim_matches('"'));
        Run::from(command.output().unwrap()).exits(0)
    };
    with_variable("namespace create served");
    with_variable("namespace create local --dir other");
    assert_eq!(sandbox.one("namespace list")["name"], "served");
    assert_eq!(sandbox.one("namespace list --dir other")["name"], "local");

    let local = ["init", "demo", "backup b", "restore b", "log import a", "log salvage s"];
    for line in
        local.into_iter().chain(["replay --into r", "status --archive a", "status --dir store"])
    {
        assert_has(&sandbox.fails(&format!("{url} {line}"), 2, "invalid_argument"), "--url");
    }
    for bad in
        ["localhost", "ftp://localhost", "http://me:hunter2@localhost", "http://localhost:99999"]
    {
        assert!(
            !sandbox
                .fails(&format!("--url {bad} status"), 2, "invalid_argument")
                .contains("hunter2")
        );
    }
    assert_eq!(server.signal("TERM"), Some(0));
    for line in ["status", "watch --follow"] {
        assert_has(&sandbox.fails(&format!("{url} {line}"), 3, "unreachable"), "127.0.0.1");
    }
}

#[test]
fn a_token_decides_what_a_command_may_do_and_who_is_recorded() {
    let sandbox = Sandbox::with_store();
    let made = sandbox.one("token create deploy --grant write");
    let (_server, url) = serve(&sandbox, "127.0.0.1:0");
    let with_token = |line: &str| {
        let mut command = sandbox.command(&format!("--json {url} {line}"));
        Run::from(
            command.env("STREAMBOOK_TOKEN", made["token"].as_str().unwrap()).output().unwrap(),
        )
    };
    sandbox.fails(&format!("{url} status"), 1, "unauthorized");
    with_token("stream create a/b --actor someone").exits(0);
    assert_eq!(with_token("log dump").exits(0).lines()[0]["actor"], "deploy");
    for line in ["verify", "stream show a/b --show-secrets", "status --tenant other", "token list"]
    {
        assert_eq!(with_token(line).exits(1).lines()[0]["error"]["code"], "forbidden");
    }
}

#[test]
fn an_operators_admin_token_manages_the_token_file_of_a_server() {
    let sandbox = Sandbox::with_store();
    let root = sandbox.one("token create root --operator --grant admin");
    let (_server, url) = serve(&sandbox, "127.0.0.1:0");
    let as_root = |line: &str| {
        let mut command = sandbox.command(&format!("--json {url} token {line}"));
        command.env("STREAMBOOK_TOKEN", root["token"].as_str().unwrap());
        Run::from(command.output().unwrap()).exits(0).lines()
    };
    as_root("create 'a/.. b' --tenant acme");
    as_root("rotate 'a/.. b' --overlap 5m");
    assert_eq!(column(&as_root("list"), "/tenant"), json!([null, "acme"]));
    assert_eq!(as_root("list"), sandbox.json("token list"));
    as_root("revoke 'a/.. b'");
    assert_eq!(sandbox.one("token list")["name"], "root");
}

#[test]
fn https_needs_a_certificate_that_is_trusted_and_names_the_host() {
    let sandbox = Sandbox::with_store();
    let [own, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    sandbox.write("own.pem", own.cert.pem());
    sandbox.write("other.pem", other.cert.pem());
    sandbox.write("key.pem", own.signing_key.serialize_pem());
    let (_server, url) = serve(&sandbox, "127.0.0.1:0 --tls-cert own.pem --tls-key key.pem");
    let trusting = |file, url: &str| {
        let mut command = sandbox.command(&format!("{url} log head"));
        Run::from(command.env("SSL_CERT_FILE", file).output().unwrap())
    };
    assert_has(&trusting("own.pem", &url).exits(0).stdout, "0:");
    for refused in
        [trusting("other.pem", &url), trusting("own.pem", &url.replace("127.0.0.1", "localhost"))]
    {
        assert_has(&refused.exits(3).stderr, "certificate");
    }
}

#[test]
fn a_batch_streams_both_ways() {
    let sandbox = Sandbox::with_store();
    let (_server, url) = serve(&sandbox, "127.0.0.1:0");
    let line = |n| json!({"op": "create_namespace", "name": format!("n{n}")}).to_string() + "\n";
    let mut batch = sandbox.spawn(&format!("{url} batch -"));
    for index in 1..=2 {
        batch.send(&line(index));
        assert_eq!(batch.next_line()["index"], index);
    }
    sandbox.write("many.jsonl", (3..=12_000).map(line).collect::<String>());
    let lines = sandbox.json(&format!("{url} batch many.jsonl"));
    assert_eq!(column(&lines, "/index"), json!((3..=12_000).collect::<Vec<_>>()));
    assert_eq!(sandbox.json(&format!("{url} namespace list")).len(), 12_000);
    fs::create_dir(sandbox.path("folder")).unwrap();
    sandbox.ok("init --dir other");
    for flag in [&url, "--dir other"] {
        sandbox.fails(&format!("{flag} batch folder"), 2, "invalid_argument");
    }
}

#[test]
fn followers_go_on_where_they_were_when_the_server_is_back() {
    let sandbox = Sandbox::with_store();
    sandbox.ok("stream create a/x");
    let (server, url) = serve(&sandbox, "127.0.0.1:0");
    let watches =
        ["", "--consumer c"].map(|it| sandbox.spawn(&format!("{url} --json watch -f {it}")));
    for it in watches.iter() {
        assert_eq!(it.next_line()["object"], "/streams/a/x");
    }
    assert_has(&sandbox.fails(&format!("{url} watch --consumer c"), 1, "lease_held"), "@");
    wait_until("the consumer has checkpointed", || sandbox.one("consumer show c")["applied"] != 0);

    assert_eq!(server.signal("TERM"), Some(0));
    let (_server, _) = serve(&sandbox, url.trim_end_matches('"').rsplit('/').next().unwrap());
    sandbox.ok("stream create a/y");
    for watch in watches {
        assert_eq!(watch.next_line()["object"], "/streams/a/y");
        assert_eq!(watch.signal("INT"), Some(0));
    }
    assert_eq!(sandbox.one("consumer show c")["state"], "unowned");
}
