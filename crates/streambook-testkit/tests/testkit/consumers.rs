//! Leases, checkpoints and quarantines.

use std::time::Duration;

use streambook_model::{internal::CursorInternals, *};
use streambook_testkit::LogBuilder;

use crate::{acquire, checkpoint, code, create, cursor, id, name, request, view};

fn mirror(log: &LogBuilder) -> Consumer {
    view(log, |view| view.load_consumer(&name("mirror")))
}

/// Returns a log with three streams, and then a lease of 1,000 ms for the owner `one`.
fn leased() -> (LogBuilder, FenceToken) {
    let mut log = LogBuilder::new();
    for name in ["a", "b", "c"] {
        log.command(create(id(name))).unwrap();
    }
    let lease = acquire(&mut log, "one").unwrap();
    (log, lease.fence)
}

#[test]
fn a_lease_is_taken_over_only_once_it_has_expired_and_then_fences_its_old_owner() {
    let (mut log, old) = leased();
    checkpoint(&mut log, old, cursor(2)).unwrap();
    assert_eq!(code(acquire(log.advance(Duration::from_millis(999)), "two")), ErrorCode::LeaseHeld);

    let new = acquire(log.advance(Duration::from_millis(1)), "two").unwrap();
    assert!(new.fence > old);
    assert_eq!(new.taken_from, Some(name("one")));
    assert_eq!(mirror(&log).checkpoint.unwrap().cursor, cursor(2));

    assert_eq!(code(checkpoint(&mut log, old, cursor(3))), ErrorCode::StaleFence);
    let renew = Command::RenewLease { consumer: name("mirror"), fence: old, duration_ms: 1 };
    for stale in [renew, Command::ReleaseLease { consumer: name("mirror"), fence: old }] {
        assert_eq!(code(log.command(stale)), ErrorCode::StaleFence);
    }
}

#[test]
fn an_owner_that_restarts_fences_its_earlier_self() {
    let (mut log, old) = leased();
    assert_eq!(acquire(&mut log, "one").unwrap().taken_from, None);
    assert_eq!(code(checkpoint(&mut log, old, cursor(1))), ErrorCode::StaleFence);
}

#[test]
fn a_fence_token_is_not_reused_after_its_consumer_is_removed() {
    let (mut log, fence) = leased();
    assert_eq!(code(log.command(Command::RemoveConsumer(name("mirror")))), ErrorCode::LeaseHeld);
    log.command(Command::ReleaseLease { consumer: name("mirror"), fence }).unwrap();
    log.command(Command::RemoveConsumer(name("mirror"))).unwrap();
    assert!(acquire(&mut log, "one").unwrap().fence > fence);
}

#[test]
fn a_checkpoint_moves_only_forward_until_a_rebuild() {
    let (mut log, fence) = leased();
    let part = cursor(2).with_partial(Some(1));
    checkpoint(&mut log, fence, part.clone()).unwrap();
    let whole = checkpoint(&mut log, fence, cursor(2)).unwrap();
    assert_eq!(checkpoint(&mut log, fence, cursor(2)).unwrap().index, whole.index);
    for earlier in [part, cursor(1)] {
        assert_eq!(code(checkpoint(&mut log, fence, earlier)), ErrorCode::InvalidArgument);
    }

    let rebuild = Command::RebuildConsumer(name("mirror"));
    assert_eq!(code(log.command(rebuild.clone())), ErrorCode::InvalidArgument, "it has no reason");
    log.request(request([rebuild])).unwrap();
    assert_eq!((mirror(&log).generation.get(), mirror(&log).checkpoint), (2, None));
    assert_eq!(code(checkpoint(&mut log, fence, cursor(3))), ErrorCode::StaleFence);
    let fence = acquire(&mut log, "two").unwrap().fence;
    checkpoint(&mut log, fence, cursor(1)).unwrap();
}

#[test]
fn a_checkpoint_refuses_a_cursor_from_elsewhere_and_says_why() {
    let (mut log, fence) = leased();
    let own = cursor(1);
    let cursor_of = |tenant, subject| Cursor::new(own.store(), tenant, subject, own.position());
    let other_tenant = cursor_of(name("other"), own.subject().clone());
    let other_family = cursor_of(own.tenant().clone(), Family::Streams.into());
    for (cursor, fault) in [
        (other_tenant, CursorFault::OtherScope),
        (other_family, CursorFault::OtherScope),
        (cursor(5), CursorFault::Future),
    ] {
        assert_eq!(checkpoint(&mut log, fence, cursor), Err(Error::InvalidCursor(fault)));
    }
    checkpoint(&mut log, fence, cursor(4)).unwrap();
}

#[test]
fn a_quarantine_needs_a_reason_and_an_entry_and_moves_no_checkpoint() {
    let (mut log, _) = leased();
    let follower = Follower::Consumer(name("mirror"));
    let skip = |follower: &Follower, index| Command::Quarantine {
        follower: follower.clone(),
        index: LogIndex::new(index),
    };
    assert_eq!(code(log.command(skip(&follower, 2))), ErrorCode::InvalidArgument);
    let built_in = Follower::Projection(BuiltIn::Catalog.into());
    for refused in [skip(&follower, 0), skip(&follower, 5), skip(&built_in, 2)] {
        assert_eq!(code(log.request(request([refused]))), ErrorCode::InvalidArgument);
    }
    log.request(request([skip(&follower, 2)])).unwrap();
    assert_eq!(view(&log, |view| view.quarantined_for(&follower)), [LogIndex::new(2)]);
    assert_eq!(mirror(&log).checkpoint, None);
}

#[test]
fn bookkeeping_wakes_no_watch() {
    let (mut log, fence) = leased();
    checkpoint(&mut log, fence, cursor(1)).unwrap();
    let wakes = |entry: &Entry| entry.events.iter().any(|event| Subject::default().matches(event));
    assert_eq!(Vec::from_iter(log.entries().iter().map(wakes)), [true, true, true, false, false]);
}
