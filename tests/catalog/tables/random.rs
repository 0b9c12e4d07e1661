//! Random writes, whose effects, tables and histories must agree with resolving every stream.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use streambook::{audit::HistoryScope, *};

use crate::support::{Outcome, Rig};

// Few names, some differing only in case, so that streams often meet in one table.
const NAMESPACES: [&str; 3] = ["a", "A", "b"];
const NAMES: [&str; 8] = ["s", "S", "t.u", "t_u", "v", "w", "x", "y"];
const CATALOGS: [&str; 3] = ["lake", "lake", "pond"];
const TEMPLATES: [&str; 5] =
    ["${stream.name}", "${stream.logicalName}", "{stream.name}", "${stream.property.k}", "${no}"];

/// Each active stream's table, or `Err` if resolving it fails.
type Resolutions = BTreeMap<StreamIdentifier, Result<Option<Table>, ()>>;

fn pick<const N: usize>(rng: &mut Rng, texts: [&str; N]) -> String {
    texts[rng.usize(..N)].to_owned()
}

fn policy(rng: &mut Rng) -> Option<Policy> {
    let mut policy = Policy::default();
    policy.catalog_ref = (rng.u8(..4) > 0).then(|| pick(rng, CATALOGS));
    policy.enabled = (rng.u8(..8) == 0).then_some(false);
    policy.table_identifier =
        (rng.u8(..3) == 0).then(|| TableIdentifier::new(pick(rng, NAMESPACES), pick(rng, NAMES)));
    policy.table_naming = rng.bool().then(|| {
        let mut naming = TableNaming::new(pick(rng, TEMPLATES));
        naming.table_namespace_prefix = rng.bool().then(|| pick(rng, NAMESPACES));
        naming.replace = rng.bool().then(|| Replacement::new(".", "_"));
        naming
    });
    (rng.u8(..6) > 0).then_some(policy)
}

fn command(rng: &mut Rng) -> Command {
    let id = StreamIdentifier::new(pick(rng, NAMESPACES), pick(rng, NAMES));
    let key = pick(rng, ["k", LOGICAL_NAME_PROPERTY]);
    let properties = Properties::from([(key, pick(rng, NAMES))]);
    let lake = TableCatalog::new(pick(rng, CATALOGS), TableCatalogType::Iceberg);
    let policy = policy(rng);
    match rng.u8(..22) {
        0..6 => {
            let mut stream = NewStream::new(id).with_properties(properties);
            stream.materialization = policy.filter(|_| rng.u8(..3) == 0);
            Command::CreateStream(Box::new(stream))
        }
        6 => Command::OverrideStreamProperties { id, properties },
        7 => Command::ReplaceStreamProperties { id, properties, source_revision: rng.u64(..) },
        8 | 9 => Command::SetStreamPolicy { id, policy: policy.map(Box::new) },
        10 => Command::DropStream { id, purge: false },
        11..14 => Command::SetDefaultPolicy(policy.map(Box::new)),
        14 | 15 => Command::SetNamespacePolicy { name: id.namespace, policy: policy.map(Box::new) },
        16 => {
            let mut namespace = Namespace::new(id.namespace);
            namespace.materialization = policy;
            Command::CreateNamespace(Box::new(namespace))
        }
        17 => Command::DropNamespace { name: id.namespace },
        18 => Command::UnregisterTableCatalog { name: lake.name },
        _ => Command::RegisterTableCatalog(lake),
    }
}

fn resolve_all(catalog: &Catalog) -> Result<Resolutions> {
    let resolve = |id: &StreamIdentifier| match catalog.resolve_materialization(id) {
        Ok(it) => Ok(it.map(|it| Table::new(&it.catalog.name, it.table_identifier.clone()))),
        Err(error) if error.code() == ErrorCode::InvalidArgument => Err(()),
        Err(fault) => panic!("{fault}"),
    };
    let ids = catalog.list_stream_records(None)?.map(|it| Ok(it?.identifier.clone()));
    ids.map(|id: Result<_>| id.map(|id| (id.clone(), resolve(&id)))).collect()
}

fn table_of(all: &Resolutions, id: &StreamIdentifier) -> Option<Table> {
    all.get(id)?.clone().ok()?
}

fn folded(all: &Resolutions, id: &StreamIdentifier) -> Option<String> {
    table_of(all, id).map(|table| table.to_string().to_lowercase())
}

fn is_shared(all: &Resolutions, id: &StreamIdentifier) -> bool {
    let own = folded(all, id);
    own.is_some() && all.keys().any(|other| other != id && folded(all, other) == own)
}

fn difference(before: &Resolutions, after: &Resolutions) -> BTreeSet<(Effect, StreamIdentifier)> {
    let mut found = BTreeSet::new();
    for id in before.keys().chain(after.keys()) {
        let fails = |all: &Resolutions| all.get(id).is_some_and(Result::is_err);
        let effect = match (table_of(before, id), table_of(after, id)) {
            _ if fails(after) => (!fails(before)).then_some(Effect::Failing),
            (from, to) if from == to => None,
            (None, _) => Some(Effect::Gained),
            (_, None) => Some(Effect::Lost),
            _ => Some(Effect::Moved),
        };
        let did_share_it = is_shared(before, id) && folded(before, id) == folded(after, id);
        let shared = (is_shared(after, id) && !did_share_it).then_some(Effect::Shared);
        found.extend(effect.into_iter().chain(shared).map(|effect| (effect, id.clone())));
    }
    found
}

/// Returns the effects that some stream had.
fn check_effects(predicted: &Effects, before: &Resolutions, after: &Resolutions) -> Vec<Effect> {
    let actual = difference(before, after);
    for (effect, count) in [
        (Effect::Moved, predicted.moved),
        (Effect::Gained, predicted.gained),
        (Effect::Lost, predicted.lost),
        (Effect::Failing, predicted.failing),
        (Effect::Shared, predicted.shared),
    ] {
        let expected = actual.iter().filter(|it| it.0 == effect).count();
        let examples = predicted.examples.iter().filter(|it| it.effect == effect).count();
        assert_eq!((count as usize, examples), (expected, expected.min(5)), "{effect:?}");
    }
    for EffectExample { effect, stream, table, .. } in &predicted.examples {
        assert!(actual.contains(&(*effect, stream.clone())), "{effect:?} of {stream}");
        assert_eq!((&table.from, &table.to), (&table_of(before, stream), &table_of(after, stream)));
    }
    actual.into_iter().map(|(effect, _)| effect).collect()
}

fn check_tables(catalog: &Catalog, all: &Resolutions) -> Outcome {
    let mut expected = BTreeMap::<String, (Vec<StreamIdentifier>, bool)>::new();
    for id in all.keys() {
        if let Some(table) = table_of(all, id) {
            let row = expected.entry(table.to_string()).or_insert((Vec::new(), is_shared(all, id)));
            row.0.push(id.clone());
        }
    }
    let rows = catalog.list_tables(&TableFilter::default())?.collect::<Result<Vec<_>>>()?;
    assert_eq!(rows.len(), expected.len());
    let listed = rows.into_iter().map(|row| (row.table.to_string(), (row.streams, row.shared)));
    assert_eq!(BTreeMap::from_iter(listed), expected);
    Ok(())
}

/// Each stream's history must give the table that it had after each entry.
fn check_histories(catalog: &Catalog, past: &BTreeMap<LogIndex, Resolutions>) -> Outcome {
    for id in BTreeSet::from_iter(past.values().flat_map(Resolutions::keys)) {
        let audit = catalog.store().audit();
        let events = audit.stream_history(catalog.name(), id, HistoryScope::Inherited)?;
        let mut events = events.collect::<Result<Vec<_>>>()?.into_iter().peekable();
        let mut table = None;
        for (index, all) in past {
            while let Some(event) = events.next_if(|it| it.index <= *index) {
                if let Some(change) = event.table.filter(|_| event.id.as_ref() == Some(id)) {
                    assert_eq!(change.from, table, "{id} at {index}");
                    assert_eq!(change.to, table_of(all, id), "{id} at {index}");
                    table = change.to;
                }
            }
            assert_eq!(table, table_of(all, id), "{id} at {index}");
        }
    }
    Ok(())
}

#[test]
fn predicted_effects_are_the_difference_between_resolving_every_stream_before_and_after() -> Outcome
{
    let mut seen = BTreeSet::new();
    for seed in 0..12 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let rig = if seed % 2 == 0 { Rig::built_in()? } else { Rig::staged()?.0 };
        let mut past = BTreeMap::new();
        let mut before = Resolutions::new();
        for _ in 0..150 {
            let count = if rng.u8(..4) == 0 { 3 } else { 1 };
            let write = rig.atomically(Vec::from_iter((0..count).map(|_| command(&mut rng))));
            let head = rig.head();
            let predicted = write.effects();
            assert_eq!(rig.head(), head);
            let written = write.submit().wait_detailed();
            if predicted != Ok(None) {
                assert_eq!(predicted.as_ref().err(), written.as_ref().err());
            }
            let after = resolve_all(&rig)?;
            seen.extend(check_effects(
                &predicted.ok().flatten().unwrap_or_default(),
                &before,
                &after,
            ));
            check_tables(&rig, &after)?;
            past.insert(LogIndex::new(rig.head()), after.clone());
            before = after;
        }
        check_histories(&rig, &past)?;
    }
    assert_eq!(seen.len(), 5, "only these effects were met: {seen:?}");
    Ok(())
}
