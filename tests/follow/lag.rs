//! The cost of computing the lag of many consumers.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use streambook::*;

use crate::support::*;

/// Counts envelopes, each of which asks for the path of its object.
#[derive(Debug, Default)]
struct CountedPaths(Arc<AtomicUsize>);

impl CatalogPaths for CountedPaths {
    fn namespace_prefix(&self, namespace: &str) -> String {
        format!("/streams/{namespace}/")
    }

    fn stream_config_prefix(&self, namespace: &str) -> String {
        format!("/configs/{namespace}/")
    }

    fn namespaces_prefix(&self) -> String {
        "/namespaces/".to_owned()
    }

    fn table_catalogs_prefix(&self) -> String {
        "/table-catalogs/".to_owned()
    }

    fn object_path(&self, _: Object<'_>) -> String {
        self.0.fetch_add(1, Relaxed).to_string()
    }
}

#[test]
fn the_lag_of_many_consumers_is_found_without_a_watch_for_each() {
    let envelopes = Arc::<AtomicUsize>::default();
    let (_store, catalog) = temporary(options().with_paths(CountedPaths(Arc::clone(&envelopes))));
    let mut random = fastrand::Rng::with_seed(16);
    let namespace = |random: &mut fastrand::Rng| format!("n{}", random.u8(..12));
    for n in 0..200 {
        let id = StreamIdentifier::new(namespace(&mut random), format!("s{n}"));
        catalog.create_stream(&id).run().unwrap();
        if n % 10 == 0 {
            catalog.drop_stream(&id, false).run().unwrap();
        } else if n % 10 == 1 {
            catalog.create_namespace(format!("{}é{n}", id.namespace).as_str()).run().unwrap();
        }
    }
    let mut first_pending = Vec::new();
    for n in 100..400 {
        let rest = random.choice(["", "/", "/s", "/s1", "/s12", "/t", "é", "è"]).unwrap();
        let prefix = Scope::Prefix(namespace(&mut random) + rest);
        let scopes = [Scope::Tenant, Scope::Namespace(namespace(&mut random)), prefix];
        let family = [Family::All, Family::Streams, Family::Tombstones][random.usize(..3)];
        let subject = Subject::new(family, random.choice(scopes).unwrap());
        let id = n.to_string().parse().unwrap();
        let owner = "owner".parse().unwrap();
        let lease = catalog.acquire_lease(&id, subject.clone(), owner, MINUTE).run().unwrap();
        let done = LogIndex::new(random.u64(..=200));
        let watch = catalog.watch(subject, done).unwrap().until_head().unwrap();
        if done > LogIndex::ZERO {
            catalog.checkpoint(&id, lease.fence, watch.cursor().clone(), "").run().unwrap();
        }
        first_pending
            .push(watch.map(Result::unwrap).find_map(|it| Some(it.envelopes().first()?.index)));
    }

    let before = envelopes.load(Relaxed);
    let head = catalog.store().head().unwrap().index;
    let lags = Vec::from_iter(catalog.consumer_status().unwrap().iter().map(|it| it.lag.entries));
    let expected = first_pending.iter().map(|first| first.map_or(0, |it| head.since(it) + 1));
    assert_eq!(lags, Vec::from_iter(expected));
    assert_eq!(envelopes.load(Relaxed), before);
}

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

/// Counts the allocations of each thread, as a measure of its work.
struct Counted;

#[global_allocator]
static HEAP: Counted = Counted;

#[allow(unsafe_code, reason = "an allocator has no safe interface")]
// SAFETY: Each call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counted {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: The caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: The caller keeps the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Comparing a stream with a prefix spells out its name, and so allocates.
#[test]
fn an_entry_is_not_compared_with_each_scope() {
    const EACH: u64 = 500;
    let (_store, catalog) = temporary(options());
    fill(&catalog, "busy", 0..EACH);
    let leases = Vec::from_iter((0..EACH).map(|n| {
        let subject = Subject::new(Family::Streams, Scope::Prefix(format!("quiet{n}/")));
        let id = n.to_string().parse().unwrap();
        let owner = "owner".parse().unwrap();
        catalog.acquire_lease(&id, subject, owner, MINUTE).submit()
    }));
    for lease in leases {
        lease.wait().unwrap();
    }
    let before = ALLOCATIONS.get();
    catalog.consumer_status().unwrap();
    let allocations = ALLOCATIONS.get() - before;
    assert!(allocations < EACH * EACH / 4, "{allocations} allocations");
}
