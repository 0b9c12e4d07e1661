//! What a run learns from one input, and the cache keeps.

use serde::{Deserialize, Serialize};

use crate::{
    discover::InputFile,
    resume::ResumePoint,
    scan::digest::RowDigest,
    stamp::FileStamp,
    summary::{blocks::Block, feeds::FeedId},
    warning::Warning,
};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct FileContents {
    /// The feeds, sorted. A feed with no block has a file but no rows.
    pub feeds: Vec<FeedId>,
    pub blocks: Vec<Block>,
    pub warnings: Vec<Warning>,
    /// The digest of its rows, or of those of each member with that member's name.
    pub digests: Vec<(Option<String>, RowDigest)>,
    /// The earliest time that was left out for lying in the future.
    pub earliest_future_ms: Option<u64>,
    pub resume_point: Option<Box<ResumePoint>>,
}

impl FileContents {
    /// Returns the feeds that it and its checkpoint name. A checkpoint includes those of bad rows.
    pub fn feed_ids(&mut self) -> impl Iterator<Item = &mut FeedId> {
        let scanned = self.resume_point.iter_mut().flat_map(|it| &mut it.checkpoint.scan.feeds);
        self.feeds.iter_mut().chain(scanned)
    }

    /// Returns how many bytes of `file` must be read, if it was only appended to since it held this.
    pub fn unread_bytes(&self, file: &InputFile) -> u64 {
        let Some(stamp) = &file.stamp else { return 0 };
        stamp.length - self.resume_offset(stamp).unwrap_or(0)
    }

    /// Returns the offset to read from, if `stamp` allows that the file was only appended to.
    pub fn resume_offset(&self, stamp: &FileStamp) -> Option<u64> {
        self.resume_point.as_ref()?.offset(stamp)
    }
}
