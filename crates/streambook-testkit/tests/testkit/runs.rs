//! Format 2 writes the log ids of a large stream as runs.

use std::sync::Arc;

use proptest::{collection::vec, prelude::*};
use streambook_model::{
    internal::{EntryInternals, StorageRequirements},
    limits::{ENTRY_BYTES_MAX, PARTITIONS_MAX},
    *,
};
use streambook_testkit::{LogBuilder, internal::LogBuilderInternals};

use crate::{code, config, create, id, request};

fn widest(name: &str) -> Command {
    create(NewStream::new(id(name)).with_partitions(PARTITIONS_MAX as u32))
}

/// Returns the stored size of each entry in the life of a stream with the most partitions.
fn sizes_in(format: Format) -> Vec<usize> {
    let mut log = LogBuilder::with_settings(StorageRequirements::default(), format);
    let mut keyed = request([widest("btc")]);
    keyed.idempotency_key = Some("first".parse().unwrap());
    log.request(keyed).unwrap();
    let properties = Properties::from([("k", "v")]);
    log.command(Command::ReplaceStreamProperties { id: id("btc"), properties, source_revision: 1 })
        .unwrap();
    log.command(Command::DropStream { id: id("btc"), purge: false }).unwrap();
    log.entries().iter().map(|entry| entry.encode().len()).collect()
}

fn entry_with(log_ids: impl IntoIterator<Item = u64>) -> Entry {
    let log_ids = Vec::from_iter(log_ids.into_iter().map(LogId::new));
    let stream = Arc::new(StreamMetadata::new(NewStream::new(id("btc")), log_ids.clone()));
    let event = Event::StreamDropStarted { stream, log_ids, purge: false };
    Entry::new(LogIndex::new(1), UnixMs::default(), vec![event])
}

#[test]
fn an_entry_does_not_grow_with_the_partitions_of_its_stream() {
    let [listed, in_runs] = [Format::V1, Format::V2].map(sizes_in);
    assert!(listed.iter().all(|&bytes| bytes > 300_000), "{listed:?}");
    assert!(in_runs.len() == 3 && in_runs.iter().all(|&bytes| bytes < 300), "{in_runs:?}");
}

#[test]
fn ids_in_runs_count_toward_the_limit_of_an_entry() {
    let count = ENTRY_BYTES_MAX / (4 * PARTITIONS_MAX) + 1;
    let too_many = (0..count).map(|number| widest(&number.to_string()));
    assert_eq!(code(LogBuilder::new().request(request(too_many))), ErrorCode::LimitExceeded);
}

#[test]
fn a_run_cannot_hold_more_ids_than_the_header_admits() {
    let last = 1 << 40;
    let bytes = entry_with(last - 999..=last).encode();
    let first = (last - 999).to_le_bytes();
    let at = bytes.windows(8).position(|window| window == first).unwrap();
    for first in [1, last - 1000, last - 998, last + 1] {
        let mut bytes = bytes.clone();
        bytes[at..at + 8].copy_from_slice(&u64::to_le_bytes(first));
        assert_eq!(code(Entry::decode(LogIndex::new(1), &bytes)), ErrorCode::Damaged, "{first}");
    }
}

proptest! {
    #![proptest_config(config(64))]

    #[test]
    fn any_ids_come_back_in_their_order_and_never_take_more_room(
        runs in vec((prop_oneof![0..600_u64, u64::MAX - 300..], 0..300_u64), 0..12),
    ) {
        let mut entry = entry_with(runs.iter().flat_map(|&(first, more)| first..=first.saturating_add(more)));
        let bytes = entry.encode();
        prop_assert_eq!(&Entry::decode(entry.index, &bytes)?, &entry);
        entry.set_format(Format::V1);
        prop_assert!(bytes.len() <= entry.encode().len() + 3);
    }
}
