//! Uncommitted changes read, roll back and sort as a plain map would.

use std::{collections::BTreeMap, ops::ControlFlow};

use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use streambook_model::{
    ErrorCode, FeedKey, Key, KeyRange, Result, RowSource, Rows, StreamIdentifier,
    internal::{Changes, RowsInternals, Run},
};

type Map = BTreeMap<Key, Vec<u8>>;

#[derive(Clone, Debug)]
enum Step {
    Put(Key, u8),
    Delete(Key),
    Read(Key),
    /// Scans under the first key, and meanwhile reads the second.
    Scan(Key, Key),
    Keep,
    RollBack,
}

/// Generates keys in three tables, with long shared prefixes, and with zeros that could be mistaken
/// for the padding of a shorter key.
fn key() -> impl Strategy<Value = Key> {
    (select(&[7, 8, 255][..]), select(&[1, 15, 16, 40, 130][..]), vec(0..2_u8, 0..4))
        .prop_map(|(table, shared, rest)| Key::from_bytes(&[vec![table; shared], rest].concat()))
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        20 => (key(), any::<u8>()).prop_map(|(key, value)| Step::Put(key, value)),
        5 => key().prop_map(Step::Delete),
        1 => key().prop_map(Step::Read),
        1 => (key(), key()).prop_map(|(under, read)| Step::Scan(under, read)),
        4 => Just(Step::Keep),
        1 => Just(Step::RollBack),
    ]
}

fn collected(scan: impl FnOnce(&mut streambook_model::Visitor<'_>)) -> Vec<(Key, Vec<u8>)> {
    let mut rows = Vec::new();
    scan(&mut |key, value| {
        rows.push((Key::from_bytes(key), value.to_vec()));
        Ok(ControlFlow::Continue(()))
    });
    rows
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn changes_agree_with_a_map(base in vec(key(), 0..20), steps in vec(step(), 0..300), under in key()) {
        let base: Map = base.into_iter().map(|key| (key, Vec::new())).collect();
        let mut changes = Changes::default();
        let mut kept = base.clone();
        let mut expected = base.clone();
        for step in steps {
            match step {
                Step::Put(key, value) => {
                    Rows::new(&base, &mut changes).put_bytes(key.clone(), vec![value]).unwrap();
                    expected.insert(key, vec![value]);
                }
                Step::Delete(key) => {
                    Rows::new(&base, &mut changes).delete(key.clone());
                    expected.remove(&key);
                }
                Step::Read(key) => {
                    prop_assert_eq!(changes.over(&base).get(&key).unwrap(), expected.get(&key).cloned());
                }
                Step::Scan(under, read) => {
                    let rows = changes.over(&base);
                    let range = KeyRange::under(&under);
                    let scanned = collected(|visit| {
                        rows.scan(&range, &mut |key, value| {
                            assert_eq!(rows.get(&read)?, expected.get(&read).cloned());
                            visit(key, value)
                        }).unwrap();
                    });
                    prop_assert_eq!(scanned, collected(|visit| expected.scan(&range, visit).unwrap()));
                }
                Step::Keep => {
                    changes.set_savepoint();
                    kept = expected.clone();
                }
                Step::RollBack => {
                    changes.roll_back();
                    expected = kept.clone();
                }
            }
        }
        let run = changes.into_run();
        for range in [KeyRange::all(), KeyRange::under(&under)] {
            prop_assert_eq!(
                collected(|visit| run.scan_over(&base, &range, visit).unwrap()),
                collected(|visit| expected.scan(&range, visit).unwrap())
            );
        }
        for (key, change) in run.iter() {
            prop_assert_eq!(run.get(key), Some(change));
        }
    }

    #[test]
    fn merged_runs_keep_the_last_change_to_each_key(
        groups in vec(vec((key(), any::<Option<u8>>()), 0..30), 0..10),
        sought in vec(key(), 20),
    ) {
        let base = Map::new();
        let mut expected = BTreeMap::new();
        let mut runs = Vec::new();
        for group in groups {
            let mut changes = Changes::default();
            for (key, change) in group {
                // An empty value must not pass for a deletion.
                let change = change.map(|length| vec![length; usize::from(length % 3)]);
                let mut rows = Rows::new(&base, &mut changes);
                match change.clone() {
                    Some(bytes) => rows.put_bytes(key.clone(), bytes).unwrap(),
                    None => rows.delete(key.clone()),
                }
                expected.insert(key, change);
            }
            runs.push(changes.into_run());
        }
        let merged = Run::merged(&Vec::from_iter(&runs));
        prop_assert!(merged.iter().eq(expected.iter().map(|(key, it)| (&**key, it.as_deref()))));
        for key in sought {
            prop_assert_eq!(merged.get(&key), expected.get(&key).map(Option::as_deref));
        }
    }
}

#[test]
fn a_key_reads_back_as_the_parts_that_built_it() -> Result<()> {
    let stream = StreamIdentifier::new("a\0", "\u{1}é");
    let feed = FeedKey::new("", "spot", "\0\u{1}\u{2}", "trades");
    let key = Key::new(b't').text("").number(256).stream(&stream).feed(&feed);
    let mut parts = key.parts();
    assert_eq!((parts.text()?, parts.number()?), (String::new(), 256));
    assert_eq!((parts.stream()?, parts.is_empty()), (stream, false));
    assert_eq!((parts.feed()?, parts.is_empty()), (feed, true));
    assert_eq!(crate::code(parts.text()), ErrorCode::InvalidArgument);
    assert_eq!(crate::code(parts.number()), ErrorCode::InvalidArgument);
    for number in [u64::MAX, 0xff00 << 48, 0x0103 << 48] {
        assert_eq!(
            crate::code(Key::new(0).number(number).parts().text()),
            ErrorCode::InvalidArgument
        );
    }
    Ok(())
}
