//! Checks the databases beside the log: `data/`, and a member's `raft/`.

use streambook_data::{IdleLogs, RocksLogStorageInternals};
use streambook_log::{
    Access, DataLocation, Directory,
    database::{self, Writes},
};
use streambook_model::{Error, Result};

use super::report::{Finding, FindingCode, PAYLOAD_RANGES_MAX, Verification};
use crate::audit::{
    checkpoint::DataCheckpoint, origin::Origin, payloads::describe_gaps, source::Source,
};

/// How much of `data/` to read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Depth {
    Structure,
    Payloads,
}

pub(super) fn verify_databases(
    origin: &Origin,
    source: &Source,
    depth: Depth,
    report: &mut Verification,
) {
    if let Err(fault) = verify_data(origin, source, depth, report) {
        report.add(Finding::of_error(&fault, FindingCode::DataDamaged));
    }
    if let Some(files) = source.files()
        && files.directory.manifest().member.is_some()
        && !origin.is_past()
        && let Err(fault) = verify_raft(&files.directory)
    {
        report.add(Finding::of_error(&fault, FindingCode::RaftDamaged));
    }
}

fn verify_data(
    origin: &Origin,
    source: &Source,
    depth: Depth,
    report: &mut Verification,
) -> Result<()> {
    let unavailable = |why: &str| match depth {
        Depth::Structure => Ok(()),
        Depth::Payloads => Err(Error::Unsupported(format!("no payload was read: {why}"))),
    };
    let Some(files) = source.files() else { return unavailable("an archive has none") };
    if origin.is_past() {
        return unavailable("an earlier moment has none");
    }
    if source.data != DataLocation::Local {
        return unavailable("they are in an embedder's storage");
    }
    let directory = &files.directory;
    let writable_storage = match origin {
        Origin::Running(store) if directory.access() == Access::ReadWrite => {
            store.partition_logs().built_in()?
        }
        _ => None,
    };
    match (writable_storage, depth) {
        (None, Depth::Structure) => IdleLogs::of(directory).check_structure(),
        (None, Depth::Payloads) => read_payloads(source, &IdleLogs::of(directory), report),
        (Some(storage), Depth::Structure) => storage.check_structure(source.store_id),
        (Some(storage), Depth::Payloads) => {
            storage.check_structure(source.store_id)?;
            // A checkpoint does not change, and is read from disk instead of the writer's cache.
            let checkpoint = DataCheckpoint::create(&storage, directory)?;
            read_payloads(source, &checkpoint.logs, report)
        }
    }
}

fn read_payloads(source: &Source, logs: &IdleLogs, report: &mut Verification) -> Result<()> {
    // The payloads are read even if the structure is damaged, to show which of them are lost.
    let structure = logs.check_structure();
    let mut damaged = Vec::new();
    let mut recorded = Vec::new();
    let entries = logs.read_payloads(|gap| {
        let gaps = if gap.is_recorded { &mut recorded } else { &mut damaged };
        if gaps.len() < PAYLOAD_RANGES_MAX {
            gaps.push(gap);
        } else if !gap.is_recorded {
            report.findings_omitted += 1;
        }
    });
    for range in describe_gaps(source, &damaged) {
        let finding = Finding::new(FindingCode::PayloadsDamaged, format!("{range} cannot be read"));
        report.add(Finding { payloads: Some(range), ..finding });
    }
    for range in describe_gaps(source, &recorded) {
        let message = format!("{range} were lost before a salvage");
        let warning = Finding::new(FindingCode::PayloadsLost, message);
        report.warnings.push(Finding { payloads: Some(range), ..warning });
    }
    report.payloads_read = entries.as_ref().ok().copied();
    structure.and(entries.map(drop))
}

fn verify_raft(directory: &Directory) -> Result<()> {
    let path = directory.raft_path();
    let witness = directory.raft_witness_path();
    let check = || database::check(&path, Writes::Synced, Some(&witness));
    match directory.access() {
        Access::ReadOnly => check().and_then(|()| database::read_all(&path)),
        // A running member may replace a file during a check, so the check gets three attempts.
        Access::ReadWrite => check().or_else(|_| check()).or_else(|_| check()),
    }
}
