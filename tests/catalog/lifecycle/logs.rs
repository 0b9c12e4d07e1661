//! Opening, writing and reading partition logs.

use std::time::Duration;

use streambook::{
    ErrorCode::*,
    data::{StorageOp::State, *},
    *,
};

use crate::support::*;

fn impatient(options: Options) -> Options {
    options.with_close_wait(Duration::from_millis(50))
}

/// The offsets of the entries that a read returns, and where to read next.
fn read(rig: &Rig, start: u64, max_records: u64) -> Result<(Vec<u64>, u64)> {
    let reader = rig.open_reader(&clicks()).wait()?;
    let read =
        reader.read(reader.layout().log_of(0)?, Offset::new(start), max_records, 0).wait()?;
    Ok((read.entries.iter().map(|it| it.header.offset.get()).collect(), read.next_offset.get()))
}

fn log_of_three_entries(rig: &Rig) -> Result<Log> {
    rig.create(1)?;
    let log = rig.open_partition(&clicks(), 0).wait()?;
    for (records, offset) in [(3, 0), (2, 3), (1, 5)] {
        assert_eq!(log.append(records, "payload").wait()?.offset, Offset::new(offset));
    }
    Ok(log)
}

/// An index is unsigned, so a negative one cannot be sent.
#[test]
fn case_57_only_logs_of_the_layout_open() -> Outcome {
    on_each_storage(|rig| {
        let logs = rig.create(4)?;
        let foreign = rig.create_stream(id("views")).run()?.layout.log_of(0)?;
        assert_eq!(rig.open_partition(&clicks(), 1).wait()?.id(), logs[1]);
        assert_eq!(code(rig.open_partition(&clicks(), 4).wait()), InvalidArgument);
        assert_eq!(code(rig.open_log(&clicks(), foreign).wait()), InvalidArgument);
        Ok(())
    })
}

#[test]
fn case_58_an_open_survives_a_replacement_and_a_growth() -> Outcome {
    let (rig, storage) = Rig::staged()?;
    let logs = rig.create(2)?;
    let (pause, open) = (storage.pause(Fault::on(State)), rig.open_partition(&clicks(), 1));
    let opener = std::thread::spawn(|| open.wait());
    pause.reached(TIMEOUT).wait()?;
    rig.replace_stream_properties(&clicks(), [("c", "3")], 1).run()?;
    rig.increase_partitions(&clicks(), 4).run()?;
    pause.resume();
    assert_eq!(opener.join().unwrap()?.id(), logs[1]);
    Ok(())
}

#[test]
fn case_59_writes_are_routed_by_index_or_in_turn() -> Outcome {
    on_each_storage(|rig| {
        let logs = rig.create(3)?;
        let writer = rig.open_writer(&clicks()).wait()?;
        let route = |key| writer.write(key, 1, "payload").wait().map(|it| it.log_id);
        for (index, &log) in (0..).zip(&logs) {
            assert_eq!(route(RoutingKey::Partition(index))?, log);
        }
        assert_eq!(code(route(RoutingKey::Partition(5))), InvalidArgument);
        let turns = (0..6).map(|_| route(RoutingKey::RoundRobin)).collect::<Result<Vec<_>>>()?;
        assert_eq!(turns, logs.repeat(2));
        Ok(())
    })
}

#[test]
fn case_60_closing_waits_for_open_handles() -> Outcome {
    on_each_storage_with(impatient, |rig| {
        rig.create(1)?;
        let log = rig.open_partition(&clicks(), 0).wait()?;
        let reader = rig.open_reader(&clicks()).wait()?;
        assert_eq!(code(rig.store().close()), TimedOut);
        assert_eq!(code(rig.open_reader(&clicks()).wait()), Closed);
        log.append(1, "nothing was released").wait()?;
        log.close().wait()?;
        assert_eq!(code(rig.store().close()), TimedOut);
        reader.close().wait()?;
        eventually(|| Ok(rig.store().close().is_ok()));
        Ok(())
    })
}

#[test]
fn case_61_a_writer_that_fails_to_open_holds_nothing() -> Outcome {
    let storage = FaultyLogStorage::default();
    let rig = Rig::with(Some(storage.clone()), impatient)?;
    storage.fail(Fault::on(State).for_log(rig.create(2)?[1]));
    assert_eq!(code(rig.open_writer(&clicks()).wait()), Io);
    eventually(|| Ok(rig.store().close().is_ok()));
    Ok(())
}

#[test]
fn case_62_offsets_count_records() -> Outcome {
    on_each_storage(|rig| {
        let log = log_of_three_entries(rig)?;
        assert_eq!(log.last_offset().wait()?.unwrap().offset, Offset::new(5));
        assert_eq!(read(rig, 4, 100)?, (vec![3, 5], 6));
        assert_eq!(read(rig, 6, 100)?, (vec![], 6));
        assert_eq!(read(rig, 0, 1)?, (vec![0], 3));
        Ok(())
    })
}

#[test]
fn case_63_a_trim_never_moves_back_or_takes_the_last_entry() -> Outcome {
    on_each_storage(|rig| {
        let log = log_of_three_entries(rig)?;
        for (through, mark) in [(2, 3), (0, 3), (99, 5)] {
            assert_eq!(log.soft_trim(Offset::new(through)).wait()?, Offset::new(mark));
        }
        assert_eq!(read(rig, 0, 100)?, (vec![5], 6));
        assert_eq!(log.append(1, "payload").wait()?.offset, Offset::new(6));
        Ok(())
    })
}

#[test]
fn case_64_a_writer_keeps_the_layout_it_was_opened_with() -> Outcome {
    on_each_storage(|rig| {
        let to_second =
            |writer: StreamWriter| writer.write(RoutingKey::Partition(1), 1, "x").wait();
        rig.create(1)?;
        let old = rig.open_writer(&clicks()).wait()?;
        rig.increase_partitions(&clicks(), 2).run()?;
        assert_eq!(code(to_second(old)), InvalidArgument);
        assert_eq!(to_second(rig.open_writer(&clicks()).wait()?)?.offset, Offset::ZERO);
        Ok(())
    })
}
