//! The format of a store, and raising it.

use std::sync::Arc;

use streambook_model::{Command, Format, Result, TenantName, internal::UpkeepCommand};

use super::Store;
use crate::{
    engine::Engine,
    mutation::{Mutation, reply},
};

impl Store {
    /// The store's format. A member of a cluster gives its own, and asks no other.
    ///
    /// # Errors
    /// The store is closed, or its rows are unreadable.
    pub fn format(&self) -> Result<Format> {
        self.engine().state.format()
    }

    /// Raises the store, or its whole cluster, to the [latest format](Format::LATEST), and returns
    /// whether it had an older one. Releases that cannot read that format then refuse to open it.
    ///
    /// It logs one entry and rewrites none, so anchors and cursors stay valid. In a cluster it is
    /// `unavailable` unless every member answers. After any failure it can be repeated.
    pub fn upgrade(&self) -> Mutation<bool> {
        raise(self.engine(), Format::LATEST)
    }
}

/// Makes a single store's manifest and log agree. The manifest is raised first, so it is ahead after
/// a crash in between, and in a copy that ends before its source's upgrade. It is behind if it was
/// replaced from a backup.
pub(super) fn reconcile_format(engine: &Arc<Engine>) -> Result<()> {
    let files = Arc::clone(&engine.state.image()?.files);
    let logged = engine.state.format()?;
    let named = files.directory.manifest().format;
    if named > logged {
        raise(engine, named).run().map(drop)
    } else {
        files.directory.raise_format(logged)
    }
}

fn raise(engine: &Arc<Engine>, format: Format) -> Mutation<bool> {
    let command = Command::Upkeep(UpkeepCommand::RaiseFormat(format));
    Mutation::by_store(engine, &TenantName::default(), command, reply::found)
}
