//! Copying what is sound of damaged logs into a new database.
//!
//! Offsets that are lost keep their place: an empty value under the key of the last of them records
//! the loss. Trims and purges remove it like an entry, and any release reads it as damage.

use std::collections::BTreeMap;

use rocksdb::{DB, WriteBatch};
use streambook_log::{Directory, create_private_dir};
use streambook_model::{Error, LogId, Result};

use super::{
    inspect::IdleLogs,
    keys,
    open::{self, Location},
    reclaim::flush,
    views::{Gap, Part, Views},
};
use crate::{
    entry::{Entry, NewEntry, Offset},
    storage::{LogKey, LogState},
};

/// What a salvage could not keep.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Salvaged {
    /// The offsets that are lost.
    pub gaps: Vec<Gap>,
    /// This is set if the last appends to some logs may be lost without a trace. A log that it does
    /// not list is one of those, and is empty in the copy.
    pub ends: Option<BTreeMap<LogId, End>>,
}

/// Where a salvaged log ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The log ends where the original did.
    Known,
    /// The log ends at this offset, and the original may have gone further.
    AtLeast(Offset),
}

impl IdleLogs {
    /// Whether everything in the logs can be read, so that a copy of their files loses nothing.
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
    /// A file operation failed.
    pub fn salvage(&self, backup: Option<&Self>, into: &Directory) -> Result<Salvaged> {
        let recovered = self.recover()?;
        let backup = backup.and_then(|backup| open::leniently(&backup.path));
        let mut views = recovered.views();
        views.dbs.extend(&backup);

        create_private_dir(&into.data_path())?;
        let new = open::or_create(&Location::in_store(into))?;
        // If only payloads are damaged, then the states say where each log ends.
        let known = recovered.known_ends.as_ref().filter(|_| self.check_structure().is_err());
        let mut gaps = Vec::new();
        let mut ends = BTreeMap::new();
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
}

/// Copies one log into `new`, and returns the state that it has there.
fn copy_log(views: &Views<'_>, log: LogKey, new: &DB, gaps: &mut Vec<Gap>) -> Result<LogState> {
    let contents = keys::contents(new)?;
    let write = |fill: &dyn Fn(&mut WriteBatch)| {
        let mut batch = WriteBatch::default();
        fill(&mut batch);
        new.write_without_wal(batch)
            .map_err(|cause| Error::io_from("write the salvaged logs", cause))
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
    let replayed = NewEntry::new(header.number_of_records, payload).with_event_times(event_times);
    state.append(log, replayed, header.timestamp)?;
    // The entries before it may be lost too.
    state.last = Some(header);
    Ok(())
}
