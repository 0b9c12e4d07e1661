//! Faults under load: no acknowledged write or append is lost, the history of swaps and elections is
//! linearizable, and the members end up equal.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    thread,
    time::Duration,
};

use fastrand::Rng;
use streambook::Envelope;

use crate::{
    appends::{self, Appenders},
    bucket::new_bucket,
    clients::Clients,
    elections::{self, Candidates, Tally},
    history::{self, Outcome, Seen},
    machine::YEAR_SECONDS,
    members::{Members, number_from_env},
    proxy::Link,
    wait::{eventually, wait_until},
};

const CLIENTS_PER_MEMBER: u64 = 2;
const STREAMS_PER_ROUND: usize = 2;
/// A fault, and then the recovery from it, each last until this many writes have been acknowledged.
const WRITES_PER_PHASE: usize = 25;
const APPENDS_PER_PHASE: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillLeader,
    PauseLeader,
    CutOffLeader,
    /// Its calls arrive, but it receives no reply.
    BlockRepliesToLeader,
    /// It keeps only one of its followers.
    SplitLeaderFromOne,
    TerminateLeader,
    WipeLeader,
    CutOffFollower,
    KillAll,
    /// The leader, and as many followers as the cluster can spare.
    PowerCutMinority,
    PowerCutAll,
    FillLeadersDisk,
    LeadersClockAhead,
    LeadersClockBehind,
    /// A follower's clock jumps ahead, and then it may win an election.
    FollowersClockAhead,
}

use Fault::*;

const FAULTS: [Fault; 15] = [
    KillLeader,
    PauseLeader,
    CutOffLeader,
    BlockRepliesToLeader,
    SplitLeaderFromOne,
    TerminateLeader,
    WipeLeader,
    CutOffFollower,
    KillAll,
    PowerCutMinority,
    PowerCutAll,
    FillLeadersDisk,
    LeadersClockAhead,
    LeadersClockBehind,
    FollowersClockAhead,
];

impl Fault {
    /// Injects the fault, and returns the number of bytes that power cuts lost.
    fn inject(self, members: &Members, leader: u64, rng: &mut Rng) -> u64 {
        let link = |from, to, link| members.proxies[&(from, to)].set(link);
        let mut followers: Vec<_> =
            members.nodes.iter().copied().filter(|&it| it != leader).collect();
        rng.shuffle(&mut followers);
        let mut cut_power = |nodes: &[u64]| -> u64 {
            members.kill(nodes);
            nodes.iter().map(|&node| members.machine(node).cut_power(rng)).sum()
        };
        let mut lost = 0;
        match self {
            KillLeader | WipeLeader => members.kill(&[leader]),
            PauseLeader => members.signal(leader, "STOP"),
            CutOffLeader => members.set_links(leader, Link::Stalled),
            BlockRepliesToLeader => {
                for &node in &followers {
                    link(leader, node, Link::RepliesStalled);
                    link(node, leader, Link::Stalled);
                }
            }
            SplitLeaderFromOne => {
                link(leader, followers[0], Link::Closed);
                link(followers[0], leader, Link::Closed);
            }
            TerminateLeader => members.signal(leader, "TERM"),
            CutOffFollower => members.set_links(followers[0], Link::Stalled),
            KillAll => members.kill(&members.nodes),
            PowerCutMinority => {
                lost = cut_power(&[&[leader], &followers[1..followers.len() / 2]].concat());
            }
            PowerCutAll => lost = cut_power(&members.nodes),
            FillLeadersDisk => members.machine(leader).set_armed(true),
            LeadersClockAhead => members.machine(leader).set_clock(YEAR_SECONDS),
            LeadersClockBehind => members.machine(leader).set_clock(-8 * 3600),
            FollowersClockAhead => {
                members.machine(followers[0]).set_clock(YEAR_SECONDS);
                members.kill(&[leader]);
            }
        }
        if matches!(self, KillAll | PowerCutAll) {
            // Only a bare majority restarts, without the old leader, whose log was the longest.
            for &node in followers[..=followers.len() / 2].iter() {
                members.start(node);
            }
        }
        lost
    }

    fn repair(self, members: &Members, leader: u64) {
        for proxy in members.proxies.values() {
            proxy.set(Link::Open);
        }
        match self {
            PauseLeader => members.signal(leader, "CONT"),
            TerminateLeader => members.take(leader).wait_for_clean_exit(),
            WipeLeader => members.machine(leader).wipe(),
            FillLeadersDisk => {
                members.kill(&[leader]);
                members.machine(leader).set_armed(false);
            }
            _ => {}
        }
        for &node in &members.nodes {
            members.machine(node).set_clock(0);
            if members.url(node).is_none() {
                members.start(node);
            }
        }
    }
}

/// Sets a flag when it is dropped, which stops the clients even if the test fails.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

fn stream(round: usize, number: usize) -> String {
    format!("round-{round}-{number}")
}

/// The stream that is dropped during a round's fault.
fn doomed(round: usize) -> String {
    format!("doomed-{round}")
}

fn run_appender(
    appenders: &Appenders<'_>,
    node: u64,
    mut rng: Rng,
    round: &AtomicUsize,
    is_over: &AtomicBool,
) {
    let mut epoch = 1;
    while !is_over.load(SeqCst) {
        let round = round.load(SeqCst);
        let name = if rng.u8(..3) == 0 { doomed(round) } else { stream(round, 0) };
        appenders.append(node, &name, &mut epoch, &mut rng);
        thread::sleep(Duration::from_millis(rng.u64(1..20)));
    }
}

fn run_client(
    clients: &Clients<'_>,
    node: u64,
    mut rng: Rng,
    round: &AtomicUsize,
    is_over: &AtomicBool,
) {
    let mut versions = BTreeMap::new();
    while !is_over.load(SeqCst) {
        let is_key = rng.bool();
        let stream = stream(round.load(SeqCst), rng.usize(..STREAMS_PER_ROUND));
        let name = if is_key { format!("key-of-{stream}") } else { stream };
        let read = if is_key { Clients::read_key } else { Clients::read };
        let write = if is_key { Clients::write_key } else { Clients::write };
        let version = versions.entry(name.clone()).or_insert(1);
        if rng.bool() {
            *version = read(clients, node, &name).map_or(*version, |it| it.0);
        }
        if let Some(Outcome::Written(_)) = write(clients, node, &name, *version) {
            *version += 1;
        }
        // This only paces the client. Each fault lasts until the clients have written through it.
        thread::sleep(Duration::from_millis(rng.u64(1..20)));
    }
}

/// Returns how long from now the first write, and the first append, take to be acknowledged.
fn wait_for_writes(clients: &Clients<'_>, appenders: &Appenders<'_>) -> [Duration; 2] {
    let moment = clients.now();
    let first = |acknowledged: Vec<Duration>, count| {
        let first = acknowledged.iter().min().filter(|_| acknowledged.len() >= count);
        first.map(|it| *it - moment).ok_or("they have not resumed")
    };
    [
        eventually(|| first(clients.acknowledged_since(moment), WRITES_PER_PHASE)),
        eventually(|| first(appenders.acknowledged_since(moment), APPENDS_PER_PHASE)),
    ]
}

fn run_faults(count: u64, mut rng: Rng, faults: impl IntoIterator<Item = Fault>) {
    let bucket = new_bucket();
    let members = Members::simulated(count, &format!("--data {bucket} --data-flush-interval 10ms"));
    let clients = Clients::new(&members, Duration::from_secs(8));
    let candidates = Candidates::new(&clients);
    let appenders = Appenders::new(&clients);
    let round = AtomicUsize::new(0);
    let is_over = AtomicBool::new(false);
    let prepare = |round| {
        for number in 0..STREAMS_PER_ROUND {
            clients.create(1, &stream(round, number));
        }
        clients.create(1, &doomed(round));
    };
    let mut outages = BTreeMap::<_, Vec<_>>::new();
    let mut unsynced_bytes = 0;
    prepare(0);
    thread::scope(|scope| {
        let _stop_clients = SetOnDrop(&is_over);
        let clients = &clients;
        let round = &round;
        let is_over = &is_over;
        for client in 0..count * CLIENTS_PER_MEMBER {
            let rng = rng.fork();
            scope.spawn(move || run_client(clients, client % count + 1, rng, round, is_over));
        }
        for node in 1..=count {
            let (appenders, rng) = (&appenders, rng.fork());
            scope.spawn(move || run_appender(appenders, node, rng, round, is_over));
        }
        for node in 1..=count {
            let candidates = &candidates;
            let mut rng = rng.fork();
            scope.spawn(move || {
                while !is_over.load(SeqCst) {
                    candidates.stand(node, &format!("election-{}", round.load(SeqCst)), &mut rng);
                }
            });
        }
        for (number, fault) in faults.into_iter().enumerate() {
            let [leader, ..] = members.wait_until_healthy();
            println!("{number}: {fault:?}, while member {leader} leads");
            unsynced_bytes += fault.inject(&members, leader, &mut rng);
            outages.entry(fault).or_default().push(wait_for_writes(clients, &appenders));
            wait_until("the drop", || appenders.drop_stream(&doomed(number)));
            fault.repair(&members, leader);
            members.wait_until_healthy();
            wait_for_writes(clients, &appenders);
            // New streams keep each history short enough to check.
            prepare(number + 1);
            round.store(number + 1, SeqCst);
        }
    });

    let logged = clients.verify_and_stop();
    let calls = clients.calls.lock();
    history::check(&calls, &logged).unwrap();
    check_elections(&candidates, &clients.log_of(1));
    let logs = (round.load(SeqCst) + 1) * (STREAMS_PER_ROUND + 1);
    check_appends(&appenders, &appends::read_bucket(&members, &bucket, logs as u64));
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
    println!("power cuts took {unsynced_bytes} bytes that were not synced");
    for (fault, outages) in outages {
        let count = outages.len();
        for (kind, what) in ["writes", "appends"].into_iter().enumerate() {
            let mut outages = Vec::from_iter(outages.iter().map(|it| it[kind]));
            outages.sort();
            let (median, most) = (outages[count / 2], outages[count - 1]);
            println!(
                "{fault:?} x {count}: {what} resumed after {median:.2?} (median), {most:.2?} at most"
            );
        }
    }
}

fn check_appends(appenders: &Appenders<'_>, stored: &appends::Stored) {
    let seen = appenders.seen.lock();
    seen.check(stored).unwrap();
    let tally = seen.tally();
    println!("appends: {tally:?}");
    for code in ["version_conflict", "log_fenced", "stream_permanently_deleted"] {
        assert!(tally.contains_key(code), "no append met {code}");
    }
    seen.assert_lies_are_rejected(stored);
}

fn check_elections(candidates: &Candidates<'_>, log: &[Envelope]) {
    let calls = candidates.calls.lock();
    let Tally { won, lost, lapsed, fenced_off } = elections::check(&calls, log).unwrap();
    println!(
        "{won} elections won and {lost} lost, {lapsed} lapses, {fenced_off} stale fences refused"
    );
    assert!(won > 1 && lost > 0 && fenced_off > 0, "the candidates never met");
    elections::assert_lies_are_rejected(&calls, log);
}

#[test]
fn three_members_survive_each_fault() {
    run_faults(3, Rng::with_seed(0), FAULTS);
}

#[test]
fn five_members_survive_power_cuts_and_a_wrong_clock() {
    run_faults(5, Rng::with_seed(0), [PowerCutMinority, FollowersClockAhead, PowerCutAll]);
}

#[test]
#[ignore = "takes long: STREAMBOOK_ROUNDS faults on STREAMBOOK_MEMBERS, drawn by STREAMBOOK_SEED"]
fn many_faults() {
    let mut rng = Rng::with_seed(number_from_env("STREAMBOOK_SEED", 0));
    let rounds = 0..number_from_env("STREAMBOOK_ROUNDS", 200);
    let faults: Vec<_> = rounds.map(|_| FAULTS[rng.usize(..FAULTS.len())]).collect();
    run_faults(number_from_env("STREAMBOOK_MEMBERS", 5), rng, faults);
}

/// A local read on a member that is cut off is a real stale read, and the checker must say so.
#[test]
fn the_checker_rejects_a_stale_read_and_a_lost_write() {
    let members = Members::formed("--local-reads");
    let [leader, follower, _] = members.wait_until_healthy();
    let clients = Clients::new(&members, Duration::from_mins(1));
    clients.create(follower, "btc");
    members.set_links(follower, Link::Stalled);
    clients.write_once(leader, "btc");
    let sound = clients.calls.lock().clone();
    assert_eq!(clients.read(follower, "btc"), Some((1, 0)));
    members.set_links(follower, Link::Open);

    let logged = clients.verify_and_stop();
    assert_eq!(history::check(&sound, &logged), Ok(()));
    let stale = history::check(&clients.calls.lock(), &logged);
    assert_eq!(stale.unwrap_err(), "the calls on btc are not linearizable");
    assert!(history::check(&sound, &BTreeMap::new()).unwrap_err().contains("is lost"));
}
