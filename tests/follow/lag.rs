//! Finding out how far many consumers are behind.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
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
        catalog.create_stream(id).run().unwrap();
    }
    let mut first_owed = Vec::new();
    for n in 100..200 {
        let scopes = [Scope::Tenant, Scope::Namespace(namespace(&mut random))];
        let family = [Family::All, Family::Streams, Family::Tombstones][random.usize(..3)];
        let subject = Subject::new(family, random.choice(scopes).unwrap());
        let (id, owner) = (n.to_string().parse().unwrap(), "owner".parse().unwrap());
        let lease = catalog.acquire_lease(&id, subject.clone(), owner, MINUTE).run().unwrap();
        let done = LogIndex::new(random.u64(..=200));
        let watch = catalog.watch(subject, done).unwrap().until_head().unwrap();
        if done > LogIndex::ZERO {
            catalog.checkpoint(&id, lease.fence, watch.cursor().clone(), "").run().unwrap();
        }
        first_owed
            .push(watch.map(Result::unwrap).find_map(|it| Some(it.envelopes().first()?.index)));
    }

    let (before, head) = (envelopes.load(Relaxed), catalog.store().head().unwrap().index);
    let lags = Vec::from_iter(catalog.consumer_status().unwrap().iter().map(|it| it.lag.entries));
    let expected = first_owed.iter().map(|first| first.map_or(0, |it| head.since(it) + 1));
    assert_eq!(lags, Vec::from_iter(expected));
    assert_eq!(envelopes.load(Relaxed), before);
}
