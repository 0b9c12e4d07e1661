//! The checkers, run on every family and scope against concurrent writers and restarts.

use std::{collections::BTreeMap, thread};

use fastrand::Rng;
use futures_lite::stream::block_on;
use streambook::*;

use crate::{
    checkers::{Delivered, EventPosition, History, Session, end_of},
    support::*,
};

const NAMESPACES: [&str; 4] = ["a", "ab", "a/b", "b"];

/// Follows one subject, and now and then starts again from the text of a cursor.
struct Watcher {
    subject: Subject,
    as_stream: bool,
    rng: Rng,
    token: Option<String>,
    /// The envelope, or the whole entry, that `token` was taken from.
    after: (u64, Option<Event>),
    sessions: Vec<RawSession>,
}

struct RawSession {
    after: (u64, Option<Event>),
    deliveries: Vec<(Delivery, u64)>,
}

impl Watcher {
    fn follow_until_closed(&mut self, catalog: &Catalog) {
        let closed = loop {
            let deliveries_max = self.rng.usize(1..30);
            if let Err(error) =
                self.watch(catalog).and_then(|it| self.run_session(catalog, it, deliveries_max))
            {
                break error;
            }
        };
        assert_eq!(closed.code(), ErrorCode::Closed);
    }

    fn watch(&self, catalog: &Catalog) -> Result<Watch> {
        let cursor = self.token.as_ref().map(|token| token.parse().unwrap());
        catalog.watch(self.subject.clone(), cursor.map_or(Start::Beginning, Start::After))
    }

    fn run_session(
        &mut self,
        catalog: &Catalog,
        watch: Watch,
        deliveries_max: usize,
    ) -> Result<()> {
        let deliveries: Box<dyn Iterator<Item = Result<Delivery>>> =
            if self.as_stream { Box::new(block_on(watch.into_stream())) } else { Box::new(watch) };
        self.sessions.push(RawSession { after: self.after.clone(), deliveries: Vec::new() });
        for delivery in deliveries.take(deliveries_max) {
            let delivery = delivery?;
            let head = catalog.store().head()?.index.get();
            // A watch can resume from any envelope's cursor, even one in the middle of an entry.
            let (cursor, event) = match (&delivery, self.rng.choice(delivery.envelopes())) {
                (_, Some(envelope)) => (&envelope.cursor, Some(envelope.event.clone())),
                (Delivery::Progress(cursor), _) => (cursor, None),
                _ => panic!("an entry without envelopes"),
            };
            self.token = Some(cursor.to_string());
            self.after = (cursor.index().get(), event);
            self.sessions.last_mut().unwrap().deliveries.push((delivery, head));
        }
        Ok(())
    }

    fn history(&self, log: &[Entry]) -> History {
        let expected: BTreeMap<u64, Vec<&Event>> = log
            .iter()
            .filter(|entry| entry.tenant.is_default())
            .map(|it| {
                (
                    it.index.get(),
                    it.events.iter().filter(|it| is_expected(&self.subject, it)).collect(),
                )
            })
            .collect();
        let position = |index: u64, event: &Event| -> EventPosition {
            let rank = expected.get(&index).and_then(|all| all.iter().position(|&it| it == event));
            (index, rank.unwrap_or_else(|| panic!("{:?} was given {event:?}", self.subject)))
        };
        let delivered = |(delivery, head): &(Delivery, u64)| match delivery {
            Delivery::Progress(at) => {
                Delivered::Progress { through: at.index().get(), head: *head }
            }
            _ => Delivered::Entry(
                delivery.envelopes().iter().map(|it| position(it.index.get(), &it.event)).collect(),
            ),
        };
        let sessions =
            self.sessions.iter().map(|RawSession { after: (index, event), deliveries }| {
                let after = event.as_ref().map_or(end_of(*index), |event| position(*index, event));
                Session { after, deliveries: deliveries.iter().map(delivered).collect() }
            });
        let positions =
            expected.iter().flat_map(|(&index, all)| (0..all.len()).map(move |n| (index, n)));
        History { expected: positions.collect(), sessions: sessions.collect() }
    }
}

/// Returns whether the documentation says that a subject gets this event. It does not use the
/// product's own filter.
fn is_expected(subject: &Subject, event: &Event) -> bool {
    use Family::*;
    let of_stream = |id: &StreamIdentifier| Some((id.namespace.clone(), id.to_string()));
    let of_namespace = |name: &String| Some((name.clone(), name.clone()));
    let (families, names): (&[Family], _) = match event {
        Event::NamespaceCreated { namespace } | Event::NamespacePropertiesChanged { namespace } => {
            (&[All, Namespaces], of_namespace(&namespace.name))
        }
        Event::NamespacePolicyChanged { namespace } => {
            (&[All, Namespaces, Policies], of_namespace(&namespace.name))
        }
        Event::StreamPolicyChanged { stream } => {
            (&[All, Streams, Policies], of_stream(&stream.identifier))
        }
        Event::StreamCreated { stream } | Event::StreamGrown { stream } => {
            (&[All, Streams], of_stream(&stream.identifier))
        }
        Event::StreamDropped { stream } => (&[All, Streams], of_stream(&stream.identifier)),
        Event::TombstoneWritten { identifier, .. } => (&[All, Tombstones], of_stream(identifier)),
        Event::TableCatalogRegistered { .. } => (&[All, Policies], None),
        Event::Declared { .. } => (&[All, Declarations], None),
        Event::Observed { .. } => (&[All, Observations], None),
        Event::PresenceChanged { .. } => (&[All, Presence], None),
        Event::ProjectionRebuilt { .. } => (&[All, Generations], None),
        Event::PresenceExplained { .. }
        | Event::DeclarationConfirmed { .. }
        | Event::LeaseAcquired { .. }
        | Event::LeaseRenewed { .. }
        | Event::LeaseReleased { .. }
        | Event::Checkpointed { .. } => (&[], None),
        other => panic!("the workload was not meant to cause {other:?}"),
    };
    families.contains(&subject.family)
        && match &subject.scope {
            Scope::Namespace(wanted) => names.is_some_and(|(namespace, _)| namespace == *wanted),
            Scope::Prefix(prefix) => names.is_some_and(|(_, name)| name.starts_with(prefix)),
            _ => true,
        }
}

fn subjects() -> impl Iterator<Item = Subject> {
    use Family::*;
    let scopes = [Scope::Tenant, Scope::Namespace("a".into()), Scope::Prefix("a/".into())];
    let scoped = [All, Namespaces, Streams, Tombstones, Policies]
        .into_iter()
        .flat_map(move |family| scopes.clone().map(|scope| Subject::new(family, scope)));
    scoped.chain([Declarations, Observations, Presence, Generations].map(Subject::from))
}

fn write_a_bit_of_everything(catalog: &Catalog, namespace: &str, name: &str) -> Result<()> {
    let kept = format!("{namespace}/{name}");
    let dropped = format!("{namespace}/{name}-x");
    create_together(catalog, &[&kept, &format!("c/{name}"), &dropped]);
    catalog.increase_partitions(&id(&kept), 2).run()?;
    catalog.set_namespace_properties(namespace, [("last", name)]).run()?;
    catalog.register_table_catalog(TableCatalog::new(name, TableCatalogType::Iceberg)).run()?;
    catalog.set_namespace_materialization(namespace, Policy::for_catalog(name)).run()?;
    catalog.set_stream_materialization(&id(&kept), Policy::for_catalog(name)).run()?;
    catalog.drop_stream(&id(&dropped), false).run()?;
    let feeds = ["BTC", "BTC/USD"].map(|symbol| FeedKey::new(name, "spot", symbol, "trades"));
    catalog.declare(feeds.clone().map(Declaration::new)).run()?;
    catalog.observe(feeds.map(|key| Observation::new(key).with_row_count(1))).run().map(drop)
}

/// Runs writers in two tenants that use the same names, a rebuild, and a consumer that checkpoints.
fn write_concurrently(store: &Store, round: usize) {
    let catalogs = [store.catalog(), store.initialize(&"other".parse().unwrap()).unwrap()];
    thread::scope(|scope| {
        for (writer, namespace) in NAMESPACES.into_iter().enumerate() {
            let catalogs = &catalogs;
            scope.spawn(move || {
                for (turn, catalog) in catalogs.iter().cycle().take(5).enumerate() {
                    if !catalog.namespace_exists(namespace).unwrap() {
                        catalog.create_namespace(namespace).run().unwrap();
                    }
                    let name = format!("s{round}-{writer}-{}", turn / 2);
                    write_a_bit_of_everything(catalog, namespace, &name).unwrap();
                }
            });
        }
        scope.spawn(|| consume(&runner(&catalogs[0]).with_batch_entries_max(2)));
        store.rebuild().only(BuiltIn::Catalog).run().unwrap();
    });
}

#[test]
fn every_subject_keeps_every_guarantee_under_writers_and_restarts() {
    let dir = tempfile::tempdir().unwrap();
    let mut rng = Rng::with_seed(5);
    let forms = subjects().flat_map(|subject| [(subject.clone(), false), (subject, true)]);
    let mut watchers = Vec::from_iter(forms.map(|(subject, as_stream)| {
        let rng = rng.fork();
        let after = (0, None);
        Watcher { subject, as_stream, rng, token: None, after, sessions: Vec::new() }
    }));

    for round in 0..3 {
        let (store, catalog) = open(&dir, options());
        thread::scope(|scope| {
            let _close = Finally(|| store.close().unwrap());
            for watcher in &mut watchers {
                scope.spawn(|| watcher.follow_until_closed(&catalog));
            }
            write_concurrently(&store, round);
        });
    }

    let read = |it: Result<streambook_log::Record>| it.unwrap().entry().unwrap();
    let log: Vec<_> =
        with_log(dir.path(), |log| log.records(log.base(), log.head().index).map(read).collect());
    let (_store, catalog) = open(&dir, options());
    for watcher in &mut watchers {
        let rest = watcher.watch(&catalog).unwrap().until_head().unwrap();
        watcher.run_session(&catalog, rest, usize::MAX).unwrap();
        let history = watcher.history(&log);
        let label = (&watcher.subject, watcher.as_stream);
        assert!(!history.expected.is_empty(), "nothing was written for {label:?}");
        assert_eq!(history.violations(), [""; 0], "{label:?}: {history:?}");
    }
}

#[test]
fn progress_never_passes_the_write_of_a_slow_writer() {
    let dir = tempfile::tempdir().unwrap();
    let (store, catalog) = open(&dir, options());
    let watch = catalog.watch(Family::Streams, Start::Beginning).unwrap();
    let write = |writer: u64| {
        let mut acknowledged = Vec::new();
        for n in 0..25 {
            // Writer 0 is the slow one. It makes the first write, and then makes its next only once
            // the others have made 15 more. So its writes always lie among theirs.
            let required = if writer == 0 { 16 * n } else { 1 };
            store.wait_for(at(required), TIMEOUT).unwrap();
            let stream = format!("a/{writer}-{n}");
            acknowledged.push((create(&catalog, &stream), format!("/streams/{stream}")));
        }
        acknowledged
    };
    thread::scope(|scope| {
        let writers: Vec<_> = (0..16).map(|writer| scope.spawn(move || write(writer))).collect();
        let envelopes = watch.flat_map(|it| it.unwrap().envelopes().to_vec());
        let seen: Vec<_> = envelopes.take(400).map(|it| (it.index, it.object)).collect();
        let mut written: Vec<_> = writers.into_iter().flat_map(|it| it.join().unwrap()).collect();
        written.sort();
        assert_eq!(seen, written);
    });

    let live = digests(&store);
    store.close().unwrap();
    assert_eq!(replayed_digests(dir.path(), options()), live);
}

#[test]
fn a_long_replay_turns_into_the_tail_without_a_gap() {
    let (_store, catalog) = temporary(options());
    fill(&catalog, "a", 0..5000);
    let watch = catalog.watch(Family::Streams, Start::Beginning).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            for n in 5000..5200 {
                fill(&catalog, "a", n..n + 1);
            }
        });
        scope.spawn(|| consume(&runner(&catalog)));
        let envelopes = watch.flat_map(|it| it.unwrap().envelopes().to_vec());
        for (envelope, n) in envelopes.take(5200).zip(0..) {
            assert_eq!(envelope.object, format!("/streams/a/s{n}"));
        }
    });
}
