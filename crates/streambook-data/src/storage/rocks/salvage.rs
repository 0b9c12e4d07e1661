//! Copying what is sound of damaged logs into a new database.
//!
//! Offsets that are lost keep their place: an empty value under the key of the last of them records
//! the loss. Trims and purges remove it like an entry, and any release reads it as damage.

use std::collections::{BTreeMap, BTreeSet};

use rocksdb::{DB, DBRecoveryMode, DEFAULT_COLUMN_FAMILY_NAME, LiveFile, Snapshot, WriteBatch};
use streambook_log::{Directory, create_private_dir, database, scratch};
use streambook_model::{Error, LogId, Result, StoreId};
use tempfile::TempDir;

use super::{
    inspect::IdleLogs,
    keys,
    open::{self, Location},
    readable::{Gap, Part, Views},
    reclaim::flush,
};
use crate::{Entry, LogKey, LogState, NewEntry, Offset};

/// What a salvage could not keep.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Salvaged {
    /// The offsets that are lost.
    pub gaps: Vec<Gap>,
    /// Set if the last appends to some logs may be lost without a trace. A log that it does not list
    /// is one of those, and is empty now.
    pub ends: Option<BTreeMap<LogId, End>>,
}

/// Where a salvaged log ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// Where the original did.
    Known,
    /// At this offset. The original may have gone further.
    AtLeast(Offset),
}

impl IdleLogs {
    /// Whether all of them can be read, so that a copy of their files loses nothing.
    ///
    /// # Errors
    /// They are of a newer format.
    pub fn are_sound(&self) -> Result<bool> {
        match self.read_sound() {
            // A disk that cannot read one block will not read it the next time either.
            Err(Error::Damaged { .. } | Error::Io { .. }) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    /// Makes the `data/` of a store that is being created from what can be read of these logs, and
    /// of `backup`, an earlier copy of them.
    ///
    /// # Errors
    /// The file system refused.
    pub fn salvage(&self, backup: Option<&Self>, into: &Directory) -> Result<Salvaged> {
        let (remains, backup) = (Remains::of(self)?, backup.and_then(Self::open_leniently));
        let mut views = remains.views();
        views.dbs.extend(&backup);

        create_private_dir(&into.data_path())?;
        let new = open::or_create(&Location::in_store(into))?;
        // If only payloads are damaged, then the states say where each log ends.
        let known = remains.known_ends.as_ref().filter(|_| self.check_structure().is_err());
        let (mut gaps, mut ends) = (Vec::new(), BTreeMap::new());
        for log in views.logs()? {
            let state = copy_log(&views, log, &new, &mut gaps)?;
            if let Some(known) = known {
                let is_known = state.is_fenced() || known.contains(&log.log);
                ends.insert(log.log, if is_known { End::Known } else { End::AtLeast(state.end()) });
            }
        }
        flush(&new)?;
        Ok(Salvaged { gaps, ends: known.map(|_| ends) })
    }

    /// The database as its MANIFEST lists it, if that opens at all.
    fn open_leniently(&self) -> Option<DB> {
        database::require_openable(&self.path).ok()?;
        let mut options = open::options();
        options.set_wal_recovery_mode(DBRecoveryMode::PointInTime);
        options.set_paranoid_checks(false);
        let families = [DEFAULT_COLUMN_FAMILY_NAME, keys::CONTENTS].map(|it| (it, options.clone()));
        DB::open_cf_with_opts_for_read_only(&options, &self.path, families, false).ok()
    }
}

/// The two views of damaged logs.
pub(super) struct Remains {
    listed: Option<DB>,
    repaired: DB,
    /// Whether `repaired` has later changes than `listed`.
    is_repaired_later: bool,
    /// `None` if no change of any log's state is missing. Otherwise, the logs that were written to
    /// after the last change that is.
    known_ends: Option<BTreeSet<LogId>>,
    store: StoreId,
    _scratch: TempDir,
}

impl Remains {
    pub fn of(logs: &IdleLogs) -> Result<Self> {
        let (listed, scratch) = (logs.open_leniently(), scratch::directory()?);
        let repaired = database::repair_tables(
            &logs.path,
            scratch.path(),
            open::options(),
            &[keys::CONTENTS],
        )?;
        let has_all_states = has_all_states(logs, listed.as_ref(), &repaired)?;
        // A repair loses the order of overlapping tables, which a lookup by key relies on.
        repaired.compact_range(None::<&[u8]>, None::<&[u8]>);

        let mut last_gap = (!has_all_states).then(|| repaired.snapshot());
        let reached =
            database::replay_logs(&logs.path, &repaired, || last_gap = Some(repaired.snapshot()))?;
        if database::witnessed_sequence(&logs.witness).is_none_or(|witnessed| witnessed > reached) {
            last_gap = Some(repaired.snapshot());
        }
        let views = Views { dbs: vec![&repaired], store: logs.store };
        let known_ends = last_gap.map(|gap| changed_since(&gap, &views)).transpose()?;
        let is_repaired_later =
            listed.as_ref().is_none_or(|db| db.latest_sequence_number() < reached);
        let store = logs.store;
        Ok(Self { listed, repaired, is_repaired_later, known_ends, store, _scratch: scratch })
    }

    pub fn views(&self) -> Views<'_> {
        let mut dbs: Vec<_> = self.listed.iter().chain([&self.repaired]).collect();
        if self.is_repaired_later {
            dbs.reverse();
        }
        Views { dbs, store: self.store }
    }
}

/// Whether each table that the repair could not use is known to hold payloads, and so no states.
fn has_all_states(logs: &IdleLogs, listed: Option<&DB>, repaired: &DB) -> Result<bool> {
    let tables = |db: &DB| db.live_files().map_err(|cause| Error::io("list the tables", cause));
    let name = |table: &LiveFile| table.name.trim_start_matches('/').to_owned();
    let listed = listed.map(tables).transpose()?.unwrap_or_default();
    let of_payloads = listed.iter().filter(|table| table.column_family_name == keys::CONTENTS);
    let accounted: BTreeSet<_> = tables(repaired)?.iter().chain(of_payloads).map(name).collect();
    let mut all = database::table_names(&logs.path)?.into_iter().chain(listed.iter().map(name));
    Ok(all.all(|table| accounted.contains(&table)))
}

fn changed_since(then: &Snapshot<'_>, now: &Views<'_>) -> Result<BTreeSet<LogId>> {
    let mut changed = BTreeSet::new();
    for log in now.logs()? {
        let before =
            then.get(keys::state(log)).map_err(|it| Error::io("read scratch space", it))?;
        let before = before.and_then(|bytes| LogState::decode(log, &bytes).ok());
        if before.unwrap_or_default() != now.state(log) {
            changed.insert(log.log);
        }
    }
    Ok(changed)
}

/// Gives the state that the log has in `new`.
fn copy_log(views: &Views<'_>, log: LogKey, new: &DB, gaps: &mut Vec<Gap>) -> Result<LogState> {
    let contents = keys::contents(new)?;
    let write = |fill: &dyn Fn(&mut WriteBatch)| {
        let mut batch = WriteBatch::default();
        fill(&mut batch);
        new.write_without_wal(batch).map_err(|cause| Error::io("write the salvaged logs", cause))
    };
    let put = |key: Vec<u8>, value: &[u8]| write(&|batch| batch.put_cf(&contents, &key, value));

    let mut state = views.state(log);
    if !state.is_deleted() {
        for (name, bytes) in views.cursors(log) {
            put(keys::cursor(log, &name), &bytes)?;
        }
        views.walk(log, &state.clone(), |part| match part {
            Part::Entry(entry) => {
                put(keys::entry(log, entry.header.last_record()), &entry.encode(log))?;
                if entry.header.end() > state.end() {
                    catch_up(&mut state, log, entry)?;
                }
                Ok(())
            }
            Part::Gap(gap) => {
                let last = Offset::new(gap.offsets.end.get() - 1);
                gaps.push(gap);
                put(keys::entry(log, last), &[])
            }
        })?;
    }
    write(&|batch| batch.put(keys::state(log), state.encode(log)))?;
    Ok(state)
}

/// Brings a state up to an entry whose own state is lost.
fn catch_up(state: &mut LogState, log: LogKey, entry: Entry) -> Result<()> {
    let Entry { header, payload, event_times } = entry;
    let again = NewEntry::new(header.number_of_records, payload).with_event_times(event_times);
    state.append(log, again, header.timestamp)?;
    // The entries before it may be lost too.
    state.last = Some(header);
    Ok(())
}
