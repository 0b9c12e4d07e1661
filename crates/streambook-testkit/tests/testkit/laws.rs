//! The built-in appliers obey the laws, and each planted fault breaks the law that it should.

use std::{
    collections::{BTreeSet, HashSet},
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use streambook_model::{
    internal::{ApplyOutcome, MemoryState},
    *,
};
use streambook_testkit::{Law, Laws, LogBuilder};

use crate::{config, create, id};

#[test]
fn the_built_in_appliers_obey_every_law() {
    for (seed, &projection) in (0..).zip(BuiltIn::ALL) {
        Laws::new(move || projection).with_seed(seed).with_cases(config(24).cases).check().unwrap();
    }
}

type Apply<State> = fn(&State, &Entry, &mut Rows<'_>) -> Result<(), BoxError>;

/// An applier with state outside its rows, which a correct applier never uses.
struct TestApplier<State>(State, Apply<State>);

impl<State: Send + Sync + 'static> Applier for TestApplier<State> {
    fn name(&self) -> &str {
        "planted"
    }

    fn version(&self) -> u32 {
        1
    }

    fn apply(&self, entry: &Entry, rows: &mut Rows<'_>) -> Result<(), BoxError> {
        self.1(&self.0, entry, rows)
    }
}

fn laws<State: Default + Send + Sync + 'static>(apply: Apply<State>) -> Laws {
    Laws::new(move || TestApplier(State::default(), apply)).with_turns(24)
}

/// Asserts that the failure names the law, is shrunk, is the same on each search, and replays.
#[track_caller]
fn assert_breaks(laws: &Laws, law: Law, entries_at_most: usize) {
    let failure = laws.check().unwrap_err();
    assert_eq!(failure.law, law, "{failure}");
    assert!(failure.log.len() <= entries_at_most, "{failure}");
    assert_eq!(laws.check().unwrap_err(), failure);
    let replayed = laws.check_tape(failure.tape.as_ref().unwrap()).unwrap_err();
    assert_eq!((replayed.law, replayed.log), (failure.law, failure.log));

    // The first byte of a fuzzer's input must be able to choose this law.
    let fuzz = |choice| laws.fuzz(&[&[choice], &failure.tape.as_ref().unwrap()[..]].concat());
    assert!((0..16).any(|choice| fuzz(choice).is_err_and(|it| it.law == law)));
}

fn total() -> Key {
    Key::new(b't')
}

/// Counts active streams, but trusts each drop to follow a create.
fn count_streams((): &(), entry: &Entry, rows: &mut Rows<'_>) -> Result<(), BoxError> {
    let mut count: i64 = rows.get(&total())?.unwrap_or(0);
    for event in &entry.events {
        count += i64::from(matches!(event, Event::StreamCreated { .. }));
        count -= i64::from(matches!(event, Event::TombstoneWritten { .. }));
    }
    Ok(rows.put(total(), &count)?)
}

#[test]
fn a_correct_applier_passes() {
    laws(count_streams).check().unwrap();
}

#[test]
fn a_wrong_assumption_breaks_the_callers_invariant() {
    let laws = laws(count_streams).with_invariant(|_, rows| match rows.value::<i64>(&total())? {
        Some(count @ ..0) => Err(format!("there are {count} streams").into()),
        _ => Ok(()),
    });
    assert_breaks(&laws, Law::Invariant, 1);
    let report = laws.check().unwrap_err().to_string();
    for part in ["there are -1 streams", "TombstoneWritten", "seed 0", ".check_tape(b\""] {
        assert!(report.contains(part), "{report}");
    }
}

#[test]
fn only_an_invariant_for_any_events_sees_arbitrary_ones() {
    let no_sealed_stream = |log: &[Entry], _: &dyn RowSource| {
        let mut streams = log.iter().flat_map(|it| &it.events).filter_map(Event::stream);
        let is_sealed = streams.any(|stream| stream.state == LifecycleState::Sealed);
        if is_sealed { Err("sealed".into()) } else { Ok(()) }
    };
    laws(count_streams).with_invariant(no_sealed_stream).check().unwrap();
    let strict = laws(count_streams).with_invariant_for_any_events(no_sealed_stream);
    assert_breaks(&strict, Law::Invariant, 1);
}

#[test]
fn a_panic_on_events_that_no_command_produces_is_found() {
    let laws = laws(|(), entry, rows| {
        let mut streams = entry.events.iter().filter_map(Event::stream);
        Ok(streams.try_for_each(|stream| rows.put(total(), &stream.layout.log_ids[0]))?)
    });
    assert_breaks(&laws, Law::NoPanic, 1);
}

#[test]
fn an_error_on_an_entry_that_commands_produce_is_found() {
    let laws = laws(|(), entry, _| {
        if entry.tenant.is_default() { Ok(()) } else { Err("there is only one tenant".into()) }
    });
    assert_breaks(&laws, Law::Total, 1);
}

#[test]
fn the_order_of_a_hash_set_is_found() {
    let laws = laws(|(), entry, rows| {
        Ok(rows.put(total(), &(0..32 + entry.events.len()).collect::<HashSet<_>>())?)
    });
    let failure = laws.check().unwrap_err();
    assert_eq!((failure.law, failure.log.len()), (Law::Deterministic, 1), "{failure}");
}

#[test]
fn state_that_a_restart_loses_is_found() {
    let laws = laws(|tenants: &Mutex<BTreeSet<TenantName>>, entry, rows| {
        let mut tenants = tenants.lock().unwrap();
        tenants.insert(entry.tenant.clone());
        Ok(rows.put(total(), &tenants.len())?)
    });
    assert_breaks(&laws, Law::Restart, 2);
}

#[test]
fn a_cursor_kept_in_memory_is_found() {
    let laws = laws(|seen: &AtomicU64, entry, rows| {
        let is_new = seen.fetch_max(entry.index.get(), Relaxed) < entry.index.get();
        if is_new { count_streams(&(), entry, rows) } else { Ok(()) }
    });
    assert_breaks(&laws, Law::Redelivery, 1);
}

#[test]
fn a_log_written_by_hand_is_checked_too() {
    let mut log = LogBuilder::new();
    log.command(create(id("btc"))).unwrap();
    log.events([Event::PurgeRequested { identifier: id("never") }]);
    log.command(create(id("eth"))).unwrap();

    let laws = Laws::new(|| BuiltIn::Tombstones);
    let failure = laws.check_log(log.entries()).unwrap_err();
    assert_eq!((failure.law, failure.log.len()), (Law::Total, 2));
    laws.check_arbitrary_log(log.entries()).unwrap();
}

#[test]
fn a_gap_is_an_error_and_an_old_entry_is_a_no_op() {
    let mut log = LogBuilder::new();
    for name in ["a", "b", "c"] {
        log.command(create(id(name))).unwrap();
    }
    let mut state = MemoryState::default();
    let entries = log.entries();
    assert_eq!(state.apply(&entries[0]), Ok(ApplyOutcome::Applied));
    let before = state.clone();
    assert_eq!(state.apply(&entries[0]), Ok(ApplyOutcome::AlreadyApplied));
    let gap = state.apply(&entries[2]).unwrap_err();
    assert!(
        matches!(gap, Error::Damaged { place: Place::Entry(at), .. } if at.get() == 2),
        "{gap}"
    );
    assert_eq!(state, before);
}
