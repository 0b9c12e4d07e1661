//! A run of entries as bytes: what a leader proposes, and what a member that is behind is sent.
//!
//! It is the index and chain hash before the run, the chain hash at its end, and then each entry
//! after its length. Numbers are 8 big-endian bytes.

use streambook_log::Record;
use streambook_model::{ChainHash, Error, LogIndex, Place, Position, Result};

const HEADER_BYTES: usize = 8 + 32 + 32;

pub(super) fn encode(after: Position, records: &[Record]) -> Vec<u8> {
    let bytes = records.iter().map(|it| 8 + it.body().len()).sum::<usize>();
    let mut run = Vec::with_capacity(HEADER_BYTES + bytes);
    run.extend_from_slice(&after.index.get().to_be_bytes());
    run.extend_from_slice(after.hash.as_bytes());
    run.extend_from_slice(records.last().map_or(after, Record::position).hash.as_bytes());
    for record in records {
        run.extend_from_slice(&(record.body().len() as u64).to_be_bytes());
        run.extend_from_slice(record.body());
    }
    run
}

/// Hashes the entries again, and accepts them only if that gives the hash that the sender had.
pub(super) fn decode(mut run: &[u8]) -> Result<(Position, Vec<Record>)> {
    let cut_short = || Error::invalid("a run of entries is cut short");
    let index = LogIndex::new(u64::from_be_bytes(take(&mut run).ok_or_else(cut_short)?));
    let hash = ChainHash::from_bytes(take(&mut run).ok_or_else(cut_short)?);
    let after = Position { index, hash };
    let last_hash = ChainHash::from_bytes(take(&mut run).ok_or_else(cut_short)?);
    let mut records = Vec::new();
    let mut last = after;
    while !run.is_empty() {
        let length = take(&mut run).and_then(|it| usize::try_from(u64::from_be_bytes(it)).ok());
        let body = length.and_then(|length| run.split_off(..length)).ok_or_else(cut_short)?;
        let record = Record::chained(last, body.to_vec());
        last = record.position();
        records.push(record);
    }
    if last.hash != last_hash {
        let cause = "the entries from here on do not give the chain hash that they were sent with";
        return Err(Error::damaged(Place::Entry(index.next()), cause));
    }
    Ok((after, records))
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}
