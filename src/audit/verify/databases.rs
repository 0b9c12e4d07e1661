//! The databases beside the log: `data/`, and a member's `raft/`.

use streambook_data::{Gap, IdleLogs, RocksLogStorageInternals};
use streambook_log::{
    Access, DataLocation, Directory,
    database::{self, Writes},
};
use streambook_model::{Error, Result};

use super::{Finding, FindingCode, Verification, report::STRETCHES_MAX};
use crate::audit::{Audit, Origin, Source, copy::Checkpoint};

/// How much of `data/` to read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Depth {
    Structure,
    Payloads,
}

impl Audit {
    pub(super) fn verify_databases(
        &self,
        source: &Source,
        depth: Depth,
        report: &mut Verification,
    ) {
        if let Err(fault) = self.verify_data(source, depth, report) {
            report.add(Finding::of_error(&fault, FindingCode::DataDamaged));
        }
        let directory = source.files().map(|files| &files.directory);
        let member = directory.filter(|it| it.manifest().member.is_some() && !self.is_past());
        if let Some(Err(fault)) = member.map(verify_raft) {
            report.add(Finding::of_error(&fault, FindingCode::RaftDamaged));
        }
    }

    fn verify_data(&self, source: &Source, depth: Depth, report: &mut Verification) -> Result<()> {
        let unavailable = |why: &str| match depth {
            Depth::Structure => Ok(()),
            Depth::Payloads => Err(Error::Unsupported(format!("no payload was read: {why}"))),
        };
        let directory = match source.files() {
            None => return unavailable("an archive has none"),
            Some(_) if self.is_past() => return unavailable("an earlier moment has none"),
            Some(_) if source.data != DataLocation::Local => {
                return unavailable("they are in an embedder's storage");
            }
            Some(files) => &files.directory,
        };
        let written = match &self.origin {
            Origin::Running(store) if directory.access() == Access::ReadWrite => {
                store.partition_logs().built_in()?
            }
            _ => None,
        };
        match (written, depth) {
            (None, Depth::Structure) => IdleLogs::of(directory).check_structure(),
            (None, Depth::Payloads) => read_payloads(source, &IdleLogs::of(directory), report),
            (Some(storage), Depth::Structure) => storage.check_structure(source.store_id),
            (Some(storage), Depth::Payloads) => {
                storage.check_structure(source.store_id)?;
                // It holds still, and is read from the disk and not from the writer's cache.
                let checkpoint = Checkpoint::of(&storage, directory)?;
                read_payloads(source, &checkpoint.logs, report)
            }
        }
    }
}

fn read_payloads(source: &Source, logs: &IdleLogs, report: &mut Verification) -> Result<()> {
    // Reading goes on past damage in the structure, to name what that damage has cost.
    let structure = logs.check_structure();
    let (mut damaged, mut recorded) = (Vec::<Gap>::new(), Vec::new());
    let entries = logs.read_payloads(|gap| {
        let alike = if gap.is_recorded { &mut recorded } else { &mut damaged };
        if alike.len() < STRETCHES_MAX {
            alike.push(gap);
        } else if !gap.is_recorded {
            report.findings_omitted += 1;
        }
    });
    for range in source.ranges_of(&damaged) {
        let finding = Finding::new(FindingCode::PayloadsDamaged, format!("{range} cannot be read"));
        report.add(Finding { payloads: Some(range), ..finding });
    }
    for range in source.ranges_of(&recorded) {
        let message = format!("{range} were lost before a salvage");
        let warning = Finding::new(FindingCode::PayloadsLost, message);
        report.warnings.push(Finding { payloads: Some(range), ..warning });
    }
    report.payloads_read = entries.as_ref().ok().copied();
    structure.and(entries.map(drop))
}

fn verify_raft(directory: &Directory) -> Result<()> {
    let (path, witness) = (directory.raft_path(), directory.raft_witness_path());
    let check = || database::check(&path, Writes::Synced, Some(&witness));
    match directory.access() {
        Access::ReadOnly => check().and_then(|()| database::read_all(&path)),
        // The running member may replace a file during one look.
        Access::ReadWrite => check().or_else(|_| check()).or_else(|_| check()),
    }
}
