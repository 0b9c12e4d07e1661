//! The stored format is a promise. `format-1.jsonl` is a log, which `format-2.jsonl` upgrades and
//! continues. Their lines never change: each holds an entry's bytes, what they mean, and the chain
//! hash there. A new event gets a new line.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::Value;
use streambook_model::{
    internal::{EntryInternals, MemoryState, PageRequest, PositionInternals, digest},
    limits::ENTRY_BYTES_MAX,
    *,
};
use streambook_testkit::{LogBuilder, generate};
use strum::VariantArray;

use crate::{code, create, cursor, generators::sample, id, name, view};

const STORE: StoreId = StoreId::from_bytes([2; 16]);

#[derive(serde::Deserialize)]
struct Line {
    entry: Value,
    hash: ChainHash,
    bytes: String,
}

fn lines() -> impl Iterator<Item = (Line, Vec<u8>, Entry)> {
    let all = concat!(include_str!("format-1.jsonl"), include_str!("format-2.jsonl"));
    (1..).zip(all.lines()).map(|(index, text)| {
        let line: Line = serde_json::from_str(text).unwrap();
        let bytes = hex::decode(&line.bytes).unwrap();
        let entry = Entry::decode(LogIndex::new(index), &bytes).unwrap();
        (line, bytes, entry)
    })
}

/// Each format's lines end here. A test that counts on these need not change when lines are added.
const FORMAT_1_LINES: usize = 34;
const FORMAT_2_LINES: usize = 62;

fn replayed(count: usize) -> MemoryState {
    let mut state = MemoryState::default();
    for (_, _, entry) in lines().take(count) {
        state.apply(&entry).unwrap();
    }
    state
}

/// Requires that each tag which `read` knows for the enum `name` follows `before` in a golden value.
#[track_caller]
pub fn assert_has_every_tag(
    name: &str,
    golden: &[Vec<u8>],
    before: &[u8],
    read: impl Fn(&[u8]) -> Option<Error>,
) {
    let is_known = |tag: &u8| {
        let unknown = format!("the {name} tag {tag} is unknown");
        read(&[before, &[*tag]].concat()).is_none_or(|it| !it.to_string().contains(&unknown))
    };
    let known: BTreeSet<_> = (0..=u8::MAX).filter(is_known).collect();
    let held = golden.iter().filter_map(|it| it.strip_prefix(before)?.first().copied());
    assert_eq!(known, held.collect(), "the tags of {name}, and those with golden bytes");
}

#[test]
fn every_kind_of_event_has_golden_bytes() {
    let kinds: HashSet<_> = lines().flat_map(|(_, _, it)| it.events).map(|it| it.kind()).collect();
    for &kind in EventKind::VARIANTS {
        assert!(kinds.contains(&kind), "append this to format-2.jsonl:\n{}", next_line(kind));
    }
}

/// Returns a line that continues the golden log with a generated event of this kind.
fn next_line(kind: EventKind) -> String {
    let (last_line, _, last) = lines().last().unwrap();
    let logs = sample(generate::arbitrary_logs(32), 32);
    let mut events = logs.into_iter().flatten().flat_map(|entry| entry.events);
    let event = events.find(|event| event.kind() == kind).expect("every kind is generated");
    let entry = Entry::new(last.index.next(), last.committed_at, vec![event]);
    let bytes = entry.encode();
    let hash = Position { index: last.index, hash: last_line.hash }.followed_by(&bytes).hash;
    serde_json::json!({"entry": entry, "hash": hash, "bytes": hex::encode(bytes)}).to_string()
}

#[test]
fn the_suggested_line_continues_the_golden_log() {
    let (last_line, _, last) = lines().last().unwrap();
    let line: Line = serde_json::from_str(&next_line(EventKind::QuarantineLifted)).unwrap();
    let bytes = hex::decode(&line.bytes).unwrap();
    let entry = Entry::decode(last.index.next(), &bytes).unwrap();
    assert_eq!(entry.events[0].kind(), EventKind::QuarantineLifted);
    assert_eq!(serde_json::to_value(&entry).unwrap(), line.entry);
    let chained = blake3::keyed_hash(last_line.hash.as_bytes(), &bytes);
    assert_eq!(chained.as_bytes(), line.hash.as_bytes());
}

#[test]
fn golden_bytes_keep_their_meaning_and_are_written_as_they_were() {
    for (line, _, entry) in lines() {
        assert_eq!(serde_json::to_value(&entry).unwrap(), line.entry);
        assert_eq!(hex::encode(entry.encode()), line.bytes, "entry {}", entry.index);
    }
}

#[test]
fn the_chain_is_blake3_as_documented() {
    let mut position = Position::genesis(STORE);
    let mut by_hand = blake3::derive_key("streambook chain 1", STORE.as_bytes());
    for (line, bytes, entry) in lines() {
        position = position.followed_by(&bytes);
        by_hand = blake3::keyed_hash(&by_hand, &bytes).into();
        assert_eq!(position, Position { index: entry.index, hash: line.hash });
        assert_eq!(&by_hand, line.hash.as_bytes());
        let payload = blake3::derive_key("streambook payload 1", &bytes);
        assert_eq!(Entry::payload_hash(&bytes).as_bytes(), &payload);
    }
}

#[test]
fn a_digest_is_blake3_as_documented() {
    let rows = BTreeMap::from([(Key::new(b'b'), vec![]), (Key::new(b'a').text("\0"), vec![7])]);
    let content: [&[u8]; 7] = [
        &4u64.to_le_bytes(),
        b"a\x01\x01\0",
        &1u64.to_le_bytes(),
        &[7],
        &1u64.to_le_bytes(),
        b"b",
        &0u64.to_le_bytes(),
    ];
    let by_hand = blake3::derive_key("streambook digest 1", &content.concat());
    assert_eq!(digest(&rows).unwrap().as_bytes(), &by_hand);
}

/// Snapshots outlive releases, and are loaded by any that has the same version of the applier.
#[test]
fn a_projection_keeps_its_digest_for_as_long_as_its_version() {
    let golden = [
        (
            BuiltIn::Catalog,
            3,
            [
                "3a01353a82d110dd7d0d183459bd99d48c7cff1c68411321218f23155e630bcf",
                "e6bdc03a749d440db03a1f73a3b9a948c5799bac2583af36ddbbcbe796056ac7",
            ],
        ),
        (
            BuiltIn::Tombstones,
            1,
            [
                "a471fff3f4d37fdb84d90828ab0065c1faa92399aef7c40adfdf044f0a11e1f8",
                "891770f7abde08cf6542d07018bc118aa92c41dd4ffa4752ceb890ac5bd7a535",
            ],
        ),
        (
            BuiltIn::Materialization,
            1,
            [
                "d3e1dfe0a73649af1b7afdf0bf7ead7e7a083b26af541af01d6810fccf6762cc",
                "2077fcfed3c8e7e3cfab0a19df2400a33758fe078b99d04ab1d744a90440f152",
            ],
        ),
        (
            BuiltIn::Presence,
            4,
            [
                "3854117bbae194ffb37d6416d3b24e2af64d189b2620550695ef779e4815fd67",
                "d501d4a05838154bf53146f4d9395c6f1a9bbe737bf705af9ed4400f1ac12201",
            ],
        ),
        (
            BuiltIn::Bookkeeping,
            2,
            [
                "aa9e890a93548798b6da29f4454b6bb1341a83447e4012095b6807c984e288d7",
                "c61890cac3bc6f0f8d205de7719255b5fc30f6537c02c63cfc48758341eed147",
            ],
        ),
        (
            BuiltIn::History,
            3,
            [
                "7ccf2d59789468c073136e8befe1773419cd532e23ec5ee2f3fbb73bca281743",
                "07499f9ecd3a93ed3e72b5ed74405a5ff777838b1f939d01c2d5f865083953d7",
            ],
        ),
    ];
    let states = [FORMAT_1_LINES, FORMAT_2_LINES].map(replayed);
    let digests = |it| states.each_ref().map(|state| digest(state.rows(it)).unwrap());
    let actual = BuiltIn::ALL.iter().map(|&it| (it, it.version(), digests(it)));
    let golden = golden.map(|(it, version, digests)| (it, version, digests.map(name)));
    assert_eq!(Vec::from_iter(actual), golden, "other rows need another version");
}

#[test]
fn a_logged_reply_still_answers_a_retry() {
    let declare = |symbol| Declaration::new(FeedKey::new("acme", "spot", symbol, "trades"));
    let late = declare("ETH").with_updated_at(UnixMs::new(1));

    let commands = [
        Command::CreateNamespace(Box::new("keyed".into())),
        Command::DropNamespace { name: "old".to_owned() },
        create(StreamIdentifier::new("md/spot", "eth")),
        Command::Declare { declarations: vec![declare("XRP"), declare("ADA"), late], sync: None },
        Command::AcquireLease {
            consumer: name("late"),
            subject: Subject::default(),
            owner: name("o"),
            duration_ms: 1,
        },
    ];
    let mut retry = Request::new(name("acme"), commands);
    retry.idempotency_key = Some(name("request-17"));
    let (accepted, _) = replayed(FORMAT_1_LINES).execute(retry, LogBuilder::START).unwrap();
    let [
        Reply::Done,
        Reply::Found(false),
        Reply::Stream(stream),
        Reply::Tally(tally),
        Reply::Lease(lease),
    ] = &accepted.replies[..]
    else {
        panic!("{accepted:?}")
    };
    assert_eq!((accepted.repeated, accepted.index.get()), (true, 34));
    assert_eq!((stream.identifier.name.as_str(), lease.owner.as_str()), ("eth", "o"));
    assert_eq!((tally.applied, tally.superseded, tally.released), (2, 1, 0));
}

#[test]
fn tokens_keep_their_text() {
    assert_eq!(
        cursor(7).to_string(),
        "AQICAgICAgICAgICAgICAgIHZGVmYXVsdAAABwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDACrZJz59ZA"
    );
    let mut log = LogBuilder::new();
    for name in ["a", "b"] {
        log.command(create(id(name))).unwrap();
    }
    let page = view(&log, |view| view.streams("md", &PageRequest::first(1)));
    assert_eq!(page.next_page_token.unwrap().to_string(), "AQ8AU2RlZmF1bHQAbWQAYQBa9FI81fw");
}

/// The example in `docs/reference/format.md`.
fn example() -> Vec<u8> {
    let parts: [&[u8]; 7] = [
        b"\x02\x00\x07\xfb\xe8\x03\x09",
        b"\x07default",
        b"\x0astreambook",
        b"\x00",
        &[0; 16],
        b"\x00\x01",
        b"\x40\x02md\x03btc\x02\x05\xfb\x2c\x01",
    ];
    parts.concat()
}

#[test]
fn the_documented_example_is_an_entry() {
    let retired_log_ids = vec![LogId::new(5), LogId::new(300)];
    let event = Event::TombstoneWritten { identifier: id("btc"), retired_log_ids };
    let mut entry = Entry::new(LogIndex::new(7), UnixMs::new(1000), vec![event]);
    assert_eq!(entry.encode(), example());
    entry.set_format(Format::V1);
    assert_eq!(entry.encode(), [&[1], &example()[2..]].concat());
}

#[test]
fn a_stored_map_is_read_in_key_order_and_its_last_value_counts() {
    let entry_with = |pairs: &[(&str, &str)]| {
        let properties = Properties::from_iter(pairs.iter().copied());
        let catalog = TableCatalog::new("lake", TableCatalogType::Iceberg);
        let event = Event::TableCatalogRegistered { catalog: catalog.with_properties(properties) };
        Entry::new(LogIndex::new(7), UnixMs::new(1000), vec![event])
    };
    let with_last_key = |key: u8| {
        let mut bytes = entry_with(&[("b", "1"), ("c", "2")]).encode();
        let at = bytes.len() - b"c\x012".len();
        bytes[at] = key;
        Entry::decode(LogIndex::new(7), &bytes)
    };
    assert_eq!(with_last_key(b'a').unwrap(), entry_with(&[("a", "2"), ("b", "1")]));
    assert_eq!(with_last_key(b'b').unwrap(), entry_with(&[("b", "2")]));
    assert_eq!(code(with_last_key(0xff)), ErrorCode::Damaged);
}

#[test]
fn an_unknown_tag_is_a_newer_format_and_anything_else_is_damage() {
    let decode = |index, at: usize, byte| {
        let mut bytes = example();
        bytes.resize(bytes.len().max(at + 1), 0);
        bytes[at] = byte;
        code(Entry::decode(LogIndex::new(index), &bytes))
    };
    assert_eq!(decode(7, 0, 3), ErrorCode::NewerFormat, "the entry's format");
    assert_eq!(decode(7, 45, 0x7f), ErrorCode::NewerFormat, "the event's tag");
    assert_eq!(decode(7, 26, 2), ErrorCode::NewerFormat, "the tag of an option");
    assert_eq!(decode(8, 0, 2), ErrorCode::Damaged, "another index");
    assert_eq!(decode(7, 6, 1), ErrorCode::Damaged, "other families");
    assert_eq!(decode(7, 1, 1), ErrorCode::Damaged, "runs that are not there");
    assert_eq!(decode(7, 47, 0xff), ErrorCode::Damaged, "not UTF-8");
    assert_eq!(decode(7, example().len(), 0), ErrorCode::Damaged, "a byte after the end");
}

#[test]
fn every_entry_that_is_cut_short_is_damage_at_its_index() {
    for (_, bytes, entry) in lines() {
        for length in 0..bytes.len() {
            let error = Entry::decode(entry.index, &bytes[..length]).unwrap_err();
            let place = Place::Entry(entry.index);
            assert!(matches!(&error, Error::Damaged { place: at, .. } if *at == place), "{error}");
        }
    }
}

#[test]
fn a_small_entry_cannot_decode_to_a_huge_one() {
    const KEY_BYTES: usize = 1024 * 1024;
    const SHORT_FORM: [u8; 6] = [0x53, 0, 0, 0, 0, 0];
    let observation = Observation::new(FeedKey::new("x".repeat(KEY_BYTES), "", "", ""));
    let index = LogIndex::new(1);
    let most = 1 + ENTRY_BYTES_MAX / KEY_BYTES;
    let entry = |count| {
        let event = Event::Observed { observation: observation.clone() };
        Entry::new(index, UnixMs::default(), vec![event; count])
    };
    let mut bytes = entry(most).encode();
    assert!(bytes.len() < 2 * KEY_BYTES && bytes.ends_with(&SHORT_FORM));

    let count_at = entry(0).encode().len() - 1;
    bytes[count_at] += 1;
    bytes.extend(SHORT_FORM);
    let error = Entry::decode(index, &bytes).map(drop).unwrap_err();
    assert!(error.to_string().ends_with("repeat too much of their keys"), "{error}");
    // The writer spells the key out instead.
    assert!(Entry::decode(index, &entry(most + 1).encode()) == Ok(entry(most + 1)));
}

#[test]
fn the_limits_that_decoding_and_applying_use_are_part_of_the_format() {
    assert_eq!((limits::NAME_BYTES_MAX, ENTRY_BYTES_MAX), (1 << 10, 1 << 26));
    assert_eq!((BuiltIn::Bookkeeping.version(), limits::IDEMPOTENCY_WINDOW.as_secs()), (2, 86_400));
    assert_eq!((BuiltIn::Presence.version(), limits::CLOCK_SKEW_MAX.as_secs()), (4, 300));
    assert_eq!((BuiltIn::History.version(), limits::CLOCK_SKEW_MAX.as_secs()), (3, 300));
}
