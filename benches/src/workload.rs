//! Giving streams to a contestant.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use streambook::{Catalog, Mutation, NewStream};

use crate::{Result, streams::new_stream};

pub const IN_FLIGHT: usize = 1000;
pub const WRITERS: u64 = 64;

/// Hands out streams that a contestant has not had yet.
#[derive(Default)]
pub struct Fresh(AtomicU64);

impl From<u64> for Fresh {
    fn from(first: u64) -> Self {
        Self(first.into())
    }
}

impl Fresh {
    pub fn stream(&self) -> NewStream {
        new_stream(self.0.fetch_add(1, Relaxed))
    }
}

/// Sends writes from one caller, with a thousand in flight.
pub fn pipeline<T>(writes: impl Iterator<Item = Mutation<T>>) -> Result {
    let mut in_flight = VecDeque::new();
    for write in writes {
        in_flight.push_back(write.submit());
        if in_flight.len() == IN_FLIGHT {
            in_flight.pop_front().map(|oldest| oldest.wait()).transpose()?;
        }
    }
    in_flight.into_iter().try_for_each(|pending| Ok(pending.wait().map(drop)?))
}

pub fn create_pipelined(catalog: &Catalog, fresh: &Fresh, count: u64) -> Result {
    pipeline((0..count).map(|_| catalog.create_stream(fresh.stream())))
}
