//! Opening damaged logs in two ways, which together show all that can still be read.

use std::{collections::BTreeSet, path::Path};

use rocksdb::{DB, LiveFile, Snapshot};
use streambook_log::{database, scratch};
use streambook_model::{Error, LogId, Result, StoreId};
use tempfile::TempDir;

use super::{keys, open, views::Views};
use crate::storage::state::LogState;

/// The two views of damaged logs.
pub(super) struct RecoveredLogs {
    /// The database as its MANIFEST lists it, if that opens.
    listed: Option<DB>,
    /// A copy that was rebuilt from the tables and the write-ahead logs.
    repaired: DB,
    /// Whether `repaired` has later changes than `listed`.
    is_repaired_later: bool,
    /// `None` if no change of any log's state is missing. Otherwise, the logs that were written to
    /// after the last change that is.
    pub known_ends: Option<BTreeSet<LogId>>,
    store: StoreId,
    _scratch: TempDir,
}

impl RecoveredLogs {
    pub fn open(path: &Path, witness: &Path, store: StoreId) -> Result<Self> {
        let listed = open::leniently(path);
        let scratch = scratch::directory()?;
        let repaired =
            database::repair_tables(path, scratch.path(), open::options(), &[keys::CONTENTS])?;
        let has_all_states = has_all_states(path, listed.as_ref(), &repaired)?;
        // A repair loses the order of overlapping tables, which a lookup by key relies on.
        repaired.compact_range(None::<&[u8]>, None::<&[u8]>);

        // This is the copy as it was at the last point where changes may be missing.
        let mut last_gap = (!has_all_states).then(|| repaired.snapshot());
        let reached =
            database::replay_logs(path, &repaired, || last_gap = Some(repaired.snapshot()))?;
        if database::witnessed_sequence(witness).is_none_or(|witnessed| witnessed > reached) {
            last_gap = Some(repaired.snapshot());
        }
        let views = Views { dbs: vec![&repaired], store };
        let known_ends = last_gap.map(|gap| changed_since(&gap, &views)).transpose()?;
        let is_repaired_later =
            listed.as_ref().is_none_or(|db| db.latest_sequence_number() < reached);

        Ok(Self { listed, repaired, is_repaired_later, known_ends, store, _scratch: scratch })
    }

    /// Returns both views, with the later one first.
    pub fn views(&self) -> Views<'_> {
        let mut dbs: Vec<_> = self.listed.iter().chain([&self.repaired]).collect();
        if self.is_repaired_later {
            dbs.reverse();
        }
        Views { dbs, store: self.store }
    }
}

/// Whether each table that the repair could not use is known to hold payloads, and so no states.
fn has_all_states(path: &Path, listed: Option<&DB>, repaired: &DB) -> Result<bool> {
    let tables =
        |db: &DB| db.live_files().map_err(|cause| Error::io_from("list the tables", cause));
    let name = |table: &LiveFile| table.name.trim_start_matches('/').to_owned();
    let listed = listed.map(tables).transpose()?.unwrap_or_default();
    let of_payloads = listed.iter().filter(|table| table.column_family_name == keys::CONTENTS);
    let accounted: BTreeSet<_> = tables(repaired)?.iter().chain(of_payloads).map(name).collect();
    let mut all = database::table_names(path)?.into_iter().chain(listed.iter().map(name));
    Ok(all.all(|table| accounted.contains(&table)))
}

/// Returns the logs whose state has changed since the snapshot `then`.
fn changed_since(then: &Snapshot<'_>, now: &Views<'_>) -> Result<BTreeSet<LogId>> {
    let mut changed = BTreeSet::new();
    for log in now.logs()? {
        let before =
            then.get(keys::state(log)).map_err(|it| Error::io_from("read scratch space", it))?;
        let before = before.and_then(|bytes| LogState::decode(log, &bytes).ok());
        if before.unwrap_or_default() != now.state(log) {
            changed.insert(log.log);
        }
    }
    Ok(changed)
}
