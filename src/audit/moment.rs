//! Names a point in a log, by index or by time.

use streambook_model::{LogIndex, UnixMs};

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
