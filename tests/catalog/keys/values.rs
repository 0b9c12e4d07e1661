//! Puts, versions, guards, listings and watches.

use std::{collections::BTreeMap, thread};

use streambook::{limits::*, *};

use super::{all_keys, keys_of};
use crate::support::*;

const ABSENT: LogIndex = LogIndex::ZERO;

#[test]
fn a_version_is_the_index_of_the_last_put_and_never_comes_back() -> Outcome {
    let mut rig = Rig::built_in()?;
    let first = rig.kv_put("a", [0xff, 0]).if_version(ABSENT).run()?;
    assert_eq!(first.get(), rig.head());
    assert_eq!(rig.refusal(rig.kv_put("a", "").if_version(ABSENT)), ErrorCode::VersionConflict);
    assert!(rig.kv_delete("a").if_version(first).run()?);
    assert!(!rig.kv_delete("a").run()?);
    assert_eq!(rig.refusal(rig.kv_delete("a").if_version(first)), ErrorCode::VersionConflict);

    let second = rig.kv_put("a", [0xff, 0]).run()?;
    rig.reopen()?;
    assert_eq!(rig.kv_get("a")?, Some(KvRecord::new("a", [0xff, 0], second)));
    let Err(Error::KeyVersionConflict { expected, actual, .. }) = rig.kv_check("a", first).run()
    else {
        panic!("the old version passed")
    };
    assert_eq!((expected, actual), (first, Some(second)));
    assert_eq!(rig.store().initialize(&"other".parse()?)?.kv_get("a")?, None);
    Ok(())
}

#[test]
fn racing_swaps_lose_no_update() -> Outcome {
    let rig = Rig::built_in()?;
    rig.kv_put_json("count", &0).run()?;
    let increment = || loop {
        let (count, version) = rig.kv_get_json::<u32>("count").unwrap().unwrap();
        match rig.kv_put_json("count", &(count + 1)).if_version(version).run() {
            Ok(_) => break,
            Err(error) => assert_eq!(error.code(), ErrorCode::VersionConflict),
        }
    };
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..25).for_each(|_| increment()));
        }
    });
    assert_eq!(rig.kv_get_json("count")?, Some((200, LogIndex::new(201))));
    Ok(())
}

#[test]
fn a_stream_and_its_keys_commit_together_or_not_at_all() -> Outcome {
    let rig = Rig::built_in()?;
    let epoch = rig.kv_put("epoch", "1").run()?;
    let create = |guard| -> Result<_> {
        Ok(rig.atomically([
            rig.create_stream(clicks()).into_step()?,
            rig.kv_put("leaders/clicks", "1").into_step()?,
            rig.kv_check("epoch", guard).into_step()?,
        ]))
    };
    let refusal = create(ABSENT)?.submit().wait_detailed().unwrap_err();
    assert_eq!((refusal.step, refusal.error.code()), (Some(2), ErrorCode::VersionConflict));
    assert_eq!((rig.stream_exists(&clicks())?, all_keys(&rig)?), (false, vec!["epoch".into()]));

    let committed = create(epoch)?.submit().wait()?;
    assert_eq!((committed.index, committed.warnings), (epoch.next(), Vec::new()));
    assert_eq!(rig.kv_get("leaders/clicks")?.unwrap().version, committed.index);
    assert!(rig.stream_exists(&clicks())?);
    Ok(())
}

#[test]
fn a_retry_gets_the_version_of_the_first_put() -> Outcome {
    let rig = Rig::built_in()?;
    let key: IdempotencyKey = "once".parse()?;
    let put = |value| rig.kv_put("a", value).if_version(ABSENT).idempotency_key(key.clone());
    let version = put("1").run()?;
    rig.kv_delete("a").run()?;
    assert_eq!((put("1").run()?, rig.kv_get("a")?), (version, None));
    assert_eq!(rig.refusal(put("2")), ErrorCode::IdempotencyConflict);
    Ok(())
}

#[test]
fn typed_values_are_json_and_another_type_is_an_error() -> Outcome {
    let rig = Rig::built_in()?;
    let version = rig.kv_put_json("replicas", &[1, 2]).run()?;
    assert_eq!(rig.kv_get("replicas")?.unwrap().value, b"[1,2]");
    assert_eq!(rig.kv_get_json("replicas")?, Some((vec![1, 2], version)));
    assert_eq!(rig.kv_get_json::<u8>("none")?, None);
    assert_eq!(code(rig.kv_get_json::<String>("replicas")), ErrorCode::InvalidArgument);
    let not_json = BTreeMap::from([((1, 2), 3)]);
    assert_eq!(rig.refusal(rig.kv_put_json("map", &not_json)), ErrorCode::InvalidArgument);
    Ok(())
}

#[test]
fn listings_go_by_the_bytes_of_keys() -> Outcome {
    let rig = Rig::built_in()?;
    let keys = ["a", "a\0", "a\u{1}", "a/1", "a/2", "ab", "b", "é"];
    for key in keys.iter().rev() {
        rig.kv_put(*key, "").run()?;
    }
    assert_eq!(all_keys(&rig)?, keys);
    assert_eq!(keys_of(rig.kv_list("a/"))?, ["a/1", "a/2"]);
    let narrowed = |prefix| keys_of(Ok(rig.kv_list("a/")?.starting_with(prefix)));
    assert_eq!([narrowed("")?, narrowed("a")?], [["a/1", "a/2"]; 2]);
    assert_eq!(narrowed("a/2")?, ["a/2"]);
    assert_eq!(narrowed("a\0")?, [""; 0]);
    assert_eq!(keys_of(rig.kv_list("a\0"))?, ["a\0"]);
    assert_eq!(keys_of(rig.kv_range("a/2".."b"))?, ["a/2", "ab"]);
    assert_eq!(keys_of(rig.kv_range(..="a"))?, ["a"]);
    assert_eq!(keys_of(rig.kv_range("b".."a"))?, [""; 0]);
    let first = rig.kv_range("a/"..)?.page(2)?;
    let rest = rig.kv_range("a/"..)?.after(first.next_page_token);
    assert_eq!(keys_of(Ok(rest))?, ["ab", "b", "é"]);
    Ok(())
}

#[test]
fn a_watch_from_a_listing_gets_each_later_change_of_its_prefix() -> Outcome {
    let rig = Rig::built_in()?;
    let brokers = Subject::new(Family::Kv, Scope::Prefix("brokers/".to_owned()));
    rig.kv_put("brokers/1", "old").run()?;
    let listing = rig.kv_list("brokers/")?;
    rig.kv_put("brokers/2", "new").run()?;
    rig.kv_put("brokers", "beside").run()?;
    rig.create_stream(StreamIdentifier::new("brokers", "3")).run()?;
    rig.kv_delete("brokers/1").run()?;

    let watch = rig.watch(brokers.clone(), listing.cursor(brokers))?.until_head()?;
    assert_eq!(keys_of(Ok(listing))?, ["brokers/1"]);
    let deliveries = watch.collect::<Result<Vec<_>>>()?;
    let seen = deliveries.iter().flat_map(Delivery::envelopes);
    assert_eq!(
        Vec::from_iter(seen.map(|it| (it.event.kind(), it.object.as_str()))),
        [(EventKind::KvPut, "/kv/brokers/2"), (EventKind::KvDeleted, "/kv/brokers/1")]
    );
    Ok(())
}

#[test]
fn the_largest_key_and_value_survive_a_rebuild() -> Outcome {
    let mut rig = Rig::built_in()?;
    let key = "\0".repeat(KV_KEY_BYTES_MAX);
    let value = vec![7; KV_VALUE_BYTES_MAX];
    let lease = rig.kv_acquire(&key, value.clone(), KV_LEASE_TTL_MAX).run()?;
    rig.store().rebuild().run()?;
    rig.reopen()?;
    let record = rig.kv_get(&key)?.unwrap();
    assert!(record.value == value && record.lease == Some(lease.fence));
    assert_eq!(rig.store().audit().verify(&[]).findings, []);
    Ok(())
}

#[test]
fn options_of_keys_are_refused_on_other_writes() -> Outcome {
    let rig = Rig::built_in()?;
    let fence = FenceToken::new(1);
    let invalid = ErrorCode::InvalidArgument;
    assert_eq!(rig.refusal(rig.kv_put("", "v")), invalid);
    assert_eq!(rig.refusal(rig.create_stream(clicks()).if_version(ABSENT)), invalid);
    assert_eq!(rig.refusal(rig.kv_delete("a").under_lease(fence)), invalid);
    assert_eq!(rig.refusal(rig.kv_put("a", "").expected_version(MetadataVersion::new(1))), invalid);
    Ok(())
}
