//! Faults under load: no acknowledged write is lost, the history is linearizable, and the members
//! end up equal.

use std::{
    collections::BTreeMap,
    fs,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    thread,
    time::Duration,
};

use crate::{
    clients::Clients,
    history::{self, Outcome, Seen},
    members::{Members, NODES, SECRET, settled},
    patience::eventually,
    proxy::Link,
    support::Run,
};

const CLIENTS_PER_MEMBER: u64 = 2;
const STREAMS_PER_ROUND: usize = 2;
/// A fault, and then the calm after it, each last until so many writes have been acknowledged.
const WRITES_PER_PHASE: usize = 25;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillLeader,
    PauseLeader,
    CutOffLeader,
    /// Its calls arrive, but it hears no answer.
    DeafenLeader,
    /// It keeps only one of its followers.
    SplitLeaderFromOne,
    TerminateLeader,
    WipeLeader,
    CutOffFollower,
    KillAll,
}

use Fault::*;

const FAULTS: [Fault; 9] = [
    KillLeader,
    PauseLeader,
    CutOffLeader,
    DeafenLeader,
    SplitLeaderFromOne,
    TerminateLeader,
    WipeLeader,
    CutOffFollower,
    KillAll,
];

impl Fault {
    fn inflict(self, members: &Members, [leader, follower, other]: [u64; 3]) {
        let link = |from, to, link| members.proxies[&(from, to)].set(link);
        match self {
            KillLeader | WipeLeader => drop(members.take(leader)),
            PauseLeader => members.signal(leader, "STOP"),
            CutOffLeader => members.set_links(leader, Link::Stalled),
            DeafenLeader => {
                for node in [follower, other] {
                    link(leader, node, Link::Deaf);
                    link(node, leader, Link::Stalled);
                }
            }
            SplitLeaderFromOne => {
                link(leader, follower, Link::Severed);
                link(follower, leader, Link::Severed);
            }
            TerminateLeader => members.signal(leader, "TERM"),
            CutOffFollower => members.set_links(follower, Link::Stalled),
            KillAll => {
                NODES.into_iter().for_each(|node| members.signal(node, "KILL"));
                drop(NODES.map(|node| members.take(node)));
                // Without the one that knew the most.
                [follower, other].into_iter().for_each(|node| members.start(node));
            }
        }
    }

    fn mend(self, members: &Members, leader: u64) {
        members.proxies.values().for_each(|proxy| proxy.set(Link::Whole));
        match self {
            PauseLeader => return members.signal(leader, "CONT"),
            TerminateLeader => members.take(leader).await_clean_exit(),
            WipeLeader => fs::remove_dir_all(members.sandbox.path(&leader.to_string())).unwrap(),
            KillLeader | KillAll => {}
            _ => return,
        }
        members.start(leader);
    }
}

/// Ends the clients also when the test fails.
struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

fn stream(round: usize, number: usize) -> String {
    format!("round-{round}-{number}")
}

fn keep_calling(clients: &Clients<'_>, client: u64, round: &AtomicUsize, is_over: &AtomicBool) {
    let (node, mut dice) = (client % 3 + 1, fastrand::Rng::with_seed(client));
    let mut versions = BTreeMap::new();
    while !is_over.load(SeqCst) {
        let stream = stream(round.load(SeqCst), dice.usize(..STREAMS_PER_ROUND));
        let version = versions.entry(stream.clone()).or_insert(1);
        if dice.bool() {
            *version = clients.read(node, &stream).map_or(*version, |it| it.0);
        }
        if let Some(Outcome::Written(_)) = clients.write(node, &stream, *version) {
            *version += 1;
        }
        thread::sleep(Duration::from_millis(dice.u64(1..20)));
    }
}

/// Gives how long after `moment` the first write that began then was acknowledged.
fn await_writes(clients: &Clients<'_>, moment: Duration) -> Duration {
    eventually(|| {
        let acknowledged = clients.acknowledged_since(moment);
        let first = acknowledged.iter().min().filter(|_| acknowledged.len() >= WRITES_PER_PHASE);
        first.map(|it| *it - moment).ok_or("writes have not resumed")
    })
}

fn suffer(faults: impl IntoIterator<Item = Fault>) {
    let members = Members::formed("");
    let clients = Clients::new(&members, Duration::from_secs(8));
    let (round, is_over) = (AtomicUsize::new(0), AtomicBool::new(false));
    let prepare =
        |round| (0..STREAMS_PER_ROUND).for_each(|it| clients.create(1, &stream(round, it)));
    let mut outages = BTreeMap::<_, Vec<_>>::new();
    prepare(0);
    thread::scope(|scope| {
        let (_ends, clients, round, is_over) = (Raise(&is_over), &clients, &round, &is_over);
        for client in 0..3 * CLIENTS_PER_MEMBER {
            scope.spawn(move || keep_calling(clients, client, round, is_over));
        }
        for (number, fault) in faults.into_iter().enumerate() {
            let roles = members.await_whole();
            fault.inflict(&members, roles);
            outages.entry(fault).or_default().push(await_writes(clients, clients.now()));
            fault.mend(&members, roles[0]);
            members.await_whole();
            await_writes(clients, clients.now());
            // New streams keep each history short enough to check.
            prepare(number + 1);
            round.store(number + 1, SeqCst);
        }
    });

    let logged = conclude(&members, &clients);
    let calls = clients.calls.lock();
    history::check(&calls, &logged).unwrap();
    let count = |it| {
        calls
            .iter()
            .filter(|call| matches!(call.seen, Seen::Write { outcome, .. } if outcome == it))
            .count()
    };
    let [conflicts, unavailable, unknown] =
        [Outcome::Conflict, Outcome::Unavailable, Outcome::Unknown].map(count);
    assert!(conflicts > 0 && unavailable + unknown > 0, "the faults met no call");
    println!("{} calls, {} writes in the log", calls.len(), logged.len());
    println!("{conflicts} conflicts, {unavailable} unavailable, {unknown} with an unknown outcome");
    for (fault, mut outages) in outages {
        outages.sort();
        let (count, median, most) =
            (outages.len(), outages[outages.len() / 2], outages[outages.len() - 1]);
        println!(
            "{fault:?} x {count}: writes resumed after {median:.2?} (median), {most:.2?} at most"
        );
    }
}

/// Verifies the cluster and stops it. Gives where the values are in the logs, which are all equal.
fn conclude(members: &Members, clients: &Clients<'_>) -> BTreeMap<u64, u64> {
    members.await_whole();
    let verified = eventually(|| {
        let [report] =
            members.sandbox.run("--json --dir 1 verify --cluster").lines().try_into().unwrap();
        if report["verdict"] == "could_not_check" { Err(report) } else { Ok(report) }
    });
    assert_eq!(verified["verdict"], "ok", "{verified:#}");
    drop(NODES.map(|node| members.take(node)));
    let index = &verified["head"]["index"];
    for node in NODES {
        let replayed = members.sandbox.one(&format!("--dir {node} replay --to {index}"));
        assert_eq!(
            (&replayed["digests"], &replayed["hash"]),
            (&verified["digests"], &verified["head"]["hash"])
        );
    }
    clients.logged_by(1)
}

#[test]
fn each_fault_once() {
    suffer(FAULTS);
}

#[test]
#[ignore = "takes long: STREAMBOOK_ROUNDS faults, 200 by default, drawn by STREAMBOOK_SEED"]
fn many_faults() {
    let number = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let mut dice = fastrand::Rng::with_seed(number("STREAMBOOK_SEED", 0));
    suffer((0..number("STREAMBOOK_ROUNDS", 200)).map(|_| FAULTS[dice.usize(..FAULTS.len())]));
}

/// A local read on a member that is cut off is a real stale read, and the checker must say so.
#[test]
fn the_checker_rejects_a_stale_read_and_a_lost_write() {
    let members = Members::formed("--local-reads");
    let [leader, follower, _] = members.await_whole();
    let clients = Clients::new(&members, Duration::from_mins(1));
    clients.create(follower, "btc");
    members.set_links(follower, Link::Stalled);
    clients.advance(leader, "btc");
    let sound = clients.calls.lock().clone();
    assert_eq!(clients.read(follower, "btc"), Some((1, 0)));
    members.set_links(follower, Link::Whole);

    let logged = conclude(&members, &clients);
    assert_eq!(history::check(&sound, &logged), Ok(()));
    let stale = history::check(&clients.calls.lock(), &logged);
    assert_eq!(stale.unwrap_err(), "the calls on btc are not linearizable");
    assert!(history::check(&sound, &BTreeMap::new()).unwrap_err().contains("is lost"));
}

/// A member's `log/` is not synced with each write, so a power cut may leave its end torn anywhere.
#[test]
fn a_torn_log_is_made_good_from_raft_unless_the_witness_had_seen_it() {
    let members = Members::formed("");
    let [_, victim, _] = members.await_whole();
    let clients = Clients::new(&members, Duration::from_mins(1));
    let path = |name: &str| members.sandbox.path(&format!("{victim}/{name}"));
    let wal = || {
        let files = fs::read_dir(path("log")).unwrap().map(|it| it.unwrap().path());
        files.filter(|it| it.extension().is_some_and(|it| it == "log")).max().unwrap()
    };
    clients.create(victim, "btc");
    let witness = fs::read(path("witness")).unwrap();
    let synced = fs::read(wal()).unwrap().len();
    (0..10).for_each(|_| clients.advance(victim, "btc"));
    drop(members.take(victim));

    // A hole, with sound records after it.
    let mut bytes = fs::read(wal()).unwrap();
    bytes[synced + 20..synced + 40].fill(0xa5);
    fs::write(wal(), bytes).unwrap();
    let head = settled(&members.sandbox, &format!("--dir {} log head", victim % 3 + 1)).lines();
    fs::write(path("witness"), head[0]["anchor"].as_str().unwrap()).unwrap();
    let flags = format!("--listen 127.0.0.1:0 --peers {}", members.peers_of(victim));
    let mut serve =
        members.sandbox.command(&format!("--json --dir {victim} serve --node-id {victim} {flags}"));
    let refused = serve.env("STREAMBOOK_CLUSTER_SECRET", SECRET).output().unwrap();
    assert_eq!(Run::from(refused).exits(3).lines()[0]["error"]["code"], "damaged");

    fs::write(path("witness"), witness).unwrap();
    members.start(victim);
    let logged = conclude(&members, &clients);
    assert_eq!(clients.logged_by(victim), logged);
    history::check(&clients.calls.lock(), &logged).unwrap();
}
