//! The store behind `serve`: how it is opened, routed and closed.

use clap::Args;
use streambook::{OpenMode, Store, StoreId};
use streambook_server::{LocalSocket, Server};
use tokio::runtime::Runtime;

use crate::{
    cluster::{MemberFlags, ServedMember},
    context::Context,
    failure::Result,
};

/// The flags that say how the store is opened.
#[derive(Debug, Args)]
pub struct NodeFlags {
    /// Roughly the memory for caches and buffers
    #[arg(long, value_name = "MIB", default_value_t = 256)]
    memory_mib: u32,
    #[command(flatten)]
    member: MemberFlags,
}

/// An open store, which other terminals reach through its socket.
pub enum Node {
    Single(Store, Option<LocalSocket>),
    Member(ServedMember),
}

impl NodeFlags {
    /// Opens the store, or makes it. The runtime is entered, but this thread may block.
    pub fn open(self, context: &Context<'_>, server: &Server) -> Result<Node> {
        let memory_bytes = (self.memory_mib as usize).saturating_mul(1024 * 1024);
        let options = context.options(OpenMode::OpenOrCreate)?;
        let (dir, options) = (context.dir()?, options.with_memory_budget_bytes(memory_bytes));
        if let Some(member) = self.member.start(dir, &options, server)? {
            return Ok(Node::Member(member));
        }
        let store = Store::open_with(dir, options)?;
        let socket = or_warn(LocalSocket::open(&store, dir));
        Ok(Node::Single(store, socket))
    }
}

impl Node {
    /// A new member has none until it has met its peers.
    pub fn store_id(&self) -> Option<StoreId> {
        match self {
            Self::Single(store, _) => Some(store.id()),
            Self::Member(member) => member.store_id,
        }
    }

    /// Serves until the port has drained, and then closes.
    pub fn run(self, server: Server, runtime: &Runtime) -> Result<()> {
        match self {
            Self::Single(store, socket) => {
                let router = streambook_server::router(store.clone(), server.options());
                runtime.block_on(server.run(router))?;
                drop(socket);
                Ok(store.close()?)
            }
            Self::Member(member) => member.run(server, runtime),
        }
    }
}

/// Some file systems hold no sockets, and the port serves without one.
pub fn or_warn(socket: streambook::Result<LocalSocket>) -> Option<LocalSocket> {
    socket.inspect_err(|error| tracing::warn!(%error, "only --url will reach this store")).ok()
}
