//! Generates streams, and submits writes with many in flight.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use streambook::{Catalog, Mutation, NewStream};

use crate::{Result, streams::new_stream};

pub const IN_FLIGHT: usize = 1000;
pub const WRITERS: u64 = 64;

/// Generates streams, each with a new name.
#[derive(Default)]
pub struct StreamGenerator(AtomicU64);

impl From<u64> for StreamGenerator {
    fn from(first: u64) -> Self {
        Self(first.into())
    }
}

impl StreamGenerator {
    pub fn stream(&self) -> NewStream {
        new_stream(self.0.fetch_add(1, Relaxed))
    }
}

/// Sends writes from one caller, with a thousand in flight.
pub fn pipeline<T>(writes: impl Iterator<Item = Mutation<T>>) -> Result {
    let mut in_flight = VecDeque::new();
    for write in writes {
        in_flight.push_back(write.submit());
        if in_flight.len() == IN_FLIGHT
            && let Some(oldest) = in_flight.pop_front()
        {
            oldest.wait()?;
        }
    }
    for pending in in_flight {
        pending.wait()?;
    }
    Ok(())
}

pub fn create_pipelined(catalog: &Catalog, generator: &StreamGenerator, count: u64) -> Result {
    pipeline((0..count).map(|_| catalog.create_stream(generator.stream())))
}
