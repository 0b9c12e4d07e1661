//! One way to read entries, wherever they lie.

use std::{iter, path::PathBuf, sync::Arc};

use streambook_log::{ArchiveReader, DataLocation, Record};
use streambook_model::{
    Error, LogIndex, Place, Position, Result, StoreId, UnixMs, internal::EntryHeader,
};

use super::{Audit, Moment, Origin};
use crate::{engine::StoreKind, options::OpenMode, state::image::Files, store::open::open_files};

/// How much of a store's log is read with one seek.
const CHUNK_BYTES: usize = 256 * 1024;

/// Entries that are checked against the chain. The first error ends them.
pub(super) type Records = Box<dyn Iterator<Item = Result<Record>> + Send>;

/// An open log, up to the head that it had when it was opened.
pub(super) struct Source {
    pub(super) store_id: StoreId,
    pub(super) data: DataLocation,
    pub(super) base: Position,
    pub(super) head: Position,
    medium: Medium,
}

enum Medium {
    Store(Arc<Files>),
    Archives(Vec<PathBuf>),
    /// The first entries come from `backup`, and the rest from the store.
    Mended {
        backup: Arc<Source>,
        files: Arc<Files>,
        damage: Option<Error>,
    },
}

impl Source {
    pub(super) fn open(audit: &Audit) -> Result<Self> {
        audit.options.validate()?;
        match &audit.origin {
            Origin::Running(store) => {
                let image = store.engine().state.image()?;
                let source = Self::of_files(Arc::clone(&image.files));
                let is_past = store.is_past();
                Ok(if is_past { Self { head: image.head(), ..source } } else { source })
            }
            Origin::Directory(root) => {
                let options = audit.options.clone().with_mode(OpenMode::ReadOnly);
                Ok(Self::of_files(Arc::new(open_files(root, StoreKind::Single, &options)?)))
            }
            Origin::Archives(paths) => Self::of_archives(paths),
        }
    }

    pub(super) fn of_files(files: Arc<Files>) -> Self {
        let manifest = *files.directory.manifest();
        let (base, head) = (files.log.base(), files.log.head());
        let medium = Medium::Store(files);
        Self { store_id: manifest.store_id, data: manifest.data, base, head, medium }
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
            (whole.head, whole.data) = (next.head, next.data);
        }
        let (base, head, medium) = (whole.base, whole.head, Medium::Archives(paths.to_vec()));
        Ok(Self { store_id: whole.store_id, data: whole.data, base, head, medium })
    }

    /// A store's log, with the entries that `backup` has taken from there.
    pub(super) fn mended(files: Arc<Files>, backup: Arc<Self>) -> Self {
        let (head, damage) = files.log.head_beyond(backup.head);
        let is_missed = |witness: &Position| {
            witness.index > backup.head.index
                && (witness.index > head.index || !files.log.vouches_for(*witness))
        };
        let missed = files.directory.witness().ok().filter(is_missed).map(|witness| {
            Error::damaged(Place::Entry(witness.index), "the log does not lead to its witness")
        });
        let damage = damage.or(missed);
        let stored = Self::of_files(Arc::clone(&files));
        Self { head, medium: Medium::Mended { backup, files, damage }, ..stored }
    }

    /// The store's files, unless this is an archive.
    pub(super) fn files(&self) -> Option<&Arc<Files>> {
        match &self.medium {
            Medium::Store(files) | Medium::Mended { files, .. } => Some(files),
            Medium::Archives(_) => None,
        }
    }

    /// What opening found wrong with the end of a store's log.
    pub(super) fn damage(&self) -> Option<&Error> {
        match &self.medium {
            Medium::Mended { damage, .. } => damage.as_ref(),
            _ => self.files()?.log.damage(),
        }
    }

    /// A position that the log is known to have reached, from outside its entries.
    pub(super) fn witness(&self) -> Result<Position> {
        self.files().map_or(Ok(self.head), |files| files.directory.witness())
    }

    /// Refuses a log without its first entries, from which no state can be derived.
    pub(super) fn require_whole(&self) -> Result<()> {
        if self.base.index == LogIndex::ZERO { Ok(()) } else { Err(self.starts_later()) }
    }

    fn starts_later(&self) -> Error {
        Error::invalid(format!(
            "the archive starts at index {}, so the archives before it are needed too",
            self.base.index.next()
        ))
    }

    /// The entries after `after`, through `through` or the head.
    pub(super) fn records(&self, after: LogIndex, through: LogIndex) -> Records {
        let through = through.min(self.head.index);
        match &self.medium {
            Medium::Store(files) => read_store(Arc::clone(files), after, through),
            // Reading on past the last entry is what notices bytes that were appended.
            Medium::Archives(paths) if through == self.head.index => {
                read_archives(paths.clone(), after)
            }
            Medium::Archives(paths) => {
                let count = through.since(after.max(self.base.index));
                Box::new(read_archives(paths.clone(), after).take(as_count(count)))
            }
            Medium::Mended { backup, files, .. } => {
                // The backup vouches for its head, whose entry in the store may be the damaged one.
                let late = read_store_from(Arc::clone(files), Some(backup.head), through);
                let all = until_error(backup.records(after, through).chain(late));
                Box::new(all.skip_while(is_through(after)))
            }
        }
    }

    /// The entries from the first through `through`.
    pub(super) fn prefix(&self, through: LogIndex) -> Records {
        self.records(self.base.index, through)
    }

    pub(super) fn position_at(&self, index: LogIndex) -> Result<Position> {
        self.require_index(index)?;
        match &self.medium {
            Medium::Store(files) => {
                files.log.position_at(index)?.ok_or_else(|| self.past_head(index))
            }
            _ => self.prefix(index).try_fold(self.base, |_, record| Ok(record?.position())),
        }
    }

    /// The last entry that counts at `moment`. `now` tells which commit times are implausible.
    pub(super) fn index_at(&self, moment: Moment, now: UnixMs) -> Result<LogIndex> {
        match moment {
            Moment::Head => Ok(self.head.index),
            Moment::Index(index) => self.require_index(index).map(|()| index),
            Moment::Time(time) => self.last_written_by(time, now),
        }
    }

    /// One write under a wrong clock puts all later commit times ahead. Such entries go by the
    /// clock reading that they record, and one without a plausible reading by those around it.
    fn last_written_by(&self, time: UnixMs, now: UnixMs) -> Result<LogIndex> {
        let (mut last, mut first_later) = (self.base.index, None);
        // A scan, since a bisection could stumble on damage that lies after the answer.
        for record in self.prefix(self.head.index) {
            let record = record?;
            let EntryHeader { index, committed_at, .. } = record.header()?;
            let is_suspect = |it: UnixMs| it.is_ahead_of(now) && !time.is_ahead_of(now);
            let written =
                if is_suspect(committed_at) { record.entry()?.decided_at() } else { committed_at };
            if written <= time {
                last = index;
            } else if !is_suspect(written) {
                first_later = Some(index);
                break;
            }
        }
        let after = match first_later {
            Some(index) => index,
            // Lost entries may have been committed before that time.
            None => self.damage().cloned().map_or(Ok(self.head.index.next()), Err)?,
        };
        if last.next() != after {
            let (first, last) = (last.next(), after.previous());
            return Err(Error::invalid(format!(
                "the commit times from index {first} through {last} are ahead of the clock, so the \
                 log cannot tell which of those entries were written by then: give an index instead"
            )));
        }
        Ok(last)
    }

    fn require_index(&self, index: LogIndex) -> Result<()> {
        match index {
            _ if index < self.base.index => Err(self.starts_later()),
            _ if index > self.head.index => Err(self.past_head(index)),
            _ => Ok(()),
        }
    }

    fn past_head(&self, index: LogIndex) -> Error {
        self.damage().cloned().unwrap_or_else(|| {
            let head = self.head.index;
            Error::invalid(format!("index {index} lies past the head of the log, which is {head}"))
        })
    }

    /// The end of the longest run of entries that verify and decode, and the damage that ends it.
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
}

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

fn read_store_from(
    files: Arc<Files>,
    mut previous: Option<Position>,
    through: LogIndex,
) -> Records {
    let chunks = iter::from_fn(move || {
        let (mut chunk, mut bytes) = (Vec::new(), 0);
        for record in files.log.scan(previous?, through) {
            previous = record.as_ref().ok().map(Record::position);
            bytes += record.as_ref().map_or(0, |record| record.body().len());
            chunk.push(record);
            if bytes >= CHUNK_BYTES {
                break;
            }
        }
        (!chunk.is_empty()).then_some(chunk)
    });
    Box::new(chunks.flatten())
}

fn read_archives(paths: Vec<PathBuf>, after: LogIndex) -> Records {
    let records = paths.into_iter().flat_map(|path| match ArchiveReader::open(&path) {
        Ok(reader) => Box::new(reader) as Records,
        Err(fault) => Box::new(iter::once(Err(fault))),
    });
    Box::new(until_error(records.skip_while(is_through(after))))
}

fn is_through(last: LogIndex) -> impl Fn(&Result<Record>) -> bool {
    move |record| record.as_ref().is_ok_and(|record| record.position().index <= last)
}

/// Ends `items` after their first error.
pub(super) fn until_error<T>(
    mut items: impl Iterator<Item = Result<T>>,
) -> impl Iterator<Item = Result<T>> {
    let mut has_failed = false;
    iter::from_fn(move || {
        let item = if has_failed { None } else { items.next() }?;
        has_failed = item.is_err();
        Some(item)
    })
}
