//! Random catalogs survive an export, in either form, and an apply.

use proptest::{
    prelude::*,
    test_runner::{RngSeed, TestRunner},
};
use streambook::{
    Catalog, Command, Error, Store, StreamIdentifier,
    document::{ChangeAction, Document, PlanError},
    secrets::REDACTED,
};
use streambook_testkit::{generate::tapes, internal::Script};
use streambook_text::document_to_toml;

use super::{apply, parsed, pruning};

const CASES: u32 = 32;

/// Hands out empty catalogs. They share a store, since opening one is the slowest part of a case.
struct Tenants(Store);

impl Tenants {
    fn empty(&self) -> Catalog {
        let name = format!("t{}", self.0.head().unwrap().index);
        self.0.initialize(&name.parse().unwrap()).unwrap()
    }

    /// Sends the commands of a tape one by one, whether or not they are refused.
    fn random(&self, tape: &[u8]) -> Catalog {
        let catalog = self.empty();
        let turns = Script::caller_commands_only(tape).turns;
        let commands = turns.into_iter().flat_map(|it| it.request.steps).map(|it| it.command);
        let is_of_feeds = |it: &Command| matches!(it, Command::Declare { .. });
        let sent: Vec<_> =
            commands.filter(|it| !is_of_feeds(it)).map(|it| catalog.execute(it).submit()).collect();
        sent.into_iter().for_each(|it| drop(it.wait()));
        catalog
    }
}

fn check_cases<S: Strategy>(strategy: S, check: impl Fn(&Tenants, S::Value)) {
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(0),
        max_shrink_iters: 200,
        failure_persistence: None,
        ..ProptestConfig::with_cases(CASES)
    };
    let tenants = Tenants(Store::temporary().unwrap());
    let outcome = TestRunner::new(config).run(&strategy, |value| {
        check(&tenants, value);
        Ok(())
    });
    outcome.unwrap();
}

/// An export as its owner would commit it, with a reference for each secret.
fn with_references(document: &Document) -> Document {
    parsed(&document_to_toml(document).unwrap().replace(REDACTED, "env:SECRET"))
}

#[track_caller]
fn assert_settled(catalog: &Catalog, document: &Document) {
    let head = catalog.store().head().unwrap();
    assert_eq!(apply(catalog, document, true).summary.changes, []);
    assert_eq!(catalog.store().head().unwrap(), head);
}

#[test]
fn an_export_applied_to_an_empty_catalog_exports_the_same() {
    check_cases(tapes(160), |tenants, tape| {
        let source = tenants.random(&tape);
        let exported = source.export().unwrap();
        assert_eq!(parsed(&document_to_toml(&exported).unwrap()), exported);
        assert_eq!(parsed(&serde_json::to_string(&exported).unwrap()), exported);
        assert_settled(&source, &exported);

        let document = with_references(&exported);
        let copy = tenants.empty();
        apply(&copy, &document, false);
        assert_eq!(copy.export().unwrap(), document);
        assert_settled(&copy, &document);
        // This does not go through a document, so it notices a field that exports leave out.
        if document == exported {
            assert_eq!(records(&copy), records(&source));
        }
    });
}

/// The streams' records as JSON, without what is local to a store.
fn records(catalog: &Catalog) -> Vec<serde_json::Value> {
    let records = catalog.list_stream_records(None).unwrap().map(|stream| {
        let mut record = serde_json::json!(stream.unwrap());
        record["partitioning"]["config"]["numPartitions"] = record["layout"]["partitioning"].take();
        for local in ["layout", "metadata_version", "source_revision"] {
            record[local] = serde_json::Value::Null;
        }
        record
    });
    records.collect()
}

#[test]
fn one_catalog_applied_over_another_replaces_it_or_is_refused_whole() {
    let updates = std::cell::Cell::new(0);
    check_cases((tapes(120), tapes(120)), |tenants, (ours, theirs)| {
        let catalog = tenants.random(&ours);
        let mut document = with_references(&tenants.random(&theirs).export().unwrap());
        let before = catalog.export().unwrap();
        if let Err(error) = catalog.plan(&document, pruning(true)) {
            assert!(matches!(error, PlanError::Refused(_)), "{error}");
            assert_eq!(catalog.export().unwrap(), before);
            remove_obstacles(&catalog, &mut document);
        }
        updates.set(
            updates.get() + apply(&catalog, &document, true).summary.count(ChangeAction::Update),
        );
        assert_eq!(catalog.export().unwrap(), document);
        assert_settled(&catalog, &document);
    });
    assert!(updates.get() > CASES as usize, "only {} updates were tried", updates.get());
}

/// Gives way wherever the catalog cannot, as a person would after reading the refusals.
fn remove_obstacles(catalog: &Catalog, document: &mut Document) {
    let stored = with_references(&catalog.export().unwrap());
    let is_dropped = |id: &StreamIdentifier| {
        matches!(catalog.load_stream(id), Err(Error::StreamPermanentlyDeleted(_)))
    };
    document.streams.retain(|it| !is_dropped(&it.id()));
    for old in &stored.streams {
        let has_secret = serde_json::to_string(old).unwrap().contains("env:SECRET");
        // Such a stream may differ in what cannot change, so it is pruned instead.
        if old.exclusive_logical_name || has_secret {
            document.streams.retain(|it| it.id() != old.id());
        }
        match document.streams.iter_mut().find(|it| it.id() == old.id()) {
            Some(new) => {
                let mut merged = old.clone().with_partitions(old.partitions.max(new.partitions));
                (merged.policy, merged.protected) = (new.policy.take(), new.protected);
                *new = merged.with_properties(new.properties.clone());
            }
            None => {
                let unprotect = Command::SetStreamProtection { id: old.id(), protected: false };
                catalog.execute(unprotect).run().unwrap();
            }
        }
    }
    let is_needed = |name: &str| document.streams.iter().any(|it| it.namespace == name);
    let is_listed = |name: &str| document.namespaces.iter().any(|it| it.name == name);
    let kept =
        stored.namespaces.into_iter().filter(|it| is_needed(&it.name) && !is_listed(&it.name));
    document.namespaces.extend(Vec::from_iter(kept));
    document.namespaces.sort_by(|a, b| a.name.cmp(&b.name));
    document.default_policy.get_or_insert_default();
}
