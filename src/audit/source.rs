//! Reads entries in the same way from a store, from archives, or from a store and its backup.

use std::{
    iter,
    path::{Path, PathBuf},
    sync::Arc,
};

use streambook_log::{ArchiveReader, DataLocation, Record};
use streambook_model::{
    Error, Format, LogIndex, Place, Position, Result, StoreId, UnixMs, internal::EntryHeader,
};

use super::{moment::Moment, origin::Origin};
use crate::{
    engine::StoreKind,
    options::{OpenMode, Options},
    state::image::Files,
    store::open::open_files,
};

/// A store's log is read in chunks of about this size, with one seek for each.
const CHUNK_BYTES: usize = 256 * 1024;

/// An iterator of entries that are checked against the chain. It ends after its first error.
pub(super) type Records = Box<dyn Iterator<Item = Result<Record>> + Send>;

/// An open log, up to the head that it had when it was opened.
pub(super) struct Source {
    pub(super) store_id: StoreId,
    pub(super) data: DataLocation,
    pub(super) format: Format,
    /// The position before the first entry. Only an archive can start after index zero.
    pub(super) base: Position,
    pub(super) head: Position,
    backing: Backing,
}

enum Backing {
    Store(Arc<Files>),
    Archives(Vec<PathBuf>),
    /// The first entries come from `backup`, and the rest from the store.
    WithBackup {
        backup: Arc<Source>,
        files: Arc<Files>,
        damage: Option<Error>,
    },
}

impl Source {
    pub(super) fn open(origin: &Origin, options: &Options) -> Result<Self> {
        options.validate()?;
        match origin {
            Origin::Running(store) => {
                let image = store.engine().state.image()?;
                let mut source = Self::of_files(Arc::clone(&image.files));
                if store.is_past() {
                    source.head = image.head();
                }
                Ok(source)
            }
            Origin::Directory(root) => {
                let options = options.clone().with_mode(OpenMode::ReadOnly);
                Ok(Self::of_files(Arc::new(open_files(root, StoreKind::Single, &options)?)))
            }
            Origin::Archives(paths) => Self::of_archives(paths),
        }
    }

    pub(super) fn of_files(files: Arc<Files>) -> Self {
        // The manifest is read last, so that it covers the head even during an upgrade.
        let head = files.log.head();
        let manifest = files.directory.manifest();
        Self {
            store_id: manifest.store_id,
            data: manifest.data,
            format: manifest.format,
            base: files.log.base(),
            head,
            backing: Backing::Store(files),
        }
    }

    fn of_archives(paths: &[PathBuf]) -> Result<Self> {
        let (first, rest) = paths.split_first().ok_or(Error::invalid("no archive was given"))?;
        let mut whole = *ArchiveReader::open(first)?.header();
        for path in rest {
            let next = *ArchiveReader::open(path)?.header();
            if (next.store_id, next.base) != (whole.store_id, whole.head) {
                return Err(Error::invalid(format!(
                    "{} goes on from {}, but the archive before it ends at {}",
                    path.display(),
                    next.base,
                    whole.head
                )));
            }
            whole.head = next.head;
            whole.data = next.data;
            whole.format = whole.format.max(next.format);
        }
        Ok(Self {
            store_id: whole.store_id,
            data: whole.data,
            format: whole.format,
            base: whole.base,
            head: whole.head,
            backing: Backing::Archives(paths.to_vec()),
        })
    }

    /// Returns a log that takes its first entries from `backup`, and the rest from the store.
    pub(super) fn with_backup(files: Arc<Files>, backup: Arc<Self>) -> Self {
        let (head, mut damage) = files.log.head_beyond(backup.head);
        if let Ok(witness) = files.directory.witness()
            && witness.index > backup.head.index
            && (witness.index > head.index || !files.log.vouches_for(witness))
            && damage.is_none()
        {
            let cause = "the log does not lead to its witness";
            damage = Some(Error::damaged(Place::Entry(witness.index), cause));
        }
        let stored = Self::of_files(Arc::clone(&files));
        let format = stored.format.max(backup.format);
        Self { head, format, backing: Backing::WithBackup { backup, files, damage }, ..stored }
    }

    /// Returns the store's files, or `None` for archives.
    pub(super) fn files(&self) -> Option<&Arc<Files>> {
        match &self.backing {
            Backing::Store(files) | Backing::WithBackup { files, .. } => Some(files),
            Backing::Archives(_) => None,
        }
    }

    /// Returns the damage that was found at the end of a store's log when it was opened.
    pub(super) fn damage(&self) -> Option<&Error> {
        match &self.backing {
            Backing::WithBackup { damage, .. } => damage.as_ref(),
            _ => self.files()?.log.damage(),
        }
    }

    /// Returns a position that the log is known to have reached: the store's witness, or the head
    /// in an archive's header.
    pub(super) fn witness(&self) -> Result<Position> {
        match self.files() {
            Some(files) => files.directory.witness(),
            None => Ok(self.head),
        }
    }

    /// Refuses a log without its first entries, from which no state can be derived.
    pub(super) fn require_from_start(&self) -> Result<()> {
        if self.base.index == LogIndex::ZERO { Ok(()) } else { Err(self.starts_later_error()) }
    }

    fn starts_later_error(&self) -> Error {
        Error::invalid(format!(
            "the archive starts at index {}, so the archives before it are needed too",
            self.base.index.next()
        ))
    }

    /// Returns the entries after `after`, through `through` or the head.
    pub(super) fn records(&self, after: LogIndex, through: LogIndex) -> Records {
        let through = through.min(self.head.index);
        match &self.backing {
            Backing::Store(files) => read_store(Arc::clone(files), after, through),
            // The reader must run past the last entry to notice bytes that were appended.
            Backing::Archives(paths) if through == self.head.index => {
                read_archives(paths.clone(), after)
            }
            Backing::Archives(paths) => {
                let count = through.since(after.max(self.base.index));
                Box::new(read_archives(paths.clone(), after).take(as_count(count)))
            }
            Backing::WithBackup { backup, files, .. } => {
                // The store is read from the backup's head, because its own copy of that entry may
                // be the damaged one.
                let later = read_store_from(Arc::clone(files), Some(backup.head), through);
                let all = until_error(backup.records(after, through).chain(later));
                Box::new(all.skip_while(is_at_or_before(after)))
            }
        }
    }

    /// Returns the entries from the first through `through`.
    pub(super) fn prefix(&self, through: LogIndex) -> Records {
        self.records(self.base.index, through)
    }

    pub(super) fn position_at(&self, index: LogIndex) -> Result<Position> {
        self.require_index(index)?;
        match &self.backing {
            Backing::Store(files) => {
                files.log.position_at(index)?.ok_or_else(|| self.past_head_error(index))
            }
            _ => self.prefix(index).try_fold(self.base, |_, record| Ok(record?.position())),
        }
    }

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
        let mut last = self.base.index;
        let mut first_later = None;
        // This scans, because a binary search could hit damage that lies after the answer.
        for record in self.prefix(self.head.index) {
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

    fn require_index(&self, index: LogIndex) -> Result<()> {
        if index < self.base.index {
            return Err(self.starts_later_error());
        }
        if index > self.head.index {
            return Err(self.past_head_error(index));
        }
        Ok(())
    }

    fn past_head_error(&self, index: LogIndex) -> Error {
        self.damage().cloned().unwrap_or_else(|| {
            let head = self.head.index;
            Error::invalid(format!("index {index} lies past the head of the log, which is {head}"))
        })
    }

    /// Returns the end of the longest prefix whose entries verify and decode, and the damage that
    /// follows it, if any.
    pub(super) fn sound_prefix(&self, through: LogIndex) -> Result<(Position, Option<Error>)> {
        let mut last = self.base;
        for record in self.prefix(through) {
            match record.and_then(|record| record.entry().map(|_| record.position())) {
                Ok(position) => last = position,
                Err(damage @ Error::Damaged { .. }) => return Ok((last, Some(damage))),
                // A disk that cannot read one block will not read it the next time either.
                Err(fault @ Error::Io { .. }) => {
                    return Ok((
                        last,
                        Some(Error::damaged(Place::Entry(last.index.next()), fault)),
                    ));
                }
                Err(fault) => return Err(fault),
            }
        }
        Ok((last, None))
    }

    /// Checks every entry through `index`, and returns the position there.
    pub(super) fn require_sound(&self, index: LogIndex) -> Result<Position> {
        match self.sound_prefix(index)? {
            (head, None) => Ok(head),
            (_, Some(damage)) => Err(damage),
        }
    }

    /// Refuses a `target` inside the store that is being audited.
    pub(super) fn require_outside(&self, target: &Path) -> Result<()> {
        let Some(files) = self.files() else { return Ok(()) };
        let Ok(root) = files.directory.root().canonicalize() else { return Ok(()) };
        // The store's own directory is refused later, because it is not empty.
        if target.canonicalize().is_ok_and(|target| target == root) {
            return Ok(());
        }
        let absolute = std::path::absolute(target).unwrap_or_default();
        let nearest_existing = absolute.ancestors().find_map(|it| it.canonicalize().ok());
        if nearest_existing.is_some_and(|ancestor| ancestor.starts_with(&root)) {
            return Err(Error::invalid(format!(
                "{} lies inside the store at {}",
                target.display(),
                root.display()
            )));
        }
        Ok(())
    }
}

/// Converts a number of entries to the argument of [`Iterator::take`].
pub(super) fn as_count(entries: u64) -> usize {
    usize::try_from(entries).unwrap_or(usize::MAX)
}

fn read_store(files: Arc<Files>, after: LogIndex, through: LogIndex) -> Records {
    if after >= through {
        return Box::new(iter::empty());
    }
    match files.log.position_at(after) {
        Ok(previous) => read_store_from(files, previous, through),
        Err(fault) => Box::new(iter::once(Err(fault))),
    }
}

/// Reads the entries that follow `previous`. It becomes `None` after an error, which ends them.
fn read_store_from(
    files: Arc<Files>,
    mut previous: Option<Position>,
    through: LogIndex,
) -> Records {
    let chunks = iter::from_fn(move || {
        let mut chunk = Vec::new();
        let mut bytes = 0;
        for record in files.log.scan(previous?, through) {
            previous = record.as_ref().ok().map(Record::position);
            bytes += record.as_ref().map_or(0, |record| record.body().len());
            chunk.push(record);
            if bytes >= CHUNK_BYTES {
                break;
            }
        }
        if chunk.is_empty() { None } else { Some(chunk) }
    });
    Box::new(chunks.flatten())
}

fn read_archives(paths: Vec<PathBuf>, after: LogIndex) -> Records {
    let records = paths.into_iter().flat_map(|path| match ArchiveReader::open(&path) {
        Ok(reader) => Box::new(reader) as Records,
        Err(fault) => Box::new(iter::once(Err(fault))),
    });
    Box::new(until_error(records.skip_while(is_at_or_before(after))))
}

fn is_at_or_before(last: LogIndex) -> impl Fn(&Result<Record>) -> bool {
    move |record| record.as_ref().is_ok_and(|record| record.position().index <= last)
}

/// Ends `items` after their first error.
pub(super) fn until_error<T>(
    mut items: impl Iterator<Item = Result<T>>,
) -> impl Iterator<Item = Result<T>> {
    let mut has_failed = false;
    iter::from_fn(move || {
        if has_failed {
            return None;
        }
        let item = items.next()?;
        has_failed = item.is_err();
        Some(item)
    })
}
