//! Effects and the listing of tables, as a store grows.

use std::{path::Path, time::Duration};

use streambook::{Policy, Store, TableCatalog, TableCatalogType, TableFilter, TableNaming};

use crate::{
    Result,
    contest::{Contestant, Fixture, Table, Turn},
    measure::{Work, percentiles_ms},
    process::peak_mb,
    report::{Figures, figures},
    workload::{fill, fresh_stream},
};

pub fn tables() -> Vec<Table> {
    let sized = |name, fixture, tenths: u64| {
        Contestant::new(name, Some(fixture), move |turn| measure(turn, turn.size * tenths / 10))
    };
    let tenth = Fixture { name: "tables-tenth", fill: |dir, size| fill_lake(dir, size / 10) };
    let double = Fixture { name: "tables-double", fill: |dir, size| fill_lake(dir, 2 * size) };
    let contestants = [
        sized("Streambook, a tenth of the size", tenth, 1),
        sized("Streambook", Fixture { name: "tables", fill: fill_lake }, 10),
        sized("Streambook, twice the size", double, 20),
    ];
    vec![Table::new("tables", "Effects and tables, where each stream has a table", contestants)]
}

fn fill_lake(dir: &Path, streams: u64) -> Result {
    fill(dir, streams)?;
    let store = Store::open(dir)?;
    let lake = TableCatalog::new("lake", TableCatalogType::Iceberg);
    store.catalog().register_table_catalog(lake).run()?;
    store.catalog().set_default_materialization(Policy::for_catalog("lake")).run()?;
    Ok(store.close()?)
}

fn measure(turn: &Turn, streams: u64) -> Result<Figures> {
    let store = Store::open(&turn.dir)?;
    let catalog = store.catalog();
    let seconds = |expected: u64, work: &dyn Fn() -> Result<u64>| -> Result<f64> {
        let work = Work::in_bulk(work)?;
        if work.operations != expected {
            return Err(format!("{} streams were counted, not {expected}", work.operations).into());
        }
        Ok(work.elapsed.as_secs_f64())
    };
    let effects_of = |policy| -> Result<_> {
        Ok(catalog.set_default_materialization(policy).effects()?.unwrap_or_default())
    };
    let renaming =
        Policy::for_catalog("lake").with_table_naming(TableNaming::new("${stream.name}_v2"));

    let moving = seconds(streams, &|| Ok(effects_of(renaming.clone())?.moved))?;
    let losing = seconds(streams, &|| Ok(effects_of(Policy::for_catalog("none"))?.lost))?;
    let creating = seconds(1, &|| {
        Ok(catalog.create_stream(fresh_stream()).effects()?.unwrap_or_default().gained)
    })?;
    let listing = seconds(streams, &|| {
        catalog.list_tables(&TableFilter::default())?.map(|row| Ok(row?.stream_count)).sum()
    })?;
    let peak = peak_mb()?;
    let mut writes = Work::repeat(Duration::from_millis(500), || {
        let policy = Policy::for_catalog("lake").with_base_schema_version(fastrand::i64(..));
        Ok(catalog.set_default_materialization(policy).run()?)
    })?;
    let [write] = percentiles_ms(&mut writes.latencies, [50]);
    store.close()?;
    Ok(figures([
        ("Effects if all move, s", moving),
        ("If all lose, s", losing),
        ("Of one create, s", creating),
        ("All tables, s", listing),
        ("Peak MB", peak),
        ("The write itself, ms", write),
    ]))
}
