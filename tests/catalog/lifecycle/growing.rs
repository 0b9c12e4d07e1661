//! Growing streams and replacing their properties.

use std::thread;

use streambook::{
    ErrorCode::*,
    data::{StorageOp::*, *},
    *,
};

use crate::support::*;

#[test]
fn case_30_a_failed_growth_shows_nothing_and_resumes_on_the_same_logs() -> Outcome {
    let (rig, storage) = Rig::staged()?;
    let logs = rig.create(1)?;
    interrupt(&storage, Fault::on(Provision).skip(1), rig.increase_partitions(&clicks(), 3));
    assert_eq!(rig.get_layout(&clicks())?.log_ids, logs);
    assert_eq!(code(rig.open_partition(&clicks(), 1).wait()), InvalidArgument);

    let grown = rig.increase_partitions(&clicks(), 3).run()?;
    assert_eq!((grown.layout.log_count(), grown.layout.log_ids[0]), (3, logs[0]));
    assert_eq!(touched(&storage, Provision), grown.layout.log_ids);
    Ok(())
}

#[test]
fn case_31_racing_growths_publish_only_the_larger() -> Outcome {
    let (rig, storage) = Rig::staged()?;
    rig.create(2)?;
    let grow = |target| rig.increase_partitions(&clicks(), target);
    let (first_pause, to_three) = held(&storage, Fault::on(Provision), grow(3))?;
    let (second_pause, to_five) = held(&storage, Fault::on(Provision).always(), grow(5))?;
    let asked = storage.calls_of(Provision).len();
    first_pause.resume();
    // The first growth has its log, finds the target raised, and goes on to provision the rest.
    eventually(|| Ok(storage.calls_of(Provision).len() > asked.max(6)));
    assert_eq!(rig.get_layout(&clicks())?.log_count(), 2);

    second_pause.resume();
    assert_eq!(to_three.wait()?.value.layout.log_count(), 5);
    assert_eq!(to_five.wait()?.value, rig.load_stream(&clicks())?);
    Ok(())
}

#[test]
fn case_32_growing_to_no_more_changes_nothing() -> Outcome {
    on_each_storage(|rig| {
        let created = rig.create_stream(new_clicks(3)).run()?;
        assert_eq!(rig.increase_partitions(&clicks(), 3).run()?, created);
        assert_eq!(rig.increase_partitions(&clicks(), 2).run()?, created);
        assert_eq!(rig.refusal(rig.increase_partitions(&clicks(), 0)), InvalidArgument);
        Ok(())
    })
}

#[test]
fn case_33_any_growth_completes_a_pending_one() -> Outcome {
    let (rig, storage) = Rig::staged()?;
    rig.create(1)?;
    interrupt(&storage, Fault::on(Provision).skip(1), rig.increase_partitions(&clicks(), 4));
    assert_eq!(rig.increase_partitions(&clicks(), 1).run()?.layout.log_count(), 4);
    assert_eq!(rig.load_stream(&clicks())?.partitioning.count()?, 4);
    Ok(())
}

#[test]
fn case_34_a_revision_replaces_all_properties_once() -> Outcome {
    on_each_storage(|rig| {
        rig.create_stream(new_clicks(1).with_properties([("a", "1"), ("b", "2")])).run()?;
        let replaced = rig.replace_stream_properties(&clicks(), [("c", "3")], 10).run()?;
        assert_eq!(replaced.properties, [("c", "3")].into());
        assert_eq!(rig.replace_stream_properties(&clicks(), [("d", "4")], 10).run()?, replaced);
        Ok(())
    })
}

/// A revision is unsigned, so a negative one cannot be sent.
#[test]
fn case_35_revisions_start_at_zero_and_only_rise() -> Outcome {
    on_each_storage(|rig| {
        rig.create_stream(new_clicks(1).with_properties([("a", "1")])).run()?;
        let replace = |properties: Properties, revision| {
            let replace = rig.replace_stream_properties(&clicks(), properties, revision);
            replace.run().map(|it| it.properties.clone())
        };
        assert_eq!(replace(Properties::new(), 0)?, Properties::new());
        assert_eq!(replace([("x", "1")].into(), 7)?, [("x", "1")].into());
        assert_eq!(replace([("y", "1")].into(), 6)?, [("x", "1")].into());
        Ok(())
    })
}

#[test]
fn case_36_a_growth_keeps_properties_that_changed_meanwhile() -> Outcome {
    let (rig, storage) = Rig::staged()?;
    rig.create(2)?;
    let (pause, growth) =
        held(&storage, Fault::on(Provision), rig.increase_partitions(&clicks(), 4))?;
    let replaced = rig.replace_stream_properties(&clicks(), [("c", "3")], 10).run()?;
    assert_eq!(replaced.layout.log_count(), 2);
    pause.resume();
    let grown = growth.wait()?.value;
    assert_eq!((grown.layout.log_count(), grown.source_revision), (4, Some(10)));
    assert_eq!(grown.properties, replaced.properties);
    Ok(())
}

/// A load has no steps to pause between, so loads race the replacements instead.
#[test]
fn case_37_a_load_during_a_replacement_describes_one_moment() -> Outcome {
    const LAST: u64 = 50;
    let (rig, _storage) = Rig::staged()?;
    let created = rig.create_stream(new_clicks(1).with_properties([("n", "0")])).run()?;
    let replacements: Vec<_> = (1..=LAST)
        .map(|n| rig.replace_stream_properties(&clicks(), [("n", n.to_string())], n))
        .collect();
    let writer = thread::spawn(|| replacements.into_iter().try_for_each(|it| it.run().map(drop)));
    let mut is_last_look = false;
    while !is_last_look {
        is_last_look = writer.is_finished();
        let stream = rig.load_stream(&clicks())?;
        let n = stream.metadata_version.get() - created.metadata_version.get();
        assert_eq!(&stream.properties["n"], n.to_string());
        assert!(n == LAST || !is_last_look);
    }
    Ok(writer.join().unwrap()?)
}

#[test]
fn case_38_racing_changes_all_take_effect() -> Outcome {
    let (rig, storage) = Rig::staged()?;
    rig.create_stream(new_clicks(2).with_materialization(to_lake())).run()?;
    let (pause, growth) =
        held(&storage, Fault::on(Provision), rig.increase_partitions(&clicks(), 5))?;
    let replace = rig.replace_stream_properties(&clicks(), [("c", "3")], 1).submit();
    rig.clear_stream_materialization(&clicks()).run()?;
    pause.resume();
    replace.wait().and(growth.wait())?;
    let stream = rig.load_stream(&clicks())?;
    assert_eq!((stream.layout.log_count(), &stream.materialization), (5, &None));
    assert_eq!(stream.properties, [("c", "3")].into());
    Ok(())
}
