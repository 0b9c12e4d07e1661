//! Late declarations, large atomic entries, and a lost manifest.

use std::time::Duration;

use streambook::{
    BindingId, Declaration, ErrorCode, FeedKey, NewStream, PresenceFilter, Store, StreamIdentifier,
};

use crate::support::{Outcome, Rig, START};

fn feed() -> FeedKey {
    FeedKey::new("venue", "spot", "AAA", "trades")
}

#[test]
fn a_release_keeps_out_an_older_declaration_that_it_overtook() -> Outcome {
    let rig = Rig::built_in()?;
    let catalog = &*rig;
    rig.clock.advance(Duration::from_secs(1));
    assert_eq!(catalog.release([feed()], None).run()?.released, 0);

    let late = catalog.declare([Declaration::new(feed()).with_updated_at(START)]).run()?;
    assert_eq!((late.applied, late.superseded), (0, 1));
    assert_eq!(catalog.presence(PresenceFilter::default())?.into_vec()?, []);
    Ok(())
}

#[test]
fn a_producer_whose_clock_runs_ahead_can_release_its_feeds() -> Outcome {
    let rig = Rig::built_in()?;
    let catalog = &*rig;
    let binding = BindingId::new("v1")?;
    let ahead = Declaration::new(feed()).with_updated_at(START.plus(Duration::from_secs(5)));
    catalog.declare([ahead.with_binding_id(binding.clone())]).run()?;

    assert_eq!(catalog.release_binding(binding).run()?.released, 1);
    assert_eq!(catalog.presence(PresenceFilter::default())?.into_vec()?, []);
    Ok(())
}

#[test]
fn an_atomic_entry_is_bounded_by_its_replies_and_counts_its_reason_once() -> Outcome {
    let catalog = Store::temporary()?.catalog();
    let id = StreamIdentifier::new("web", "large");
    let large = NewStream::new(&id).with_properties([("schema", "x".repeat(1_000_000))]);
    catalog.create_stream(large).run()?;

    let no_op = catalog.increase_partitions(&id, 1).into_step()?;
    let refusal = catalog.atomically(vec![no_op; 100]).run().expect_err("100 MB of replies");
    assert_eq!(refusal.code(), ErrorCode::LimitExceeded);

    let small = catalog.drop_namespace("none").into_step()?;
    let replies = catalog.atomically(vec![small; 5000]).reason("x".repeat(16_000)).run()?;
    assert_eq!(replies.len(), 5000);
    Ok(())
}

#[test]
fn a_store_that_lost_its_manifest_is_damaged_and_is_never_cleared() -> Outcome {
    let dir = tempfile::tempdir()?;
    let id = StreamIdentifier::new("web", "clicks");
    Store::open(dir.path())?.close()?;
    // A kill just before the end of the creation would leave this file.
    std::fs::write(dir.path().join("unfinished"), "")?;
    Store::open(dir.path())?.catalog().create_stream(&id).run()?;

    let manifest = dir.path().join("store.json");
    let aside = dir.path().join("aside");
    std::fs::rename(&manifest, &aside)?;
    for opened in [Store::open(dir.path()), Store::open_read_only(dir.path())] {
        assert_eq!(opened.expect_err("it has no manifest").code(), ErrorCode::Damaged);
    }
    std::fs::rename(&aside, &manifest)?;
    assert!(Store::open(dir.path())?.catalog().stream_exists(&id)?);
    Ok(())
}
