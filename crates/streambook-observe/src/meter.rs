//! Counts a file's bytes before and after decompression, for progress and for the expansion limit.

use std::{
    io::{self, Read, Seek, SeekFrom},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use streambook_model::Error;

use crate::limits::{EXPANSION_FREE_BYTES, EXPANSION_MAX};

/// The byte counts of one file.
pub(crate) struct ByteMeter<'a> {
    raw: AtomicU64,
    expanded: AtomicU64,
    /// Receives the length of each read of raw bytes.
    on_read: &'a (dyn Fn(u64) + Sync),
}

impl<'a> ByteMeter<'a> {
    pub fn new(on_read: &'a (dyn Fn(u64) + Sync)) -> Self {
        Self { raw: AtomicU64::new(0), expanded: AtomicU64::new(0), on_read }
    }

    /// Wraps a reader of the file's bytes as they are stored.
    pub fn raw<R>(&'a self, inner: R) -> MeteredReader<'a, R> {
        MeteredReader { inner, meter: self, is_raw: true }
    }

    /// Wraps a reader of decompressed bytes, which then fails at the expansion limit.
    pub fn expanded<R>(&'a self, inner: R) -> MeteredReader<'a, R> {
        MeteredReader { inner, meter: self, is_raw: false }
    }

    pub fn raw_bytes(&self) -> u64 {
        self.raw.load(Relaxed)
    }

    pub fn add_raw(&self, bytes: u64) {
        self.raw.fetch_add(bytes, Relaxed);
        (self.on_read)(bytes);
    }

    fn add_expanded(&self, bytes: u64) -> io::Result<()> {
        let actual = self.expanded.fetch_add(bytes, Relaxed) + bytes;
        check_expansion(self.raw_bytes(), actual).map_err(io::Error::other)
    }
}

/// Refuses a decompression bomb.
pub(crate) fn check_expansion(compressed: u64, actual: u64) -> Result<(), Error> {
    let limit = compressed.saturating_mul(EXPANSION_MAX).max(EXPANSION_FREE_BYTES);
    if actual <= limit {
        return Ok(());
    }
    let what = format!("decompressed bytes, over {EXPANSION_MAX} for each compressed one");
    Err(Error::LimitExceeded { what, actual, limit })
}

/// A reader that adds what it reads to a [`ByteMeter`].
pub(crate) struct MeteredReader<'a, R> {
    inner: R,
    meter: &'a ByteMeter<'a>,
    is_raw: bool,
}

impl<R: Read> Read for MeteredReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        if self.is_raw {
            self.meter.add_raw(length as u64);
        } else {
            self.meter.add_expanded(length as u64)?;
        }
        Ok(length)
    }
}

impl<R: Seek> Seek for MeteredReader<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.inner.seek(to)
    }
}
