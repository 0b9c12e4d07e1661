//! Durable creates on three members: Streambook and etcd, each as three processes on loopback.
//!
//! Streambook's writers embed one of its members. In one cluster that is the leader, and in another
//! a follower, so that each write crosses the network on its way to the leader, as etcd's do.

use std::{
    io::Read,
    net::TcpListener,
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use streambook::{Options, audit::Verdict};
use streambook_raft::{Cluster, Config, Member, NodeId, Secret};

use crate::{
    Result,
    measure::{Sample, compare, timed},
    peers::etcd::Etcd,
    workload::{StreamGenerator, WRITERS},
};

/// The name under which this program runs as another member.
pub const MEMBER: &str = "cluster-member";
/// With empty directories, the member with the lowest number founds the cluster, and leads it.
const LEADER: u64 = 1;
const FOLLOWER: u64 = 2;
const FAILOVERS: usize = 7;
const START_WAIT: Duration = Duration::from_mins(1);

pub fn run(each: u64) -> Result {
    let dir = tempfile::tempdir()?;
    let leading = ThreeMembers::start(&dir.path().join("leading"), LEADER)?;
    let following = ThreeMembers::start(&dir.path().join("following"), FOLLOWER)?;
    let etcd = Etcd::start(dir.path(), 3)?;
    let in_etcd = StreamGenerator::default();
    for writers in [WRITERS, 1] {
        compare(
            &format!("Durable creates on three members, with writers: {writers}"),
            &mut [
                ("Streambook, on the leader", &mut || leading.sample(writers, each)),
                ("Streambook, on a follower", &mut || following.sample(writers, each)),
                ("etcd, to the leader", &mut || etcd.sample(&in_etcd, writers, each)),
            ],
        )?;
    }
    [leading, following].iter().try_for_each(ThreeMembers::check)?;

    let fail_over =
        |run: usize| ThreeMembers::start(&dir.path().join(run.to_string()), FOLLOWER)?.fail_over();
    let mut outages = (0..FAILOVERS).map(fail_over).collect::<Result<Vec<_>>>()?;
    outages.sort();
    let [least, median, most] = [0, FAILOVERS / 2, FAILOVERS - 1].map(|at| outages[at]);
    println!(
        "\nFrom killing the leader to the next write: {median:.2?} ({least:.2?} to {most:.2?})"
    );
    Ok(())
}

/// Runs until its standard input closes.
pub fn run_member(dir: &str, node: &str, peers: &str) -> Result {
    let _member = start_member(dir.as_ref(), node.parse()?, peers)?;
    Ok(std::io::stdin().read_to_end(&mut Vec::new()).map(drop)?)
}

fn start_member(dir: &Path, node: u64, peers: &str) -> Result<Member> {
    let peers = peers.split(',').map(str::parse).collect::<streambook::Result<Vec<_>>>()?;
    let config = Config::new(NodeId::new(node), peers, Secret::new("only for a benchmark")?)?;
    Ok(Member::start(dir.join(node.to_string()), Options::default(), config)?)
}

/// One member in this process, and two in others.
struct ThreeMembers {
    cluster: Cluster,
    generator: StreamGenerator,
    _own: Member,
    /// The other members, ordered by id.
    others: Vec<OtherMember>,
}

struct OtherMember(Child);

impl Drop for OtherMember {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl ThreeMembers {
    fn start(dir: &Path, own: u64) -> Result<Self> {
        let ports = [1, 2, 3].map(|node| (node, TcpListener::bind("127.0.0.1:0")));
        let peers = ports.into_iter().map(|(node, it)| Ok(format!("{node}={}", it?.local_addr()?)));
        let peers = peers.collect::<Result<Vec<_>>>()?.join(",");
        let start_other = |node: u64| {
            let mut command = Command::new(std::env::current_exe()?);
            command.arg(MEMBER).arg(dir).args([&node.to_string(), &peers]);
            Ok(OtherMember(command.stdin(Stdio::piped()).spawn()?))
        };
        let others = (1..=3).filter(|&it| it != own).map(start_other).collect::<Result<_>>()?;
        let _own = start_member(dir, own, &peers)?;
        let cluster = _own.joined(START_WAIT)?;
        if !cluster.is_available(START_WAIT) {
            return Err("the cluster did not form".into());
        }
        Ok(Self { cluster, generator: StreamGenerator::default(), _own, others })
    }

    fn sample(&self, writers: u64, each: u64) -> Result<Sample> {
        let catalog = self.cluster.store().catalog();
        let create = || Ok(catalog.create_stream(self.generator.stream()).run().map(drop)?);
        let sample = Sample::of_threads(writers, each, |_| timed(each, create))?;
        match self.cluster.leader() {
            Some(leader) if leader.get() == LEADER => Ok(sample),
            _ => Err("the leader changed, so this did not measure what it says".into()),
        }
    }

    fn fail_over(mut self) -> Result<Duration> {
        self.sample(WRITERS, 20)?;
        let catalog = self.cluster.store().catalog();
        let killed = Instant::now();
        drop(self.others.remove(0));
        while let Err(error) = catalog.create_stream(self.generator.stream()).run() {
            if killed.elapsed() > START_WAIT {
                return Err(error.into());
            }
        }
        Ok(killed.elapsed())
    }

    fn check(&self) -> Result {
        let report = self.cluster.verify(&[])?;
        if report.verdict == Verdict::Ok { Ok(()) } else { Err(format!("{report:#?}").into()) }
    }
}
