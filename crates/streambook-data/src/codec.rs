//! The stored bytes of entries, log states and cursors.
//!
//! Each value is a tag, big-endian fields, and a CRC-32 over the log's key and all of that, so a
//! value that strays into another log is damage too. A shape never changes: a new one gets a new tag.

use bytes::{Buf, BufMut, Bytes};
use streambook_model::{Error, Place, Result, UnixMs};

use crate::{
    condition::Epoch,
    entry::{Entry, EntryHeader, Offset},
    progress::Progress,
    storage::{LogKey, LogState},
};

#[derive(Clone, Copy)]
#[repr(u8)]
enum Tag {
    Entry = 1,
    State = 2,
    Cursor = 3,
    /// The epoch, and then the fields of `State`.
    StateWithEpoch = 4,
}

const FENCED: u8 = 1;
const DELETED: u8 = 2;
const WRITTEN: u8 = 4;

impl Entry {
    /// Checksummed bytes that a storage can keep for this entry of `log`.
    pub fn encode(&self, log: LogKey) -> Vec<u8> {
        let size = self.payload.len() + 8 * self.event_times.len();
        encode_value(log, Tag::Entry, size, |out| {
            put_header(out, &self.header);
            put_times(out, self.event_times.iter());
            out.put_slice(&self.payload);
        })
    }

    /// Reads what [`encode`](Self::encode) wrote for the entry that covers `offset`.
    ///
    /// # Errors
    /// [`Error::Damaged`] or [`Error::NewerFormat`], which name the log and the offset.
    pub fn decode(log: LogKey, offset: Offset, bytes: &[u8]) -> Result<Self> {
        let entry = decode_value(log, offset, Tag::Entry, "entry", bytes, |body| {
            let header = get_header(body)?;
            let event_times = get_times(body)?;
            let payload = Bytes::copy_from_slice(std::mem::take(body));
            Some(Self { header, payload, event_times })
        })?;
        if !entry.header.covers(offset) {
            return Err(log.damaged(offset, "the entry is missing"));
        }
        Ok(entry)
    }
}

impl LogState {
    /// Checksummed bytes that a storage can keep for this state of `log`.
    pub fn encode(&self, log: LogKey) -> Vec<u8> {
        let flag = |set: bool, flag: u8| if set { flag } else { 0 };
        // A log without an epoch keeps the bytes that format 1 has for it.
        let has_epoch = self.epoch > Epoch::ZERO;
        let tag = if has_epoch { Tag::StateWithEpoch } else { Tag::State };
        encode_value(log, tag, 40 + 8 * self.recent.len(), |out| {
            if has_epoch {
                out.put_u64(self.epoch.get());
            }
            let written = flag(self.last.is_some(), WRITTEN);
            out.put_u8(flag(self.fenced, FENCED) | flag(self.deleted, DELETED) | written);
            out.put_u64(self.trim_mark.get());
            out.put_u64(self.stored_from.get());
            out.put_u64(self.earliest_event.get());
            out.put_u64(self.latest_event.get());
            if let Some(last) = &self.last {
                put_header(out, last);
            }
            put_times(out, self.recent.iter());
        })
    }

    /// Reads what [`encode`](Self::encode) wrote.
    ///
    /// # Errors
    /// [`Error::Damaged`] or [`Error::NewerFormat`], which name the log.
    pub fn decode(log: LogKey, bytes: &[u8]) -> Result<Self> {
        let has_epoch = bytes.first() == Some(&(Tag::StateWithEpoch as u8));
        let tag = if has_epoch { Tag::StateWithEpoch } else { Tag::State };
        decode_value(log, Offset::ZERO, tag, "log's state", bytes, |body| {
            let epoch = if has_epoch { Epoch::new(body.try_get_u64().ok()?) } else { Epoch::ZERO };
            let flags = body.try_get_u8().ok()?;
            Some(Self {
                fenced: flags & FENCED != 0,
                deleted: flags & DELETED != 0,
                epoch,
                trim_mark: get_offset(body)?,
                stored_from: get_offset(body)?,
                earliest_event: get_time(body)?,
                latest_event: get_time(body)?,
                last: if flags & WRITTEN == 0 { None } else { Some(get_header(body)?) },
                recent: get_times(body)?.into(),
            })
        })
    }
}

impl Progress {
    pub(crate) fn encode(&self, log: LogKey) -> Vec<u8> {
        encode_value(log, Tag::Cursor, 16 * self.runs.len(), |out| {
            out.put_u64(self.unacknowledged_from.get());
            out.put_u32(self.runs.len() as u32);
            for (start, end) in &self.runs {
                out.put_u64(start.get());
                out.put_u64(end.get());
            }
            out.put_u32(self.properties.len() as u32);
            for (name, value) in &self.properties {
                out.put_u32(name.len() as u32);
                out.put_slice(name.as_bytes());
                out.put_i64(*value);
            }
        })
    }

    pub(crate) fn decode(log: LogKey, name: &str, bytes: &[u8]) -> Result<Self> {
        decode_value(log, Offset::ZERO, Tag::Cursor, &format!("cursor {name:?}"), bytes, |body| {
            Some(Self {
                unacknowledged_from: get_offset(body)?,
                runs: get_list(body, |body| Some((get_offset(body)?, get_offset(body)?)))?,
                properties: get_list(body, |body| {
                    Some((get_text(body)?, body.try_get_i64().ok()?))
                })?,
            })
        })
    }
}

fn checksum(log: LogKey, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(log.store.as_bytes());
    hasher.update(&log.log.get().to_be_bytes());
    hasher.update(bytes);
    hasher.finalize()
}

/// Encodes the tag, the fields that `write` puts, and the checksum.
fn encode_value(
    log: LogKey,
    tag: Tag,
    size_hint: usize,
    write: impl FnOnce(&mut Vec<u8>),
) -> Vec<u8> {
    let mut out = Vec::with_capacity(size_hint + 64);
    out.put_u8(tag as u8);
    write(&mut out);
    out.put_u32(checksum(log, &out));
    out
}

/// Checks the checksum and the tag, and has `read` decode all of the fields. An error names `log`,
/// `offset` and `what`.
fn decode_value<T>(
    log: LogKey,
    offset: Offset,
    tag: Tag,
    what: &str,
    bytes: &[u8],
    read: impl FnOnce(&mut &[u8]) -> Option<T>,
) -> Result<T> {
    let is_intact =
        |(body, sum): &(&[u8], &[u8; 4])| checksum(log, body) == u32::from_be_bytes(**sum);
    let Some(([found, body @ ..], _)) = bytes.split_last_chunk().filter(is_intact) else {
        return Err(log.damaged(offset, format!("the {what} does not match its checksum")));
    };
    if *found > Tag::StateWithEpoch as u8 {
        let cause = format!("the {what} has the unknown tag {found}");
        return Err(Error::NewerFormat { place: Place::Payload(log.log, offset.get()), cause });
    }
    let mut body = body;
    if *found == tag as u8
        && let Some(value) = read(&mut body)
        && body.is_empty()
    {
        return Ok(value);
    }
    Err(log.damaged(offset, format!("the {what} is malformed")))
}

fn put_header(out: &mut Vec<u8>, header: &EntryHeader) {
    out.put_u64(header.offset.get());
    out.put_u32(header.number_of_records);
    out.put_u64(header.timestamp.get());
    out.put_u64(header.entry_size);
    out.put_u64(header.cumulative_size);
}

fn get_header(body: &mut &[u8]) -> Option<EntryHeader> {
    Some(EntryHeader {
        offset: get_offset(body)?,
        number_of_records: body.try_get_u32().ok().filter(|records| *records > 0)?,
        timestamp: get_time(body)?,
        entry_size: body.try_get_u64().ok()?,
        cumulative_size: body.try_get_u64().ok()?,
    })
}

fn put_times<'a>(out: &mut Vec<u8>, times: impl ExactSizeIterator<Item = &'a UnixMs>) {
    out.put_u32(times.len() as u32);
    for time in times {
        out.put_u64(time.get());
    }
}

fn get_times(body: &mut &[u8]) -> Option<Vec<UnixMs>> {
    get_list(body, get_time)
}

/// Reads a count and that many items. It allocates only for items that are there, whatever the
/// count claims.
fn get_list<T, List: FromIterator<T>>(
    body: &mut &[u8],
    item: impl Fn(&mut &[u8]) -> Option<T>,
) -> Option<List> {
    (0..body.try_get_u32().ok()?).map(|_| item(body)).collect()
}

fn get_offset(body: &mut &[u8]) -> Option<Offset> {
    body.try_get_u64().ok().map(Offset::new)
}

fn get_time(body: &mut &[u8]) -> Option<UnixMs> {
    body.try_get_u64().ok().map(UnixMs::new)
}

fn get_text(body: &mut &[u8]) -> Option<String> {
    let length = body.try_get_u32().ok()? as usize;
    String::from_utf8(body.split_off(..length)?.to_vec()).ok()
}
