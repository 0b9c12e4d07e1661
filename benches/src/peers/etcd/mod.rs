//! The same creates in etcd: members that this starts on loopback, reached through gRPC.

mod wire;

use std::{
    net::TcpListener,
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use futures_util::{StreamExt, future::try_join_all, stream};
use streambook::{LogIndex, NewStream, internal::EntryInternals};
use tokio::runtime::{Builder, Runtime};
use tonic::{Request, client::Grpc, codegen::http::uri::PathAndQuery, transport::Channel};
use tonic_prost::ProstCodec;

use self::wire::*;
use super::entry_of;
use crate::{Result, measure::Sample, workload::StreamGenerator};

const FILLED_AT_ONCE: u64 = 2000;
const START_WAIT: Duration = Duration::from_secs(30);

pub struct Etcd {
    leader: Channel,
    runtime: Runtime,
    _members: Vec<Member>,
}

struct Member(Child);

impl Drop for Member {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Etcd {
    /// Starts `members` processes with their data under `dir`, and connects to their leader.
    pub fn start(dir: &Path, members: usize) -> Result<Self> {
        let ports: Vec<_> = (0..2 * members).map(|_| TcpListener::bind("127.0.0.1:0")).collect();
        let url =
            |port: std::io::Result<TcpListener>| Ok(format!("http://{}", port?.local_addr()?));
        let urls = ports.into_iter().map(url).collect::<Result<Vec<_>>>()?;
        let (clients, peers) = urls.split_at(members);
        let cluster: Vec<_> = (0..members).map(|n| format!("m{n}={}", peers[n])).collect();
        let start = |n: usize| {
            let member = Command::new("etcd")
                .args(["--name", &format!("m{n}"), "--initial-cluster", &cluster.join(",")])
                .args(["--listen-client-urls", &clients[n], "--advertise-client-urls", &clients[n]])
                .args(["--listen-peer-urls", &peers[n], "--initial-advertise-peer-urls", &peers[n]])
                .args(["--max-txn-ops", "10000", "--quota-backend-bytes", "8000000000"])
                .arg("--data-dir")
                .arg(dir.join(format!("etcd-{n}")))
                .stderr(Stdio::null())
                .spawn();
            let advice = |cause| format!("cannot start etcd (Debian's etcd-server): {cause}");
            Ok(Member(member.map_err(advice)?))
        };
        let _members = (0..members).map(start).collect::<Result<_>>()?;
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let leader = runtime.block_on(find_leader(clients))?;
        Ok(Self { leader, runtime, _members })
    }

    /// Puts `count` streams, unchecked and many at a time.
    pub fn fill(&self, generator: &StreamGenerator, count: u64) -> Result {
        for done in (0..count).step_by(FILLED_AT_ONCE as usize) {
            let success = (0..FILLED_AT_ONCE.min(count - done)).map(|_| put(generator.stream()));
            self.runtime.block_on(self.commit(Vec::new(), success.collect()))?;
        }
        Ok(())
    }

    /// Times `clients` that each create `each` streams, one after another.
    pub fn sample(&self, generator: &StreamGenerator, clients: u64, each: u64) -> Result<Sample> {
        let client = |_| async {
            let mut latencies = Vec::new();
            for _ in 0..each {
                let started = Instant::now();
                self.create(generator.stream()).await?;
                latencies.push(started.elapsed());
            }
            Result::Ok(latencies)
        };
        Sample::of(clients * each, || {
            Ok(self.runtime.block_on(try_join_all((0..clients).map(client)))?.concat())
        })
    }

    /// Times `count` creates, each from its submission until a watcher has it.
    pub fn sample_watched(&self, generator: &StreamGenerator, count: u64) -> Result<Sample> {
        let key = "streams/".to_owned();
        let range_end = "streams0".to_owned();
        let request = WatchRequest { create: Some(WatchCreateRequest { key, range_end }) };
        let watched = async {
            let mut client = Grpc::new(self.leader.clone());
            client.ready().await?;
            let requests = Request::new(stream::iter([request]).chain(stream::pending()));
            let path = PathAndQuery::from_static("/etcdserverpb.Watch/Watch");
            let codec = ProstCodec::<_, WatchResponse>::default();
            let mut watch = client.streaming(requests, path, codec).await?.into_inner();
            watch.message().await?;
            let mut latencies = Vec::new();
            for _ in 0..count {
                let started = Instant::now();
                let seen = async {
                    while watch.message().await?.ok_or("the watch ended")?.events.is_empty() {}
                    Ok(started.elapsed())
                };
                latencies.push(tokio::try_join!(self.create(generator.stream()), seen)?.1);
            }
            Ok(latencies)
        };
        Sample::of(count, || self.runtime.block_on(watched))
    }

    /// Makes the same two checks as Streambook, and writes one row: etcd's revisions are its log
    /// and its history.
    async fn create(&self, stream: NewStream) -> Result {
        let free = ["streams", "tombstones"].map(|it| Compare::is_absent(key(it, &stream)));
        self.commit(free.into(), vec![put(stream)]).await
    }

    async fn commit(&self, compare: Vec<Compare>, success: Vec<RequestOp>) -> Result {
        let request = TxnRequest { compare, success };
        let reply: TxnResponse = call(&self.leader, "/etcdserverpb.KV/Txn", request).await?;
        if reply.succeeded { Ok(()) } else { Err("the name is taken".into()) }
    }
}

fn key(table: &str, stream: &NewStream) -> String {
    format!("{table}/default/{}", stream.id)
}

fn put(stream: NewStream) -> RequestOp {
    let key = key("streams", &stream);
    RequestOp { put: Some(PutRequest { key, value: entry_of(LogIndex::new(1), stream).encode() }) }
}

async fn find_leader(urls: &[String]) -> Result<Channel> {
    let ask = async |url: &String| -> Result<Option<Channel>> {
        let channel = Channel::from_shared(url.clone())?.connect().await?;
        let status: StatusResponse =
            call(&channel, "/etcdserverpb.Maintenance/Status", StatusRequest {}).await?;
        Ok(status.header.filter(|it| it.member_id == status.leader).map(|_| channel))
    };
    let deadline = Instant::now() + START_WAIT;
    for url in urls.iter().cycle().take_while(|_| Instant::now() < deadline) {
        if let Ok(Some(leader)) = ask(url).await {
            return Ok(leader);
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Err("etcd elected no leader".into())
}

async fn call<Reply: prost::Message + Default + 'static>(
    channel: &Channel,
    path: &'static str,
    request: impl prost::Message + 'static,
) -> Result<Reply> {
    let mut client = Grpc::new(channel.clone());
    let path = PathAndQuery::from_static(path);
    client.ready().await?;
    Ok(client.unary(Request::new(request), path, ProstCodec::default()).await?.into_inner())
}
