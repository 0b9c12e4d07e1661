//! The same catalog in etcd, through gRPC: the same two checks and one row. Its revisions are its
//! log and its history.

mod wire;

use std::{net::SocketAddr, path::Path, process::Command};

use futures_util::{StreamExt, stream};
use streambook::StreamIdentifier;
use tonic::{
    Request, Streaming, client::Grpc, codegen::http::uri::PathAndQuery, transport::Channel,
};
use tonic_prost::ProstCodec;

use self::wire::*;
use super::{
    Client, Replicated, Server, Watched, Watcher, check_names, free_addresses, wait_until,
};
use crate::{
    Result,
    clients::runtime,
    peers::record_of,
    process::{Process, Signals, output_of},
    streams::stream_id,
};

const TUNING: &[&str] = &[
    "--quota-backend-bytes=8000000000",
    "--max-txn-ops=1000",
    "--logger=zap",
    "--log-level=error",
];
const FILLED_AT_ONCE: u64 = 1000;

pub struct Etcd {
    members: Vec<Process>,
    addresses: Vec<SocketAddr>,
}

impl Server for Etcd {
    const NAME: &str = "etcd";
    type Client = Channel;

    fn version() -> Result<String> {
        let lines = output_of(Command::new("etcd").arg("--version"))?;
        Ok(lines.lines().take(1).collect())
    }

    fn fill(dir: &Path, streams: u64) -> Result {
        let server = runtime()?.block_on(async {
            let server = Self::start(dir, 1).await?;
            let channel = server.connect(0).await?;
            for first in (0..streams).step_by(FILLED_AT_ONCE as usize) {
                let puts = (first..streams.min(first + FILLED_AT_ONCE)).map(stream_id).map(put);
                commit(&channel, Vec::new(), puts.collect()).await?;
            }
            Result::Ok(server)
        })?;
        server.stop()
    }

    async fn start(dir: &Path, count: usize) -> Result<Self> {
        let mut addresses = free_addresses(2 * count)?;
        let peers = addresses.split_off(count);
        let cluster: Vec<_> = (0..count).map(|n| format!("m{n}=http://{}", peers[n])).collect();
        let start = |n: usize| {
            let [client, peer] = [addresses[n], peers[n]].map(|it| format!("http://{it}"));
            let mut command = Command::new("etcd");
            command
                .args(["--name", &format!("m{n}"), "--initial-cluster", &cluster.join(",")])
                .args(["--listen-client-urls", &client, "--advertise-client-urls", &client])
                .args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer])
                .args(TUNING)
                .arg("--data-dir")
                .arg(dir.join(n.to_string()));
            Process::spawn(&mut command, &dir.join(format!("{n}.log")), Signals::USUAL)
        };
        let mut members = (0..count).map(start).collect::<Result<Vec<_>>>()?;
        for &address in &addresses {
            let is_ready = async || range(&open(address).await?, "any".into()).await.map(drop);
            wait_until(&mut members, is_ready).await?;
        }
        Ok(Self { members, addresses })
    }

    async fn connect(&self, member: usize) -> Result<Channel> {
        open(self.addresses[member]).await
    }

    fn stop(self) -> Result {
        self.members.into_iter().try_for_each(Process::stop)
    }
}

impl Client for Channel {
    async fn create(&mut self, id: StreamIdentifier) -> Result {
        let free = ["streams", "tombstones"].map(|table| Compare::is_absent(key(table, &id)));
        commit(self, free.into(), vec![put(id)]).await
    }

    async fn load(&mut self, id: &StreamIdentifier) -> Result {
        let found = range(self, key("streams", id)).await?.kvs.pop();
        check_names(&found.unwrap_or_default().value, id)
    }
}

impl Replicated for Etcd {
    async fn leader(&self) -> Result<usize> {
        for (member, &address) in self.addresses.iter().enumerate() {
            let path = "/etcdserverpb.Maintenance/Status";
            let status: StatusResponse =
                call(&open(address).await?, path, StatusRequest {}).await?;
            if status.header.is_some_and(|it| it.member_id == status.leader) {
                return Ok(member);
            }
        }
        Err("no leader".into())
    }

    fn kill(&mut self, member: usize) -> Result {
        self.members[member].kill()
    }
}

impl Watched for Etcd {
    type Watcher = Streaming<WatchResponse>;

    async fn watch(&self, namespace: Option<&str>) -> Result<Self::Watcher> {
        let parent =
            namespace.map_or("streams/default".into(), |it| format!("streams/default/{it}"));
        // The byte after `/` is `0`.
        let range =
            WatchCreateRequest { key: format!("{parent}/"), range_end: format!("{parent}0") };
        let requests =
            stream::iter([WatchRequest { create: Some(range) }]).chain(stream::pending());
        let mut client = Grpc::new(open(self.addresses[0]).await?);
        let path = PathAndQuery::from_static("/etcdserverpb.Watch/Watch");
        client.ready().await?;
        let watch = client.streaming(Request::new(requests), path, ProstCodec::default()).await?;
        let mut watch = watch.into_inner();
        // The first message confirms the watch.
        watch.message().await?;
        Ok(watch)
    }
}

impl Watcher for Streaming<WatchResponse> {
    async fn receive(&mut self, mut created: impl FnMut(&[u8]) -> Result) -> Result {
        for event in self.message().await?.ok_or("the watch ended")?.events {
            let key = event.kv.unwrap_or_default().key;
            created(key.rsplit(|&it| it == b'/').next().unwrap_or_default())?;
        }
        Ok(())
    }
}

fn key(table: &str, id: &StreamIdentifier) -> String {
    format!("{table}/default/{}/{}", id.namespace, id.name)
}

fn put(id: StreamIdentifier) -> RequestOp {
    RequestOp { put: Some(PutRequest { key: key("streams", &id), value: record_of(id) }) }
}

async fn open(address: SocketAddr) -> Result<Channel> {
    Ok(Channel::from_shared(format!("http://{address}"))?.connect().await?)
}

async fn commit(channel: &Channel, compare: Vec<Compare>, success: Vec<RequestOp>) -> Result {
    let request = TxnRequest { compare, success };
    let reply: TxnResponse = call(channel, "/etcdserverpb.KV/Txn", request).await?;
    if reply.succeeded { Ok(()) } else { Err("the name is taken".into()) }
}

/// Reads one key, which by default is linearizable.
async fn range(channel: &Channel, key: String) -> Result<RangeResponse> {
    call(channel, "/etcdserverpb.KV/Range", RangeRequest { key }).await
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
