//! Makes a long log over a catalog of constant size.

use std::{
    iter::repeat_with,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use streambook::{Catalog, Mutation, Store, StreamMetadata};

use crate::{
    Result,
    measure::Work,
    streams::stream_id,
    workload::{WRITERS, pipeline},
};

/// Replaces the properties of a random stream. Each revision is higher, so each call logs an entry.
pub struct Updates {
    catalog: Catalog,
    streams: u64,
    revision: AtomicU64,
}

impl Updates {
    pub fn new(store: &Store, size: u64) -> Result<Self> {
        let revision = store.head()?.index.get().into();
        Ok(Self { catalog: store.catalog(), streams: size / 10, revision })
    }

    pub fn next(&self) -> Mutation<Arc<StreamMetadata>> {
        let revision = self.revision.fetch_add(1, Relaxed);
        let tier = format!("tier-{}", fastrand::u32(..1000));
        let id = stream_id(fastrand::u64(..self.streams));
        self.catalog.replace_stream_properties(
            &id,
            [("owner", "ingest"), ("tier", &tier)],
            revision,
        )
    }

    /// Updates for `duration`, with a thousand in flight or else from many writers.
    pub fn run(&self, duration: Duration, is_pipelined: bool) -> Result<Work> {
        let end = Instant::now() + duration;
        let until_end = repeat_with(|| self.next()).take_while(|_| Instant::now() < end);
        let one = || Ok(self.next().run().map(drop)?);
        match is_pipelined {
            true => Work::in_bulk(|| pipeline(until_end)),
            false => Work::on_threads(WRITERS, |_| Work::repeat(duration, one)),
        }
    }
}
