//! Remembers what each file held, so that a rerun reads only what changed.
//!
//! The file is a header, then blocks of times, then an index that the header points to. A run
//! appends its new blocks and a new index, and writes the header last. Everything has a checksum,
//! so nothing needs a sync: a cache that a crash or a disk has damaged is reset.

use std::{
    fs::{File, TryLockError},
    io::{self, Read, Seek, SeekFrom},
    mem::take,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use streambook_model::{Error, FeedKey, Result};

use crate::{
    contents::FileContents,
    messages::path_name,
    stamp::FileStamp,
    summary::{blocks::BlockStore, feeds::FeedId, statistics::Summary},
    warning::{Warning, WarningKind},
};

const MAGIC: &[u8; 24] = b"streambook observe cache";
/// The format's version. Raise it whenever the index changes, or a file would be read differently.
const FORMAT: u32 = 3;
/// The header holds the magic, the format, and the index's checksum, offset and length.
const HEADER_BYTES: usize = MAGIC.len() + 24;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct CacheIndex {
    /// The fingerprint of the options that the cache was made with.
    pub fingerprint: String,
    /// The key of each feed, indexed by [`FeedId`].
    pub keys: Vec<FeedKey>,
    /// The summary of each feed over all of `files`, indexed by [`FeedId`]. It is `None` if no file
    /// has the feed.
    pub summaries: Vec<Option<Summary>>,
    pub files: Vec<CachedFile>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct CachedFile {
    pub path: Vec<u8>,
    /// The file's stamp when it was read, or `None` if it must be read again.
    pub stamp: Option<FileStamp>,
    /// What the file holds. For a file that failed, this is only the feeds that it is known to
    /// have.
    pub contents: FileContents,
}

impl CacheIndex {
    /// Removes the feeds that no file has, and renumbers the rest.
    fn drop_unused_feeds(&mut self) {
        let mut is_used = vec![false; self.keys.len()];
        for file in &mut self.files {
            for feed in file.contents.feed_ids() {
                is_used[feed.index()] = true;
            }
        }
        let old_feeds = take(&mut self.keys).into_iter().zip(take(&mut self.summaries));
        let mut new_ids = Vec::new();
        for ((key, summary), is_used) in old_feeds.zip(is_used) {
            new_ids.push(FeedId(self.keys.len() as u32));
            if is_used {
                self.keys.push(key);
                self.summaries.push(summary);
            }
        }
        for file in &mut self.files {
            for feed in file.contents.feed_ids() {
                *feed = new_ids[feed.index()];
            }
            for block in &mut file.contents.blocks {
                block.feed = new_ids[block.feed.index()];
            }
        }
    }

    fn is_consistent(&self) -> bool {
        let is_known = |feed: &FeedId| feed.index() < self.keys.len();
        let is_consistent = |it: &FileContents| {
            let checkpoint = it.resume_point.as_ref().map(|point| &point.checkpoint);
            it.feeds.iter().all(is_known)
                && it.blocks.iter().all(|block| it.feeds.binary_search(&block.feed).is_ok())
                && checkpoint.is_none_or(|checkpoint| {
                    checkpoint.block_count <= it.blocks.len()
                        && checkpoint.scan.feeds.iter().all(is_known)
                })
        };
        self.summaries.len() == self.keys.len()
            && self.files.iter().all(|file| is_consistent(&file.contents))
    }
}

/// An open cache. Its file stays locked for as long as its [`BlockStore`] lives.
pub(crate) struct Cache {
    path: PathBuf,
}

impl Cache {
    /// Opens or creates the cache. Returns `None` if another run has locked it. With `reset`, it
    /// drops what the cache holds.
    pub fn open(
        path: &Path,
        fingerprint: &str,
        reset: bool,
        warnings: &mut Vec<Warning>,
    ) -> Result<Option<(Self, CacheIndex, BlockStore)>> {
        let cache = Self { path: path.to_owned() };
        let failed = |error| Error::io_from(format!("use the cache {}", path_name(path)), error);
        let mut file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)
            .map_err(failed)?;
        // Where files cannot be locked, the checksums still keep concurrent runs from a wrong
        // answer.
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
        let loaded = if reset { None } else { load_index(&mut file, &header) };
        let is_new = header.iter().skip(MAGIC.len()).all(|byte| *byte == 0);
        match loaded {
            Some((index, end)) if index.fingerprint == fingerprint => {
                // This drops whatever an interrupted run appended after the index.
                file.set_len(end).map_err(failed)?;
                return Ok(Some((cache, index, BlockStore::in_file(file, end))));
            }
            Some(_) => warnings.push(
                cache.warning("the cache was made with other options, so every file is read"),
            ),
            None if is_new => {}
            None => warnings
                .push(cache.warning("the cache is damaged or outdated, so every file is read")),
        }
        let store = empty_store(file).map_err(failed)?;
        Ok(Some((cache, CacheIndex::default(), store)))
    }

    /// Appends the index. Once half of the file is unused, it writes a compacted file in its place.
    pub fn save(&self, mut index: CacheIndex, store: &BlockStore) -> io::Result<()> {
        index.drop_unused_feeds();
        let blocks = index.files.iter().flat_map(|file| &file.contents.blocks);
        let live_bytes: u64 = blocks.map(|block| u64::from(block.length)).sum();
        let encoded = postcard::to_stdvec(&index).map_err(io::Error::other)?;
        if store.length() <= 2 * (live_bytes + encoded.len() as u64) {
            return write_index(store, &encoded);
        }
        let path = std::fs::canonicalize(&self.path)?;
        let temporary = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        temporary.as_file().set_permissions(std::fs::metadata(&path)?.permissions())?;
        let compacted = empty_store(temporary.reopen()?)?;
        for CachedFile { contents, .. } in &mut index.files {
            // The blocks on either side of a checkpoint must not be joined.
            let checkpoint = contents.resume_point.as_mut().map(|point| &mut point.checkpoint);
            let (complete, tail) =
                contents.blocks.split_at_mut(checkpoint.as_ref().map_or(0, |it| it.block_count));
            let mut blocks = compacted.copy_from(store, complete)?;
            if let Some(checkpoint) = checkpoint {
                checkpoint.block_count = blocks.len();
            }
            blocks.extend(compacted.copy_from(store, tail)?);
            contents.blocks = blocks;
        }
        write_index(&compacted, &postcard::to_stdvec(&index).map_err(io::Error::other)?)?;
        temporary.persist(path)?;
        Ok(())
    }

    pub fn warning(&self, message: impl Into<String>) -> Warning {
        Warning::new(WarningKind::Cache, message).in_file(&path_name(&self.path))
    }
}

/// Truncates `file` to a header that points to no index.
fn empty_store(file: File) -> io::Result<BlockStore> {
    file.set_len(0)?;
    let store = BlockStore::in_file(file, 0);
    store.append(&[0; HEADER_BYTES])?;
    store.finish(MAGIC)?;
    Ok(store)
}

/// Appends an encoded index, and then writes the header that points to it.
fn write_index(store: &BlockStore, index: &[u8]) -> io::Result<()> {
    let offset = store.append(index)?;
    let length = index.len() as u64;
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

/// Returns the index and the offset of its end, or `None` if it is missing, outdated or damaged.
fn load_index(file: &mut File, header: &[u8]) -> Option<(CacheIndex, u64)> {
    let rest = header.strip_prefix(MAGIC)?.strip_prefix(&FORMAT.to_le_bytes())?;
    let (checksum, rest) = rest.split_first_chunk()?;
    let (offset, length) = rest.split_first_chunk()?;
    let offset = u64::from_le_bytes(*offset);
    let length = u64::from_le_bytes(*length.first_chunk()?);
    let end = offset.checked_add(length)?;
    if end > file.metadata().ok()?.len() {
        return None;
    }
    let mut encoded = vec![0; length.try_into().ok()?];
    file.seek(SeekFrom::Start(offset)).ok()?;
    file.read_exact(&mut encoded).ok()?;
    if crc32fast::hash(&encoded) != u32::from_le_bytes(*checksum) {
        return None;
    }
    let index: CacheIndex = postcard::from_bytes(&encoded).ok()?;
    index.is_consistent().then_some((index, end))
}
