//! Summaries and conditions, against examples and against a plain list of every row.

use proptest::{prelude::*, test_runner::RngSeed};
use streambook_data::{
    Condition, Epoch, MemoryLogStorage, NewEntry, RoutingKey, StorageOp, Summary,
    limits::CADENCE_WINDOW_ROWS,
};
use streambook_model::{ErrorCode, FeedKey, LogId, UnixMs};

use crate::support::*;

type Figures = (u64, Option<u64>, Option<u64>, u32);

fn figures(summary: Summary) -> Figures {
    let (first, last) = (summary.first_event.map(UnixMs::get), summary.last_event.map(UnixMs::get));
    (summary.row_count, first, last, summary.cadence_ms)
}

fn timed(times: &[u64]) -> NewEntry {
    NewEntry::new(times.len() as u32, "x").with_event_times(times.iter().copied().map(UnixMs::new))
}

#[test]
fn a_summary_merges_partitions_and_reads_no_entry() {
    let node = Node::new();
    let logs = layout(3).log_ids;
    let summary = |node: &Node| node.plane.summary(&logs).wait().unwrap();
    assert_eq!(figures(summary(&node)), (0, None, None, 0));
    let writer = node.plane.open_writer(layout(2)).wait().unwrap();
    for times in [&[300, 100, 500][..], &[200, 401]] {
        writer.write_entry(RoutingKey::RoundRobin, timed(times)).wait().unwrap();
    }
    let node = node.restart();
    assert_eq!(figures(summary(&node)), (5, Some(100), Some(500), 100));
    assert!(node.faults.calls().iter().all(|call| call.op == StorageOp::State));

    let observed = summary(&node).to_observation(FeedKey::new("x", "spot", "BTC", "trades"));
    assert_eq!((observed.first_seen_ms.get(), observed.last_seen_ms.get()), (100, 500));
    node.plane.delete(&[LOG]).wait().unwrap();
    assert_eq!(figures(summary(&node)), (2, Some(200), Some(401), 201));
}

#[test]
fn write_time_counts_for_each_record_without_an_event_time() {
    let node = Node::new();
    let log = node.filled_log();
    let summary = || figures(node.plane.summary(&[LOG]).wait().unwrap());
    assert_eq!(summary(), (6, Some(START), Some(START + 2000), 0));
    log.soft_trim(at(2)).wait().unwrap();
    assert_eq!(summary(), (3, Some(START + 1000), Some(START + 2000), 500));
}

#[derive(Clone, Debug)]
enum Step {
    /// `offset_error` is how far the expected offset lies from the end of the log.
    Append {
        gaps: Vec<u64>,
        offset_error: Option<i64>,
        epoch: Option<u64>,
    },
    SoftTrim(u64),
    HardTrim(u64),
}

#[derive(Default)]
struct Rows {
    times: Vec<u64>,
    last_entry: usize,
    mark: usize,
    epoch: u64,
}

impl Rows {
    fn refusal(&self, condition: Condition) -> Option<ErrorCode> {
        if condition.epoch.is_some_and(|epoch| epoch.get() < self.epoch) {
            return Some(ErrorCode::LogFenced);
        }
        let end = at(self.times.len() as u64);
        condition.expected_offset.filter(|it| *it != end).map(|_| ErrorCode::VersionConflict)
    }
}

fn appends() -> impl Strategy<Value = Step> {
    let gaps = prop::collection::vec(0..50u64, 1..100);
    let conditions = (prop::option::weighted(0.4, -1..=1i64), prop::option::weighted(0.4, 0..5u64));
    (gaps, conditions).prop_map(|(gaps, (offset_error, epoch))| Step::Append {
        gaps,
        offset_error,
        epoch,
    })
}

fn rescan(logs: &[Rows]) -> Figures {
    let mut times: Vec<_> = logs.iter().flat_map(|log| &log.times[log.mark..]).copied().collect();
    times.sort_unstable();
    let window = &times[times.len().saturating_sub(CADENCE_WINDOW_ROWS)..];
    let mut gaps: Vec<_> = window.windows(2).map(|two| two[1] - two[0]).collect();
    gaps.sort_unstable();
    let middle = gaps.get(gaps.len().saturating_sub(1) / 2..=gaps.len() / 2).unwrap_or(&[0]);
    let cadence = middle.iter().sum::<u64>() / middle.len() as u64;
    (times.len() as u64, times.first().copied(), times.last().copied(), cadence as u32)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_summary_of_rows_in_time_order_equals_a_rescan(
        steps in prop::collection::vec((0..2usize, prop_oneof![
            6 => appends(),
            1 => (0..400u64).prop_map(Step::SoftTrim),
            1 => (0..400u64).prop_map(Step::HardTrim),
        ]), 1..30),
    ) {
        let plane = plane_on(MemoryLogStorage::new());
        let mut model = [Rows::default(), Rows::default()];
        for (index, step) in steps {
            let log = plane.open_log(LogId::new(index as u64 + 1)).wait().unwrap();
            let rows = &mut model[index];
            match step {
                Step::Append { gaps, offset_error, epoch } => {
                    let end = rows.times.len() as u64;
                    let mut condition = Condition::default();
                    condition.expected_offset = offset_error.map(|it| at(end.saturating_add_signed(it)));
                    condition.epoch = epoch.map(Epoch::new);
                    let mut times = Vec::new();
                    for gap in gaps {
                        times.push(times.last().or(rows.times.last()).unwrap_or(&0) + gap);
                    }
                    let appended = log.append_if(timed(&times), condition).wait();
                    let appended = appended.map(|header| header.offset).map_err(|it| it.code());
                    prop_assert_eq!(appended, rows.refusal(condition).map_or(Ok(at(end)), Err));
                    if appended.is_ok() {
                        rows.last_entry = rows.times.len();
                        rows.times.extend(times);
                        rows.epoch = epoch.unwrap_or(rows.epoch);
                    }
                }
                Step::SoftTrim(through) => {
                    rows.mark = rows.mark.max(rows.last_entry.min(through as usize + 1));
                    prop_assert_eq!(log.soft_trim(at(through)).wait().unwrap(), at(rows.mark as u64));
                }
                Step::HardTrim(before) => {
                    rows.mark = rows.mark.max(rows.times.len().min(before as usize));
                    prop_assert_eq!(log.hard_trim(at(before)).wait().unwrap(), at(rows.mark as u64));
                }
            }
            let summary = plane.summary(&layout(2).log_ids).wait().unwrap();
            prop_assert_eq!(figures(summary), rescan(&model));
        }
    }
}
