//! Envelopes, starts, cursors and the ends of a watch.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

use futures_lite::{StreamExt, future::block_on};
use streambook::*;
use streambook_model::internal::CursorInternals;

use crate::support::*;

#[test]
fn an_envelope_says_who_changed_what_when_and_why() {
    let (_store, catalog) = temporary(options().with_clock(ManualClock::new(START)));
    create(&catalog, "a/x");
    let operator = catalog.acting_as("operator".parse().unwrap());
    operator.drop_stream(&id("a/x"), false).reason("retired").run().unwrap();

    let subject = Subject::new(Family::All, Scope::Namespace("a".into()));
    let [created, dropped, tombstone] =
        drain(catalog.watch(subject.clone(), at(0))).try_into().unwrap();
    assert_eq!((dropped.index, dropped.kind), (at(2), EventKind::StreamDropped));
    assert_eq!(dropped.object, "/streams/a/x");
    assert_eq!(tombstone.object, "/admin/streams/_tombstones/a/x");
    assert_eq!((dropped.actor.as_str(), dropped.reason.as_deref()), ("operator", Some("retired")));
    assert_eq!((&dropped.tenant, dropped.emitted_at), (catalog.name(), START));
    assert_eq!(Subject::new(dropped.family, dropped.scope), subject);
    assert_eq!(dropped.mutation_id, tombstone.mutation_id);
    assert_ne!(dropped.mutation_id, created.mutation_id);
    assert_eq!(dropped.payload_hash, tombstone.payload_hash);
    assert_ne!(dropped.payload_hash, created.payload_hash);
}

#[test]
fn a_watch_starts_where_it_is_told() {
    let (_store, catalog) = temporary(options());
    fill(&catalog, "a", 0..2);
    let listing = catalog.list_streams("a").unwrap();
    create(&catalog, "a/third");
    let from_now = catalog.watch(Family::Streams, Start::Now);
    create(&catalog, "a/fourth");

    assert_eq!(indexes(&drain(catalog.watch(Family::Streams, Start::Beginning))), [1, 2, 3, 4]);
    assert_eq!(indexes(&drain(catalog.watch(Family::Streams, listing.index()))), [3, 4]);
    assert_eq!(listing.count(), 2);
    assert_eq!(indexes(&drain(from_now)), [4]);
}

#[test]
fn a_quiet_watch_reaches_the_head_by_progress_marks() {
    let (store, catalog) = temporary(options());
    let of_a = Subject::new(Family::Streams, Scope::Namespace("a".into()));
    let mut watch = catalog.watch(of_a, Start::Beginning).unwrap();
    assert_eq!(watch.next_within(Duration::from_millis(1)), Ok(None));

    for namespace in ["b", "ab", "a/b"] {
        fill(&catalog, namespace, 0..10);
        let Some(Ok(Delivery::Progress(cursor))) = watch.next() else { panic!("no progress") };
        assert_eq!((cursor.position(), watch.cursor()), (store.head().unwrap(), &cursor));
        assert_eq!(watch.next_within(Duration::ZERO), Ok(None));
    }
}

#[test]
fn a_stream_is_woken_by_the_commit() {
    struct Wakes(AtomicUsize);
    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, SeqCst);
        }
    }
    let (_store, catalog) = temporary(options());
    let mut stream = catalog.watch(Family::Streams, Start::Now).unwrap().into_stream();
    let wakes = Arc::new(Wakes(AtomicUsize::new(0)));
    let waker = Waker::from(Arc::clone(&wakes));
    let mut poll = || stream.poll_next(&mut Context::from_waker(&waker));

    assert_eq!((poll(), wakes.0.load(SeqCst)), (Poll::Pending, 0));
    create(&catalog, "a/x");
    assert_eq!(wakes.0.load(SeqCst), 1);
    assert!(matches!(poll(), Poll::Ready(Some(Ok(Delivery::Entry(_))))));
}

#[test]
fn closing_the_store_ends_a_watch_with_one_error() {
    let (store, catalog) = temporary(options());
    let watch = || catalog.watch(Family::All, Start::Now).unwrap();
    let iterator = watch();
    let stream = watch().into_stream();
    let waiting = [
        std::thread::spawn(|| iterator.map(code).collect::<Vec<_>>()),
        std::thread::spawn(|| block_on(stream.map(code).collect())),
    ];
    store.close().unwrap();
    for it in waiting {
        assert_eq!(it.join().unwrap(), [ErrorCode::Closed]);
    }
}

#[test]
fn stalled_watchers_lose_nothing() {
    let (_store, catalog) = temporary(options());
    let mut stalled: Vec<_> = (0..200).map(|_| catalog.watch(Family::Streams, at(0))).collect();
    fill(&catalog, "a", 0..150);
    // Half stall with a full buffer, and half with an empty one.
    for it in stalled.iter_mut().step_by(2) {
        drop(it.as_mut().unwrap().next());
    }
    fill(&catalog, "a", 150..300);
    for (watch, first) in stalled.into_iter().zip([2, 1].into_iter().cycle()) {
        assert_eq!(indexes(&drain(watch)), Vec::from_iter(first..=300));
    }
}

/// This budget keeps the newest 64 KiB of the log in memory, and no group of over 256 KiB.
#[test]
fn a_watch_gives_the_same_from_memory_as_from_the_log() {
    let (store, catalog) = temporary(options().with_memory_budget_bytes(8 << 20));
    let other = store.initialize(&"other".parse().unwrap()).unwrap();
    let of_a = Subject::new(Family::Streams, Scope::Namespace("a".into()));
    let mut watch = catalog.watch(of_a.clone(), Start::Beginning).unwrap();
    let mut followed = Vec::new();
    let mut first = 0;
    for (count, bytes) in [(1, 0), (20, 0), (1500, 0), (3, 0), (2, 300_000), (3, 0)] {
        for (catalog, namespace) in [(&catalog, "a"), (&other, "a"), (&catalog, "b")] {
            fill(catalog, namespace, first..first + count);
        }
        first += count;
        let padded = NewStream::new(id(&format!("a/padded{first}")));
        catalog.create_stream(padded.with_properties([("pad", "x".repeat(bytes))])).run().unwrap();
        while let Some(delivery) = watch.next_within(Duration::ZERO).unwrap() {
            followed.extend_from_slice(delivery.envelopes());
        }
        assert_eq!(watch.cursor().position(), store.head().unwrap());
    }
    assert_eq!(followed.len() as u64, first + 6);
    // A rebuild forgets the entries in memory.
    store.rebuild().run().unwrap();
    assert_eq!(followed, drain(catalog.watch(of_a, Start::Beginning)));
}

#[test]
fn presence_transitions_carry_both_verdicts() {
    use Presence::{Absent, Present, Stale};
    let clock = ManualClock::new(START);
    let (_store, catalog) = temporary(options().with_clock(clock.clone()));
    let key = FeedKey::new("binance", "spot", "BTC/USD", "trades");
    let observe = |last_seen| {
        let seen = Observation::new(key.clone()).with_row_count(1).with_last_seen_ms(last_seen);
        catalog.observe([seen]).run().unwrap();
    };
    catalog.declare([Declaration::new(key.clone())]).run().unwrap();
    observe(START);
    clock.advance(MINUTE);
    observe(START);
    clock.advance(Duration::from_millis(1));
    observe(START);
    observe(clock.now());
    catalog.release([key.clone()], None).run().unwrap();

    let transitions = drain(catalog.watch(Family::Presence, Start::Beginning));
    let transitions = transitions.into_iter().map(|envelope| {
        assert_eq!(envelope.object, "/feeds/binance/spot/BTC%2FUSD/trades");
        let Event::PresenceChanged { from, to, .. } = envelope.event else { panic!() };
        (envelope.index.get(), from, to)
    });
    let expected = [
        (1, None, Some(Absent)),
        (2, Some(Absent), Some(Present)),
        (4, Some(Present), Some(Stale)),
        (5, Some(Stale), Some(Present)),
        (6, Some(Present), None),
    ];
    assert_eq!(transitions.collect::<Vec<_>>(), expected);
}

#[test]
fn a_subject_that_could_never_match_is_refused() {
    let (_store, catalog) = temporary(options());
    for (family, name) in [(Family::Presence, "a"), (Family::Streams, "")] {
        let subject = Subject::new(family, Scope::Namespace(name.into()));
        assert_eq!(code(catalog.watch(subject, Start::Now)), ErrorCode::InvalidArgument);
    }
}

#[test]
fn a_password_stays_out_of_an_envelopes_debug_form() {
    let (_store, catalog) = temporary(options());
    let mut lake = TableCatalog::new("lake", TableCatalogType::Iceberg);
    lake.connection = [("password", "hunter2")].into();
    catalog.register_table_catalog(lake).run().unwrap();
    let shown = format!("{:?}", drain(catalog.watch(Family::Policies, Start::Beginning)));
    assert!(shown.contains("lake") && !shown.contains("hunter2"), "{shown}");
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, fault: CursorFault) {
    let error = outcome.unwrap_err();
    assert_eq!(error, Error::InvalidCursor(fault));
    assert!(error.to_string().ends_with("list again, and watch from the index of that listing"));
}

fn last_cursor(catalog: &Catalog) -> Cursor {
    drain(catalog.watch(Family::Streams, Start::Beginning)).pop().unwrap().cursor
}

#[test]
fn a_malformed_cursor_is_refused() {
    let (_store, catalog) = temporary(options());
    create(&catalog, "a/x");
    let token = last_cursor(&catalog).to_string();
    let cut = (0..token.len()).map(|length| token[..length].to_owned());
    for text in cut.chain([format!("{token}AA"), "17".into(), "é\0".into()]) {
        assert_refused(text.parse::<Cursor>(), CursorFault::Malformed);
    }
    let start = catalog.watch(Family::Streams, at(0)).unwrap().cursor().clone();
    let within_nothing = start.with_partial(Some(1));
    assert_refused(catalog.watch(Family::Streams, within_nothing), CursorFault::Malformed);
}

#[test]
fn a_cursor_of_another_store_tenant_family_or_scope_is_refused() {
    let (store, catalog) = temporary(options());
    let (_other_store, foreign) = temporary(options());
    create(&catalog, "a/x");
    create(&foreign, "a/x");
    let tenant = store.initialize(&"other".parse().unwrap()).unwrap();
    let cursor = last_cursor(&catalog);
    let streams = Subject::from(Family::Streams);

    assert_refused(foreign.watch(streams.clone(), cursor.clone()), CursorFault::OtherStore);
    assert_refused(tenant.watch(streams, cursor.clone()), CursorFault::OtherScope);
    assert_refused(catalog.watch(Family::All, cursor.clone()), CursorFault::OtherScope);
    let scoped = Subject::new(Family::Streams, Scope::Namespace("a".into()));
    assert_refused(catalog.watch(scoped, cursor), CursorFault::OtherScope);
}

#[test]
fn a_cursor_of_a_lost_history_is_first_from_the_future_and_then_diverged() {
    let dir = tempfile::tempdir().unwrap();
    let original = dir.path().join("original");
    let copy = dir.path().join("copy");
    let (store, catalog) = open(&original, options());
    fill(&catalog, "a", 0..100);
    let shared = last_cursor(&catalog);
    store.close().unwrap();
    copy_dir(&original, &copy);
    let (_store, catalog) = open(&original, options());
    fill(&catalog, "a", 100..150);
    let lost = last_cursor(&catalog);

    let (store, catalog) = open(&copy, Counts::new().options());
    assert_refused(catalog.watch(Family::Streams, lost.clone()), CursorFault::Future);
    assert_refused(catalog.watch(Family::Streams, at(101)), CursorFault::Future);
    assert_eq!(code(store.wait_for(&lost, Duration::ZERO)), ErrorCode::Lagging);
    let mut waiting = store.caught_up(&lost, TIMEOUT);
    assert_eq!(block_on(futures_lite::future::poll_once(&mut waiting)), None);

    fill(&catalog, "a", 100..200);
    assert_refused(catalog.watch(Family::Streams, lost.clone()), CursorFault::Diverged);
    assert_refused(waiting.wait(), CursorFault::Diverged);
    let counts = store.projection("counts").unwrap().at_least(&lost, TIMEOUT);
    assert_refused(counts.get::<u64>(&Counts::key("a")), CursorFault::Diverged);
    let owner = "one".parse().unwrap();
    let lease = catalog.acquire_lease(&mirror(), Family::Streams, owner, MINUTE).run().unwrap();
    assert_refused(
        catalog.checkpoint(&mirror(), lease.fence, lost, "").run(),
        CursorFault::Diverged,
    );
    assert_eq!(drain(catalog.watch(Family::Streams, shared)).len(), 100);
}
