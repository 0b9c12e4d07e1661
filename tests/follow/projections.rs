//! Custom projections at work.

use std::{
    sync::atomic::{AtomicU32, Ordering::SeqCst},
    thread,
};

use futures_lite::future::{block_on, poll_once};
use streambook::*;

use crate::support::*;

#[test]
fn each_entry_is_applied_once_across_writers_and_restarts() {
    let dir = tempfile::tempdir().unwrap();
    let counts = Counts::new();
    for round in 0..4 {
        // It closes while the projection is still behind.
        let (_store, catalog) = open(&dir, counts.options());
        thread::scope(|scope| {
            for namespace in ["a", "ab", "b"] {
                scope.spawn(|| fill(&catalog, namespace, round * 100..round * 100 + 100));
            }
        });
    }
    let (store, _) = open(&dir, counts.options());
    let projection = store.projection("counts").unwrap();
    let expected = ["a", "ab", "b"].map(|namespace| (Counts::key(namespace), 400));
    assert_eq!(projection.scan(&KeyRange::all(), 9), Ok(expected.to_vec()));
    assert_eq!(projection.scan(&KeyRange::all(), 2), Ok(expected[..2].to_vec()));
    assert_eq!(projection.read(|_, index| Ok(index)), Ok(at(1200)));
    assert_eq!(projection.get::<u64>(&Counts::key("c")), Ok(None));
    assert_eq!(code(projection.get::<String>(&Counts::key("a"))), ErrorCode::InvalidArgument);
    assert_eq!(store.repairs(), []);

    store.close().unwrap();
    assert_eq!(code(projection.get::<u64>(&Counts::key("a"))), ErrorCode::Closed);
}

/// An applier that reports an I/O error on its first four calls.
struct Flaky(AtomicU32);

impl Applier for Flaky {
    fn name(&self) -> &str {
        "flaky"
    }

    fn version(&self) -> u32 {
        1
    }

    fn apply(&self, _: &Entry, _: &mut Rows<'_>) -> Result<(), BoxError> {
        // Logging the diagnostic moves the head, which causes one retry by itself. So this fails
        // more often than that.
        if self.0.fetch_add(1, SeqCst) < 4 {
            return Err(Error::io("read a row", "too many open files").into());
        }
        Ok(())
    }
}

#[test]
fn a_passing_fault_is_retried_although_nobody_writes() {
    let (store, catalog) = temporary(options().with_projection(Flaky(AtomicU32::new(0))));
    create(&catalog, "a/one");
    wait_until("it has tried again", || projection_status(&store, "flaky").lag.applied >= at(2));
    assert_eq!(catalog.list_diagnostics().unwrap().count(), 1);
}

#[test]
fn a_projection_that_hangs_blocks_no_writer_reader_or_other_projection() {
    let hanging = Counts { name: "hanging", ..Counts::new() };
    let (store, catalog) = temporary(Counts::new().options().with_projection(hanging.clone()));
    let gate = hanging.gate.lock();
    create(&catalog, "a/slow");
    fill(&catalog, "a", 0..500);
    store.rebuild().only(BuiltIn::Catalog).run().unwrap();
    assert_eq!(Counts::of_a(&store), Ok(Some(501)));
    assert_eq!(projection_status(&store, "hanging").lag.applied, at(0));

    drop(gate);
    let digests = digests(&store);
    assert_eq!(digests[&"hanging".parse().unwrap()], digests[&"counts".parse().unwrap()]);
}

#[test]
fn a_new_version_is_rebuilt_without_a_logged_entry_or_a_half_filled_answer() {
    let dir = tempfile::tempdir().unwrap();
    let (store, catalog) = open(&dir, Counts::new().options());
    fill(&catalog, "a", 0..5);
    create(&catalog, "a/slow");
    assert_eq!(Counts::of_a(&store), Ok(Some(6)));
    store.close().unwrap();

    let doubled = Counts { version: 2, ..Counts::new() };
    let gate = doubled.gate.lock();
    let (store, _) = open(&dir, doubled.options());
    let [Repair { projection, cause, .. }] = store.repairs() else { panic!("not one repair") };
    assert_eq!((projection, cause), (&"counts".parse().ok(), &RepairCause::Outdated));
    let counts = store.projection("counts").unwrap();
    let mut waiting = counts.caught_up();
    let reading = thread::spawn(move || counts.get::<u64>(&Counts::key("a")));
    // The gate holds the rebuild before its last entry, so neither kind of read may answer yet.
    wait_until("the rebuild has reached the gate", || doubled.is_at_gate.load(SeqCst));
    assert!(block_on(poll_once(&mut waiting)).is_none() && !reading.is_finished());
    drop(gate);

    assert_eq!(reading.join().unwrap(), Ok(Some(12)));
    assert_eq!(block_on(waiting).unwrap().get(&Counts::key("a")), Ok(Some(12)));
    let status = projection_status(&store, "counts");
    assert_eq!((status.version, status.generation.get(), head(&store)), (2, 2, at(6)));
}

#[test]
fn a_program_that_does_not_know_a_projection_keeps_it() {
    let dir = tempfile::tempdir().unwrap();
    let counts = Counts::new();
    let (store, catalog) = open(&dir, counts.options());
    create(&catalog, "a/slow");
    let before = digests(&store)[&"counts".parse().unwrap()];
    store.close().unwrap();

    let (store, catalog) = open(&dir, options());
    assert_eq!(code(store.projection("counts")), ErrorCode::NoSuchProjection);
    fill(&catalog, "a", 0..3);
    assert_eq!(store.rebuild().run().unwrap().len(), BuiltIn::ALL.len());
    let status = projection_status(&store, "counts");
    assert_eq!((status.state, status.built_in), (ProjectionState::Unregistered, false));
    assert_eq!((status.lag.applied, status.digest), (at(1), Some(before)));
    store.close().unwrap();

    // The closed gate blocks a rebuild, so the projection can only answer if it resumes from its
    // kept rows.
    let _gate = counts.gate.lock();
    for mode in [OpenMode::ReadOnly, OpenMode::Open, OpenMode::ReadOnly] {
        let (store, _) = open(&dir, counts.options().with_mode(mode));
        assert_eq!(Counts::of_a(&store), Ok(Some(4)));
    }
}

#[test]
fn a_name_must_be_plain_and_free() {
    for name in ["catalog", "counts", "", "a@1", "streambook.stats"] {
        let options = Counts::new().options().with_projection(Counts { name, ..Counts::new() });
        assert_eq!(code(Store::temporary_with(options)), ErrorCode::InvalidArgument, "{name}");
    }
}
