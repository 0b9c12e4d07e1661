//! Compares the real decisions, appliers and views with the reference model.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use streambook_model::{
    internal::{
        Draft, EntryInternals, EventInternals, MemoryState, PerBuiltIn, Salt, Stamp,
        StorageRequirements, digest,
    },
    *,
};
use streambook_testkit::{
    LogBuilder, generate,
    internal::{LogBuilderInternals, Model, scripts},
};

use crate::{config, create, id, request};

proptest! {
    #![proptest_config(config(96))]

    #[test]
    fn every_reply_and_view_is_what_the_model_predicts(script in scripts(96)) {
        Model::check_script(&script).map_err(|mismatch| TestCaseError::fail(mismatch.to_string()))?;
    }

    #[test]
    fn presence_events_alone_give_every_verdict(log in generate::logs(96)) {
        let mut state = MemoryState::default();
        let mut verdicts = BTreeMap::new();
        for entry in &log {
            state.apply(entry)?;
            let mut touched = BTreeSet::new();
            for event in &entry.events {
                if let Object::Feed(key) = event.object() {
                    touched.insert(key);
                }
                if let Event::PresenceChanged { key, from, to } = event {
                    prop_assert_ne!(from, to);
                    prop_assert_eq!(verdicts.insert((&entry.tenant, key), *to).flatten(), *from);
                }
            }
            for key in touched {
                let verdict = state.view(&entry.tenant).feed(key)?.and_then(|it| it.presence());
                prop_assert_eq!(verdicts.get(&(&entry.tenant, key)).copied().flatten(), verdict);
            }
        }
    }

    #[test]
    fn no_log_id_serves_two_streams_and_fence_tokens_only_rise(log in generate::logs(96)) {
        let mut owners = BTreeMap::new();
        let mut last_fence = FenceToken::default();
        for (tenant, event) in log.iter().flat_map(|it| it.events.iter().map(|event| (&it.tenant, event))) {
            if let Event::LeaseAcquired { lease: Lease { fence, .. }, .. }
            | Event::KvLeaseGranted { lease: KvLease { fence, .. }, .. } = *event
            {
                prop_assert!(last_fence < fence);
                last_fence = fence;
            }
            let Some(stream) = event.stream() else { continue };
            for (partition, log_id) in stream.layout.log_ids.iter().enumerate() {
                let owner = (tenant, &stream.identifier, partition);
                prop_assert_eq!(*owners.entry(log_id).or_insert(owner), owner);
                prop_assert!(log_id.get() < 1 << 53);
            }
        }
    }

    #[test]
    fn no_event_precedes_the_format_that_it_needs(script in scripts(96)) {
        let mut format = script.format;
        for entry in script.log() {
            if let Some(&Event::FormatRaised { format: raised }) = entry.events.first() {
                format = raised;
            }
            prop_assert_eq!(u32::from(entry.encode()[0]), format.get());
            prop_assert!(entry.events.iter().all(|event| event.format() <= format));
        }
    }

    #[test]
    fn a_group_of_requests_logs_what_they_log_one_by_one(script in scripts(48)) {
        let empty = BTreeMap::<Key, Vec<u8>>::new();
        let mut group = Draft::new(PerBuiltIn::from_fn(|_| &empty as _), LogIndex::ZERO, script.requirements, script.format);
        let mut single = MemoryState::new(script.requirements, script.format);
        let mut now = UnixMs::default();
        for turn in &script.turns {
            now = now.max(turn.now);
            let unique = u128::from(single.head().get()).to_be_bytes();
            let stamp = Stamp { now, committed_at: now, mutation_id: MutationId::from_bytes(unique), salt: Salt::from_bytes(unique) };
            let alone = single.execute(turn.request.clone(), now);
            let alone = alone.map(|(accepted, entry)| (accepted, entry.map(|it| it.encode())));
            prop_assert_eq!(group.propose(turn.request.clone(), stamp).map_err(StepError::into_error), alone);
        }
        for (projection, changes) in group.into_changes().iter() {
            prop_assert_eq!(digest(&changes.over(&empty))?, digest(single.rows(projection))?);
        }
    }

    #[test]
    fn commands_never_panic_on_what_arbitrary_events_left(
        events in generate::arbitrary_logs(32),
        script in scripts(32),
    ) {
        let mut log = LogBuilder::with_settings(script.requirements, script.format);
        for entry in events {
            log.tenant(entry.tenant).at(entry.committed_at).events(entry.events);
        }
        for turn in script.turns {
            let before = log.state().clone();
            if log.request(turn.request).is_err() {
                prop_assert!(*log.state() == before, "a refusal changed the rows");
            }
        }
    }
}

#[test]
fn the_model_notices_a_wrong_reply_and_a_wrong_view() {
    let mut model = Model::new(StorageRequirements::default(), Format::LATEST);
    let mut log = LogBuilder::new();
    let outcome = log.command(create(NewStream::new(id("btc")).with_partitions(2)));
    let mismatch = model.check_reply(&request([create(id("btc"))]), LogBuilder::START, &outcome);
    assert!(mismatch.unwrap_err().actual.contains(r#""log_ids":[1,2]"#));

    let tenant = TenantName::default();
    let mismatch = model.check_view(&log.state().view(&tenant), LogBuilder::START).unwrap_err();
    assert!(mismatch.question.starts_with("next_log_id"), "{mismatch}");
}
