//! Sorts streams by their tables in bounded memory, with temporary files for what does not fit.

use std::{
    borrow::Cow,
    convert::Infallible,
    hash::{BuildHasher, RandomState},
};

use grenad::{ChunkCreator, MergeFunction, MergerIter, SortAlgorithm, Sorter};
use streambook_model::{
    Error, Key, Result, StreamIdentifier, Table, TableIdentifier,
    internal::{Placement, fold_case},
    secrets::REDACTED,
};
use tempfile::SpooledTempFile;

use crate::engine::Engine;

/// The memory for the streams that are not yet in a sorted chunk.
const BUFFER_BYTES: usize = 16 * 1024 * 1024;
/// A chunk up to this size stays in memory, so that a small catalog needs no temporary directory.
const SPOOLED_BYTES: usize = 1024 * 1024;
/// At this many open files, the chunks are merged into one.
const CHUNKS_MAX: usize = 64;

/// What a write does to a stream's place in a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub(super) enum Role {
    Stays,
    Joins,
    Leaves,
}

/// A stream in a table.
pub(super) struct Member {
    /// Tables whose names differ only in case have the same group.
    pub(super) group: Key,
    /// Tells apart the tables of a group, even where their names are redacted.
    pub(super) spelling: Key,
    pub(super) table: Table,
    pub(super) stream: StreamIdentifier,
    pub(super) role: Role,
}

/// Returns the parts of a table's name as a table catalog that ignores case compares them.
pub(super) fn folded(table: &Table) -> (&str, String, String) {
    let identifier = &table.table_identifier;
    (&table.catalog, fold_case(&identifier.namespace), fold_case(&identifier.name))
}

/// Collects streams in any order.
pub(super) struct Unsorted {
    sorter: Sorter<UniqueKeys, SpooledChunks>,
    /// A name that holds a secret sorts by a keyed hash, since its place would give it away.
    hasher: RandomState,
}

/// Streams in the order of their tables' groups, then of their tables, and then of their names.
pub(super) struct Sorted(MergerIter<SpooledTempFile, UniqueKeys>);

/// Sorts the streams that `fill` adds.
pub(super) fn sort(
    engine: &Engine,
    fill: impl FnOnce(&mut Unsorted) -> Result<()>,
) -> Result<Sorted> {
    let _only_sort = engine.sorting.lock();
    let mut builder = Sorter::builder(UniqueKeys);
    builder.dump_threshold(BUFFER_BYTES).max_nb_chunks(CHUNKS_MAX).index_levels(1);
    builder.sort_algorithm(SortAlgorithm::Unstable);
    let sorter = builder.chunk_creator(SpooledChunks).build();
    let mut unsorted = Unsorted { sorter, hasher: RandomState::new() };
    fill(&mut unsorted)?;
    unsorted.sorter.into_stream_merger_iter().map(Sorted).map_err(sort_failure)
}

impl Unsorted {
    /// Adds a stream to its table, if it has one.
    pub(super) fn add(&mut self, id: &StreamIdentifier, at: &Placement, role: Role) -> Result<()> {
        let Placement::Table { table, is_secret } = at else { return Ok(()) };
        let TableIdentifier { namespace, name } = &table.table_identifier;
        let with_name = |key: Key, name: &str| match is_secret {
            true => key.text(format!("{REDACTED}{}", self.hasher.hash_one(name))),
            false => key.text(name),
        };
        let (catalog, folded_namespace, folded_name) = folded(table);
        let group = with_name(Key::new(0).text(catalog).text(folded_namespace), &folded_name);
        let key = with_name(group.text(namespace), name).stream(id);
        self.sorter.insert(&*key, [role as u8, u8::from(*is_secret)]).map_err(sort_failure)
    }
}

impl Sorted {
    pub(super) fn next(&mut self) -> Result<Option<Member>> {
        let Some((key, value)) = self.0.next().map_err(sort_failure)? else { return Ok(None) };
        let unreadable = || Error::io("sort streams by table", "a temporary file has changed");
        let &[role, is_secret] = value else { return Err(unreadable()) };
        let key = Key::from_bytes(key);
        let mut parts = key.parts();
        let catalog = parts.text()?;
        let group = Key::new(0).text(&catalog).text(parts.text()?).text(parts.text()?);
        let mut identifier = TableIdentifier::new(parts.text()?, parts.text()?);
        let spelling = Key::new(0).text(&identifier.namespace).text(&identifier.name);
        if is_secret != 0 {
            REDACTED.clone_into(&mut identifier.name);
        }
        let role = Role::from_repr(role).ok_or_else(unreadable)?;
        let table = Table::new(catalog, identifier);
        Ok(Some(Member { group, spelling, table, stream: parts.stream()?, role }))
    }
}

fn sort_failure(cause: grenad::Error) -> Error {
    Error::io_from("sort streams by table in the temporary directory", cause)
}

/// A stream is added to a table at most once, so there is never more than one value to merge.
struct UniqueKeys;

impl MergeFunction for UniqueKeys {
    type Error = Infallible;

    fn merge<'a>(&self, _: &[u8], values: &[Cow<'a, [u8]>]) -> Result<Cow<'a, [u8]>, Infallible> {
        Ok(values[0].clone())
    }
}

struct SpooledChunks;

impl ChunkCreator for SpooledChunks {
    type Chunk = SpooledTempFile;
    type Error = Infallible;

    fn create(&self) -> Result<SpooledTempFile, Infallible> {
        Ok(SpooledTempFile::new(SPOOLED_BYTES))
    }
}
