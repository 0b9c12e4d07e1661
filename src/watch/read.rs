//! How a watch fills its buffer: from the recent entries if it is near the head, or else from the log.

use streambook_log::Record;
use streambook_model::{
    Entry, Family, LogIndex, Result,
    internal::{CursorInternals, EntryHeader},
};

use super::{Watch, undelivered::Undelivered};

/// One read of the log ends at any of these three limits. They bound the memory of a watch, and
/// how far it reads without reporting progress.
pub(crate) const SCANNED_ENTRIES_MAX: u64 = 4096;
const BUFFERED_ENTRIES_MAX: usize = 128;
const BUFFERED_BYTES_MAX: usize = 256 * 1024;
/// One read of the recent entries looks at this many groups.
const RECENT_GROUPS_MAX: usize = 256;

impl Watch {
    pub(super) fn read_more(&mut self) -> Result<()> {
        let farthest =
            LogIndex::new(self.scanned.index().get().saturating_add(SCANNED_ENTRIES_MAX));
        let through = self.end_index.unwrap_or(farthest).min(farthest);
        if self.scanned.partial().is_none() && self.read_recent(through)? {
            return Ok(());
        }
        let Some(meter) = self.store.meter.clone() else { return self.read_log(through) };
        let mut outcome = Ok(());
        meter.run_read(&mut || outcome = self.read_log(through));
        outcome
    }

    /// Reads the entries that all watches share. Returns false if this one is too far behind them.
    fn read_recent(&mut self, through: LogIndex) -> Result<bool> {
        let recent = &self.store.engine.state.recent;
        let Some(groups) = recent.groups_after(self.scanned.position(), RECENT_GROUPS_MAX) else {
            return Ok(false);
        };
        let mut bytes = 0;
        for group in &groups {
            let decoded = group.decoded()?;
            if group.last.index <= through && !decoded.may_touch(&self.scanned.subject().scope) {
                self.scanned.move_to(group.last);
                self.last_change = self.last_change.max(decoded.last_change);
                continue;
            }
            for (record, (header, entry)) in group.entries_after(self.scanned.position())? {
                if header.index > through {
                    return Ok(true);
                }
                let subject = self.scanned.subject();
                if !entry.events.iter().any(|event| subject.matches(event)) {
                    self.pass(record, header);
                } else if !self.buffer(record, header, &mut bytes, || Ok(entry.clone()))? {
                    return Ok(true);
                }
            }
        }
        Ok(true)
    }

    fn read_log(&mut self, through: LogIndex) -> Result<()> {
        let image = self.store.engine.state.image()?;
        let mut bytes = 0;
        // A watch that starts in the middle of an entry first buffers the rest of that entry.
        if self.scanned.partial().is_some() {
            let record = image.log().record(self.scanned.index())?;
            if !self.buffer(&record, &record.header()?, &mut bytes, || record.entry())? {
                return Ok(());
            }
        }
        let through = through.min(image.head().index);
        if through <= self.scanned.index() {
            return Ok(());
        }
        for record in image.log().records(self.scanned.position(), through) {
            let record = record?;
            if !self.buffer(&record, &record.header()?, &mut bytes, || record.entry())? {
                break;
            }
        }
        Ok(())
    }

    /// Buffers what matches in `record`, adds the stored bytes that this retains to `bytes`, and
    /// returns whether the read may go on. A record for which there was no memory is read again.
    fn buffer(
        &mut self,
        record: &Record,
        header: &EntryHeader,
        bytes: &mut usize,
        entry_of: impl FnOnce() -> Result<Entry>,
    ) -> Result<bool> {
        if !self.buffered.is_empty() && !self.decoder.may_read_ahead(record) {
            return Ok(false);
        }
        if header.tenant != *self.scanned.tenant()
            || !header.families.may_hold(self.scanned.subject().family)
        {
            self.pass(record, header);
            return Ok(true);
        }
        let Some(entry) = self.decoder.obtain(record, self.envelopes_max, entry_of)? else {
            return Ok(false);
        };
        let already_seen = self.scanned.partial().unwrap_or(0);
        self.pass(record, header);
        let entry = Undelivered::new(entry, record, &self.scanned, already_seen);
        if entry.is_empty() {
            self.decoder.release_last();
        } else {
            self.buffered.push_back(entry);
            *bytes += record.expanded_bytes();
        }
        let is_full = self.buffered.len() >= BUFFERED_ENTRIES_MAX
            || *bytes >= BUFFERED_BYTES_MAX
            || self.decoder.is_full();
        Ok(!is_full)
    }

    /// Moves past an entry that has been read.
    fn pass(&mut self, record: &Record, header: &EntryHeader) {
        self.scanned.move_to(record.position());
        if header.families.contains(Family::All) {
            self.last_change = header.index;
        }
    }
}
