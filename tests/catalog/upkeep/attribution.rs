//! The entry that confirms lifecycle work records who asked for that work, and why.

use streambook::{EventKind::*, data::*, *};

use crate::support::*;

fn by<T>(who: &str, mutation: Mutation<T>) -> Mutation<T> {
    mutation.actor(who.parse().unwrap()).reason(format!("{who} wants it"))
}

/// Checks that the log has an event of this kind, and that each is attributed to `who`.
#[track_caller]
fn assert_asked_by(catalog: &Catalog, kind: EventKind, who: &str) {
    let mut events = envelopes(catalog, Family::All).unwrap();
    events.retain(|it| it.kind == kind);
    assert!(!events.is_empty(), "no {kind}");
    for event in events {
        assert_eq!((event.actor.as_str(), event.reason), (who, Some(format!("{who} wants it"))));
    }
}

#[test]
fn each_confirmation_names_who_asked_and_why() -> Outcome {
    on_each_storage(|rig| {
        by("ann", rig.create_stream(clicks())).run()?;
        by("bob", rig.increase_partitions(&clicks(), 2)).run()?;
        by("cat", rig.drop_stream(&clicks(), false)).run()?;
        by("dan", rig.drop_stream(&clicks(), true)).run()?;
        assert_asked_by(rig, StreamCreated, "ann");
        assert_asked_by(rig, StreamGrown, "bob");
        assert_asked_by(rig, TombstoneWritten, "cat");
        assert_asked_by(rig, PurgeFinished, "dan");
        Ok(())
    })
}

#[test]
fn work_that_is_finished_after_a_restart_names_who_asked_and_why() -> Outcome {
    let (mut rig, storage) = Rig::staged()?;
    let recover = |rig: &mut Rig| rig.reopen().and_then(|()| rig.store().run_until_idle());
    let provision = || Fault::on(StorageOp::Provision);

    interrupt(&storage, provision(), by("ann", rig.create_stream(clicks())));
    recover(&mut rig)?;
    interrupt(&storage, provision(), by("bob", rig.increase_partitions(&clicks(), 2)));
    by("eve", rig.replace_stream_properties(&clicks(), [("tier", "gold")], 1)).run()?;
    recover(&mut rig)?;
    interrupt(&storage, Fault::on(StorageOp::Fence), by("cat", rig.drop_stream(&clicks(), true)));
    recover(&mut rig)?;

    assert_asked_by(&rig, StreamCreated, "ann");
    assert_asked_by(&rig, StreamGrown, "bob");
    assert_asked_by(&rig, TombstoneWritten, "cat");
    assert_asked_by(&rig, PurgeFinished, "cat");
    Ok(())
}
