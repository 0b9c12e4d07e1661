//! The streams that every contestant is given.

use streambook::{NewStream, StreamIdentifier};

/// As many as there are watchers, so that each can follow its own.
pub const NAMESPACES: u64 = 500;

pub fn namespace(number: u64) -> String {
    format!("team-{:03}/prod", number % NAMESPACES)
}

/// Returns the id for a number. Consecutive numbers are scattered in key order.
pub fn stream_id(number: u64) -> StreamIdentifier {
    let random = fastrand::Rng::with_seed(number).u64(..);
    StreamIdentifier::new(namespace(random), format!("topic-{random:016x}"))
}

pub fn new_stream(number: u64) -> NewStream {
    stream_named(stream_id(number))
}

pub fn stream_named(id: StreamIdentifier) -> NewStream {
    NewStream::new(id).with_partitions(4).with_properties([("owner", "ingest"), ("tier", "gold")])
}
