use std::{fs, path::Path, sync::Arc, time::Duration};

use streambook_data::{
    Fault, FaultyLogStorage, MemoryLogStorage, RocksLogStorage, StorageOp,
    conformance::{Violation, check, check_purge, check_restart, check_shared},
};

use crate::{
    minimal::Minimal,
    planted::{Bug, Planted},
};

#[test]
fn rocksdb_conforms() {
    let dir = tempfile::tempdir().unwrap();
    check(&RocksLogStorage::open(dir.path()).unwrap()).unwrap();
    check_restart(|| RocksLogStorage::open(dir.path())).unwrap();
}

fn is_in_files(dir: &Path, bytes: &[u8]) -> bool {
    // RocksDB may remove a file after it was listed.
    let mut files = fs::read_dir(dir).unwrap().filter_map(|it| fs::read(it.unwrap().path()).ok());
    files.any(|file| file.windows(bytes.len()).any(|window| window == bytes))
}

#[test]
fn rocksdb_leaves_no_deleted_bytes_in_its_files() {
    let dir = tempfile::tempdir().unwrap();
    let storage = RocksLogStorage::open(dir.path()).unwrap();
    check_purge(&storage, Duration::ZERO, |bytes| is_in_files(dir.path(), bytes)).unwrap();
}

#[test]
fn memory_conforms() {
    let storage = MemoryLogStorage::new();
    check(&storage).unwrap();
    check_restart(|| Ok(storage.clone())).unwrap();
    check_shared(|| Ok(storage.clone())).unwrap();
}

#[test]
fn the_faulty_wrapper_conforms_whatever_capabilities_it_claims() {
    let dir = tempfile::tempdir().unwrap();
    let on_disk = || Ok(FaultyLogStorage::new(Arc::new(RocksLogStorage::open(dir.path())?)));
    check(&on_disk().unwrap()).unwrap();
    check_restart(on_disk).unwrap();
    let in_memory = FaultyLogStorage::default;
    for storage in [in_memory().with_provisioning(), in_memory().without_fencing()] {
        check(&storage).unwrap();
        check_restart(|| Ok(storage.clone())).unwrap();
        check_shared(|| Ok(storage.clone())).unwrap();
    }
}

fn rule_broken_by(op: StorageOp) -> &'static str {
    let storage = FaultyLogStorage::default();
    storage.fail(Fault::on(op).always());
    check(&storage).unwrap_err().rule
}

#[test]
fn the_suite_names_the_rule_that_a_storage_breaks() {
    assert!(rule_broken_by(StorageOp::Fence).contains("fence"));
    assert!(rule_broken_by(StorageOp::Trim).contains("trim"));
    let forgetful = check_restart(|| Ok(MemoryLogStorage::new())).unwrap_err();
    assert!(forgetful.detail.contains("the state: expected"), "{forgetful}");
}

#[track_caller]
fn assert_breaks(outcome: Result<(), Violation>, rule: &str, detail: &str) {
    let Err(violation) = outcome else { panic!("no violation of {rule:?} with {detail:?}") };
    let is_expected = violation.rule.contains(rule) && violation.detail.contains(detail);
    assert!(is_expected, "expected {rule:?} with {detail:?}, but {violation}");
}

#[test]
fn a_storage_without_the_optional_methods_conforms_but_cannot_be_shared() {
    let storage = Minimal::default();
    check(&storage).unwrap();
    check_restart(|| Ok(storage.clone())).unwrap();
    assert_breaks(check_shared(|| Ok(storage.clone())), "a shareable storage has", "append_if");
}

#[test]
fn a_storage_that_claims_no_way_of_sharing_is_told_so() {
    let dir = tempfile::tempdir().unwrap();
    let rocks = FaultyLogStorage::new(Arc::new(RocksLogStorage::open(dir.path()).unwrap()));
    assert_breaks(check_shared(|| Ok(rocks.clone())), "shareable or has a single", "neither");
}

#[test]
fn the_planted_storage_conforms_without_a_bug() {
    for storage in [Planted::shareable(None), Planted::with_single_writer(None)] {
        // This one leaves a claim with a term, which must not lock the others out.
        check_shared(|| storage.open()).unwrap();
        check(&storage).unwrap();
        check_restart(|| storage.open()).unwrap();
        check_purge(&storage, Duration::ZERO, |bytes| storage.holds(bytes)).unwrap();
    }
}

#[test]
fn a_wrong_condition_is_caught() {
    for (bug, rule, detail) in [
        (Bug::IgnoresExpectedOffset, "only at its expected offset", "found Ok(0)"),
        (Bug::IgnoresEpoch, "an epoch fences", "found Ok(2)"),
        (Bug::KeepsRefusedEpoch, "leaves no epoch", "highest: Epoch(9)"),
        (Bug::ChecksOffsetFirst, "in that order", "found Err(OffsetConflict"),
        (Bug::IgnoresExpectedCursor, "only if it has the expected bytes", "found true"),
    ] {
        assert_breaks(check(&Planted::shareable(bug)), rule, detail);
    }
}

#[test]
fn data_that_is_left_behind_is_caught() {
    for (bug, rule, detail) in [
        (Bug::DeleteLeavesHeaders, "a delete leaves only", "the header at 0"),
        (Bug::DeleteLeavesTrimmedEntries, "a delete leaves only", "found [0, 3, 5]"),
        (Bug::DeleteLeavesCursors, "a delete leaves only", "the cursor \"reader\""),
        (Bug::HardTrimLeavesHeaders, "a trim hides or removes", "the header at 0"),
        (Bug::HardTrimOnlyHides, "a trim hides or removes", "found [0, 3, 5]"),
    ] {
        assert_breaks(check(&Planted::shareable(bug)), rule, detail);
    }
    let forgetful = Planted::shareable(Bug::DeleteIsForgotten);
    assert_breaks(check_restart(|| forgetful.open()), "survive a restart", "the cursor");
    let hiding = Planted::shareable(Bug::DeleteLeavesBytes);
    let outcome = check_purge(&hiding, Duration::ZERO, |bytes| hiding.holds(bytes));
    assert_breaks(outcome, "frees the space", "is still stored");
}

#[test]
fn an_epoch_that_is_not_stored_is_caught() {
    let storage = Planted::shareable(Bug::IgnoresEpoch);
    assert_breaks(check_restart(|| storage.open()), "survive a restart", "Epoch(6)");
}

#[test]
fn a_purge_may_take_the_stated_delay() {
    let storage = Planted::shareable(None);
    let mut late_answers = 2;
    let is_stored = |bytes: &[u8]| {
        let is_late = !storage.holds(bytes) && late_answers > 0;
        late_answers -= u32::from(is_late);
        is_late || storage.holds(bytes)
    };
    check_purge(&storage, crate::wait::TIMEOUT, is_stored).unwrap();
    assert_eq!(late_answers, 0);
}

#[test]
fn a_search_that_finds_nothing_proves_no_purge() {
    let outcome = check_purge(&MemoryLogStorage::new(), Duration::ZERO, |_| false);
    assert_breaks(outcome, "frees the space", "before the delete");
}

#[test]
fn each_ignored_limit_is_caught() {
    for (bug, rule, detail) in [
        (Bug::IgnoresMaxEntries, "reads keep to their limits", "max_entries: 2,"),
        (Bug::IgnoresMaxRecords, "reads keep to their limits", "max_records: 1,"),
        (Bug::IgnoresMaxBytes, "reads keep to their limits", "max_bytes: 1,"),
        (Bug::IgnoresEnd, "reads keep to their limits", "end: Offset(4),"),
        (Bug::DropsEventTimes, "event times", "one event time too many"),
        (Bug::CutsLargePayload, "PAYLOAD_BYTES_MAX", "one byte too many"),
        (Bug::RefusesLargestPayload, "PAYLOAD_BYTES_MAX", "too large"),
        (Bug::IgnoresReadBytesMax, "READ_BYTES_MAX", "found 4"),
        (Bug::IgnoresReadEntriesMax, "READ_ENTRIES_MAX", "found 100001"),
    ] {
        assert_breaks(check(&Planted::shareable(bug)), rule, detail);
    }
}

#[test]
fn an_instance_that_answers_from_its_cache_is_caught() {
    for (bug, rule, detail) in [
        (Bug::AppendsToCachedState, "no gap or repeat", "found [0, 1, 1, 2]"),
        (Bug::CachesHeaders, "sees the state and entries", "the header at 0"),
        (Bug::CachesCursors, "sees the cursors", "found None"),
        (Bug::CachesEpochs, "an epoch raised through one", "found Ok(2)"),
        (Bug::CachesFences, "a fence through one", "found Ok("),
    ] {
        let storage = Planted::shareable(bug);
        assert_breaks(check_shared(|| storage.open()), rule, detail);
    }
}

#[test]
fn a_check_that_is_not_atomic_with_its_write_is_caught() {
    for (bug, rule, detail) in [
        (Bug::ChecksOffsetThenAppends, "race for an offset", "two appends at one offset"),
        (Bug::ComparesCursorThenSaves, "race for a cursor", "found 2"),
    ] {
        let storage = Planted::shareable(bug);
        assert_breaks(check_shared(|| storage.open()), rule, detail);
    }
}

#[test]
fn a_listener_that_never_wakes_is_caught() {
    let storage = Planted::shareable(Bug::NeverWakes);
    assert_breaks(check_shared(|| storage.open()), "`listen` completes", "of an append");
}

#[test]
fn a_listener_that_misses_a_write_before_its_first_poll_is_caught() {
    let storage = Planted::shareable(Bug::ListensOnlyOncePolled);
    assert_breaks(check_shared(|| storage.open()), "`listen` completes", "of an append");
}

#[test]
fn a_faulty_single_writer_is_caught() {
    for (bug, rule, detail) in [
        (Bug::DoesNotFenceWriter, "a replaced writer acknowledges nothing", "an append"),
        (Bug::ServesAfterRelease, "serves only between", "after `release`"),
        (Bug::MissesLastAppend, "sees all that the last one acknowledged", "past the end"),
        (Bug::AcceptsLowerTerm, "a later one has replaced", "a lower term"),
        (Bug::AcceptsOtherStore, "another store", "expected a refusal"),
        (Bug::CachesCursors, "is not stale", "the cursor"),
    ] {
        let storage = Planted::with_single_writer(bug);
        assert_breaks(check_shared(|| storage.open()), rule, detail);
    }
}
