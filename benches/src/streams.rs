//! The streams that every candidate is given.

use streambook::{NewStream, StreamIdentifier};

pub const NAMESPACES: u64 = 100;

pub fn namespace(number: u64) -> String {
    format!("team-{:02}/prod", number % NAMESPACES)
}

/// Returns the id for a number. Consecutive numbers are scattered in key order.
pub fn stream_id(number: u64) -> StreamIdentifier {
    let random = fastrand::Rng::with_seed(number).u64(..);
    StreamIdentifier::new(namespace(random), format!("topic-{random:016x}"))
}

pub fn new_stream(number: u64) -> NewStream {
    NewStream::new(stream_id(number))
        .with_partitions(4)
        .with_properties([("owner", "ingest"), ("tier", "gold")])
}
