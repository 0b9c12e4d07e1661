//! Bringing `derived/` up to the log when a store opens, whatever state it is in.

use std::{fmt, ops::ControlFlow, path::Path, sync::Arc};

use streambook_log::{Access, Directory, SourceLog, rename_into_place};
use streambook_model::{
    Activity, Applier, BuiltIn, Error, ErrorCode, KeyRange, LogIndex, Place, ProgressMonitor,
    Result, RowSource, internal::Task,
};

use crate::{
    database::{Derived, Table, holds_files},
    mark::Mark,
    projector::{Projector, replay},
    repair::{Repair, RepairCause},
    snapshot::{HistoryRows, Snapshots},
};

/// Up to this size, an open reads every row so that damage shows at once. Beyond it, opening must
/// stay cheap: the read that meets damage fails, and the next open rebuilds.
const CHECKED_BYTES_MAX: usize = 1024 * 1024;

/// The projections that a store is opened with, and the memory that they may use.
#[derive(Clone, Copy)]
pub struct Plan<'a> {
    /// The embedder's own appliers. They get a generation, but catch up later, on their own.
    pub custom: &'a [Arc<dyn Applier>],
    /// The memory budget.
    pub memory_bytes: usize,
    /// Where a replay shows how far it has got.
    pub progress: &'a ProgressMonitor,
}

/// A plan, with the log and the snapshots that it is carried out on.
#[derive(Clone, Copy)]
struct Recovery<'a> {
    plan: Plan<'a>,
    log: &'a SourceLog,
    snapshots: &'a Snapshots<'a>,
    history: HistoryRows,
}

/// Derived state that is ready to serve.
#[derive(Debug)]
pub struct Recovered {
    /// The built-in projections, in the order of [`BuiltIn::ALL`].
    pub built_in: Vec<Projector>,
    /// The custom projections, in the order of the plan.
    pub custom: Vec<Projector>,
    /// What had to be rebuilt.
    pub repairs: Vec<Repair>,
    /// Why the built-in projections stopped short, if one failed on a stored entry.
    pub stopped: Option<Error>,
    /// Whether `history` lacks the rows from before a snapshot.
    pub history: HistoryRows,
}

/// Opens the derived state and catches the built-in projections up to the log's head. A
/// projection without rows starts from the last of `snapshots`.
///
/// A read-only open writes nothing to the store: if there is work to do, it does it in scratch
/// space.
///
/// # Errors
/// The log is damaged where it had to be read, or even fresh derived state cannot be written.
pub fn recover(
    directory: &Directory,
    log: &SourceLog,
    snapshots: &Snapshots<'_>,
    plan: Plan<'_>,
) -> Result<Recovered> {
    let recovery = Recovery { plan, log, snapshots, history: HistoryRows::All };
    let _span = tracing::debug_span!("recover", head = %log.head().index).entered();
    let path = directory.derived_path();
    let cause = if holds_files(&path) {
        let opened = match directory.access() {
            Access::ReadWrite => recovery.open_for_writing(&path),
            Access::ReadOnly => recovery.open_read_only(&path),
        };
        match opened {
            Err(Failure::Derived(error @ (Error::Damaged { .. } | Error::Io { .. }))) => {
                RepairCause::Damaged(error.to_string())
            }
            recovered => return recovered.map_err(Failure::into_error),
        }
    } else {
        RepairCause::Missing
    };
    let recovered = recovery.rebuild(directory).map_err(Failure::into_error)?;
    // A new store has no derived state yet, and making it is not a repair.
    let is_new_store = cause == RepairCause::Missing && log.head() == log.base();
    let repairs = if is_new_store { Vec::new() } else { vec![Repair { projection: None, cause }] };
    Ok(Recovered { repairs, ..recovered })
}

/// An error of recovery, by where it arose. Rows are never thrown away for an error in the log.
enum Failure {
    Log(Error),
    Derived(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        // An entry that does not decode is found while it is applied.
        let is_about_entry = matches!(error, Error::Damaged { place: Place::Entry(_), .. });
        if is_about_entry { Self::Log(error) } else { Self::Derived(error) }
    }
}

impl Failure {
    fn into_error(self) -> Error {
        let (Self::Log(error) | Self::Derived(error)) = self;
        error
    }
}

impl Plan<'_> {
    /// Derives the rows at `index` in scratch space, to see the store as it then was.
    ///
    /// # Errors
    /// The log is damaged before that index, or scratch space cannot be written.
    pub fn replay_to(
        &self,
        log: &SourceLog,
        snapshots: &Snapshots<'_>,
        index: LogIndex,
        history: HistoryRows,
    ) -> Result<Recovered> {
        let recovery = Recovery { plan: *self, log, snapshots, history };
        let recovered = recovery.catch_up(&Derived::scratch(self.memory_bytes)?, index);
        Ok(Recovered { repairs: Vec::new(), ..recovered.map_err(Failure::into_error)? })
    }

    /// Lists the built-in appliers, and then the custom ones.
    pub fn appliers(&self) -> impl Iterator<Item = Arc<dyn Applier>> {
        let built_in = BuiltIn::ALL.iter().map(|&it| Arc::new(it) as Arc<dyn Applier>);
        built_in.chain(self.custom.iter().cloned())
    }
}

impl Recovery<'_> {
    /// Uses the stored rows in place if they are current, and otherwise catches up a scratch copy.
    fn open_read_only(&self, path: &Path) -> Result<Recovered, Failure> {
        let derived = Derived::open(path, Access::ReadOnly, self.plan.memory_bytes)?;
        let mut current = Vec::new();
        for applier in self.plan.appliers() {
            match find_usable_generation(&derived, &*applier, self.log)? {
                Ok((table, mark)) if mark.cursor == self.log.head() => {
                    current.push(Projector::resume(applier, table, mark));
                }
                _ => {
                    return self
                        .clean_and_catch_up(&Derived::scratch_copy(path, self.plan.memory_bytes)?);
                }
            }
        }
        check_rows_if_small(&derived)?;
        let custom = current.split_off(BuiltIn::ALL.len());
        let history = HistoryRows::All;
        Ok(Recovered { built_in: current, custom, repairs: Vec::new(), stopped: None, history })
    }

    /// Makes all derived state anew. The old rows stay until the new ones are whole, since what made
    /// them unreadable may be a full disk or a lack of file handles, and then this fails too.
    fn rebuild(&self, directory: &Directory) -> Result<Recovered, Failure> {
        let _span = tracing::debug_span!("rebuild_derived").entered();
        let path = directory.derived_path();
        if directory.access() == Access::ReadOnly {
            return self.clean_and_catch_up(&Derived::scratch(self.plan.memory_bytes)?);
        }
        if holds_files(&path) {
            let staging = directory.staging()?;
            let rebuilt = staging.path().join("derived");
            drop(self.open_for_writing(&rebuilt)?);
            remove(&path)?;
            rename_into_place(&rebuilt, &path, |cause| {
                Error::io_from(format_args!("replace {}", path.display()), cause)
            })?;
        } else if !path.is_dir() {
            remove(&path)?;
        }
        self.open_for_writing(&path)
    }

    fn open_for_writing(&self, path: &Path) -> Result<Recovered, Failure> {
        self.clean_and_catch_up(&Derived::open(path, Access::ReadWrite, self.plan.memory_bytes)?)
    }

    fn clean_and_catch_up(&self, derived: &Derived) -> Result<Recovered, Failure> {
        check_rows_if_small(derived)?;
        drop_unused_generations(derived)?;
        self.catch_up(derived, self.log.head().index)
    }

    /// Finds or starts a generation for each applier, and replays the built-in ones through `through`.
    fn catch_up(&self, derived: &Derived, through: LogIndex) -> Result<Recovered, Failure> {
        let mut projectors = Vec::new();
        let mut repairs = Vec::new();
        for applier in self.plan.appliers() {
            let cause = match find_usable_generation(derived, &*applier, self.log)? {
                Ok((table, mark)) => {
                    projectors.push(Projector::resume(applier, table, mark));
                    continue;
                }
                Err(cause) => cause,
            };
            let is_custom = BuiltIn::named(applier.name()).is_none();
            let is_missing = cause == RepairCause::Missing;
            let mut projector = Projector::start(derived, applier, self.log.base())?;
            // A built-in projection keeps its old rows until the replay has succeeded.
            if is_custom || is_missing {
                serve_and_flush(&mut projector)?;
            }
            // A custom projection that has no generation is new, and making one is not a repair.
            if !(is_custom && is_missing) {
                repairs.push(Repair { projection: Some(projector.table().name().clone()), cause });
            }
            projectors.push(projector);
        }
        let is_empty = |it: &&mut Projector| it.mark().cursor.index == LogIndex::ZERO;
        let mut empty: Vec<_> = projectors.iter_mut().filter(is_empty).collect();
        self.snapshots.fast_forward(&mut empty, through, self.history);
        let is_from_snapshot =
            projectors[BuiltIn::History as usize].mark().cursor != self.log.base();
        let history = if is_from_snapshot { self.history } else { HistoryRows::All };
        let mut custom = projectors.split_off(BuiltIn::ALL.len());
        let mut built_in = projectors;
        let stopped = replay_built_in(&mut built_in, self.log, through, self.plan.progress)?;
        for projector in built_in.iter_mut().chain(&mut custom) {
            if !projector.mark().serving {
                serve_and_flush(projector)?;
            }
        }
        drop_unused_generations(derived)?;
        Ok(Recovered { built_in, custom, repairs, stopped, history })
    }
}

fn serve_and_flush(projector: &mut Projector) -> Result<()> {
    projector.serve()?;
    projector.table().derived().flush(projector.table())
}

/// Replays the log through `through`. Returns the failure of an applier, if one stopped short.
fn replay_built_in(
    projectors: &mut [Projector],
    log: &SourceLog,
    through: LogIndex,
    progress: &ProgressMonitor,
) -> Result<Option<Error>, Failure> {
    let cursors = projectors.iter().map(|it| it.mark().cursor);
    let oldest = cursors.min_by_key(|cursor| cursor.index).unwrap_or(log.base());
    if oldest.index >= through {
        return Ok(None);
    }
    // `replay` returns errors of the log and of the database alike, so this notes which it was.
    let mut has_log_failed = false;
    let records = log.records(oldest, through).inspect(|it| has_log_failed |= it.is_err());
    let task = Task::start(progress, Activity::Replay, through.since(oldest.index));
    match replay(projectors, task.count(records)) {
        Ok(()) => Ok(None),
        Err(failure) if failure.code() == ErrorCode::Poisoned => Ok(Some(failure)),
        Err(error) if has_log_failed => Err(Failure::Log(error)),
        Err(error) => Err(error.into()),
    }
}

impl fmt::Debug for Plan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan").field("memory_bytes", &self.memory_bytes).finish_non_exhaustive()
    }
}

/// Returns the generation from which `applier` can resume, or why there is none.
fn find_usable_generation(
    derived: &Derived,
    applier: &dyn Applier,
    log: &SourceLog,
) -> Result<Result<(Table, Mark), RepairCause>, Failure> {
    let found =
        derived.serving()?.into_iter().find(|(table, _)| table.name().as_str() == applier.name());
    let is_custom = BuiltIn::named(applier.name()).is_none();
    Ok(match found {
        None => Err(RepairCause::Missing),
        Some((_, mark)) if mark.version != applier.version() => Err(RepairCause::Outdated),
        // A custom projection that is stuck far back must not keep the store shut while its bucket is
        // away. Its catch-up checks the cursor against the chain.
        Some((table, mark)) if is_custom && mark.cursor.index < log.trimmed().index => {
            Ok((table, mark))
        }
        Some((_, mark)) if !log.contains(mark.cursor).map_err(Failure::Log)? => {
            Err(RepairCause::OtherHistory)
        }
        Some(usable) => Ok(usable),
    })
}

/// Drops the generations that do not serve, such as one from an interrupted rebuild. Projections
/// that this program does not know keep their serving generation.
fn drop_unused_generations(derived: &Derived) -> Result<()> {
    let serving = derived.serving()?;
    let serves = |table: &Table| {
        serving
            .iter()
            .any(|(it, _)| (it.name(), it.generation()) == (table.name(), table.generation()))
    };
    for table in derived.tables() {
        if !serves(&table) {
            derived.drop_table(&table)?;
        }
    }
    Ok(())
}

/// Reads every row of a small database, so that RocksDB verifies the checksums.
fn check_rows_if_small(derived: &Derived) -> Result<()> {
    if derived.bytes_on_disk()? > CHECKED_BYTES_MAX {
        return Ok(());
    }
    for table in derived.tables() {
        table.rows().scan(&KeyRange::all(), &mut |_, _| Ok(ControlFlow::Continue(())))?;
    }
    Ok(())
}

/// Removes the file or the directory at `path`, if there is one.
fn remove(path: &Path) -> Result<()> {
    let removed = match path.metadata() {
        Ok(metadata) if metadata.is_dir() => std::fs::remove_dir_all(path),
        Ok(_) => std::fs::remove_file(path),
        Err(_) => Ok(()),
    };
    removed.map_err(|cause| Error::io_from(format_args!("remove {}", path.display()), cause))
}
