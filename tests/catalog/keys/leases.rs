//! When a lease ends, and what that does.

use std::time::Duration;

use streambook::*;

use super::all_keys;
use crate::support::*;

const TTL: Duration = Duration::from_secs(10);
const ALMOST: Duration = Duration::from_millis(9999);
const MOMENT: Duration = Duration::from_millis(1);

/// Lets time pass, and returns the keys that are left.
fn after(rig: &Rig, time: Duration) -> Result<Vec<String>> {
    rig.clock.advance(time);
    rig.store().run_until_idle()?;
    all_keys(rig)
}

#[test]
fn a_lapse_deletes_the_keys_that_are_still_under_the_lease_in_one_entry() -> Outcome {
    let rig = Rig::built_in()?;
    let fence = rig.kv_grant_lease(TTL).run()?.fence;
    let longer = rig.kv_grant_lease(2 * TTL).run()?;
    for key in ["a", "b", "freed", "moved"] {
        rig.kv_put(key, "").under_lease(fence).run()?;
    }
    rig.kv_put("freed", "").run()?;
    rig.kv_put("moved", "").under_lease(longer.fence).run()?;
    let head = rig.head();
    assert_eq!(after(&rig, ALMOST)?.len(), 4);
    assert_eq!(after(&rig, MOMENT)?, ["freed", "moved"]);

    let last = envelopes(&rig, Family::All)?.into_iter().filter(|it| it.index.get() > head);
    let deleted = |key: &str| Event::KvDeleted { key: key.to_owned(), lease: Some(fence) };
    let ended = Event::KvLeaseEnded { fence, cause: LeaseEnd::Lapsed };
    assert_eq!(Vec::from_iter(last.map(|it| it.event)), [deleted("a"), deleted("b"), ended]);
    assert_eq!((rig.head(), rig.kv_leases()?.into_vec()?), (head + 1, vec![longer]));
    let by_prefix = rig.kv_leases()?.starting_with("1").into_vec();
    assert_eq!(by_prefix.unwrap_err().code(), ErrorCode::InvalidArgument);
    Ok(())
}

#[test]
fn keep_alives_log_nothing_and_a_dry_run_keeps_nothing_alive() -> Outcome {
    let rig = Rig::built_in()?;
    let lease = rig.kv_acquire("broker", "", TTL).run()?;
    for _ in 0..5 {
        assert_eq!(after(&rig, ALMOST)?, ["broker"]);
        assert_eq!(rig.kv_keep_alive(lease.fence).run()?, lease);
    }
    assert_eq!((after(&rig, ALMOST)?.len(), rig.head()), (1, 1));
    rig.kv_keep_alive(lease.fence).dry_run().run()?;
    rig.kv_check_lease(lease.fence).run()?;
    assert_eq!(after(&rig, MOMENT)?, [""; 0]);
    assert_eq!(rig.refusal(rig.kv_keep_alive(lease.fence)), ErrorCode::NoSuchLease);
    Ok(())
}

#[test]
fn a_deposed_holder_can_write_nothing_and_its_successor_has_a_higher_fence() -> Outcome {
    let rig = Rig::built_in()?;
    let elect = |candidate| rig.kv_acquire("controller", candidate, TTL);
    let create_as = |fence| -> Result<_> {
        let guard = rig.kv_check_lease(fence).into_step()?;
        Ok(rig.atomically([guard, rig.create_stream(clicks()).into_step()?]))
    };
    let first = elect("one").run()?.fence;
    assert_eq!(rig.refusal(elect("two")), ErrorCode::VersionConflict);
    assert!(rig.kv_revoke_lease(first).run()?);
    assert!(!rig.kv_revoke_lease(first).run()?);

    let second = elect("two").run()?.fence;
    assert!(second > first);
    assert_eq!(rig.refusal(create_as(first)?), ErrorCode::NoSuchLease);
    assert_eq!(rig.refusal(rig.kv_put("a", "").under_lease(first)), ErrorCode::NoSuchLease);
    create_as(second)?.run()?;
    Ok(())
}

#[test]
fn taking_its_key_from_an_acquired_lease_ends_that_lease() -> Outcome {
    let rig = Rig::built_in()?;
    let elect = || -> Result<_> {
        let fence = rig.kv_acquire("controller", "", TTL).run()?.fence;
        rig.kv_put("plan", "").under_lease(fence).run()?;
        Ok(fence)
    };
    let first = elect()?;
    rig.kv_put("controller", "a new address").under_lease(first).run()?;
    rig.kv_put("other", "").under_lease(first).run()?;
    rig.kv_delete("other").run()?;
    rig.kv_check_lease(first).run()?;

    rig.kv_delete("controller").run()?;
    assert_eq!(rig.refusal(rig.kv_check_lease(first)), ErrorCode::NoSuchLease);
    assert_eq!(all_keys(&rig)?, [""; 0]);

    let second = elect()?;
    rig.kv_put("controller", "an operator").run()?;
    assert_eq!(rig.refusal(rig.kv_keep_alive(second)), ErrorCode::NoSuchLease);
    assert_eq!(after(&rig, TTL)?, ["controller"]);
    Ok(())
}

#[test]
fn a_retried_election_is_won_only_while_its_lease_lasts() -> Outcome {
    let rig = Rig::built_in()?;
    let key: IdempotencyKey = "try-1".parse()?;
    let elect = || rig.kv_acquire("controller", "", TTL).idempotency_key(key.clone());
    let lease = elect().run()?;
    after(&rig, ALMOST)?;
    assert_eq!(elect().run()?, lease);
    assert_eq!((after(&rig, ALMOST)?.len(), after(&rig, MOMENT)?.len()), (1, 0));
    assert_eq!(rig.refusal(elect()), ErrorCode::NoSuchLease);
    Ok(())
}

#[test]
fn another_tenant_can_neither_keep_a_lease_alive_nor_end_it() -> Outcome {
    let rig = Rig::built_in()?;
    let other = rig.store().initialize(&"other".parse()?)?;
    let fence = rig.kv_acquire("broker", "", TTL).run()?.fence;
    assert!(!other.kv_revoke_lease(fence).run()?);
    assert_eq!(after(&rig, ALMOST)?, ["broker"]);
    assert_eq!(code(other.kv_keep_alive(fence).run()), ErrorCode::NoSuchLease);
    assert_eq!(after(&rig, MOMENT)?, [""; 0]);
    Ok(())
}

#[test]
fn a_revocation_that_is_refused_leaves_the_lease_to_lapse() -> Outcome {
    let rig = Rig::built_in()?;
    let fence = rig.kv_acquire("broker", "", TTL).run()?.fence;
    let steps = [rig.kv_revoke_lease(fence).into_step()?, rig.kv_check_lease(fence).into_step()?];
    assert_eq!(rig.refusal(rig.atomically(steps)), ErrorCode::NoSuchLease);
    assert_eq!((after(&rig, ALMOST)?.len(), after(&rig, MOMENT)?.len()), (1, 0));
    Ok(())
}

#[test]
fn after_a_restart_every_lease_gets_a_full_term() -> Outcome {
    let mut rig = Rig::built_in()?;
    rig.kv_acquire("broker", "", TTL).run()?;
    rig.store().close()?;
    rig.clock.advance(100 * TTL);
    rig.reopen()?;
    assert_eq!((after(&rig, ALMOST)?.len(), after(&rig, MOMENT)?.len()), (1, 0));
    Ok(())
}

#[test]
fn a_clock_that_is_set_back_does_not_prolong_a_lease() -> Outcome {
    let rig = Rig::built_in()?;
    rig.kv_acquire("broker", "", TTL).run()?;
    rig.clock.set(UnixMs::new(START.get() / 2));
    assert_eq!(after(&rig, Duration::ZERO)?, ["broker"]);
    assert_eq!((after(&rig, ALMOST)?.len(), after(&rig, MOMENT)?.len()), (1, 0));
    Ok(())
}

#[test]
fn many_leases_lapse_by_the_real_clock_without_being_asked() -> Outcome {
    let catalog = Store::temporary()?.catalog();
    let grants = (0..600).map(|n| catalog.kv_acquire(n.to_string(), "", MOMENT).submit());
    for grant in Vec::from_iter(grants) {
        grant.wait()?;
    }
    wait_until("every key is gone", || all_keys(&catalog).unwrap().is_empty());
    assert_eq!(catalog.store().head()?.index.get(), 1200);
    Ok(())
}

#[test]
fn a_restored_store_ends_every_lease_since_lost_entries_may_have() -> Outcome {
    let rig = Rig::built_in()?;
    rig.kv_put("plain", "").run()?;
    let old = rig.kv_acquire("controller", "one", TTL).run()?.fence;
    let dir = tempfile::tempdir()?;
    rig.store().audit().restore(dir.path())?;
    rig.kv_revoke_lease(old).run()?;
    let lost = rig.kv_acquire("controller", "two", TTL).run()?.fence;

    let restored = Store::open_with(dir.path(), rig.options.clone())?.catalog();
    assert_eq!(all_keys(&restored)?, ["plain"]);
    assert_eq!(code(restored.kv_check_lease(old).run()), ErrorCode::NoSuchLease);
    assert!(restored.kv_acquire("controller", "three", TTL).run()?.fence > lost);
    Ok(())
}
