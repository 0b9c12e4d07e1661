//! Opens a store: its files, then its derived state, then its threads.

use std::{path::Path, sync::Arc};

use parking_lot::Mutex;
use streambook_data::{RocksLogStorage, RocksLogStorageInternals};
use streambook_log::{
    Access, DataLocation, Directory, Manifest, SourceLog, bucket::Buckets, offload::OffloadState,
};
use streambook_model::{
    BuiltIn, Command, Error, ErrorCode, LogId, Result, StoreId, TenantName,
    internal::{PerBuiltIn, UpkeepCommand, View},
};
use streambook_projector::Recovered;
use tempfile::TempDir;

use super::{Handle, Store, upgrade::reconcile_format};
use crate::{
    engine::{Engine, StoreKind},
    logs::{self, PartitionLogs, takeover},
    mutation::{Mutation, reply},
    offload::{
        Offloader,
        target::{check_at_open, require_elsewhere},
    },
    options::{OpenMode, Options},
    projection::CustomProjections,
    signing::Signing,
    state::image::{Files, Image},
    upkeep::Upkeep,
};

/// `temporary` is the directory of a store that is deleted when it closes.
pub(super) fn open(
    root: &Path,
    kind: StoreKind,
    options: Options,
    temporary: Option<TempDir>,
) -> Result<Store> {
    let _span = tracing::debug_span!("open", root = %root.display()).entered();
    if let Some(signer) = options.signer.as_ref().filter(|_| !options.is_read_only()) {
        signer.prepare_state_dir(Some(root))?;
    }
    let files = open_files(root, kind, &options)?;
    let known = files.log.offload_state().map(|state| state.url);
    check_at_open(root, files.directory.manifest().store_id, known.as_ref(), &options)?;
    if matches!(kind, StoreKind::Member { .. }) {
        takeover::check_for_member(&options, files.directory.manifest().store_id)?;
    }
    let recovered = files.recover(&options)?;
    update_data_location(&files, &recovered, &options)?;
    if let Some(damage) = files.log.damage() {
        tracing::warn!(%damage, "the store shows only what is left of its log");
    }
    for repair in &recovered.repairs {
        tracing::warn!("{repair}");
    }
    assemble(Arc::new(files), recovered, kind, options, temporary)
}

/// Refuses the options that no store at `root` could be served with. It neither opens the store nor
/// sends a request to a bucket.
///
/// # Errors
/// An option is out of range, or the bucket lacks credentials or lies inside the store.
pub fn check_options(root: &Path, options: &Options) -> Result<()> {
    options.validate()?;
    let Some(offload) = &options.offload else { return Ok(()) };
    options.buckets.check(&offload.url)?;
    require_elsewhere(root, &offload.url)
}

/// Locks the directory and opens the log, and leaves the derived state alone.
pub(crate) fn open_files(root: &Path, kind: StoreKind, options: &Options) -> Result<Files> {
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
    require_fitting_membership(&directory, kind, options)?;
    Ok(Files::new(SourceLog::open(&directory, &options.buckets)?, directory))
}

/// A member that wrote by itself would no longer have its cluster's history.
fn require_fitting_membership(
    directory: &Directory,
    kind: StoreKind,
    options: &Options,
) -> Result<()> {
    let root = directory.root().display();
    let manifest = directory.manifest();
    match (manifest.member, kind) {
        (Some(_), StoreKind::Member { .. }) => options.require_data_location(manifest.data),
        (Some(member), _) if !options.is_read_only() => Err(Error::Unsupported(format!(
            "{root} is member {} of a cluster, so by itself it can only be read; to write, \
                 start it as that member, or restore a backup of it as a single store",
            member.node_id
        ))),
        (None, StoreKind::Member { .. }) => {
            Err(Error::invalid(format!("{root} is no member of a cluster")))
        }
        _ => Ok(()),
    }
}

pub(crate) fn random_id() -> Result<StoreId> {
    let mut id = [0; 16];
    getrandom::fill(&mut id).map_err(|cause| Error::io_from("get random bytes", cause))?;
    Ok(StoreId::from_bytes(id))
}

fn create(root: &Path, options: &Options) -> Result<Directory> {
    let store_id = random_id()?;
    // A refusal must leave the directory empty, so that the bucket can be restored into it.
    check_at_open(root, store_id, None, options)?;
    takeover::check_for_new_store(options, store_id)?;
    create_empty(root, Manifest::new(store_id, options.data_location(), options.format), None)
}

/// Makes the files of a store that has no entries, or only the trimmed ones of `offloaded`.
pub(crate) fn create_empty(
    root: &Path,
    manifest: Manifest,
    offloaded: Option<OffloadState>,
) -> Result<Directory> {
    Directory::create(root, manifest, |directory| {
        if manifest.data == DataLocation::Local {
            RocksLogStorage::create_in(directory)?;
        }
        Ok(SourceLog::create(directory, &Buckets::default(), offloaded)?.head())
    })
}

/// Records in the manifest that an embedder has brought a log storage, or one of another kind.
fn update_data_location(files: &Files, recovered: &Recovered, options: &Options) -> Result<()> {
    let stored = files.directory.manifest().data;
    let wanted = options.data_location();
    if wanted == DataLocation::Local || wanted == stored {
        return Ok(());
    }
    let rows = PerBuiltIn::from_fn(|it| recovered.built_in[it as usize].table().rows());
    let tenant = TenantName::default();
    let view = View::new(&tenant, PerBuiltIn::from_fn(|it| &rows[it] as _), files.log.head().index);
    if stored == DataLocation::Local && view.next_log_id()? > LogId::new(1) {
        return Err(Error::invalid(
            "this store's partition logs are under data/, so it cannot use another log storage \
             until `data move` has moved them",
        ));
    }
    if stored == DataLocation::Local {
        takeover::check_for_new_store(options, files.directory.manifest().store_id)?;
    }
    if options.is_read_only() { Ok(()) } else { files.directory.relocate_data(wanted) }
}

/// Builds the layers of a store on open files and recovered projections, and starts their threads.
pub(crate) fn assemble(
    files: Arc<Files>,
    recovered: Recovered,
    kind: StoreKind,
    options: Options,
    temporary: Option<TempDir>,
) -> Result<Store> {
    let Recovered { built_in, custom, repairs, stopped, history } = recovered;
    let tables = PerBuiltIn::from_fn(|it| built_in[it as usize].table().clone());
    // The marks differ only if a projection has stopped. Reads may then promise only the lowest.
    let slowest = built_in.iter().min_by_key(|it| it.mark().cursor.index);
    let mark = slowest.unwrap_or(&built_in[BuiltIn::Catalog as usize]).mark().clone();
    let projections = CustomProjections::new(custom, mark.cursor.index);
    let image = Image::new(Arc::clone(&files), tables, mark);

    let requirements = logs::location(&files, &options).requirements();
    let freshness = options.reads.into();
    let engine = Arc::new(Engine::new(image, kind, requirements, options)?);
    if let Some(failure) = stopped {
        tracing::error!(%failure, "a built-in projection failed on a stored entry, so writes are stopped");
        engine.state.stop_writes(failure);
    }
    let upkeep = Upkeep::new(&engine, PartitionLogs::new(&engine, &files, kind));

    // From here on, dropping the handle stops whatever has been started.
    let handle = Arc::new(Handle {
        offloader: Offloader::new(&engine),
        signing: Signing::new(&engine),
        engine,
        upkeep,
        projections,
        kind,
        history,
        repairs,
        rebuilding: Mutex::default(),
        _temporary: temporary,
    });
    start(&handle, &files)?;
    Ok(Store { handle, freshness, meter: None })
}

fn start(handle: &Handle, files: &Files) -> Result<()> {
    let Handle { engine, upkeep, offloader, signing, projections, .. } = handle;
    if !engine.options.is_read_only() {
        engine.start()?;
        if engine.replication.is_some() {
            upkeep.start()?;
        } else if engine.state.write_fault().is_none() {
            log_pending_fork(engine, files)?;
            reconcile_format(engine)?;
            upkeep.start()?;
        }
        offloader.start()?;
        signing.start()?;
    }
    projections.start(engine)
}

/// The fork must be a copy's first write, or another could reuse an id that a lost entry issued.
fn log_pending_fork(engine: &Arc<Engine>, files: &Files) -> Result<()> {
    match files.directory.manifest().fork {
        Some(fork) if fork.at == files.log.head().index => {
            let command = Command::Upkeep(UpkeepCommand::Fork(fork.cause));
            Mutation::by_store(engine, &TenantName::default(), command, reply::done).run()
        }
        _ => Ok(()),
    }
}
