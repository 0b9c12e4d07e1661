//! What a restore, an import or a salvage does to counters and consumers.

use std::time::Duration;

use streambook_model::{internal::UpkeepCommand, *};
use streambook_testkit::LogBuilder;

use crate::{acquire, checkpoint, code, create, cursor, id, name, request, view};

fn fork(log: &mut LogBuilder) {
    log.command(Command::Upkeep(UpkeepCommand::Fork(ForkCause::Restore))).unwrap();
}

fn counters(log: &LogBuilder) -> [u64; 2] {
    view(log, |view| Ok([view.next_log_id()?.get(), view.next_fence()?.get()]))
}

#[test]
fn a_second_restore_of_one_backup_passes_what_the_first_issued() {
    let mut backup = LogBuilder::new();
    backup.command(create(id("btc"))).unwrap();

    let mut first = backup.clone();
    fork(&mut first);
    first.command(create(NewStream::new(id("eth")).with_partitions(100_000))).unwrap();
    acquire(&mut first, "one").unwrap();
    fork(backup.advance(Duration::from_secs(1)));
    for (lost, fresh) in counters(&first).into_iter().zip(counters(&backup)) {
        assert!(lost < fresh, "{lost} was issued, and {fresh} is next");
    }
}

#[test]
fn counters_rise_and_stay_exact_in_json_whatever_the_clock_says() {
    for now in [0, LogBuilder::START.get(), u64::MAX] {
        let mut log = LogBuilder::new();
        log.at(UnixMs::new(now));
        for _ in 0..3 {
            let before = counters(&log);
            fork(&mut log);
            for (before, after) in before.into_iter().zip(counters(&log)) {
                assert!((before + (1 << 20)..1 << 53).contains(&after), "{before} to {after}");
            }
        }
    }
}

#[test]
fn a_counter_that_has_run_out_refuses_rather_than_repeats() {
    let next_log_id = LogId::new(u64::MAX - 1);
    let next_fence = FenceToken::new(u64::MAX);
    let mut log = LogBuilder::new();
    log.events([Event::HistoryForked { cause: ForkCause::Import, next_log_id, next_fence }]);
    let stream = NewStream::new(id("btc")).with_partitions(3);
    assert_eq!(code(log.command(create(stream))), ErrorCode::LimitExceeded);
    assert_eq!(code(acquire(&mut log, "one")), ErrorCode::LimitExceeded);
}

#[test]
fn every_tenants_consumers_are_held_until_someone_gives_a_reason() {
    let mut log = LogBuilder::new();
    let fence = acquire(&mut log, "one").unwrap().fence;
    checkpoint(&mut log, fence, cursor(1)).unwrap();
    log.tenant(name("other")).command(Command::CreateTenant).unwrap();
    acquire(&mut log, "one").unwrap();
    fork(log.tenant(TenantName::default()));

    assert_eq!(code(checkpoint(&mut log, fence, cursor(2))), ErrorCode::StaleFence);
    assert_eq!(code(acquire(&mut log, "one")), ErrorCode::ConsumerHeld);
    let resume = Command::ResumeConsumer(name("mirror"));
    assert_eq!(code(log.command(resume.clone())), ErrorCode::InvalidArgument);
    log.request(request([resume])).unwrap();
    assert!(acquire(&mut log, "two").unwrap().fence > fence);
    let resumed = view(&log, |view| view.load_consumer(&name("mirror")));
    assert_eq!(resumed.checkpoint.unwrap().cursor, cursor(1));

    assert_eq!(code(acquire(log.tenant(name("other")), "one")), ErrorCode::ConsumerHeld);
}
