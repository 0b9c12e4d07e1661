//! `serve` as a member, and the `cluster` commands.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    time::Duration,
};

use serde_json::{Value, json};

use crate::{
    members::{Members, Process, SECRET, agent, is_healthy, run_with_retries},
    support::{Run, Sandbox, assert_has, column},
    wait::{eventually, wait_until},
};

/// Returns addresses that were free a moment ago. Where all of 127/8 is loopback, a host that is
/// derived from the process id keeps other tests from taking them meanwhile.
fn free_addresses<const N: usize>() -> [String; N] {
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    let bind = |_| TcpListener::bind(format!("127.{}.{middle}.{low}:0", high | 0x80));
    let listeners =
        [(); N].map(|it| bind(it).or_else(|_| TcpListener::bind("127.0.0.1:0")).unwrap());
    listeners.map(|it| it.local_addr().unwrap().to_string())
}

fn status_of(url: &str, path: &str) -> u16 {
    agent(Duration::from_mins(1)).get(format!("{url}{path}")).call().unwrap().status().as_u16()
}

fn wait_for_members(sandbox: &Sandbox, dir: u64, nodes: &[u64]) -> Value {
    eventually(|| {
        let status = run_with_retries(sandbox, &format!("--dir {dir} cluster status"))
            .exits(0)
            .lines()
            .remove(0);
        let has_these_members =
            column(status["members"].as_array().unwrap(), "/node_id") == json!(nodes);
        if has_these_members && is_healthy(&status, nodes.len()) { Ok(status) } else { Err(status) }
    })
}

#[test]
fn a_store_becomes_a_cluster_whose_members_come_and_go() {
    let sandbox = Sandbox::empty();
    let [one, two, three, four] = free_addresses();
    sandbox.ok("--dir 2 init");
    sandbox.ok("--dir 2 stream create md/old");
    let peers = format!("--peers 1={one},2={two},3={three}");

    // The first member's peers use the server's own port. It starts before the others.
    let first = Process::start(&sandbox, 1, &format!("--listen {one} {peers}"));
    assert_eq!([status_of(&first.url, "/healthz"), status_of(&first.url, "/readyz")], [200, 503]);
    let second = Process::start(&sandbox, 2, &format!("--listen {two} {peers}"));
    // The third member's peers use a separate port.
    let third = Process::start(&sandbox, 3, &format!("--listen 127.0.0.1:0 {peers}"));
    wait_until("it is ready", || status_of(&third.url, "/readyz") == 200);
    wait_for_members(&sandbox, 2, &[1, 2, 3]);

    run_with_retries(&sandbox, &format!("--url {} stream create md/new", first.url));
    let streams =
        run_with_retries(&sandbox, &format!("--url {} stream list md", third.url)).exits(0);
    assert_eq!(streams.lines().len(), 2);
    let status = sandbox.ok(&format!("--url {} cluster status", third.url)).stdout;
    assert_has(&status, &two);
    let metrics = agent(Duration::from_mins(1)).get(format!("{}/metrics", third.url)).call();
    assert_has(&metrics.unwrap().into_body().read_to_string().unwrap(), "streambook_cluster_term ");
    let append = json!({"op": "append", "id": {"namespace": "md", "name": "old"}, "payload": "x"});
    sandbox.write("append.jsonl", append.to_string());
    let refused = run_with_retries(&sandbox, "--dir 2 batch append.jsonl").exits(1);
    assert_eq!(refused.lines()[0]["error"]["code"], "unsupported");

    let added =
        run_with_retries(&sandbox, &format!("--dir 2 cluster add 4={four}")).exits(0).lines();
    assert_eq!(added[0]["members"][3]["role"], "joining");
    let _fourth = Process::start(&sandbox, 4, &format!("--listen {four} {peers},4={four}"));
    wait_for_members(&sandbox, 2, &[1, 2, 3, 4]);
    run_with_retries(&sandbox, &format!("--url {} cluster remove 1", second.url));
    wait_for_members(&sandbox, 2, &[2, 3, 4]);
    assert_has(
        &run_with_retries(&sandbox, "--dir 2 cluster remove 1").exits(1).stdout,
        "no member 1",
    );
    let verified = run_with_retries(&sandbox, "--dir 2 cluster verify").exits(0).lines();
    assert_eq!(
        column(verified[0]["members"].as_array().unwrap(), "/verdict"),
        json!(["ok", "ok", "ok"])
    );

    drop(third);
    assert_has(&sandbox.run("--dir 2 verify --cluster").exits(3).stdout, "unreachable on member 3");
    first.signal("TERM");
    first.wait_for_clean_exit();
    for dir in [1, 3] {
        assert_eq!(sandbox.one(&format!("--dir {dir} verify"))["verdict"], "ok");
        assert_eq!(sandbox.json(&format!("--dir {dir} stream list md")).len(), 2);
        for write in ["stream create md/own", "serve --listen 127.0.0.1:0"] {
            assert_has(
                &sandbox.fails(&format!("--dir {dir} {write}"), 1, "unsupported"),
                "is member",
            );
        }
        assert_has(
            &sandbox.fails(&format!("--dir {dir} cluster status"), 1, "unsupported"),
            "running",
        );
    }
}

#[test]
fn flags_that_make_no_member_are_refused_and_leave_nothing() {
    let sandbox = Sandbox::empty();
    for (secret, flags, why) in [
        (None, "--node-id 1 --peers 1=127.0.0.1:1", "STREAMBOOK_CLUSTER_SECRET"),
        (Some(""), "--node-id 1 --peers 1=127.0.0.1:1", "STREAMBOOK_CLUSTER_SECRET"),
        (Some(SECRET), "--node-id 1", "--peers"),
        (Some(SECRET), "--peers 1=127.0.0.1:1", "--node-id"),
        (Some(SECRET), "--node-id 2 --peers 1=127.0.0.1:1", "do not include this node"),
        (Some(SECRET), "--node-id 1 --peers 1=nowhere", "not HOST:PORT"),
    ] {
        let mut serve = sandbox.command(&format!("serve --listen 127.0.0.1:0 {flags}"));
        serve.env_remove("STREAMBOOK_CLUSTER_SECRET");
        serve.envs(secret.map(|it| ("STREAMBOOK_CLUSTER_SECRET", it)));
        assert_has(&Run::from(serve.output().unwrap()).exits(2).stderr, why);
        assert!(!sandbox.path("store").exists(), "{flags}");
    }
}

#[test]
fn only_an_operators_admin_token_reaches_the_cluster_routes() {
    let sandbox = Sandbox::empty();
    let [address] = free_addresses();
    sandbox.ok("--dir 1 init");
    let token =
        |flags: &str| sandbox.one(&format!("--dir 1 token create {flags}"))["token"].clone();
    let tokens = [
        token("root --operator --grant admin"),
        token("ops --operator --grant write"),
        token("own --grant admin"),
    ];
    let member = Process::start(&sandbox, 1, &format!("--listen {address} --peers 1={address}"));
    wait_until("it is ready", || status_of(&member.url, "/readyz") == 200);

    assert_eq!(status_of(&member.url, "/v1/cluster"), 401);
    for line in ["status", "verify", "add 1=127.0.0.1:1", "remove 1"] {
        let [admin, writer, tenant] = tokens.clone().map(|token| {
            let mut command =
                sandbox.command(&format!("--json --url {} cluster {line}", member.url));
            let run = Run::from(
                command.env("STREAMBOOK_TOKEN", token.as_str().unwrap()).output().unwrap(),
            );
            run.lines()[0]["error"]["code"].clone()
        });
        assert_eq!([writer, tenant], ["forbidden"; 2], "{line}");
        assert!(admin.is_null() || admin == "invalid_argument", "{line}: {admin}");
    }
}

#[test]
fn the_network_shows_no_secret_and_a_recording_of_it_does_nothing() {
    let members = Members::formed("--log-level trace");
    let [_, follower, _] = members.wait_until_healthy();
    let lake =
        json!({"name": "lakehouse", "type": "iceberg", "connection": {"password": "hunter2"}});
    let register = json!({"op": "register_table_catalog", "catalog": lake});
    let unregister = json!({"op": "unregister_table_catalog", "name": "lakehouse"});
    members.sandbox.write("ops.jsonl", format!("{register}\n{unregister}\n"));
    eventually(|| {
        let run = members.sandbox.run(&format!("--dir {follower} batch ops.jsonl"));
        if run.status == Some(0) { Ok(()) } else { Err(run) }
    });
    let head = || {
        run_with_retries(&members.sandbox, &format!("--dir {follower} log head")).exits(0).lines()
    };
    let before = head();

    for ((_, to), proxy) in &members.proxies {
        for sent in proxy.recorded().into_iter().filter(|it| !it.is_empty()) {
            for text in [SECRET, "hunter2", "lakehouse"] {
                assert!(
                    !sent.windows(text.len()).any(|it| it == text.as_bytes()),
                    "{text} was sent"
                );
            }
            let mut again =
                TcpStream::connect(&members.url(*to).unwrap()["http://".len()..]).unwrap();
            let _ = again.write_all(&sent).and_then(|()| again.shutdown(Shutdown::Write));
            let _ = again.read_to_end(&mut Vec::new());
        }
    }
    members.wait_until_healthy();
    assert_eq!(head(), before);
    assert!(
        run_with_retries(&members.sandbox, "--dir 1 table-catalog list")
            .exits(0)
            .lines()
            .is_empty()
    );
    for log in members.nodes.iter().map(|&node| members.log(node)) {
        assert!(
            log.contains("the cluster has a leader")
                && !log.contains(SECRET)
                && !log.contains("hunter2")
        );
    }
}
