//! Names a point in a log, by index or by time, and finds it there.

use streambook_model::{Activity, Error, LogIndex, Result, UnixMs, internal::EntryHeader};

use super::source::Source;

/// A point in a log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Moment {
    /// Just after its last entry.
    #[default]
    Head,
    /// Just after this entry. Zero is before the first.
    Index(LogIndex),
    /// Just after the last entry that was committed at or before this time. Where commit times
    /// are ahead of the clock and the log cannot tell, it is refused with `invalid_argument`.
    Time(UnixMs),
}

impl From<LogIndex> for Moment {
    fn from(index: LogIndex) -> Self {
        Self::Index(index)
    }
}

impl From<UnixMs> for Moment {
    fn from(time: UnixMs) -> Self {
        Self::Time(time)
    }
}

impl Source {
    /// Returns the index of the last entry at `moment`. Commit times ahead of `now` are not
    /// trusted.
    pub(super) fn index_at(&self, moment: Moment, now: UnixMs) -> Result<LogIndex> {
        match moment {
            Moment::Head => Ok(self.head.index),
            Moment::Index(index) => self.require_index(index).map(|()| index),
            Moment::Time(time) => self.last_written_by(time, now),
        }
    }

    /// Returns the index of the last entry that was written at or before `time`.
    ///
    /// One write under a wrong clock puts all later commit times ahead. Such an entry is dated by
    /// the clock reading that it records or, if that is ahead too, by the entries around it.
    fn last_written_by(&self, time: UnixMs, now: UnixMs) -> Result<LogIndex> {
        let is_implausible = |it: UnixMs| it.is_ahead_of(now) && !time.is_ahead_of(now);
        // No entry was written after its commit time, and commit times never decrease.
        let start = self.snapshots().last_committed_by(time, self.head.index).unwrap_or(self.base);
        let mut last = start.index;
        let mut first_later = None;
        // This scans, because a binary search could hit damage that lies after the answer.
        for record in self.tracked(Activity::Search, start.index, self.head.index) {
            let record = record?;
            let EntryHeader { index, committed_at, .. } = record.header()?;
            let written_at = if is_implausible(committed_at) {
                record.entry()?.decided_at()
            } else {
                committed_at
            };
            if written_at <= time {
                last = index;
            } else if !is_implausible(written_at) {
                first_later = Some(index);
                break;
            }
        }
        let first_later = match (first_later, self.damage()) {
            (Some(index), _) => index,
            // Lost entries may have been committed before that time.
            (None, Some(damage)) => return Err(damage.clone()),
            (None, None) => self.head.index.next(),
        };
        if last.next() != first_later {
            let first = last.next();
            let last = first_later.previous();
            return Err(Error::invalid(format!(
                "the commit times from index {first} through {last} are ahead of the clock, so the \
                 log cannot tell which of those entries were written by then: give an index instead"
            )));
        }
        Ok(last)
    }
}
