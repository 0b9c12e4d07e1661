//! Reads entries in the same way from a store, from archives, from a bucket, or from two of those.

use std::{iter, path::Path, sync::Arc};

use streambook_log::{
    ArchiveHeader, DataLocation, Record,
    bucket::BucketUrl,
    offload::{OffloadState, OffloadedLog},
    require_outside,
};
use streambook_model::{
    Activity, Error, Format, LogIndex, Place, Position, ProgressMonitor, Result, StoreId,
    internal::Task,
};
use streambook_projector::snapshot::Snapshots;
use streambook_proof::SignedHead;

use super::{archives::Series, origin::Origin};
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
    /// Set if a bucket's log ends before the signed head beside it.
    lost_end: Option<LostEnd>,
    progress: ProgressMonitor,
}

/// The last entries of a log, which are gone although a signed head covers them.
struct LostEnd {
    through: LogIndex,
    damage: Error,
}

impl LostEnd {
    fn between(head: LogIndex, signed: LogIndex) -> Option<Self> {
        let cause = format!(
            "the log ends at {head}, but the signed head beside the log saw it reach {signed}"
        );
        let damage = Error::damaged(Place::Entry(head.next()), cause);
        (head < signed).then_some(Self { through: signed, damage })
    }
}

enum Backing {
    Store(Arc<Files>),
    Archives(Series),
    Bucket(Arc<OffloadedLog>),
    /// The entries after the head of `first` come from `rest`.
    Continued {
        first: Box<Source>,
        rest: Box<Source>,
    },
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
                let mut source = Self::of_files(Arc::clone(&image.files), options);
                if store.is_past() {
                    source.head = image.head();
                }
                Ok(source)
            }
            Origin::Directory(root) => {
                let options = options.clone().with_mode(OpenMode::ReadOnly);
                Ok(Self::of_files(
                    Arc::new(open_files(root, StoreKind::Single, &options)?),
                    &options,
                ))
            }
            Origin::Archives(paths) => {
                let (series, header) = Series::open(paths)?;
                Ok(Self::of_header(header, Backing::Archives(series), options))
            }
            Origin::Bucket(url) => {
                let log = OffloadedLog::find(&options.buckets, url, options.clock.now())?;
                Self::of_bucket(log, options)
            }
        }
    }

    fn of_bucket(log: OffloadedLog, options: &Options) -> Result<Self> {
        // A signed head is uploaded after its entries, so it is read before them.
        let signed = match log.signed_head() {
            // `verify` reports this, and the entries are no worse for it.
            Err(Error::Damaged { .. }) => None,
            signed => signed?,
        };
        let header = log.header(log.head()?)?;
        let signed = signed.as_ref().map(SignedHead::unverified);
        let signed = signed.filter(|it| it.origin.is_of(header.store_id));
        let lost_end = signed.and_then(|it| LostEnd::between(header.head.index, it.size));
        Ok(Self { lost_end, ..Self::of_header(header, Backing::Bucket(log.into()), options) })
    }

    pub(super) fn of_files(files: Arc<Files>, options: &Options) -> Self {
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
            lost_end: None,
            progress: options.progress.clone(),
        }
    }

    fn of_header(header: ArchiveHeader, backing: Backing, options: &Options) -> Self {
        let ArchiveHeader { format, store_id, data, base, head } = header;
        let progress = options.progress.clone();
        Self { store_id, data, format, base, head, backing, lost_end: None, progress }
    }

    /// Returns a log that has the entries of `first`, and then any later ones of `rest`.
    pub(super) fn continued(first: Self, rest: Self) -> Result<Self> {
        if first.store_id != rest.store_id {
            return Err(Error::invalid("the later entries are of another store"));
        }
        if rest.base.index > first.head.index {
            let (from, to) = (first.head.index.next(), rest.base.index);
            let cause =
                format!("entries {from} to {to} are neither in the backup nor in the archives");
            return Err(Error::damaged(Place::Entry(from), cause));
        }
        let shared = first.head.index.min(rest.head.index);
        if first.position_at(shared)? != rest.position_at(shared)? {
            return Err(Error::invalid(format!(
                "the later entries are of another fork of history: the two differ by index {shared}"
            )));
        }
        let end = first.head.index.max(rest.head.index);
        let signed = first.lost_end.iter().chain(&rest.lost_end).map(|it| it.through).max();
        let lost_end = signed.and_then(|it| LostEnd::between(end, it));
        if rest.head.index == shared {
            return Ok(Self { lost_end, ..first });
        }
        Ok(Self {
            store_id: rest.store_id,
            data: rest.data,
            format: rest.format.max(first.format),
            base: first.base,
            head: rest.head,
            lost_end,
            progress: first.progress.clone(),
            backing: Backing::Continued { first: first.into(), rest: rest.into() },
        })
    }

    /// Returns a log that takes its first entries from `backup`, and the rest from the store.
    pub(super) fn with_backup(files: Arc<Files>, backup: Arc<Self>, options: &Options) -> Self {
        let (head, mut damage) = files.log.head_beyond(backup.head);
        if let Ok(witness) = files.directory.witness()
            && witness.index > backup.head.index
            && (witness.index > head.index || !files.log.vouches_for(witness))
            && damage.is_none()
        {
            let cause = "the log does not lead to its witness";
            damage = Some(Error::damaged(Place::Entry(witness.index), cause));
        }
        let stored = Self::of_files(Arc::clone(&files), options);
        let format = stored.format.max(backup.format);
        Self { head, format, backing: Backing::WithBackup { backup, files, damage }, ..stored }
    }

    /// Returns the store's files, or `None` for archives and buckets.
    pub(super) fn files(&self) -> Option<&Arc<Files>> {
        match &self.backing {
            Backing::Store(files) | Backing::WithBackup { files, .. } => Some(files),
            Backing::Continued { first, .. } => first.files(),
            Backing::Archives(_) | Backing::Bucket(_) => None,
        }
    }

    pub(super) fn snapshots(&self) -> Snapshots<'_> {
        match &self.backing {
            Backing::Store(files) => files.snapshots(),
            Backing::Bucket(log) => Snapshots::of_bucket(log, self.head),
            Backing::Continued { first, .. } => first.snapshots(),
            Backing::Archives(_) | Backing::WithBackup { .. } => Snapshots::none(),
        }
    }

    /// Returns whether the entry at `index` may be read from a bucket.
    pub(super) fn is_in_bucket(&self, index: LogIndex) -> bool {
        match &self.backing {
            Backing::Store(files) => index <= files.log.trimmed().index,
            Backing::Bucket(_) => true,
            Backing::Continued { first, rest } => {
                first.is_in_bucket(index) || rest.is_in_bucket(index)
            }
            Backing::WithBackup { backup, .. } if index <= backup.head.index => {
                backup.is_in_bucket(index)
            }
            Backing::WithBackup { files, .. } => index <= files.log.trimmed().index,
            Backing::Archives(_) => false,
        }
    }

    /// Returns how a store that ends at `index` can leave its first entries in this log's bucket. A
    /// store's copy leaves those that the store does, and a bucket's those before a snapshot.
    pub(super) fn trimmed_start(&self, index: LogIndex) -> Result<Option<OffloadState>> {
        let (log, through, trimmed) = match &self.backing {
            Backing::Store(files) => match files.log.offloaded().zip(files.log.offload_state()) {
                Some((log, state)) => (log, state.through.index, state.trimmed.index),
                None => return Ok(None),
            },
            Backing::Bucket(log) => {
                let snapshot = self.snapshots().last_through(index).unwrap_or(self.base);
                (Arc::clone(log), self.head.index, snapshot.index)
            }
            Backing::Continued { first, .. } => {
                return first.trimmed_start(index.min(first.head.index));
            }
            Backing::Archives(_) | Backing::WithBackup { .. } => return Ok(None),
        };
        let through = self.position_at(through.min(index))?;
        let trimmed = self.position_at(trimmed.min(index))?;
        // A release that reads only the first format could not read through to the bucket.
        let trimmed = if self.format > Format::V1 { trimmed } else { self.base };
        if trimmed != self.base {
            log.require_gapless(trimmed)?;
        }
        Ok(Some(OffloadState { url: log.url().clone(), fork: log.fork(), through, trimmed }))
    }

    /// If this is a bucket, returns the state of a log that leaves all entries through `index` there.
    pub(super) fn all_trimmed(&self, index: LogIndex) -> Result<Option<OffloadState>> {
        let Backing::Bucket(log) = &self.backing else { return Ok(None) };
        let (url, through) = (log.url().clone(), self.position_at(index)?);
        Ok(Some(OffloadState { url, fork: log.fork(), through, trimmed: through }))
    }

    /// Returns the bucket that this log is read from, or that its store has offloaded to.
    pub(super) fn bucket_url(&self) -> Option<BucketUrl> {
        match &self.backing {
            Backing::Bucket(log) => Some(log.url().clone()),
            _ => self.files()?.log.offload_state().map(|it| it.url),
        }
    }

    /// Returns the damage that was found at the end of the log when it was opened.
    pub(super) fn damage(&self) -> Option<&Error> {
        match &self.backing {
            Backing::WithBackup { damage, .. } => damage.as_ref(),
            _ => self.lost_end().or_else(|| self.files()?.log.damage()),
        }
    }

    /// Returns the part of [`damage`](Self::damage) that only a bucket's signed head shows.
    pub(super) fn lost_end(&self) -> Option<&Error> {
        self.lost_end.as_ref().map(|it| &it.damage)
    }

    /// Returns a position that the log is known to have reached: the store's witness, or the head
    /// in an archive's header.
    pub(super) fn witness(&self) -> Result<Position> {
        match self.files() {
            Some(files) => files.directory.witness(),
            None => Ok(self.head),
        }
    }

    /// Returns the newest signed head that lies beside the log. Archives have none.
    pub(super) fn signed_head(&self) -> Result<Option<SignedHead>> {
        match (&self.backing, self.files()) {
            (Backing::Bucket(log), _) => log.signed_head(),
            (_, Some(files)) => files.directory.signed_head(),
            (_, None) => Ok(None),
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
            _ if after >= through && !matches!(self.backing, Backing::Archives(_)) => {
                Box::new(iter::empty())
            }
            Backing::Store(files) => {
                read_store(Arc::clone(files), self.position_at(after), through)
            }
            // The reader must run past the last entry to notice bytes that were appended.
            Backing::Archives(series) if through == self.head.index => series.records(after),
            Backing::Archives(series) => {
                let count = through.since(after.max(self.base.index));
                Box::new(series.records(after).take(as_count(count)))
            }
            Backing::Bucket(log) => {
                let (log, head) = (Arc::clone(log), self.head);
                read_chunks(self.position_at(after), through, move |previous| {
                    match log.entries_after(previous, through, head) {
                        Ok(records) => records.into_iter().map(Ok).collect(),
                        Err(fault) => vec![Err(fault)],
                    }
                })
            }
            Backing::Continued { first, rest } => {
                let later = rest.records(after.max(first.head.index), through);
                Box::new(until_error(first.records(after, through).chain(later)))
            }
            Backing::WithBackup { backup, files, .. } => {
                // The store is read from the backup's head, because its own copy of that entry may
                // be the damaged one.
                let later = read_store(Arc::clone(files), Ok(backup.head), through);
                let all = until_error(backup.records(after, through).chain(later));
                Box::new(all.skip_while(is_at_or_before(after)))
            }
        }
    }

    /// Returns [`records`](Self::records) that show as the progress of `activity` while they are read.
    pub(super) fn tracked(
        &self,
        activity: Activity,
        after: LogIndex,
        through: LogIndex,
    ) -> Records {
        let total = through.min(self.head.index).since(after.max(self.base.index));
        Box::new(Task::start(&self.progress, activity, total).count(self.records(after, through)))
    }

    /// Returns the entries from the first through `through`.
    pub(super) fn prefix(&self, through: LogIndex) -> Records {
        self.records(self.base.index, through)
    }

    pub(super) fn record(&self, index: LogIndex) -> Result<Record> {
        let record = self.records(index.previous(), index).next();
        record.unwrap_or_else(|| Err(self.past_head_error(index)))
    }

    pub(super) fn position_at(&self, index: LogIndex) -> Result<Position> {
        self.require_index(index)?;
        match &self.backing {
            Backing::Store(files) => {
                files.log.position_at(index)?.ok_or_else(|| self.past_head_error(index))
            }
            _ if index == self.base.index => Ok(self.base),
            Backing::Bucket(log) => Ok(log.entry(index, self.head)?.position()),
            _ => {
                let mut last = self.records(index.previous(), index);
                last.try_fold(self.base, |_, record| Ok(record?.position()))
            }
        }
    }

    pub(super) fn require_index(&self, index: LogIndex) -> Result<()> {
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

    /// Follows the entries after `start` while they verify and decode. Returns the last of them, and
    /// the damage that follows it, if any.
    pub(super) fn sound_after(
        &self,
        start: Position,
        through: LogIndex,
    ) -> Result<(Position, Option<Error>)> {
        let mut last = start;
        for record in self.tracked(Activity::Verify, start.index, through) {
            match record.and_then(|record| record.entry().map(|_| record.position())) {
                Ok(position) => last = position,
                Err(damage @ Error::Damaged { .. }) => return Ok((last, Some(damage))),
                // A disk that cannot read one block will not read it the next time either, but a
                // bucket that is away may come back.
                Err(fault @ Error::Io { .. }) if !self.is_in_bucket(last.index.next()) => {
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

    /// Checks every entry after `start` and through `index`, and returns the position there.
    pub(super) fn require_sound_after(&self, start: Position, index: LogIndex) -> Result<Position> {
        match self.sound_after(start, index)? {
            (head, None) => Ok(head),
            (_, Some(damage)) => Err(damage),
        }
    }

    /// Refuses a `target` inside the store that is being audited.
    pub(super) fn require_outside(&self, target: &Path) -> Result<()> {
        let Some(files) = self.files() else { return Ok(()) };
        let root = files.directory.root();
        // The store's own directory is refused later, because it is not empty.
        let is_root =
            target.canonicalize().is_ok_and(|it| root.canonicalize().is_ok_and(|own| it == own));
        if is_root { Ok(()) } else { require_outside(root, target) }
    }
}

/// Converts a number of entries to the argument of [`Iterator::take`].
pub(super) fn as_count(entries: u64) -> usize {
    usize::try_from(entries).unwrap_or(usize::MAX)
}

fn read_store(files: Arc<Files>, after: Result<Position>, through: LogIndex) -> Records {
    read_chunks(after, through, move |previous| {
        let mut chunk = Vec::new();
        let mut bytes = 0;
        for record in files.log.scan(previous, through) {
            bytes += record.as_ref().map_or(0, |record| record.body().len());
            chunk.push(record);
            if bytes >= CHUNK_BYTES {
                break;
            }
        }
        chunk
    })
}

/// Reads the entries that follow `after`. `read` returns a few of those that follow a position.
fn read_chunks(
    after: Result<Position>,
    through: LogIndex,
    read: impl Fn(Position) -> Vec<Result<Record>> + Send + 'static,
) -> Records {
    let mut previous = Some(after);
    let chunks = iter::from_fn(move || {
        let chunk = match previous.take()? {
            Ok(position) if position.index < through => read(position),
            Ok(_) => return None,
            Err(fault) => vec![Err(fault)],
        };
        previous = chunk.last()?.as_ref().ok().map(|last| Ok(last.position()));
        Some(chunk)
    });
    Box::new(chunks.flatten())
}

pub(super) fn is_at_or_before(last: LogIndex) -> impl Fn(&Result<Record>) -> bool {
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
