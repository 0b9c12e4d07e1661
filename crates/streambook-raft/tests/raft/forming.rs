//! Who may found or join a cluster, and who may not.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    thread,
    time::Duration,
};

use streambook::{
    audit::{Audit, Verdict},
    *,
};
use streambook_raft::*;

use crate::support::*;

/// Waits until the member reports that it is waiting for `text`.
fn wait_until_waiting_for(nodes: &TestCluster, node: u64, text: &str) {
    eventually(|| {
        let error = nodes.member(node).joined(Duration::ZERO).unwrap_err();
        error.to_string().contains(text).then_some(()).ok_or(error)
    });
}

/// Waits until member 1 reports a problem with `node` that contains `text`.
fn wait_for_problem(nodes: &TestCluster, node: usize, text: &str) {
    eventually(|| {
        let found = nodes.cluster(1).status().unwrap().members.into_iter().nth(node - 1);
        let problem = found.and_then(|it| it.problem).unwrap_or_default();
        problem.contains(text).then_some(()).ok_or(problem)
    });
}

#[test]
fn a_single_store_becomes_the_first_member_and_can_then_only_be_read_by_itself() {
    let mut nodes = TestCluster::new();
    let store = Store::open(nodes.dir(2)).unwrap();
    // These streams take several chunks of a snapshot.
    for number in 0..5 {
        let stream = NewStream::new(id(number)).with_properties([("pad", &*"x".repeat(700_000))]);
        store.catalog().create_stream(stream).run().unwrap();
    }
    let store_id = store.id();
    let anchor = store.head().unwrap();
    drop(store);
    // A store that was only initialised counts as empty.
    Store::open(nodes.dir(1)).unwrap();
    nodes = nodes.formed();

    assert_eq!(nodes.cluster(1).store().id(), store_id);
    assert_eq!(create(&nodes.catalog(3), "new").index, anchor.index.next());
    assert_eq!(nodes.verified(1, &[anchor]).verdict, Verdict::Ok);
    let forged = Position { hash: ChainHash::default(), ..anchor };
    assert_eq!(nodes.verified(1, &[forged]).verdict, Verdict::Mismatch);
    nodes.stop(3);

    let refusal = Store::open(nodes.dir(3)).unwrap_err();
    assert!(refusal.to_string().contains("is member 3 of a cluster"), "{refusal}");
    assert!(
        Store::open_read_only(nodes.dir(3)).unwrap().catalog().stream_exists(&id("new")).unwrap()
    );
    assert_eq!(Audit::of_directory(nodes.dir(3)).verify(&[anchor]).verdict, Verdict::Ok);
    let as_another = nodes.config(4, [nodes.peer(4)]);
    let refusal = Member::start(nodes.dir(3), Options::default(), as_another).unwrap_err();
    assert!(refusal.to_string().contains("belongs to member 3"), "{refusal}");

    // A copy is a single store again. The cluster that it founds shares only the store's id.
    Audit::of_directory(nodes.dir(3)).restore(nodes.dir(4)).unwrap();
    nodes.start_with(4, nodes.config(4, [nodes.peer(4)]));
    assert!(create(&nodes.catalog(4), "forked").value.layout.log_ids[0] > LogId::new(1 << 20));
    with_retries(|| nodes.cluster(1).add(nodes.peer(4))).unwrap();
    wait_for_problem(&nodes, 4, "another cluster");
    assert!(!nodes.catalog(1).stream_exists(&id("forked")).unwrap());
}

#[test]
fn no_cluster_forms_until_every_peer_has_answered_with_the_same_secret() {
    let mut nodes = TestCluster::new();
    nodes.start(1);
    nodes.start(2);
    let right = std::mem::replace(&mut nodes.secret, "another secret");
    nodes.start(3);
    wait_until_waiting_for(&nodes, 1, "another secret");
    wait_until_waiting_for(&nodes, 3, "another secret");
    assert!((1..=3).all(|node| !nodes.dir(node).exists()));

    nodes.stop(3);
    nodes.secret = right;
    nodes.start(3);
    nodes.await_voters(&[1, 2, 3]);
}

/// Answers a handshake as a member of release 135b6b4 does, which speaks version 1 of the protocol.
fn greet_as_version_1(mut stream: TcpStream, secret: &str) -> Result<(), BoxError> {
    use snow::resolvers::{DefaultResolver, FallbackResolver, RingResolver};

    let mut greeting = [0; 8];
    stream.read_exact(&mut greeting)?;
    if greeting != *b"\xf5sbraft\x01" {
        return Ok(());
    }
    let key = blake3::derive_key("streambook cluster secret 1", secret.as_bytes());
    let resolver = FallbackResolver::new(Box::new(RingResolver), Box::new(DefaultResolver));
    let pattern = "Noise_NNpsk0_25519_ChaChaPoly_SHA256".parse()?;
    let builder = snow::Builder::with_resolver(pattern, Box::new(resolver));
    let mut handshake = builder.prologue(&greeting)?.psk(0, &key)?.build_responder()?;
    let mut length = [0; 2];
    stream.read_exact(&mut length)?;
    let mut opening = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut opening)?;
    let mut payload = [0; 16];
    let length = handshake.read_message(&opening, &mut payload)?;
    assert_eq!(
        payload[..length],
        [2],
        "a member of version 2 would take the caller for an old one"
    );
    let mut reply = [0; 128];
    let length = handshake.write_message(&[], &mut reply)?;
    stream.write_all(&[&u16::try_from(length)?.to_be_bytes(), &reply[..length]].concat())?;
    Ok(())
}

#[test]
fn a_peer_with_an_older_protocol_is_refused_by_name() {
    let mut nodes = TestCluster::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let old = Peer::new(NodeId::new(2), &listener.local_addr().unwrap().to_string()).unwrap();
    let secret = nodes.secret;
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let _ = greet_as_version_1(stream, secret);
        }
    });
    nodes.start_with(1, nodes.config(1, [nodes.peer(1), old]));
    wait_until_waiting_for(
        &nodes,
        1,
        "it speaks version 1 of the cluster protocol, and this member speaks version 2",
    );
    assert!(!nodes.dir(1).exists());
}

#[test]
fn another_store_is_refused_and_left_as_it_was() {
    let mut nodes = TestCluster::of_three();
    create(&nodes.catalog(1), "ours");
    nodes.wipe(3);
    let store = Store::open(nodes.dir(3)).unwrap();
    store.catalog().create_stream(id("theirs")).run().unwrap();
    drop(store);

    nodes.start(3);
    let refusal = nodes.member(3).joined(TIMEOUT).unwrap_err();
    assert!(refusal.to_string().contains("holds entries of its own"), "{refusal}");
    nodes.stop(3);

    // The store is also refused as a member of a cluster of its own, with the same secret, number
    // and address.
    nodes.start_with(3, nodes.config(3, [nodes.peer(3)]));
    create(&nodes.catalog(3), "theirs too");
    create(&nodes.catalog(1), "ours too");
    wait_for_problem(&nodes, 3, "another store");
    let names = |node| nodes.catalog(node).list_streams("md").unwrap().map(|it| it.unwrap().name);
    assert!(names(1).eq(["ours", "ours too"]) && names(3).eq(["theirs", "theirs too"]));
}

#[test]
fn settings_that_make_no_sense_are_refused_and_the_secret_is_never_shown() {
    let config = |node, peers: &str| {
        let peers = peers.split(',').map(str::parse).collect::<Result<Vec<Peer>>>()?;
        Config::new(NodeId::new(node), peers, Secret::new("hunter2")?)
    };
    for (peers, cause) in [
        ("1=a:1,1=b:1", "two peers have the node id 1"),
        ("1=a:1,2=a:1", "two peers have the address a:1"),
        ("2=a:1", "do not include this node"),
        ("1=a", "not HOST:PORT"),
        ("1=a:0", "not HOST:PORT"),
        ("a:1", "not ID=HOST:PORT"),
        ("one=a:1", "not a whole number"),
    ] {
        let refusal = config(1, peers).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{peers}: {refusal}");
    }
    let config = config(1, "1=http://[::1]:7420/, 2=b:1").unwrap();
    assert_eq!(config.address(), "[::1]:7420");
    assert!(format!("{config:?}").contains("secret: <redacted>"));
    assert_eq!(code(Secret::new("")), ErrorCode::InvalidArgument);
}
