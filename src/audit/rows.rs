//! Iterates over all rows of a projection, one chunk at a time.

use std::{iter, ops::ControlFlow};

use streambook_model::{Key, KeyRange, Result, Visitor};

const CHUNK_BYTES: usize = 256 * 1024;

pub(super) type Row = (Key, Vec<u8>);

/// Returns every row that `scan` reaches, in key order. If a scan fails, its error is the last
/// item.
pub(super) fn all_rows(
    scan: impl Fn(&KeyRange, &mut Visitor<'_>) -> Result<()>,
) -> impl Iterator<Item = Result<Row>> {
    let mut unread = Some(KeyRange::all());
    let chunks = iter::from_fn(move || {
        let range = unread.take()?;
        let mut chunk = Vec::new();
        let mut bytes = 0;
        let scanned = scan(&range, &mut |key, value| {
            chunk.push(Ok((Key::from_bytes(key), value.to_vec())));
            bytes += size_of::<Row>() + key.len() + value.len();
            if bytes < CHUNK_BYTES {
                return Ok(ControlFlow::Continue(()));
            }
            unread = Some(KeyRange::all().after(key));
            Ok(ControlFlow::Break(()))
        });
        if let Err(fault) = scanned {
            chunk.push(Err(fault));
        }
        Some(chunk)
    });
    chunks.flatten()
}
