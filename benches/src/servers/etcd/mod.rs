//! The same catalog in etcd, through gRPC: the same two checks and one row. Its revisions are its
//! log and its history.

mod wire;

use std::{path::Path, process::Command};

use futures_util::{StreamExt, stream};
use streambook::StreamIdentifier;
use tonic::{
    Request, Streaming,
    client::Grpc,
    codegen::http::uri::PathAndQuery,
    transport::{Channel, Endpoint},
};
use tonic_prost::ProstCodec;

use self::wire::*;
use super::{
    Client, KeyClient, Replicated, Server, Watched, Watcher, check_names, free_addresses,
    wait_until,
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
    "--experimental-backend-bbolt-freelist-type=map",
    "--logger=zap",
    "--log-level=error",
];
/// Go then collects garbage a tenth as often, for more memory.
const GOGC: &str = "1000";
const FILLED_AT_ONCE: u64 = 1000;
/// Without snapshots, each later start would read the fill's transactions back into memory.
const FILLING: &[&str] = &["--max-txn-ops=1000", "--snapshot-count=10"];

pub struct Etcd {
    members: Vec<Process>,
    endpoints: Vec<Endpoint>,
    /// A member's clients share a connection, which is faster for etcd than having one each.
    channels: Vec<Channel>,
}

impl Etcd {
    async fn start_with(dir: &Path, count: usize, flags: &[&str]) -> Result<Self> {
        let urls = free_addresses(2 * count)?.into_iter().map(|it| format!("http://{it}"));
        let mut clients = Vec::from_iter(urls);
        let peers = clients.split_off(count);
        let cluster: Vec<_> = (0..count).map(|n| format!("m{n}={}", peers[n])).collect();
        let start = |n: usize| {
            let mut command = Command::new("etcd");
            command
                .args(["--name", &format!("m{n}"), "--initial-cluster", &cluster.join(",")])
                .args(["--listen-client-urls", &clients[n], "--advertise-client-urls", &clients[n]])
                .args(["--listen-peer-urls", &peers[n], "--initial-advertise-peer-urls", &peers[n]])
                .args([TUNING, flags].concat())
                .env("GOGC", GOGC)
                .arg("--data-dir")
                .arg(dir.join(n.to_string()));
            Process::spawn(&mut command, &dir.join(format!("{n}.log")), Signals::USUAL)
        };
        let mut members = (0..count).map(start).collect::<Result<Vec<_>>>()?;
        let endpoints = clients.into_iter().map(|url| Ok(Endpoint::from_shared(url)?));
        let endpoints = endpoints.collect::<Result<Vec<_>>>()?;
        let channels: Vec<_> = endpoints.iter().map(Endpoint::connect_lazy).collect();
        for channel in &channels {
            wait_until(&mut members, async || range(channel, "any".into()).await.map(drop)).await?;
        }
        Ok(Self { members, endpoints, channels })
    }
}

impl Server for Etcd {
    const NAME: &str = "etcd";
    type Client = Channel;

    fn version() -> Result<String> {
        let lines = output_of(Command::new("etcd").arg("--version"))?;
        Ok(lines.lines().take(1).collect())
    }

    /// The process that fills must not be measured. Each of its transactions copies a read buffer
    /// that large transactions have grown, and that never shrinks.
    fn fill(dir: &Path, streams: u64) -> Result {
        let server = runtime()?.block_on(async {
            let server = Self::start_with(dir, 1, FILLING).await?;
            for first in (0..streams).step_by(FILLED_AT_ONCE as usize) {
                let puts = (first..streams.min(first + FILLED_AT_ONCE)).map(stream_id).map(put);
                commit(&server.channels[0], Vec::new(), puts.collect()).await?;
            }
            Result::Ok(server)
        })?;
        server.stop()
    }

    async fn start(dir: &Path, members: usize) -> Result<Self> {
        Self::start_with(dir, members, &[]).await
    }

    async fn connect(&self, member: usize) -> Result<Channel> {
        Ok(self.channels[member].clone())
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

impl KeyClient for Channel {
    async fn put(&mut self, key: String, value: &str) -> Result {
        let request = PutRequest { key, value: value.into() };
        let reply: PutResponse = call(self, "/etcdserverpb.KV/Put", request).await?;
        if reply.header.is_some_and(|it| it.revision > 0) {
            Ok(())
        } else {
            Err("no revision".into())
        }
    }
}

impl Replicated for Etcd {
    async fn leader(&self) -> Result<usize> {
        for (member, channel) in self.channels.iter().enumerate() {
            let path = "/etcdserverpb.Maintenance/Status";
            let status: StatusResponse = call(channel, path, StatusRequest {}).await?;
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
        let mut client = Grpc::new(self.endpoints[0].connect().await?);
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
