//! Bringing `derived/` up to the log when a store opens, whatever state it is in.

use std::{fmt, ops::ControlFlow, path::Path, sync::Arc};

use streambook_log::{Access, Directory, SourceLog};
use streambook_model::{
    Applier, BuiltIn, Error, ErrorCode, KeyRange, LogIndex, Place, ProjectionName, Result,
    RowSource,
};

use crate::{Derived, Mark, Projector, Table, database::holds_files, replay};

/// Up to this size, an open reads every row so that damage shows at once. Beyond it, opening must
/// stay cheap: the read that meets damage fails, and the next open rebuilds.
const CHECKED_BYTES_MAX: usize = 1024 * 1024;

/// What an open wants of the derived state.
#[derive(Clone, Copy)]
pub struct Plan<'a> {
    /// The embedder's own appliers. They get a generation, but catch up later, on their own.
    pub custom: &'a [Arc<dyn Applier>],
    /// The memory budget.
    pub memory_bytes: usize,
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
}

/// Something derived that was thrown away on open, and is made again from the log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Repair {
    /// The projection, or `None` for all of them.
    pub projection: Option<ProjectionName>,
    /// What was wrong.
    pub cause: RepairCause,
}

/// What was wrong with derived state.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RepairCause {
    /// It was not there.
    Missing,
    /// It could not be read, for this reason.
    Damaged(String),
    /// Another version of its applier made it.
    Outdated,
    /// Its cursor is not in the log.
    OtherHistory,
}

impl fmt::Display for Repair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.projection {
            Some(name) => write!(f, "the projection {name} ")?,
            None => f.write_str("the derived state ")?,
        }
        f.write_str("is rebuilt from the log, because it ")?;
        match &self.cause {
            RepairCause::Missing => f.write_str("was missing"),
            RepairCause::Damaged(cause) => write!(f, "was unreadable: {cause}"),
            RepairCause::Outdated => f.write_str("was made by another version"),
            RepairCause::OtherHistory => {
                f.write_str("followed a history that the log does not hold")
            }
        }
    }
}

/// Opens the derived state and catches the built-in projections up to the log's head.
///
/// A read-only open writes nothing to the store: if there is work to do, it does it in scratch
/// space.
///
/// # Errors
/// The log is damaged where it had to be read, or even fresh derived state cannot be written.
pub fn recover(directory: &Directory, log: &SourceLog, plan: Plan<'_>) -> Result<Recovered> {
    let path = directory.derived_path();
    let is_writable = directory.access() == Access::ReadWrite;
    let cause = if holds_files(&path) {
        match if is_writable { plan.open(&path, log) } else { plan.look(&path, log) } {
            Err(Failure::Derived(fault @ (Error::Damaged { .. } | Error::Io { .. }))) => {
                RepairCause::Damaged(fault.to_string())
            }
            recovered => return recovered.map_err(Failure::into_error),
        }
    } else {
        RepairCause::Missing
    };
    let recovered = plan.rebuild(directory, log).map_err(Failure::into_error)?;
    let is_worth_saying = cause != RepairCause::Missing || log.head() != log.base();
    let repairs = Vec::from_iter(is_worth_saying.then_some(Repair { projection: None, cause }));
    Ok(Recovered { repairs, ..recovered })
}

/// Whose fault ended a recovery. Rows are never thrown away for a fault of the log.
enum Failure {
    Log(Error),
    Derived(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        // An entry that does not decode is found while it is applied.
        let is_of_entry = matches!(error, Error::Damaged { place: Place::Entry(_), .. });
        if is_of_entry { Self::Log(error) } else { Self::Derived(error) }
    }
}

impl Failure {
    fn into_error(self) -> Error {
        let (Self::Log(error) | Self::Derived(error)) = self;
        error
    }
}

impl Plan<'_> {
    /// Replays the log through `index` into scratch space, to see the store as it then was.
    ///
    /// # Errors
    /// The log is damaged before that index, or scratch space cannot be written.
    pub fn replay_to(&self, log: &SourceLog, index: LogIndex) -> Result<Recovered> {
        let recovered = self.catch_up(&Derived::scratch(self.memory_bytes)?, log, index);
        Ok(Recovered { repairs: Vec::new(), ..recovered.map_err(Failure::into_error)? })
    }

    /// The built-in appliers, then the custom ones.
    pub fn appliers(&self) -> impl Iterator<Item = Arc<dyn Applier>> {
        let built_in = BuiltIn::ALL.iter().map(|&it| Arc::new(it) as Arc<dyn Applier>);
        built_in.chain(self.custom.iter().cloned())
    }

    /// Uses the stored rows as they lie if they are current, and otherwise a scratch copy.
    fn look(&self, path: &Path, log: &SourceLog) -> Result<Recovered, Failure> {
        let derived = Derived::open(path, Access::ReadOnly, self.memory_bytes)?;
        let mut current = Vec::new();
        for applier in self.appliers() {
            match examine(&derived, &*applier, log)? {
                Ok((table, mark)) if mark.cursor == log.head() => {
                    current.push(Projector::resume(applier, table, mark));
                }
                _ => return self.bring_up(&Derived::scratch_copy(path, self.memory_bytes)?, log),
            }
        }
        read_through_if_small(&derived)?;
        let custom = current.split_off(BuiltIn::ALL.len());
        Ok(Recovered { built_in: current, custom, repairs: Vec::new(), stopped: None })
    }

    /// Makes all derived state anew. The old rows stay until the new ones are whole, since what made
    /// them unreadable may be a full disk or a lack of file handles, and then this fails too.
    fn rebuild(&self, directory: &Directory, log: &SourceLog) -> Result<Recovered, Failure> {
        let path = directory.derived_path();
        if directory.access() == Access::ReadOnly {
            return self.bring_up(&Derived::scratch(self.memory_bytes)?, log);
        }
        if holds_files(&path) {
            let staging = directory.staging()?;
            let rebuilt = staging.path().join("derived");
            drop(self.open(&rebuilt, log)?);
            remove(&path)?;
            std::fs::rename(&rebuilt, &path)
                .map_err(|cause| Error::io(format_args!("replace {}", path.display()), cause))?;
        } else if !path.is_dir() {
            remove(&path)?;
        }
        self.open(&path, log)
    }

    fn open(&self, path: &Path, log: &SourceLog) -> Result<Recovered, Failure> {
        self.bring_up(&Derived::open(path, Access::ReadWrite, self.memory_bytes)?, log)
    }

    fn bring_up(&self, derived: &Derived, log: &SourceLog) -> Result<Recovered, Failure> {
        read_through_if_small(derived)?;
        drop_leftovers(derived)?;
        self.catch_up(derived, log, log.head().index)
    }

    fn catch_up(
        &self,
        derived: &Derived,
        log: &SourceLog,
        through: LogIndex,
    ) -> Result<Recovered, Failure> {
        let (mut built_in, mut repairs) = (Vec::new(), Vec::new());
        for applier in self.appliers() {
            built_in.push(match examine(derived, &*applier, log)? {
                Ok((table, mark)) => Projector::resume(applier, table, mark),
                Err(cause) => {
                    let is_custom = BuiltIn::named(applier.name()).is_none();
                    let is_missing = cause == RepairCause::Missing;
                    let mut projector = Projector::start(derived, applier, log.base())?;
                    // A built-in projection keeps its old rows until the replay has succeeded.
                    if is_custom || is_missing {
                        serve(&mut projector)?;
                    }
                    let projection = Some(projector.table().name().clone());
                    let is_new = is_custom && is_missing;
                    repairs.extend((!is_new).then_some(Repair { projection, cause }));
                    projector
                }
            });
        }
        let custom = built_in.split_off(BuiltIn::ALL.len());
        let stopped = replay_built_in(&mut built_in, log, through)?;
        built_in.iter_mut().filter(|it| !it.mark().serving).try_for_each(serve)?;
        drop_leftovers(derived)?;
        Ok(Recovered { built_in, custom, repairs, stopped })
    }
}

fn serve(projector: &mut Projector) -> Result<()> {
    projector.serve()?;
    projector.table().derived().flush(projector.table())
}

/// Gives the failure of an applier, if one stopped short of `through`.
fn replay_built_in(
    projectors: &mut [Projector],
    log: &SourceLog,
    through: LogIndex,
) -> Result<Option<Error>, Failure> {
    let cursors = projectors.iter().map(|it| it.mark().cursor);
    let oldest = cursors.min_by_key(|cursor| cursor.index).unwrap_or(log.base());
    if oldest.index >= through {
        return Ok(None);
    }
    let mut has_log_failed = false;
    let records = log.records(oldest, through).inspect(|it| has_log_failed |= it.is_err());
    match replay(projectors, records) {
        Ok(()) => Ok(None),
        Err(failure) if failure.code() == ErrorCode::Poisoned => Ok(Some(failure)),
        Err(fault) if has_log_failed => Err(Failure::Log(fault)),
        Err(fault) => Err(fault.into()),
    }
}

impl fmt::Debug for Plan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan").field("memory_bytes", &self.memory_bytes).finish_non_exhaustive()
    }
}

impl Derived {
    /// The generation of each projection that is the one to read, with its mark.
    ///
    /// # Errors
    /// A mark is unreadable.
    pub fn serving(&self) -> Result<Vec<(Table, Mark)>> {
        let mut serving: Vec<(Table, Mark)> = Vec::new();
        for table in self.tables() {
            if let Some(mark) = table.rows().mark()?.filter(|mark| mark.serving) {
                serving.pop_if(|(older, _)| older.name() == table.name());
                serving.push((table, mark));
            }
        }
        Ok(serving)
    }
}

/// The generation that `applier` can go on with, or why there is none.
fn examine(
    derived: &Derived,
    applier: &dyn Applier,
    log: &SourceLog,
) -> Result<Result<(Table, Mark), RepairCause>, Failure> {
    let found =
        derived.serving()?.into_iter().find(|(table, _)| table.name().as_str() == applier.name());
    Ok(match found {
        None => Err(RepairCause::Missing),
        Some((_, mark)) if mark.version != applier.version() => Err(RepairCause::Outdated),
        Some((_, mark)) if !log.contains(mark.cursor).map_err(Failure::Log)? => {
            Err(RepairCause::OtherHistory)
        }
        Some(usable) => Ok(usable),
    })
}

/// Drops what an interrupted rebuild left. Projections that this program does not know stay.
fn drop_leftovers(derived: &Derived) -> Result<()> {
    let serving = derived.serving()?;
    let serves = |table: &Table| {
        serving
            .iter()
            .any(|(it, _)| (it.name(), it.generation()) == (table.name(), table.generation()))
    };
    derived.tables().iter().filter(|table| !serves(table)).try_for_each(|it| derived.drop_table(it))
}

fn read_through_if_small(derived: &Derived) -> Result<()> {
    if derived.bytes_on_disk()? > CHECKED_BYTES_MAX {
        return Ok(());
    }
    let read_through = |table: &Table| {
        table.rows().scan(&KeyRange::all(), &mut |_, _| Ok(ControlFlow::Continue(())))
    };
    derived.tables().iter().try_for_each(read_through)
}

fn remove(path: &Path) -> Result<()> {
    let removed = match path.metadata() {
        Ok(metadata) if metadata.is_dir() => std::fs::remove_dir_all(path),
        Ok(_) => std::fs::remove_file(path),
        Err(_) => Ok(()),
    };
    removed.map_err(|cause| Error::io(format_args!("remove {}", path.display()), cause))
}
