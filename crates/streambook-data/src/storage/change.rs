//! The writes of a [`LogStorage`] as values, for a storage that queues or forwards them.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use streambook_model::{Error, Result, UnixMs};

use super::{CALL_OVERHEAD_BYTES, LogKey, LogState, LogStorage, Trim, message::remote};
use crate::{
    call::Call,
    condition::Condition,
    entry::{Entry, EntryHeader, NewEntry, Offset},
};

/// One call of a method that writes.
#[derive(Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each is the method of that name")]
pub enum Change {
    Provision(String),
    Append(
        #[serde(with = "remote::NewEntry")] NewEntry,
        #[serde(with = "remote::Condition")] Condition,
        UnixMs,
    ),
    Trim(#[serde(with = "remote::Trim")] Trim),
    Fence,
    Delete,
    SaveCursor(String, Option<Bytes>),
    ReplaceCursor {
        name: String,
        expected: Option<Bytes>,
        bytes: Bytes,
    },
    /// Only a single store imports, so this is never forwarded.
    #[serde(skip)]
    Import(Box<LogState>, Vec<Entry>),
}

/// The result of a [`Change`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Changed {
    /// An entry was appended.
    Appended(#[serde(with = "remote::EntryHeader")] EntryHeader),
    /// This is the trim mark.
    Trimmed(Offset),
    /// Whether the cursor was as expected.
    Replaced(bool),
    /// A log was deleted that has had entries.
    Emptied,
    /// Any other change was made.
    Done,
}

impl Change {
    /// The memory that it takes while it waits.
    pub fn bytes(&self) -> usize {
        let length = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
        CALL_OVERHEAD_BYTES
            + match self {
                Self::Append(entry, ..) => entry.bytes(),
                Self::SaveCursor(_, bytes) => length(bytes),
                Self::ReplaceCursor { expected, bytes, .. } => length(expected) + bytes.len(),
                Self::Import(_, entries) => entries.iter().map(Entry::bytes).sum(),
                Self::Provision(_) | Self::Trim(_) | Self::Fence | Self::Delete => 0,
            }
    }

    /// Calls the method that this stands for.
    pub fn make(self, storage: &dyn LogStorage, log: LogKey) -> Call<Changed> {
        let done = |call: Call<()>| call.map(|()| Changed::Done);
        match self {
            Self::Provision(label) => done(storage.provision(log, &label)),
            Self::Append(entry, condition, now) => {
                append_to(storage, log, entry, condition, now).map(Changed::Appended)
            }
            Self::Trim(trim) => storage.trim(log, trim).map(Changed::Trimmed),
            Self::Import(state, entries) => match storage.single_writer() {
                Some(storage) => done(storage.import(log, *state, entries)),
                None => {
                    Call::ready(Err(Error::Unsupported("the log storage imports no logs".into())))
                }
            },
            Self::Fence => done(storage.fence(log)),
            Self::Delete => done(storage.delete(log)),
            Self::SaveCursor(name, bytes) => done(storage.save_cursor(log, &name, bytes)),
            Self::ReplaceCursor { name, expected, bytes } => {
                storage.replace_cursor(log, &name, expected, bytes).map(Changed::Replaced)
            }
        }
    }
}

/// Calls `append_if` only if there is a condition, since a storage may lack that method.
pub(crate) fn append_to(
    storage: &dyn LogStorage,
    log: LogKey,
    entry: NewEntry,
    condition: Condition,
    now: UnixMs,
) -> Call<EntryHeader> {
    if condition.is_empty() {
        storage.append(log, entry, now)
    } else {
        storage.append_if(log, entry, condition, now)
    }
}

/// Awaits the result of a call that was passed on as a value, and has `pick` take what its method
/// returns.
pub fn picked<Passed: 'static, T: Send + 'static>(
    call: impl Future<Output = Result<Passed>> + Send + 'static,
    pick: fn(Passed) -> Option<T>,
) -> Call<T> {
    let misfit = || Error::OutcomeUnknown("a result does not fit its call".to_owned());
    Call::new(async move { pick(call.await?).ok_or_else(misfit) })
}

/// Implements the writes of [`LogStorage`] through a method `write(LogKey, Change)`, which returns a
/// future of [`Changed`].
#[macro_export]
macro_rules! writes_as_changes {
    () => {
        fn append(&self, log: LogKey, entry: NewEntry, now: UnixMs) -> Call<EntryHeader> {
            self.append_if(log, entry, Condition::default(), now)
        }

        fn append_if(
            &self,
            log: LogKey,
            entry: NewEntry,
            condition: Condition,
            now: UnixMs,
        ) -> Call<EntryHeader> {
            let appended = |it| if let Changed::Appended(it) = it { Some(it) } else { None };
            $crate::picked(self.write(log, Change::Append(entry, condition, now)), appended)
        }

        fn trim(&self, log: LogKey, trim: Trim) -> Call<Offset> {
            let trimmed = |it| if let Changed::Trimmed(it) = it { Some(it) } else { None };
            $crate::picked(self.write(log, Change::Trim(trim)), trimmed)
        }

        fn fence(&self, log: LogKey) -> Call<()> {
            $crate::picked(self.write(log, Change::Fence), |_| Some(()))
        }

        fn delete(&self, log: LogKey) -> Call<()> {
            $crate::picked(self.write(log, Change::Delete), |_| Some(()))
        }

        fn save_cursor(&self, log: LogKey, name: &str, bytes: Option<Bytes>) -> Call<()> {
            let change = Change::SaveCursor(name.to_owned(), bytes);
            $crate::picked(self.write(log, change), |_| Some(()))
        }

        fn replace_cursor(
            &self,
            log: LogKey,
            name: &str,
            expected: Option<Bytes>,
            bytes: Bytes,
        ) -> Call<bool> {
            let change = Change::ReplaceCursor { name: name.to_owned(), expected, bytes };
            let replaced = |it| if let Changed::Replaced(it) = it { Some(it) } else { None };
            $crate::picked(self.write(log, change), replaced)
        }
    };
}
