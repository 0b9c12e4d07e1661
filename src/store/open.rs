//! Opening a store: its files, then its derived state, then its threads.

use std::{path::Path, sync::Arc};

use streambook_data::{RocksLogStorage, RocksLogStorageInternals};
use streambook_log::{Access, DataLocation, Directory, Manifest, SourceLog};
use streambook_model::{
    BuiltIn, Command, Error, ErrorCode, LogId, Result, StoreId, TenantName,
    internal::{PerBuiltIn, UpkeepCommand},
};
use streambook_projector::{Plan, Recovered, recover};
use tempfile::TempDir;

use super::{Handle, Store};
use crate::{
    OpenMode, Options,
    engine::{Engine, Files, Published, SEQUENCER_THREADS, Writer, run_sequencer, run_settler},
    mutation::reply,
    projection::{self, Custom},
    replication, upkeep,
};

pub(super) fn open(root: &Path, options: Options, throwaway: Option<TempDir>) -> Result<Store> {
    let mut files = open_files(root, &options)?;
    let recovered = recover(&files.directory, &files.log, options.plan())?;
    settle_data_location(&mut files, &recovered, &options)?;
    if let Some(damage) = files.log.damage() {
        tracing::warn!(%damage, "the store shows only what is left of its log");
    }
    for repair in &recovered.repairs {
        tracing::warn!("{repair}");
    }
    assemble(Arc::new(files), recovered, options, throwaway)
}

/// Locks the directory and opens the log, and leaves the derived state alone.
pub(crate) fn open_files(root: &Path, options: &Options) -> Result<Files> {
    options.validate()?;
    let open = |access| Directory::open(root, access, options.lock_wait);
    let directory = match options.mode {
        OpenMode::ReadOnly => open(Access::ReadOnly),
        OpenMode::Open => open(Access::ReadWrite),
        OpenMode::Create => create(root, options),
        OpenMode::OpenOrCreate => open(Access::ReadWrite).or_else(|error| match error.code() {
            ErrorCode::NoSuchStore => create(root, options),
            _ => Err(error),
        }),
    }?;
    require_fitting_membership(&directory, options)?;
    Ok(Files { log: SourceLog::open(&directory)?, directory })
}

/// A member that wrote by itself would no longer have its cluster's history.
fn require_fitting_membership(directory: &Directory, options: &Options) -> Result<()> {
    let (root, manifest) = (directory.root().display(), directory.manifest());
    match (manifest.member, &options.replication) {
        (Some(_), Some(_)) => options.require_data_location(manifest.data),
        (Some(member), None) if options.mode != OpenMode::ReadOnly => {
            Err(Error::Unsupported(format!(
                "{root} is member {} of a cluster, so by itself it can only be read; to write, \
                 start it as that member, or restore a backup of it as a single store",
                member.node_id
            )))
        }
        (None, Some(_)) => Err(Error::invalid(format!("{root} is no member of a cluster"))),
        _ => Ok(()),
    }
}

impl Options {
    pub(crate) fn plan(&self) -> Plan<'_> {
        Plan { custom: &self.projections, memory_bytes: self.derived_bytes() }
    }

    /// Whichever member leads must stage a stream's lifecycle in the same way.
    pub(crate) fn require_data_location(&self, of_cluster: DataLocation) -> Result<()> {
        if self.log_storage.is_none() || self.data_location() == of_cluster {
            return Ok(());
        }
        Err(Error::invalid("this member's log storage is not of the kind that its cluster uses"))
    }

    pub(crate) fn data_location(&self) -> DataLocation {
        let Some(storage) = &self.log_storage else { return DataLocation::Local };
        let can = storage.capabilities();
        match (can.needs_provisioning, can.durable_fencing) {
            (false, true) => DataLocation::External,
            (true, true) => DataLocation::ExternalProvisioned,
            (false, false) => DataLocation::ExternalUnfenced,
            (true, false) => DataLocation::ExternalProvisionedUnfenced,
        }
    }
}

pub(crate) fn random_id() -> Result<StoreId> {
    let mut id = [0; 16];
    getrandom::fill(&mut id).map_err(|cause| Error::io("get random bytes", cause))?;
    Ok(StoreId::from_bytes(id))
}

fn create(root: &Path, options: &Options) -> Result<Directory> {
    create_empty(root, Manifest::new(random_id()?, options.data_location()))
}

/// Makes the files of a store that has no entries.
pub(crate) fn create_empty(root: &Path, manifest: Manifest) -> Result<Directory> {
    Directory::create(root, manifest, |directory| {
        if manifest.data == DataLocation::Local {
            RocksLogStorage::create_in(directory)?;
        }
        Ok(SourceLog::create(directory)?.head())
    })
}

fn settle_data_location(files: &mut Files, recovered: &Recovered, options: &Options) -> Result<()> {
    let (stored, wanted) = (files.directory.manifest().data, options.data_location());
    if wanted == DataLocation::Local || wanted == stored {
        return Ok(());
    }
    let rows = PerBuiltIn::from_fn(|it| recovered.built_in[it as usize].table().rows());
    let (tenant, head) = (TenantName::default(), files.log.head().index);
    let view = streambook_model::internal::View::new(
        &tenant,
        PerBuiltIn::from_fn(|it| &rows[it] as _),
        head,
    );
    if stored == DataLocation::Local && view.next_log_id()? > LogId::new(1) {
        return Err(Error::invalid(
            "this store's partition logs are under data/, so it cannot use another log storage",
        ));
    }
    if options.mode == OpenMode::ReadOnly { Ok(()) } else { files.directory.relocate_data(wanted) }
}

/// Makes a store of files that are open and of derived state that is ready.
pub(crate) fn assemble(
    files: Arc<Files>,
    recovered: Recovered,
    options: Options,
    throwaway: Option<TempDir>,
) -> Result<Store> {
    let Recovered { built_in, custom, repairs, stopped } = recovered;
    let tables = PerBuiltIn::from_fn(|it| built_in[it as usize].table().clone());
    // They differ only if one has stopped, and reads may then promise no more than the least.
    let slowest = built_in.iter().min_by_key(|it| it.mark().cursor.index);
    let mark = slowest.unwrap_or(&built_in[BuiltIn::Catalog as usize]).mark().clone();
    let published = Published::freeze(Arc::clone(&files), tables, mark);
    let customs = custom.into_iter().map(|it| Custom::new(it, published.head().index)).collect();
    let engine = Arc::new(Engine::new(options, published, customs, repairs));
    if let Some(failure) = stopped {
        tracing::error!(%failure, "a built-in projection failed on a stored entry, so writes are stopped");
        engine.stopped.get_or_init(|| failure);
    }

    // From here on, dropping the store stops whatever has been started.
    let handle = Arc::new(Handle { engine: Arc::clone(&engine), _throwaway: throwaway });
    let store = Store { handle, reads: engine.options.reads.into(), meter: None };
    if engine.is_read_only() {
        engine.queue.shut(Error::ReadOnly);
    } else if let Some(replication) = &engine.replication {
        *engine.writer.lock() = Some(Writer::new(true)?);
        engine.spawn("settler", run_settler)?;
        replication::start(&engine, replication)?;
        upkeep::start(&engine)?;
    } else {
        *engine.writer.lock() = Some(Writer::new(false)?);
        engine.spawn("settler", run_settler)?;
        (0..SEQUENCER_THREADS).try_for_each(|_| engine.spawn("sequencer", run_sequencer))?;
        // Before any other write can issue an id that a lost entry may have issued.
        let fork = files.directory.manifest().fork.filter(|fork| fork.at == files.log.head().index);
        if let Some(fork) = fork.filter(|_| engine.stopped.get().is_none()) {
            let command = Command::Upkeep(UpkeepCommand::Fork(fork.cause));
            engine.mutate(&TenantName::default(), command, reply::done).run()?;
        }
        if engine.stopped.get().is_none() {
            upkeep::start(&engine)?;
        }
    }
    projection::start(&engine)?;
    Ok(store)
}
