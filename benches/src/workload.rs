//! Creates streams in an embedded store, with many writes in flight.

use std::{collections::VecDeque, path::Path};

use streambook::{Catalog, Mutation, NewStream, Store};

use crate::{Result, streams::new_stream};

pub const IN_FLIGHT: u64 = 1000;
pub const WRITERS: usize = 64;

/// Returns the number of a stream that neither a fill nor an earlier turn has created.
pub fn fresh_number() -> u64 {
    fastrand::u64(1 << 40..)
}

pub fn fresh_stream() -> NewStream {
    new_stream(fresh_number())
}

/// Sends writes from one caller, with a thousand in flight, and returns how many there were.
pub fn pipeline<T>(writes: impl Iterator<Item = Mutation<T>>) -> Result<u64> {
    let mut in_flight = VecDeque::new();
    let mut count = 0;
    for write in writes {
        count += 1;
        in_flight.push_back(write.submit());
        if count >= IN_FLIGHT
            && let Some(oldest) = in_flight.pop_front()
        {
            oldest.wait()?;
        }
    }
    for pending in in_flight {
        pending.wait()?;
    }
    Ok(count)
}

pub fn create_all(catalog: &Catalog, streams: impl Iterator<Item = NewStream>) -> Result<u64> {
    pipeline(streams.map(|stream| catalog.create_stream(stream)))
}

/// Makes a store that holds the streams numbered below `streams`.
pub fn fill(dir: &Path, streams: u64) -> Result {
    let store = Store::open(dir)?;
    create_all(&store.catalog(), (0..streams).map(new_stream))?;
    Ok(store.close()?)
}
