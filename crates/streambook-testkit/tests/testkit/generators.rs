//! A property test proves little unless its inputs reach every case.

use std::collections::HashSet;

use proptest::{prelude::*, strategy::ValueTree, test_runner::TestRunner};
use streambook_model::{internal::MemoryState, *};
use streambook_testkit::{
    LogBuilder, generate,
    internal::{LogBuilderInternals, scripts},
};
use strum::VariantArray;

use crate::config;

pub fn sample<S: Strategy>(strategy: S, count: usize) -> Vec<S::Value> {
    let mut runner = TestRunner::new(config(0));
    (0..count).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect()
}

#[track_caller]
fn assert_every_kind(logs: &[Vec<Entry>]) {
    let seen: HashSet<_> =
        logs.iter().flatten().flat_map(|it| &it.events).map(Event::kind).collect();
    let missing: Vec<_> = EventKind::VARIANTS.iter().filter(|kind| !seen.contains(kind)).collect();
    assert!(missing.is_empty(), "never generated: {missing:?}");
}

#[test]
fn commands_produce_every_kind_of_event() {
    assert_every_kind(&sample(generate::logs(96), 192));
}

#[test]
fn arbitrary_logs_hold_every_kind_of_event_and_some_that_cannot_be_applied() {
    let logs = sample(generate::arbitrary_logs(48), 32);
    assert_every_kind(&logs);
    assert!(logs.iter().any(|log| {
        let mut state = MemoryState::default();
        log.iter().any(|entry| state.apply(entry).is_err())
    }));
}

#[test]
fn scripts_meet_every_refusal_and_yet_mostly_succeed() {
    use ErrorCode::*;
    let mut codes = Vec::new();
    let mut accepted = Vec::new();
    let mut refused_a_secret = false;
    for script in sample(scripts(96), 96) {
        let mut log = LogBuilder::with_settings(script.requirements, script.format);
        for turn in script.turns {
            match log.at(turn.now).request(turn.request) {
                Ok(receipt) => accepted.push(receipt),
                Err(refusal) => {
                    refused_a_secret |= matches!(refusal, Error::InlineSecretRefused { .. });
                    codes.push(refusal.code());
                }
            }
        }
    }
    let expected = [
        AlreadyExists,
        NoSuchTenant,
        NoSuchNamespace,
        NamespaceNotEmpty,
        NoSuchStream,
        StreamPermanentlyDeleted,
        NoSuchConsumer,
        InvalidArgument,
        LimitExceeded,
        Unsupported,
        VersionConflict,
        IdempotencyConflict,
        InvalidCursor,
        StaleFence,
        LeaseHeld,
        ConsumerHeld,
        NoSuchLease,
        UpgradeRequired,
        NoSuchCalendar,
        CalendarInUse,
        StreamProtected,
        NoSuchTableCatalog,
    ];
    assert!(accepted.len() > codes.len(), "{} accepted, {} refused", accepted.len(), codes.len());
    assert_eq!(HashSet::<_>::from_iter(codes), HashSet::from(expected));
    assert!(refused_a_secret);
    assert!(accepted.iter().any(|it| it.repeated));
    assert!(accepted.iter().any(|it| it.replies.len() > 2));
}
