//! The trait behind every projection, and the one way that an entry gets applied.

use std::{
    ops::ControlFlow,
    panic::{AssertUnwindSafe, catch_unwind},
};

use crate::{
    entry::Entry,
    error::{Error, ErrorCode, Place, Result},
    ids::{Digest, LogIndex, ProjectionName},
    rows::{Changes, KeyRange, RowSource, Rows, RowsInternals},
    types::Follower,
};

/// Any failure of an applier or of a consumer's handler.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Derives rows from the log.
///
/// [`apply`](Self::apply) must be a pure function of the entry and the rows: no clock, randomness,
/// hash-map order, I/O or other projection. In return each entry is applied exactly once, and the
/// rows can be thrown away and rebuilt at any time.
///
/// ```
/// use streambook_model::{Applier, BoxError, Entry, Key, Rows};
///
/// /// How many entries each actor has written.
/// struct Writers;
///
/// impl Applier for Writers {
///     fn name(&self) -> &str { "writers" }
///     fn version(&self) -> u32 { 1 }
///     fn apply(&self, entry: &Entry, rows: &mut Rows<'_>) -> Result<(), BoxError> {
///         let key = Key::new(b'w').text(&entry.actor);
///         let entries: u64 = rows.get(&key)?.unwrap_or(0);
///         Ok(rows.put(key, &(entries + 1))?)
///     }
/// }
/// ```
pub trait Applier: Send + Sync + 'static {
    /// The projection's name, unique in a store.
    fn name(&self) -> &str;

    /// Change this whenever the same log would give other rows. The projection is then rebuilt.
    fn version(&self) -> u32;

    /// Changes the rows as one entry demands. It sees the entries of every tenant.
    ///
    /// # Errors
    /// An error or a panic rolls back this entry's writes, and stops the projection before the
    /// entry.
    fn apply(&self, entry: &Entry, rows: &mut Rows<'_>) -> Result<(), BoxError>;
}

/// The outcome of [`apply_entry`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApplyOutcome {
    /// The entry was the next one, and has been applied.
    Applied,
    /// The entry lies at or below the cursor, and changed nothing.
    AlreadyApplied,
}

/// Applies `entry` to a projection that has applied everything through `applied`.
///
/// The writes go to `changes`, where the caller keeps them or rolls them back.
///
/// # Errors
/// There is a gap before the entry, the storage failed, or the applier did ([`Error::Poisoned`]).
/// Then `changes` is rolled back.
pub fn apply_entry(
    applier: &dyn Applier,
    applied: LogIndex,
    entry: &Entry,
    base: &dyn RowSource,
    changes: &mut Changes,
) -> Result<ApplyOutcome> {
    if entry.index <= applied {
        return Ok(ApplyOutcome::AlreadyApplied);
    }
    if entry.index != applied.next() {
        let cause = format!("it is missing; the next entry offered is {}", entry.index);
        return Err(Error::damaged(Place::Entry(applied.next()), cause));
    }
    let Err(failure) = catch_panic(|| applier.apply(entry, &mut Rows::new(base, changes))) else {
        return Ok(ApplyOutcome::Applied);
    };
    changes.roll_back();
    Err(match failure.downcast_ref::<Error>() {
        // The rows could not be read, which is not the entry's fault.
        Some(error) if matches!(error.code(), ErrorCode::Damaged | ErrorCode::Io) => error.clone(),
        _ => Error::Poisoned {
            follower: Follower::Projection(ProjectionName::new(applier.name())?),
            index: entry.index,
            cause: failure.to_string(),
        },
    })
}

/// Runs an embedder's code, and turns a panic in it into an error.
///
/// # Errors
/// It failed or panicked.
pub fn catch_panic<T>(run: impl FnOnce() -> Result<T, BoxError>) -> Result<T, BoxError> {
    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
        Err(format!("panicked: {}", text.unwrap_or("no message")).into())
    })
}

/// Hashes all rows in key order. It is the same on any machine, however the entries were batched.
///
/// # Errors
/// The storage failed.
pub fn digest(rows: &dyn RowSource) -> Result<Digest> {
    // BLAKE3 is several times faster on long inputs than on single rows.
    const CHUNK_BYTES: usize = 64 * 1024;
    let mut hasher = blake3::Hasher::new_derive_key("streambook digest 1");
    let mut chunk = Vec::new();
    rows.scan(&KeyRange::all(), &mut |key, value| {
        for part in [key, value] {
            chunk.extend_from_slice(&(part.len() as u64).to_le_bytes());
            chunk.extend_from_slice(part);
        }
        if chunk.len() >= CHUNK_BYTES {
            hasher.update(&chunk);
            chunk.clear();
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(Digest::from_bytes(hasher.update(&chunk).finalize().into()))
}
