//! The rules of one log, free of I/O, for every storage to share.

use std::collections::VecDeque;

use streambook_model::{Error, Result, UnixMs, limits::CLOCK_AHEAD_MAX};

use crate::{
    condition::{Condition, Epoch},
    entry::{Entry, EntryHeader, NewEntry, Offset},
    limits::CADENCE_WINDOW_ROWS,
    storage::LogKey,
};

/// All that is known of a log without reading its entries. The default is an empty log.
///
/// It takes at most 608 bytes when [encoded](Self::encode), however long the log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LogState {
    pub(crate) fenced: bool,
    pub(crate) deleted: bool,
    pub(crate) epoch: Epoch,
    pub(crate) trim_mark: Offset,
    pub(crate) stored_from: Offset,
    /// The header of the last entry. It stays when that entry is removed, since the next entry
    /// continues from it.
    pub(crate) last: Option<EntryHeader>,
    pub(crate) earliest_event: UnixMs,
    pub(crate) latest_event: UnixMs,
    /// The event times of the last visible rows, in offset order.
    pub(crate) recent: VecDeque<UnixMs>,
}

impl LogState {
    /// The offset that the next record will get.
    pub fn end(&self) -> Offset {
        self.last.map_or(Offset::ZERO, |last| last.end())
    }

    /// The first visible offset.
    pub fn trim_mark(&self) -> Offset {
        self.trim_mark
    }

    /// The first offset that the storage must keep. It is at or below the trim mark.
    pub fn stored_from(&self) -> Offset {
        self.stored_from
    }

    /// The visible records.
    pub fn row_count(&self) -> u64 {
        self.end().since(self.trim_mark)
    }

    /// The highest epoch that an append has had.
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// Whether the log has ended for good.
    pub fn is_fenced(&self) -> bool {
        self.fenced
    }

    /// Whether its entries and cursors were deleted.
    pub fn is_deleted(&self) -> bool {
        self.deleted
    }

    /// Gives `entry` its place at the end of the log, and returns what is to be stored.
    ///
    /// # Errors
    /// The log is fenced, or the entry is invalid. The state is then unchanged.
    pub fn append(&mut self, log: LogKey, entry: NewEntry, now: UnixMs) -> Result<Entry> {
        self.append_if(log, entry, Condition::default(), now)
    }

    /// As [`append`](Self::append), provided that `condition` holds.
    ///
    /// # Errors
    /// Also [`Error::StaleEpoch`], or else [`Error::OffsetConflict`].
    pub fn append_if(
        &mut self,
        log: LogKey,
        entry: NewEntry,
        condition: Condition,
        now: UnixMs,
    ) -> Result<Entry> {
        entry.validate(now)?;
        self.check_unfenced(log)?;
        self.check(log, condition)?;
        self.epoch = condition.epoch.unwrap_or(self.epoch);
        let NewEntry { number_of_records, payload, event_times } = entry;
        let entry_size = payload.len() as u64;
        let size_before = self.last.map_or(0, |last| last.cumulative_size);
        let header = EntryHeader {
            offset: self.end(),
            number_of_records,
            timestamp: self.last.map_or(now, |last| last.timestamp.max(now)),
            entry_size,
            cumulative_size: size_before.saturating_add(entry_size),
        };
        let entry = Entry { header, payload, event_times };
        self.forget_impossible_times(now);
        // The write time stays ahead after a wrong clock, and then says nothing of these records.
        let is_undated = entry.event_times.is_empty() && header.timestamp.is_ahead_of(now);
        let times = if is_undated { &[now] } else { entry.times_from(header.offset) };
        self.record_times(times, number_of_records as usize);
        self.last = Some(header);
        Ok(entry)
    }

    /// Raises the trim mark, at most to the end of the log, and returns it.
    ///
    /// # Errors
    /// The log is fenced: a drop that keeps the data keeps all of it.
    pub fn trim(&mut self, log: LogKey, trim: Trim) -> Result<Offset> {
        self.check_unfenced(log)?;
        let before = trim.before.min(self.end());
        if trim.remove {
            self.stored_from = self.stored_from.max(before);
        }
        if before > self.trim_mark {
            self.trim_mark = before;
            let visible = usize::try_from(self.row_count()).unwrap_or(usize::MAX);
            self.recent.drain(..self.recent.len().saturating_sub(visible));
            let known = self.recent.iter().copied();
            if self.recent.len() == visible {
                self.latest_event = known.clone().max().unwrap_or_default();
            }
            self.earliest_event = known.chain(trim.first_event).min().unwrap_or_default();
        }
        Ok(self.trim_mark)
    }

    /// Ends the log for good.
    pub fn fence(&mut self) {
        self.fenced = true;
    }

    /// Fences the log, and forgets everything but where it ended and its epoch.
    pub fn delete(&mut self) {
        let end = self.end();
        *self = Self {
            fenced: true,
            deleted: true,
            epoch: self.epoch,
            trim_mark: end,
            stored_from: end,
            last: self.last,
            ..Self::default()
        };
    }

    fn check(&self, log: LogKey, condition: Condition) -> Result<()> {
        if let Some(epoch) = condition.epoch.filter(|epoch| *epoch < self.epoch) {
            return Err(Error::stale_epoch(log.log, epoch, self.epoch));
        }
        if let Some(expected) = condition.expected_offset.filter(|offset| *offset != self.end()) {
            return Err(Error::offset_conflict(log.log, expected, self.end()));
        }
        Ok(())
    }

    pub(crate) fn check_unfenced(&self, log: LogKey) -> Result<()> {
        if self.fenced { Err(Error::LogFenced(log.log)) } else { Ok(()) }
    }

    pub(crate) fn check_undeleted(&self, log: LogKey) -> Result<()> {
        if self.deleted { Err(Error::LogFenced(log.log)) } else { Ok(()) }
    }

    /// Forgets event times that would be refused now, which a wrong clock once let in. As the
    /// latest time, one of them would hide whether the log is still being written to.
    fn forget_impossible_times(&mut self, now: UnixMs) {
        let horizon = now.plus(CLOCK_AHEAD_MAX);
        if self.latest_event > horizon {
            self.recent.retain(|time| *time <= horizon);
            self.latest_event = self.recent.iter().copied().max().unwrap_or_default();
        }
    }

    /// Updates the range and the window of event times. `times` holds one time for all `records`,
    /// or one for each.
    fn record_times(&mut self, times: &[UnixMs], records: usize) {
        if self.row_count() == 0 {
            self.earliest_event = UnixMs::new(u64::MAX);
            self.latest_event = UnixMs::default();
        }
        for time in times {
            self.earliest_event = self.earliest_event.min(*time);
            self.latest_event = self.latest_event.max(*time);
        }
        let kept = records.min(CADENCE_WINDOW_ROWS);
        self.recent.drain(..(self.recent.len() + kept).saturating_sub(CADENCE_WINDOW_ROWS));
        self.recent.extend(times[times.len().saturating_sub(kept)..].iter().cycle().take(kept));
    }
}

/// Asks a storage to hide, or also to remove, the start of a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trim {
    /// The first offset that stays visible.
    pub before: Offset,
    /// Whether the entries that end at or before it are also removed.
    pub remove: bool,
    /// The earliest event time in what stays of the entry at `before`, so that no storage has to
    /// read it.
    pub(crate) first_event: Option<UnixMs>,
}

impl Trim {
    /// Hides what lies before an offset.
    pub fn soft(before: Offset) -> Self {
        Self { before, remove: false, first_event: None }
    }

    /// Hides what lies before an offset, and removes the entries that lie wholly there.
    pub fn hard(before: Offset) -> Self {
        Self { remove: true, ..Self::soft(before) }
    }
}
