//! The derived database: a column family for each generation of each projection.

use std::{
    collections::BTreeSet,
    fmt, fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use rocksdb::{BoundColumnFamily, ColumnFamilyDescriptor, ErrorKind, Options};
use streambook_log::Access;
use streambook_model::{Error, Generation, Place, ProjectionName, Result};
use tempfile::TempDir;

use crate::tuning::{Db, Tuning};

type Handle<'db> = Arc<BoundColumnFamily<'db>>;

/// This file names the column family in which a read met damage. If that family still exists on the
/// next open, everything is rebuilt.
const DAMAGE_MARKER: &str = "DAMAGED";
/// The prefix of the name of a table file that RocksDB has yet to ingest.
pub(crate) const INCOMING_PREFIX: &str = "incoming-";

/// The rows of all projections. Clones share one database.
#[derive(Clone)]
pub struct Derived(pub(crate) Arc<Database>);

pub(crate) struct Database {
    pub(crate) db: Db,
    tuning: Tuning,
    access: Access,
    memory_bytes: usize,
    generations: Mutex<BTreeSet<(ProjectionName, Generation)>>,
    /// This field follows `db`, so that the files are removed only after the database has closed.
    scratch: Option<TempDir>,
}

self_cell::self_cell! {
    struct OwnedHandle {
        owner: Derived,
        #[covariant]
        dependent: Handle,
    }
}

/// One generation of one projection. It stays readable, even once dropped, while a clone lives.
#[derive(Clone)]
pub struct Table(Arc<TableInner>);

struct TableInner {
    name: ProjectionName,
    generation: Generation,
    handle: OwnedHandle,
}

impl Derived {
    /// Opens the database at `path`, or with write access makes it. It uses about `memory_bytes`.
    ///
    /// # Errors
    /// It is missing or damaged.
    pub fn open(path: &Path, access: Access, memory_bytes: usize) -> Result<Self> {
        Self::open_in(path, access, memory_bytes, None)
    }

    /// Makes an empty database in the temporary directory. Its files are removed when it is
    /// dropped.
    ///
    /// # Errors
    /// A file operation failed.
    pub fn scratch(memory_bytes: usize) -> Result<Self> {
        Self::scratch_with(memory_bytes, |_| Ok(()))
    }

    /// Makes a writable scratch copy of a database that nobody is writing to. The original is
    /// unchanged.
    pub(crate) fn scratch_copy(original: &Path, memory_bytes: usize) -> Result<Self> {
        Self::scratch_with(memory_bytes, |copy| {
            for entry in fs::read_dir(original.canonicalize()?)? {
                let entry = entry?;
                let from = entry.path();
                let to = copy.join(entry.file_name());
                // Table files never change, and deleting a link leaves its target alone.
                #[cfg(unix)]
                if from.extension().is_some_and(|extension| extension == "sst") {
                    std::os::unix::fs::symlink(from, to)?;
                    continue;
                }
                // `fs::copy` would carry over the modes of a write-protected store.
                io::copy(&mut fs::File::open(from)?, &mut fs::File::create(to)?)?;
            }
            Ok(())
        })
    }

    fn scratch_with(
        memory_bytes: usize,
        fill: impl FnOnce(&Path) -> io::Result<()>,
    ) -> Result<Self> {
        let failed = |cause| Error::io_from("set up scratch space", cause);
        let scratch = streambook_log::scratch::directory()?;
        let path = scratch.path().to_owned();
        streambook_log::create_private_dir(&path)?;
        fill(&path).map_err(failed)?;
        Self::open_in(&path, Access::ReadWrite, memory_bytes, Some(scratch))
    }

    fn open_in(
        path: &Path,
        access: Access,
        memory_bytes: usize,
        scratch: Option<TempDir>,
    ) -> Result<Self> {
        let place = || Place::File(path.to_owned());
        let failed = |cause| fault(place(), &cause);

        let tuning = Tuning::new(memory_bytes, scratch.is_some()).map_err(failed)?;
        let options = tuning.database_options();
        let is_new = access == Access::ReadWrite && !holds_files(path);
        if is_new && scratch.is_none() {
            streambook_log::create_private_dir(path)?;
        }
        let names = if is_new {
            Vec::new()
        } else {
            streambook_log::database::require_openable(path)?;
            Db::list_cf(options, path).map_err(failed)?
        };
        if fs::read_to_string(path.join(DAMAGE_MARKER)).is_ok_and(|family| names.contains(&family))
        {
            return Err(Error::damaged(place(), "an earlier read met a bad checksum"));
        }
        let families = names.iter().map(|name| {
            let family_options =
                parse_family_name(name).map_or(options, |(name, _)| tuning.options_for(&name));
            ColumnFamilyDescriptor::new(name, family_options.clone())
        });
        let db = match access {
            Access::ReadOnly => Db::open_cf_descriptors_read_only(options, path, families, false),
            Access::ReadWrite => {
                remove_incoming(path);
                Db::open_cf_descriptors(options, path, families)
            }
        };
        let generations =
            Mutex::new(names.iter().filter_map(|name| parse_family_name(name)).collect());
        let db = db.map_err(failed)?;
        Ok(Self(Arc::new(Database { db, tuning, access, memory_bytes, generations, scratch })))
    }

    /// Lists every generation, by name and then by age.
    pub fn tables(&self) -> Vec<Table> {
        let generations = self.0.generations.lock().unwrap_or_else(PoisonError::into_inner);
        generations
            .iter()
            .filter_map(|(name, generation)| self.table(name, *generation).ok())
            .collect()
    }

    /// Adds an empty generation, numbered above any other of that projection.
    ///
    /// # Errors
    /// The storage failed.
    pub fn create_table(&self, name: &ProjectionName) -> Result<Table> {
        let mut generations = self.0.generations.lock().unwrap_or_else(PoisonError::into_inner);
        let newest = generations.iter().filter(|(other, _)| other == name).map(|&(_, it)| it).max();
        let generation = newest.unwrap_or_default().next();
        let created = self.0.db.create_cf(family_name(name, generation), self.options_for(name));
        created.map_err(|cause| self.fault(None, &cause))?;
        generations.insert((name.clone(), generation));
        self.table(name, generation)
    }

    /// Removes a generation. Its space is freed when its last reader is done.
    ///
    /// # Errors
    /// The storage failed.
    pub fn drop_table(&self, table: &Table) -> Result<()> {
        let mut generations = self.0.generations.lock().unwrap_or_else(PoisonError::into_inner);
        generations.remove(&(table.name().clone(), table.generation()));
        let dropped = self.0.db.drop_cf(&table.family_name());
        dropped.map_err(|cause| self.fault(None, &cause))
    }

    /// Puts a generation on disk, so that a crash after its predecessor is dropped loses nothing.
    ///
    /// # Errors
    /// The storage failed.
    pub fn flush(&self, table: &Table) -> Result<()> {
        self.0.db.flush_cf(table.handle()).map_err(|cause| self.fault(None, &cause))
    }

    /// How many bytes of changes a replay gathers before it commits.
    pub(crate) fn batch_bytes(&self) -> usize {
        self.0.memory_bytes / 3
    }

    pub(crate) fn is_scratch(&self) -> bool {
        self.0.scratch.is_some()
    }

    pub(crate) fn bytes_on_disk(&self) -> Result<usize> {
        let files = self.0.db.live_files().map_err(|cause| self.fault(None, &cause))?;
        Ok(files.iter().map(|file| file.size).sum())
    }

    /// Converts an error of RocksDB. `row` is the table and the place that were being read, if any.
    /// For corruption it also leaves the marker that makes the next open rebuild.
    pub(crate) fn fault(&self, row: Option<(&Table, Place)>, cause: &rocksdb::Error) -> Error {
        let (family, place) = match row {
            Some((table, place)) => (table.family_name(), place),
            None => (rocksdb::DEFAULT_COLUMN_FAMILY_NAME.to_owned(), Place::File(self.path())),
        };
        if cause.kind() == ErrorKind::Corruption && self.0.access == Access::ReadWrite {
            // If this fails too, the next read of the damaged block tries again.
            let _ = fs::write(self.path().join(DAMAGE_MARKER), family);
        }
        fault(place, cause)
    }

    pub(crate) fn options_for(&self, name: &ProjectionName) -> &Options {
        self.0.tuning.options_for(name)
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.0.db.path().to_owned()
    }

    fn table(&self, name: &ProjectionName, generation: Generation) -> Result<Table> {
        let handle = OwnedHandle::try_new(self.clone(), |derived| {
            let handle = derived.0.db.cf_handle(&family_name(name, generation));
            handle.ok_or_else(|| Error::NoSuchProjection(name.clone()))
        })?;
        Ok(Table(Arc::new(TableInner { name: name.clone(), generation, handle })))
    }
}

impl Table {
    /// The name of the projection.
    pub fn name(&self) -> &ProjectionName {
        &self.0.name
    }

    /// Which of the projection's generations this is.
    pub fn generation(&self) -> Generation {
        self.0.generation
    }

    /// The database that holds this table.
    pub fn derived(&self) -> &Derived {
        self.0.handle.borrow_owner()
    }

    pub(crate) fn family_name(&self) -> String {
        family_name(self.name(), self.generation())
    }

    pub(crate) fn handle(&self) -> &Handle<'_> {
        self.0.handle.borrow_dependent()
    }
}

impl fmt::Debug for Derived {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Derived").field(&self.path()).finish()
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Table").field(self.name()).field(&self.generation()).finish()
    }
}

pub(crate) fn holds_files(path: &Path) -> bool {
    fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_some())
}

/// Removes the table files that a crash left before they were ingested.
fn remove_incoming(database: &Path) {
    for file in fs::read_dir(database).into_iter().flatten().flatten() {
        if file.file_name().to_string_lossy().starts_with(INCOMING_PREFIX) {
            let _ = fs::remove_file(file.path());
        }
    }
}

fn family_name(name: &ProjectionName, generation: Generation) -> String {
    format!("{name}@{generation}")
}

fn parse_family_name(family: &str) -> Option<(ProjectionName, Generation)> {
    let (name, generation) = family.rsplit_once('@')?;
    Some((name.parse().ok()?, generation.parse().ok()?))
}

fn fault(place: Place, cause: &rocksdb::Error) -> Error {
    match cause.kind() {
        ErrorKind::Corruption => {
            Error::damaged(place, format_args!("{cause}; a rebuild repairs it"))
        }
        _ => Error::io_from(format_args!("access {place}"), cause.clone()),
    }
}
