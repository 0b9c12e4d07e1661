//! Walking all rows of a projection, a few at a time.

use std::{iter, ops::ControlFlow};

use streambook_model::{Key, KeyRange, Result, Visitor};

const CHUNK_BYTES: usize = 256 * 1024;

pub(super) type Row = (Key, Vec<u8>);

/// Every row that `scan` reaches, in key order. A failed scan ends them, after the rows before it.
pub(super) fn all_rows(
    scan: impl Fn(&KeyRange, &mut Visitor<'_>) -> Result<()>,
) -> impl Iterator<Item = Result<Row>> {
    let mut unread = Some(KeyRange::all());
    let chunks = iter::from_fn(move || {
        let (range, mut chunk, mut bytes) = (unread.take()?, Vec::new(), 0);
        let scanned = scan(&range, &mut |key, value| {
            chunk.push(Ok((Key::from_bytes(key), value.to_vec())));
            bytes += size_of::<Row>() + key.len() + value.len();
            if bytes < CHUNK_BYTES {
                return Ok(ControlFlow::Continue(()));
            }
            unread = Some(KeyRange::all().after(key));
            Ok(ControlFlow::Break(()))
        });
        chunk.extend(scanned.err().map(Err));
        Some(chunk)
    });
    chunks.flatten()
}
