//! A cache of stored rows, packed so that a small stream takes about 60 bytes.
//!
//! A key's hash picks a bucket. The rows in it lie end to end, each compressed against the first row
//! that the bucket got, since streams share most of their settings. A full bucket drops its oldest.

use std::{
    hash::BuildHasher,
    hint::black_box,
    ops::Range,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use foldhash::fast::RandomState;
use lz4_flex::block::{compress_with_dict, decompress_into_with_dict};
use parking_lot::Mutex;
use streambook_model::BuiltIn;

/// A longer row is not cached here, since it would push out many others.
const ROW_BYTES_MAX: usize = 1024;
const BUCKET_ROWS_MAX: usize = 256;
/// The room in a bucket for its dictionary and its compressed rows.
const BUCKET_BYTES: usize = 8 * 1024;
/// A row starts with its projection and the length of its key.
const HEADER_BYTES: usize = 3;

pub(super) struct PackedRows {
    hasher: RandomState,
    buckets: Box<[Mutex<Bucket>]>,
    is_used: AtomicBool,
}

#[derive(Default)]
struct Bucket {
    /// The dictionary, and then the compressed rows.
    bytes: Vec<u8>,
    dictionary_length: usize,
    /// One for each row, oldest first. No two have the same tag.
    slots: Vec<Slot>,
}

#[derive(Clone, Copy)]
struct Slot {
    /// More bits of the key's hash.
    tag: u16,
    length: u16,
}

impl PackedRows {
    /// Makes a cache that grows to at most `bytes`.
    pub(super) fn new(bytes: usize) -> Self {
        let each = size_of::<Mutex<Bucket>>() + BUCKET_BYTES + BUCKET_ROWS_MAX * size_of::<Slot>();
        let buckets = (0..(bytes / each).max(1)).map(|_| Mutex::default()).collect();
        Self { hasher: RandomState::default(), buckets, is_used: false.into() }
    }

    /// Returns true if no row was ever inserted.
    pub(super) fn is_unused(&self) -> bool {
        !self.is_used.load(Relaxed)
    }

    pub(super) fn get(&self, projection: BuiltIn, key: &[u8]) -> Option<Vec<u8>> {
        let (bucket, tag) = self.locate(projection, key);
        let mut buffer = [0; ROW_BYTES_MAX];
        let row = bucket.lock().unpack(tag, &mut buffer)?;
        // Another key may have the same bucket and tag.
        Some(row.strip_prefix(&header(projection, key))?.strip_prefix(key)?.to_vec())
    }

    pub(super) fn insert(&self, projection: BuiltIn, key: &[u8], value: &[u8]) {
        if HEADER_BYTES + key.len() + value.len() <= ROW_BYTES_MAX {
            if self.is_unused() {
                self.is_used.store(true, Relaxed);
            }
            let row = [&header(projection, key), key, value].concat();
            let (bucket, tag) = self.locate(projection, key);
            bucket.lock().insert(tag, &row);
        }
    }

    pub(super) fn remove(&self, projection: BuiltIn, key: &[u8]) {
        let (bucket, tag) = self.locate(projection, key);
        bucket.lock().remove(tag);
    }

    pub(super) fn clear(&self) {
        for bucket in &self.buckets {
            *bucket.lock() = Bucket::default();
        }
    }

    fn locate(&self, projection: BuiltIn, key: &[u8]) -> (&Mutex<Bucket>, u16) {
        let hash = self.hasher.hash_one((projection, key));
        (&self.buckets[(hash >> u16::BITS) as usize % self.buckets.len()], hash as u16)
    }
}

fn header(projection: BuiltIn, key: &[u8]) -> [u8; HEADER_BYTES] {
    let [low, high] = (key.len() as u16).to_le_bytes();
    [projection as u8, low, high]
}

impl Bucket {
    fn unpack<'a>(&self, tag: u16, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        // This starts the dictionary's cache misses, so that they overlap with those of the slots.
        black_box([self.bytes.first().copied(), self.dictionary().get(64).copied()]);
        let (_, packed) = self.find(tag)?;
        let length = decompress_into_with_dict(&self.bytes[packed], buffer, self.dictionary());
        Some(&buffer[..length.ok()?])
    }

    fn insert(&mut self, tag: u16, row: &[u8]) {
        if self.bytes.is_empty() {
            self.append(row);
            self.dictionary_length = row.len();
        }
        let packed = compress_with_dict(row, self.dictionary());
        self.remove(tag);
        while self.slots.len() == BUCKET_ROWS_MAX || self.bytes.len() + packed.len() > BUCKET_BYTES
        {
            self.remove(self.slots[0].tag);
        }
        self.append(&packed);
        self.slots.push(Slot { tag, length: packed.len() as u16 });
    }

    fn remove(&mut self, tag: u16) {
        if let Some((position, packed)) = self.find(tag) {
            self.slots.remove(position);
            self.bytes.drain(packed);
        }
    }

    /// Returns the position of the slot with this tag, and where its row lies.
    fn find(&self, tag: u16) -> Option<(usize, Range<usize>)> {
        let mut start = self.dictionary_length;
        for (position, slot) in self.slots.iter().enumerate() {
            let end = start + usize::from(slot.length);
            if slot.tag == tag {
                return Some((position, start..end));
            }
            start = end;
        }
        None
    }

    /// The capacity stays a power of two, so that it never passes [`BUCKET_BYTES`].
    fn append(&mut self, bytes: &[u8]) {
        let capacity = (self.bytes.len() + bytes.len()).next_power_of_two();
        self.bytes.reserve_exact(capacity - self.bytes.len());
        self.bytes.extend_from_slice(bytes);
    }

    fn dictionary(&self) -> &[u8] {
        &self.bytes[..self.dictionary_length]
    }
}
