//! The real `streambook serve`, with tokens and default options.

mod batch;
mod http;

use std::{fs, net::SocketAddr, path::Path, process::Command, sync::LazyLock};

use memchr::memmem::Finder;
use serde_json::Value;
use streambook::StreamIdentifier;

use self::{batch::SharedBatch, http::Http};
use super::{
    Client, KeyClient, Replicated, Server, Watched, Watcher, check_names, free_addresses,
    wait_until,
};
use crate::{
    Result,
    process::{Process, Signals, output_of},
    workload,
};

const TENANT: &str = "/v1/tenants/default";
const TOKEN_FILE: &str = "tokens.json";
/// What `streams::stream_named` sets.
const SETTINGS: &str = r#""partitions":4,"properties":{"owner":"ingest","tier":"gold"}"#;

pub struct Streambook {
    members: Vec<Process>,
    addresses: Vec<SocketAddr>,
    /// Creates and loads use a tenant's token, as an application does.
    tenant_token: String,
    /// One tenant gets only 256 watches, so watchers use the operator's.
    operator_token: String,
}

pub fn streambook() -> Result<Command> {
    let binary = std::env::var_os("STREAMBOOK").ok_or("STREAMBOOK is not set: use ./x bench")?;
    Ok(Command::new(binary))
}

fn create_token(store: &Path, arguments: &[&str]) -> Result<String> {
    let mut command = streambook()?;
    command.args(["--json", "token", "create"]).args(arguments);
    let created = output_of(command.arg("--dir").arg(store))?;
    Ok(serde_json::from_str::<Value>(&created)?["token"].as_str().ok_or("no token")?.to_owned())
}

impl Streambook {
    /// Returns clients that share one connection.
    pub async fn share_batch(&self, count: usize) -> Result<Vec<SharedBatch>> {
        Ok(vec![SharedBatch::open(self.connect(0).await?).await?; count])
    }

    async fn ask(&self, path: &str, body: Option<&str>) -> Result<Value> {
        let mut http = Http::connect(self.addresses[0], &self.operator_token).await?;
        Ok(serde_json::from_slice(http.call(format_args!("{path}"), body).await?)?)
    }
}

impl Server for Streambook {
    const NAME: &str = "Streambook";
    type Client = Http;

    fn version() -> Result<String> {
        let mut command = streambook()?;
        let version = output_of(command.arg("--version"))?;
        Ok(format!("{version} at {}", command.get_program().display()))
    }

    fn fill(dir: &Path, streams: u64) -> Result {
        workload::fill(&dir.join("1"), streams)
    }

    async fn start(dir: &Path, count: usize) -> Result<Self> {
        let stores: Vec<_> = (1..=count).map(|id| dir.join(id.to_string())).collect();
        for store in stores.iter().filter(|it| !it.exists()) {
            output_of(streambook()?.arg("init").arg("--dir").arg(store))?;
        }
        // A token's secret is shown only once, so each start makes new ones.
        let tokens = stores[0].join(TOKEN_FILE);
        if tokens.exists() {
            fs::remove_file(&tokens)?;
        }
        let tenant_token = create_token(&stores[0], &["bench", "--grant", "write"])?;
        let operator_token = create_token(&stores[0], &["op", "--operator", "--grant", "admin"])?;
        for store in &stores[1..] {
            fs::copy(&tokens, store.join(TOKEN_FILE))?;
        }
        let addresses = free_addresses(count)?;
        let peers: Vec<_> = (1..).zip(&addresses).map(|(id, at)| format!("{id}={at}")).collect();
        let mut members = Vec::new();
        for (id, address) in (1..).map(|id: u32| id.to_string()).zip(&addresses) {
            let mut command = streambook()?;
            command.args(["serve", "--listen", &address.to_string()]);
            command.arg("--dir").arg(dir.join(&id));
            if count > 1 {
                command.args(["--node-id", &id, "--peers", &peers.join(",")]);
                command.env("STREAMBOOK_CLUSTER_SECRET", &operator_token);
            }
            let log = dir.join(format!("{id}.log"));
            members.push(Process::spawn(&mut command, &log, Signals::USUAL)?);
        }
        for &address in &addresses {
            let is_ready = async || {
                let mut http = Http::connect(address, &operator_token).await?;
                http.call(format_args!("/readyz"), None).await.map(drop)
            };
            wait_until(&mut members, is_ready).await?;
        }
        Ok(Self { members, addresses, tenant_token, operator_token })
    }

    async fn connect(&self, member: usize) -> Result<Http> {
        Http::connect(self.addresses[member], &self.tenant_token).await
    }

    fn stop(self) -> Result {
        self.members.into_iter().try_for_each(Process::stop)
    }
}

fn escaped(name: &str) -> String {
    name.replace('/', "%2F")
}

impl Client for Http {
    async fn create(&mut self, id: StreamIdentifier) -> Result {
        let namespace = escaped(&id.namespace);
        let body = format!(r#"{{"name":"{}",{SETTINGS}}}"#, id.name);
        let path = format_args!("{TENANT}/namespaces/{namespace}/streams");
        check_names(self.call(path, Some(&body)).await?, &id)
    }

    async fn load(&mut self, id: &StreamIdentifier) -> Result {
        let namespace = escaped(&id.namespace);
        let path = format_args!("{TENANT}/namespaces/{namespace}/streams/{}", id.name);
        check_names(self.call(path, None).await?, id)
    }
}

impl KeyClient for Http {
    async fn put(&mut self, key: String, value: &str) -> Result {
        let body = format!(r#"{{"value":"{value}"}}"#);
        let answer =
            self.send("PUT", format_args!("{TENANT}/kv/{}", escaped(&key)), Some(&body)).await?;
        let has_version = answer.starts_with(br#"{"result":{"version":"#);
        if has_version { Ok(()) } else { Err(answer.escape_ascii().to_string().into()) }
    }
}

impl Replicated for Streambook {
    async fn leader(&self) -> Result<usize> {
        let id = self.ask("/v1/cluster", None).await?["leader"].as_u64().ok_or("no leader")?;
        Ok(usize::try_from(id)? - 1)
    }

    fn kill(&mut self, member: usize) -> Result {
        self.members[member].kill()
    }

    async fn verify(&self) -> Result {
        let report = self.ask("/v1/cluster/verify", Some("{}")).await?;
        if report["verdict"] == "ok" { Ok(()) } else { Err(report.to_string().into()) }
    }
}

impl Watched for Streambook {
    type Watcher = EventStream;

    async fn watch(&self, namespace: Option<&str>) -> Result<EventStream> {
        let mut http = Http::connect(self.addresses[0], &self.operator_token).await?;
        let scope = namespace.map_or_else(String::new, |it| format!("&namespace={}", escaped(it)));
        http.call(format_args!("{TENANT}/watch?family=streams{scope}"), None).await?;
        Ok(EventStream { http, lines: Vec::new() })
    }
}

pub struct EventStream {
    http: Http,
    lines: Vec<u8>,
}

impl Watcher for EventStream {
    async fn receive(&mut self, mut created: impl FnMut(&[u8]) -> Result) -> Result {
        static OBJECT: LazyLock<Finder<'_>> =
            LazyLock::new(|| Finder::new(r#""object":"/streams/"#));
        self.http.read_chunks(&mut self.lines).await?;
        let whole = memchr::memrchr(b'\n', &self.lines).map_or(0, |at| at + 1);
        for at in OBJECT.find_iter(&self.lines[..whole]) {
            let path = self.lines[at + OBJECT.needle().len()..].split(|&it| it == b'"').next();
            created(path.and_then(|it| it.rsplit(|&it| it == b'/').next()).unwrap_or_default())?;
        }
        self.lines.drain(..whole);
        Ok(())
    }
}
