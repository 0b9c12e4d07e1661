//! Names the entry that a read must wait for.

use streambook_model::{Cursor, CursorFault, Error, LogIndex, Result, internal::CursorInternals};

use crate::state::ReadState;

/// The entry that a read must reflect.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Required {
    /// The entry at this index, such as that of a [`Committed`](crate::Committed) write.
    Index(LogIndex),
    /// The exact entry that this cursor, of any tenant or subject, points at. Unlike an index, it
    /// notices another store or a replaced history.
    Cursor(Cursor),
}

impl From<LogIndex> for Required {
    fn from(index: LogIndex) -> Self {
        Self::Index(index)
    }
}

impl From<Cursor> for Required {
    fn from(cursor: Cursor) -> Self {
        Self::Cursor(cursor)
    }
}

impl From<&Cursor> for Required {
    fn from(cursor: &Cursor) -> Self {
        Self::Cursor(cursor.clone())
    }
}

impl Required {
    /// Returns the index to wait for. A cursor past the head can be checked only once the log has
    /// reached it, so the caller must call this again after its wait.
    pub(crate) fn index_in(&self, state: &ReadState) -> Result<LogIndex> {
        let cursor = match self {
            Self::Index(index) => return Ok(*index),
            Self::Cursor(cursor) => cursor,
        };
        if cursor.store() != state.store_id() {
            return Err(Error::InvalidCursor(CursorFault::OtherStore));
        }
        match state.image()?.log().position_at(cursor.index())? {
            Some(position) if position != cursor.position() => {
                Err(Error::InvalidCursor(CursorFault::Diverged))
            }
            _ => Ok(cursor.index()),
        }
    }
}
