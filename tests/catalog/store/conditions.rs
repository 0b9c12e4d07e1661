//! Conditional appends through a store's handles.

use streambook::{data::*, *};

use crate::support::*;

fn record() -> NewEntry {
    NewEntry::new(1, "record")
}

fn in_epoch(epoch: u64) -> Condition {
    Condition::default().with_epoch(Epoch::new(epoch))
}

#[test]
fn an_epoch_still_fences_after_the_store_is_reopened() -> Outcome {
    on_each_storage(|rig| {
        rig.create(1)?;
        rig.open_partition(&clicks(), 0).wait()?.append_if(record(), in_epoch(2)).wait()?;
        rig.reopen()?;
        let writer = rig.open_writer(&clicks()).wait()?;
        let write = |condition| writer.write_if(RoutingKey::RoundRobin, record(), condition).wait();
        assert_eq!(code(write(in_epoch(1))), ErrorCode::LogFenced);
        let repeated = in_epoch(2).with_expected_offset(Offset::ZERO);
        assert_eq!(code(write(repeated)), ErrorCode::VersionConflict);
        assert_eq!(write(in_epoch(2))?.offset, Offset::new(1));
        Ok(())
    })
}

#[test]
fn an_epoch_needs_format_2_but_an_expected_offset_does_not() -> Outcome {
    let format_1 = |options: Options| options.with_format(Format::V1);
    on_each_storage_with(format_1, |rig| {
        rig.create(1)?;
        let log = rig.open_partition(&clicks(), 0).wait()?;
        let writer = rig.open_writer(&clicks()).wait()?;
        let write = || writer.write_if(RoutingKey::Partition(0), record(), in_epoch(1)).wait();
        assert_eq!(code(log.append_if(record(), in_epoch(1)).wait()), ErrorCode::UpgradeRequired);
        assert_eq!(code(write()), ErrorCode::UpgradeRequired);
        log.append_if(record(), Condition::default().with_expected_offset(Offset::ZERO)).wait()?;

        rig.store().upgrade().run()?;
        assert_eq!(log.append_if(record(), in_epoch(1)).wait()?.offset, Offset::new(1));
        assert_eq!(write()?.offset, Offset::new(2));
        Ok(())
    })
}
