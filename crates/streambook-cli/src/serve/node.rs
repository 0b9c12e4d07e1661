//! The store behind `serve`: how it is opened, routed and closed.

use std::{
    path::{self, Path, PathBuf},
    time::{Duration, Instant},
};

use bytesize::ByteSize;
use clap::Args;
use streambook::{
    OpenMode, Options, ProgressMonitor, Store, StoreId,
    internal::{check_options, require_outside},
};
use streambook_raft::Config;
use streambook_server::{LocalSocket, Server};
use tokio::runtime::Runtime;

use super::{
    handover::ServerLock,
    member::{MemberFlags, ServedMember},
    socket,
};
use crate::{
    context::{Context, is_store},
    data::DataFlags,
    failure::{Failure, Result},
    location::Location,
    parse,
    proof::sign::{make_state_dir, read_signer},
    systemd,
};

/// The part of `--memory-mib` that goes to the log, the payloads and the program itself.
const FIXED_MIB: u32 = 160;
/// The catalog gets all of a smaller `--memory-mib`, since the fixed part cannot shrink.
const CATALOG_MIB_MIN: u32 = 96;

/// The flags that say how the store is opened.
#[derive(Debug, Args)]
pub struct NodeFlags {
    /// Roughly the memory for caches and buffers
    #[arg(long, value_name = "MIB", default_value_t = 256)]
    memory_mib: u32,
    /// Fail if the directory holds no store, instead of making an empty one
    #[arg(long)]
    no_create: bool,
    #[command(flatten)]
    data: DataFlags,
    /// Continuously upload the log to this directory or URL, such as s3://BUCKET/PREFIX
    #[arg(long, value_name = "URL")]
    offload: Option<Location>,
    /// Trim log/ toward this size, such as 256MiB [default: trim nothing]
    #[arg(long, value_name = "SIZE", requires = "offload")]
    keep_local: Option<ByteSize>,
    /// The fewest entries between two snapshots, or 0 for none [default: 50000]
    #[arg(long, value_name = "N")]
    snapshot_entries: Option<u64>,
    /// Sign the log's heads with this key, as `log keygen` wrote it. Give every member the same
    #[arg(long, value_name = "KEYFILE")]
    signing_key: Option<PathBuf>,
    /// Where the signer remembers its last heads, outside the store [default: KEYFILE.state]
    #[arg(long, value_name = "DIR", requires = "signing_key")]
    signer_state: Option<PathBuf>,
    /// How often to sign a new head [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = parse::period, requires = "signing_key")]
    sign_interval: Option<Duration>,
    #[command(flatten)]
    pub member: MemberFlags,
}

/// The checked settings of a store that is not open yet.
pub struct NodeSettings<'a> {
    dir: &'a Path,
    options: Options,
    member: Option<Config>,
}

/// An open store, which other terminals reach through its socket.
pub struct Node<'a> {
    role: Role,
    server_lock: PendingLock<'a>,
    /// Whether the directory held no store before.
    pub is_new: bool,
}

enum Role {
    Single(Store, Option<LocalSocket>),
    Member(ServedMember),
}

/// The server's lock, which cannot be taken until the directory holds a store.
struct PendingLock<'a> {
    dir: &'a Path,
    token_file: Option<&'a Path>,
    lock: Option<ServerLock>,
}

impl NodeFlags {
    /// Checks the flags and the files that they name. It opens no store, and writes nothing.
    pub fn check<'a>(self, context: &'a Context<'_>) -> Result<NodeSettings<'a>> {
        let (dir, mode) = match self.no_create {
            true => (context.existing_dir()?, OpenMode::Open),
            false => (context.dir()?, OpenMode::OpenOrCreate),
        };
        let catalog_mib = self.memory_mib.saturating_sub(FIXED_MIB).max(CATALOG_MIB_MIN);
        let memory_bytes = (catalog_mib.min(self.memory_mib) as usize).saturating_mul(1024 * 1024);
        let options = context.options(mode)?.with_memory_budget_bytes(memory_bytes);
        let mut options = self.data.apply(dir, options)?;
        options.offload = self.offload.map(|it| it.to_offload(self.keep_local)).transpose()?;
        if let Some(entries) = self.snapshot_entries {
            options.snapshot_entries = Some(entries).filter(|&it| it > 0);
        }
        if let Some(key_file) = &self.signing_key {
            let bucket = options.offload.as_ref().and_then(|it| it.url.directory());
            if bucket.is_some_and(|it| require_outside(&it, key_file).is_err()) {
                return Err(Failure::usage("the signing key must not lie in the bucket"));
            }
            options.signer = Some(read_signer(context, key_file, self.signer_state)?);
        }
        options.sign_interval = self.sign_interval.unwrap_or(options.sign_interval);
        // A line of progress would garble the server's log. Its clients ask for their own.
        options.progress = ProgressMonitor::default();
        options.reads = self.member.reads();
        let member = self.member.config()?;
        check_options(dir, &options)?;
        Ok(NodeSettings { dir, options, member })
    }
}

impl<'a> NodeSettings<'a> {
    /// Opens the store, or makes it. The runtime is entered, but this thread may block.
    pub fn open(self, server: &Server, token_file: Option<&'a Path>) -> Result<Node<'a>> {
        let Self { dir, mut options, member } = self;
        options.signer.as_ref().map(make_state_dir).transpose()?;
        let is_new = !is_store(dir);
        let mut server_lock = PendingLock { dir, token_file, lock: None };
        if !is_new {
            let started = Instant::now();
            server_lock.acquire(options.lock_wait);
            if server_lock.lock.is_none() {
                options.lock_wait = options.lock_wait.saturating_sub(started.elapsed());
            }
        }

        let role = match member {
            Some(config) => Role::Member(ServedMember::start(dir, options, config, server)?),
            None => {
                let store = Store::open_with(dir, options)?;
                server_lock.acquire(Duration::ZERO);
                let socket = socket::open(&store, dir, server.options());
                Role::Single(store, socket)
            }
        };
        if is_new {
            let outcome = match role {
                Role::Single(..) => "A NEW, EMPTY STORE WAS MADE",
                Role::Member(_) => "THIS STARTS AS A NEW, EMPTY MEMBER",
            };
            let dir = path::absolute(dir).unwrap_or_else(|_| dir.to_owned());
            tracing::warn!(
                "there was no store at {}, so {outcome}. If that is a mistake, check the path and \
                 its volume; --no-create refuses to start instead",
                dir.display()
            );
        }
        Ok(Node { role, server_lock, is_new })
    }
}

impl PendingLock<'_> {
    /// Tries to take the lock, and goes on without it if that fails. A full disk must not keep the
    /// store from being served, and the store's own lock reports any other server.
    fn acquire(&mut self, wait: Duration) {
        if self.lock.is_none() {
            self.lock =
                ServerLock::acquire(self.dir, self.token_file, wait).unwrap_or_else(|cause| {
                    tracing::warn!(%cause, "followers and `token` will not know of this server");
                    None
                });
        }
    }
}

impl Node<'_> {
    /// A new member has no store id until it has contacted its peers.
    pub fn store_id(&self) -> Option<StoreId> {
        match &self.role {
            Role::Single(store, _) => Some(store.id()),
            Role::Member(member) => member.store_id,
        }
    }

    /// Serves until the port has drained, and then closes.
    pub fn run(mut self, server: Server, runtime: &Runtime) -> Result<()> {
        match self.role {
            Role::Single(store, socket) => {
                let router = streambook_server::router(store.clone(), server.options());
                systemd::ready(&format!("Serving {}", server.url()));
                runtime.block_on(server.run(router))?;
                drop(socket);
                Ok(store.close()?)
            }
            Role::Member(member) => {
                member.run(server, runtime, || self.server_lock.acquire(Duration::ZERO))
            }
        }
    }
}
