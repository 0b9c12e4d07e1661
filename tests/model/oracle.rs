//! Sends each request to a store and to the model, and compares their answers.
//!
//! The model checks a catalog in memory, whose typed answers the store's must then equal.

use std::collections::{BTreeMap, BTreeSet};

use streambook::{Catalog, Listing, Store};
use streambook_model::{
    internal::{CursorInternals, PageRequest, StorageRequirements, UnfinishedWork, UpkeepCommand},
    *,
};
use streambook_testkit::{
    LogBuilder,
    internal::{LogBuilderInternals, Model, Turn},
};

/// The model and the in-memory catalog that predict what a store answers.
pub struct Oracle {
    pub log: LogBuilder,
    /// The model at each index, from zero.
    pub models: Vec<Model>,
    pub clock: ManualClock,
    model: Model,
    streams: BTreeMap<TenantName, BTreeSet<StreamIdentifier>>,
}

impl Oracle {
    pub fn new(clock: ManualClock) -> Self {
        let log = LogBuilder::new();
        let model = Model::new(StorageRequirements::default(), Format::LATEST);
        Self { log, models: vec![model.clone()], clock, model, streams: BTreeMap::new() }
    }

    pub fn run_turns(&mut self, store: &Store, turns: &[Turn]) {
        for Turn { now, request, .. } in turns.iter().cloned() {
            self.clock.set(now);
            let named = request.steps.iter().filter_map(|step| step.command.stream()).cloned();
            self.streams.entry(request.tenant.clone()).or_default().extend(named);
            self.send(store, request);
            assert_eq!(store.head().unwrap().index, self.model.head());
            // Reads follow each write, so that a cache has every chance to keep a stale row.
            self.compare_reads(store);
        }
    }

    fn send(&mut self, store: &Store, mut request: Request) {
        // A caller gets a tenant's catalog only once the tenant exists.
        if store.tenant(&request.tenant).is_err()
            && request.steps.first().is_some_and(|step| step.command == Command::CreateTenant)
        {
            self.predict(Request::new(request.tenant.clone(), [request.steps.remove(0).command]))
                .unwrap();
            store.create_tenant(&request.tenant).run().unwrap();
        }
        let are_cursors_sound = anchor_cursors(store, &mut request);
        let actual = store.tenant(&request.tenant).and_then(|catalog| submit(&catalog, &request));
        if !are_cursors_sound && store.tenant(&request.tenant).is_ok() {
            // The store refuses these before it judges anything.
            assert_eq!(actual.unwrap_err().code(), ErrorCode::InvalidCursor);
            return;
        }
        let expected = self.predict(request.clone()).map(|accepted| {
            let index = self.finish_purges(&request).unwrap_or(accepted.index);
            (index, accepted.replies, accepted.warnings)
        });
        assert_eq!(actual, expected, "{request:?}");
    }

    fn predict(&mut self, request: Request) -> Result<Accepted> {
        let outcome = self.log.at(self.clock.now()).request(request.clone());
        if let Err(mismatch) = self.model.check_reply(&request, self.clock.now(), &outcome) {
            panic!("{mismatch}");
        }
        self.models.resize(self.log.entries().len() + 1, self.model.clone());
        outcome
    }

    /// A store confirms each purge in an entry of its own, before it replies.
    fn finish_purges(&mut self, request: &Request) -> Option<LogIndex> {
        let drops = request.steps.iter().filter_map(|step| match &step.command {
            Command::DropStream { id, .. } => Some(id.clone()),
            _ => None,
        });
        let mut confirmed_at = None;
        for id in drops {
            let work = self.log.state().view(&request.tenant).unfinished_work_of(&id).unwrap();
            let Some(UnfinishedWork { kind, log_ids, .. }) = work else { continue };
            let finish = Command::Upkeep(UpkeepCommand::Finish { id, kind, log_ids });
            let mut finish = Request::new(request.tenant.clone(), [finish]);
            finish.actor = request.actor.clone();
            finish.reason = request.reason.clone();
            confirmed_at = Some(self.predict(finish).unwrap().index);
        }
        confirmed_at
    }

    pub fn compare_reads(&self, store: &Store) {
        for tenant in self.model.tenants() {
            let catalog = store.tenant(tenant).unwrap();
            let view = self.log.state().view(tenant);
            let page = PageRequest::first(1000);
            let filter = PresenceFilter::default();
            assert_same_items(catalog.list_namespaces(), view.namespaces(&page));
            assert_same_items(catalog.list_table_catalogs(), view.table_catalogs(&page));
            assert_same_items(catalog.list_tombstones(None), view.tombstones(None, &page));
            assert_same_items(catalog.list_stream_records(None), view.stream_records(None, &page));
            assert_same_items(catalog.kv_list(""), view.kv_records(&.., &page));
            assert_same_items(catalog.kv_leases(), view.kv_leases(&page));
            assert_same_items(catalog.list_consumers(), view.consumers(&page));
            assert_same_items(catalog.list_quarantines(), view.quarantines(&page));
            assert_same_items(
                catalog.presence(filter.clone()),
                view.presence(&filter, store.now(), &page),
            );
            assert_same_items(catalog.list_calendars(), view.calendars(&page));
            assert_same_items(catalog.list_silences(), view.silences(store.now(), &page));
            assert_eq!(catalog.presence_counts(), view.presence_counts(store.now()));
            assert_eq!(catalog.cluster_default_materialization(), view.default_policy());
            for name in ["a", "ab"] {
                assert_eq!(catalog.kv_get(name), view.kv_record(name));
                assert_eq!(catalog.get_table_catalog(name), view.table_catalog(name));
                assert_eq!(catalog.load_namespace_metadata(name), view.load_namespace(name));
                assert_same_items(
                    catalog.list_stream_entries(name),
                    view.stream_entries(name, &page),
                );
            }
            for id in self.streams.get(tenant).into_iter().flatten() {
                assert_eq!(catalog.load_stream(id), view.load_stream(id));
                assert_eq!(
                    catalog.resolve_materialization(id),
                    view.resolve(id).map(|it| it.map(std::sync::Arc::new))
                );
            }
        }
    }
}

#[track_caller]
fn assert_same_items<T: PartialEq + std::fmt::Debug>(
    actual: Result<Listing<T>>,
    expected: Result<Page<T>>,
) {
    assert_eq!(actual.unwrap().into_vec().unwrap(), expected.unwrap().items);
}

/// Points generated cursors into this store's log. Returns whether each of them is valid there.
fn anchor_cursors(store: &Store, request: &mut Request) -> bool {
    for step in &mut request.steps {
        let (Command::Checkpoint { cursor, .. } | Command::CheckpointWithReceipt { cursor, .. }) =
            &mut step.command
        else {
            continue;
        };
        let Ok(watch) = store.catalog().watch(Family::All, cursor.index()) else { return false };
        let tenant = cursor.tenant().clone();
        let subject = cursor.subject().clone();
        *cursor = Cursor::new(store.id(), tenant, subject, watch.cursor().position())
            .with_partial(cursor.partial());
        let is_inside_no_entry = cursor.partial().is_some() && cursor.index() == LogIndex::ZERO;
        if *cursor.tenant() != request.tenant || is_inside_no_entry {
            return false;
        }
    }
    true
}

fn submit(catalog: &Catalog, request: &Request) -> Result<(LogIndex, Vec<Reply>, Vec<Warning>)> {
    let Request { actor, reason, idempotency_key, dry_run, steps, .. } = request.clone();
    let mut write = catalog.atomically(steps).actor(actor);
    if let Some(reason) = reason {
        write = write.reason(reason);
    }
    if let Some(key) = idempotency_key {
        write = write.idempotency_key(key);
    }
    if dry_run {
        write = write.dry_run();
    }
    let committed = write.submit().wait()?;
    Ok((committed.index, committed.value, committed.warnings))
}
