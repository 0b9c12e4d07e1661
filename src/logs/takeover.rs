//! Checking and claiming a storage that only one process at a time may use.

use streambook_data::{Claim, LogStorage, SingleWriter};
use streambook_model::{Error, LogId, Result, StoreId, TenantName};

use crate::{
    engine::Engine, offload::target::current_fork, options::Options, pipeline::leases::Term,
};

/// A server that has just been started may be slow to take its first writes.
const ATTEMPTS_FOR_NEW_STORE: usize = 3;

fn single_writer(options: &Options) -> Option<&dyn SingleWriter> {
    options.log_storage.as_ref().filter(|_| !options.is_read_only())?.single_writer()
}

/// Refuses a storage that no store could use, before a directory joins a cluster.
///
/// # Errors
/// Those of [`SingleWriter::owner`], other than an outage.
pub fn check_for_newcomer(options: &Options) -> Result<()> {
    single_writer(options).map_or(Ok(()), |it| despite_outage(it.owner().wait().map(drop)))
}

/// Refuses a storage that is another store's, before a store that has had no logs is bound to it.
pub(crate) fn check_for_new_store(options: &Options, store: StoreId) -> Result<()> {
    let Some(storage) = single_writer(options) else { return Ok(()) };
    let mut owner = storage.owner().wait();
    for _ in 1..ATTEMPTS_FOR_NEW_STORE {
        if matches!(owner, Err(Error::StorageUnavailable(_))) {
            owner = storage.owner().wait();
        }
    }
    Claim::new(store).check(owner?)
}

/// Refuses a storage that is not its cluster's, before a member starts. The founder has claimed that.
pub(crate) fn check_for_member(options: &Options, store: StoreId) -> Result<()> {
    let Some(storage) = single_writer(options) else { return Ok(()) };
    let mut claim = Claim::new(store);
    claim.is_new = false;
    despite_outage(storage.owner().wait().and_then(|owner| claim.check(owner)))
}

pub(super) fn by_single_store(engine: &Engine, storage: &dyn LogStorage) -> Result<()> {
    let Some(storage) = storage.single_writer() else { return Ok(()) };
    let taken = storage.take_over(claim(engine, Term::default())?).wait();
    // A store without entries has no catalog to go on with, and may be about to found a cluster.
    if engine.state.head_index()?.get() == 0 { taken } else { despite_outage(taken) }
}

/// Returns the claim of a store that has applied every committed entry.
pub(super) fn claim(engine: &Engine, term: Term) -> Result<Claim> {
    let mut claim = Claim::new(engine.state.store_id());
    claim.term = term.0;
    claim.fork = current_fork(engine, engine.options.offload.as_ref().map(|it| &it.url))?.0;
    // Members that were given different storages must not each start their own.
    claim.is_new = engine.replication.is_none()
        && engine.state.lookup(&TenantName::default(), |it| it.next_log_id())? == LogId::new(1);
    Ok(claim)
}

pub(super) fn release(storage: &dyn LogStorage) {
    if let Some(Err(error)) = storage.single_writer().map(|it| it.release().wait()) {
        tracing::warn!(%error, "the log storage did not close cleanly");
    }
}

fn despite_outage(outcome: Result<()>) -> Result<()> {
    match outcome {
        Err(error @ Error::StorageUnavailable(_)) => {
            tracing::warn!(%error, "the catalog starts without its partition logs");
            Ok(())
        }
        outcome => outcome,
    }
}
