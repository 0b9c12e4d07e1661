//! Remembers what each file held, so that a rerun reads only the files that changed.
//!
//! The file is a header, then blocks of times, then an index that the header points to. A run
//! appends its new blocks and a new index, and writes the header last. Everything has a checksum,
//! so nothing needs a sync: a cache that a crash or a disk has damaged is started afresh.

use std::{
    fs::{File, Metadata, TryLockError},
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};
use streambook_model::{Error, FeedKey, Result};

use crate::{
    Warning, WarningKind,
    fault::path_name,
    file::Contents,
    summary::{BlockStore, FeedId, Summary},
};

const MAGIC: &[u8; 24] = b"streambook observe cache";
/// Raised whenever the index, or the meaning of any file, changes.
const FORMAT: u32 = 1;
/// The magic, then the format, and the index's checksum, offset and length.
const HEADER_BYTES: usize = MAGIC.len() + 24;

/// Changes whenever a file does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    length: u64,
    modified: Duration,
    /// Unlike `modified`, no program can set this back.
    changed: Duration,
    pub file_id: Option<(u64, u64)>,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        let modified = metadata.modified().map(since_1970).unwrap_or_default();
        #[cfg(unix)]
        let (changed, file_id) = {
            use std::os::unix::fs::MetadataExt;
            let nanoseconds = metadata.ctime_nsec().try_into().unwrap_or(0);
            let changed = Duration::new(metadata.ctime().try_into().unwrap_or(0), nanoseconds);
            (changed, Some((metadata.dev(), metadata.ino())))
        };
        #[cfg(not(unix))]
        let (changed, file_id) = (modified, None);
        Self { length: metadata.len(), modified, changed, file_id }
    }

    /// File systems keep time in ticks, and a second write within one leaves the stamp as it was.
    /// This is how long until the tick is over, and what is read can be trusted to the stamp.
    pub fn unsettled_for(&self) -> Duration {
        let tick =
            if self.changed.subsec_nanos() == 0 { Duration::from_secs(2) } else { Self::FINE_TICK };
        self.changed.saturating_add(tick).saturating_sub(since_1970(SystemTime::now())).min(tick)
    }

    /// The longest tick of a file system that keeps fractions of a second.
    pub const FINE_TICK: Duration = Duration::from_millis(16);
}

fn since_1970(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Index {
    /// The options that it was made with.
    pub fingerprint: String,
    /// By [`FeedId`].
    pub keys: Vec<FeedKey>,
    /// By [`FeedId`]: the summary over all of `files`, if any has the feed.
    pub summaries: Vec<Option<Summary>>,
    pub files: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    pub path: Vec<u8>,
    /// `None` if the file must be read again.
    pub stamp: Option<Stamp>,
    /// Of a file that failed, only the feeds that it is known to have.
    pub contents: Contents,
}

impl Index {
    /// Forgets the feeds that no file has any more.
    fn drop_unused_feeds(&mut self) {
        let mut is_used = vec![false; self.keys.len()];
        self.files
            .iter()
            .flat_map(|file| &file.contents.feeds)
            .for_each(|feed| is_used[feed.index()] = true);
        let renumbered: Vec<_> = (is_used.iter())
            .scan(0, |next, is_used| {
                Some(FeedId(std::mem::replace(next, *next + u32::from(*is_used))))
            })
            .collect();
        for Contents { feeds, blocks, .. } in self.files.iter_mut().map(|file| &mut file.contents) {
            let ids = feeds.iter_mut().chain(blocks.iter_mut().map(|block| &mut block.feed));
            ids.for_each(|feed| *feed = renumbered[feed.index()]);
        }
        let (mut for_keys, mut for_summaries) = (is_used.iter(), is_used.iter());
        self.keys.retain(|_| for_keys.next() == Some(&true));
        self.summaries.retain(|_| for_summaries.next() == Some(&true));
    }

    fn is_consistent(&self) -> bool {
        let is_known = |feed: &FeedId| feed.index() < self.keys.len();
        let is_sound = |it: &Contents| {
            it.feeds.iter().all(is_known)
                && it.blocks.iter().all(|block| it.feeds.binary_search(&block.feed).is_ok())
        };
        self.summaries.len() == self.keys.len()
            && self.files.iter().all(|file| is_sound(&file.contents))
    }
}

/// An open cache, locked for as long as its store lives.
pub(crate) struct Cache {
    path: PathBuf,
}

impl Cache {
    /// `None` if another run holds it. With `afresh`, what it holds is dropped.
    pub fn open(
        path: &Path,
        fingerprint: &str,
        afresh: bool,
        warnings: &mut Vec<Warning>,
    ) -> Result<Option<(Self, Index, BlockStore)>> {
        let cache = Self { path: path.to_owned() };
        let failed = |error| Error::io(format!("use the cache {}", path_name(path)), error);
        let mut file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)
            .map_err(failed)?;
        // Where files cannot be locked, the checksums still keep two runs from a wrong answer.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            warnings.push(cache.warning("another run is using the cache, so every file is read"));
            return Ok(None);
        }
        let mut header = Vec::new();
        (&file).take(HEADER_BYTES as u64).read_to_end(&mut header).map_err(failed)?;
        if !header.starts_with(MAGIC) && !MAGIC.starts_with(&header) {
            let name = path_name(path);
            return Err(Error::invalid(format!(
                "{name} is not a cache, and will not be overwritten: delete it, or give --cache another path"
            )));
        }
        let loaded = load(&mut file, &header).filter(|_| !afresh);
        match &loaded {
            Some((index, _)) if index.fingerprint == fingerprint => {}
            Some(_) => warnings.push(
                cache.warning("the cache was made with other options, so every file is read"),
            ),
            None if header.len() <= MAGIC.len()
                || header[MAGIC.len()..].iter().all(|it| *it == 0) => {}
            None => warnings
                .push(cache.warning("the cache is damaged or outdated, so every file is read")),
        }
        let (index, store) = match loaded.filter(|(index, _)| index.fingerprint == fingerprint) {
            Some((index, end)) => {
                (index, file.set_len(end).map(|()| BlockStore::in_file(file, end)))
            }
            None => (Index::default(), empty_store(file)),
        };
        Ok(Some((cache, index, store.map_err(failed)?)))
    }

    /// Appends the index. Once half of the file is dead, it is written anew instead.
    pub fn save(&self, mut index: Index, store: &BlockStore) -> io::Result<()> {
        index.drop_unused_feeds();
        let blocks = index.files.iter().flat_map(|file| &file.contents.blocks);
        let live: u64 = blocks.map(|block| u64::from(block.length)).sum();
        let encoded = postcard::to_stdvec(&index).map_err(io::Error::other)?;
        if store.length() <= 2 * (live + encoded.len() as u64) {
            return finish(store, &encoded);
        }
        let path = std::fs::canonicalize(&self.path)?;
        let temporary = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        temporary.as_file().set_permissions(std::fs::metadata(&path)?.permissions())?;
        let compact = empty_store(temporary.reopen()?)?;
        for block in index.files.iter_mut().flat_map(|file| &mut file.contents.blocks) {
            block.offset = compact.append(&store.read(block)?)?;
        }
        finish(&compact, &postcard::to_stdvec(&index).map_err(io::Error::other)?)?;
        temporary.persist(path)?;
        Ok(())
    }

    pub fn warning(&self, message: impl Into<String>) -> Warning {
        Warning::new(WarningKind::Cache, message).in_file(&path_name(&self.path))
    }
}

fn empty_store(file: File) -> io::Result<BlockStore> {
    file.set_len(0)?;
    let store = BlockStore::in_file(file, 0);
    store.append(&[0; HEADER_BYTES])?;
    store.finish(MAGIC)?;
    Ok(store)
}

fn finish(store: &BlockStore, index: &[u8]) -> io::Result<()> {
    let (offset, length) = (store.append(index)?, index.len() as u64);
    let checksum = crc32fast::hash(index);
    store.finish(
        &[
            &MAGIC[..],
            &FORMAT.to_le_bytes(),
            &checksum.to_le_bytes(),
            &offset.to_le_bytes(),
            &length.to_le_bytes(),
        ]
        .concat(),
    )
}

/// The index, and where it ends.
fn load(file: &mut File, header: &[u8]) -> Option<(Index, u64)> {
    let rest = header.strip_prefix(MAGIC)?.strip_prefix(&FORMAT.to_le_bytes())?;
    let (checksum, rest) = rest.split_first_chunk()?;
    let (offset, length) = rest.split_first_chunk()?;
    let (offset, length) =
        (u64::from_le_bytes(*offset), u64::from_le_bytes(*length.first_chunk()?));
    let end = offset
        .checked_add(length)
        .filter(|end| file.metadata().is_ok_and(|it| *end <= it.len()))?;
    let mut encoded = vec![0; length.try_into().ok()?];
    file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(&mut encoded)).ok()?;
    (crc32fast::hash(&encoded) == u32::from_le_bytes(*checksum)).then_some(())?;
    Some((postcard::from_bytes(&encoded).ok().filter(Index::is_consistent)?, end))
}
