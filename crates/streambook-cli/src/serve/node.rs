//! The store behind `serve`: how it is opened, routed and closed.

use clap::Args;
use streambook::{OpenMode, Store};
use streambook_server::{LocalSocket, Options, Router};

use crate::{context::Context, failure::Result};

/// The flags that say how the store is opened.
#[derive(Debug, Args)]
pub struct NodeFlags {
    /// Roughly the memory for caches and buffers
    #[arg(long, value_name = "MIB", default_value_t = 256)]
    memory_mib: u32,
}

/// An open store, which other terminals reach through its socket.
pub struct Node {
    store: Store,
    socket: Option<LocalSocket>,
}

impl NodeFlags {
    /// Opens the store, or makes it. The runtime is entered, but this thread may block.
    pub fn open(self, context: &Context<'_>) -> Result<Node> {
        let memory_bytes = (self.memory_mib as usize).saturating_mul(1024 * 1024);
        let options = context.options(OpenMode::OpenOrCreate)?;
        let store =
            Store::open_with(context.dir()?, options.with_memory_budget_bytes(memory_bytes))?;
        // Some file systems hold no sockets, and the port serves without one.
        let socket = LocalSocket::open(&store, context.dir()?)
            .inspect_err(|error| tracing::warn!(%error, "only --url will reach this store"));
        Ok(Node { store, socket: socket.ok() })
    }
}

impl Node {
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// All that the port serves.
    pub fn router(&self, options: &Options) -> Router {
        streambook_server::router(self.store.clone(), options)
    }

    /// Called once the port has drained.
    pub fn close(self) -> Result<()> {
        drop(self.socket);
        Ok(self.store.close()?)
    }
}
