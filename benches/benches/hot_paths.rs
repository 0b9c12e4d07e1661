//! The steps that every write, replay and read goes through, each on its own and without a disk.

use std::hint::black_box;

use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use streambook::{Policy, Store, TableCatalog, TableCatalogType};
use streambook_model::{
    BuiltIn, Command, Entry, Format, LogIndex, MutationId, Position, Request, TenantName, UnixMs,
    internal::{
        Changes, Draft, EntryInternals, MemoryState, PerBuiltIn, PositionInternals, Salt, Stamp,
        StorageRequirements, apply_entry,
    },
};

use self::streams::{new_stream, stream_id};

#[path = "../src/streams.rs"]
mod streams;

const GROUP: u64 = 1000;

fn creates() -> Vec<Request> {
    let create = |number| Command::CreateStream(Box::new(new_stream(number)));
    (0..GROUP).map(|number| Request::new(TenantName::default(), [create(number)])).collect()
}

fn entries() -> Vec<Entry> {
    let mut state = MemoryState::default();
    let logged = |request| state.execute(request, UnixMs::new(1)).expect("a fresh name").1;
    creates().into_iter().filter_map(logged).collect()
}

fn applied(entries: &[Entry]) -> PerBuiltIn<Changes> {
    let empty = MemoryState::default();
    PerBuiltIn::from_fn(|it: BuiltIn| {
        let mut changes = Changes::default();
        for entry in entries {
            apply_entry(&it, entry.index.previous(), entry, empty.rows(it), &mut changes)
                .expect("a create applies");
            changes.set_savepoint();
        }
        changes
    })
}

fn writing(criterion: &mut Criterion) {
    let empty = MemoryState::default();
    let entries = entries();
    let now = UnixMs::new(1);
    let salt = Salt::from_bytes([0; 16]);
    let stamp = Stamp { now, committed_at: now, mutation_id: MutationId::default(), salt };
    let decide = |requests: Vec<Request>| {
        let rows = PerBuiltIn::from_fn(|it| empty.rows(it));
        let mut draft =
            Draft::new(rows, LogIndex::ZERO, StorageRequirements::default(), Format::LATEST);
        for it in requests {
            _ = black_box(draft.propose(it, stamp).expect("a create"));
        }
    };
    let mut group = criterion.benchmark_group("write");
    group.throughput(Throughput::Elements(GROUP));
    group.bench_function("decide", |it| it.iter_batched(creates, decide, BatchSize::LargeInput));
    group.bench_function("encode", |it| {
        it.iter(|| Vec::from_iter(entries.iter().map(Entry::encode)))
    });
    group.bench_function("apply", |it| it.iter(|| applied(&entries)));
    group.bench_function("sort", |it| {
        let sort = |changes: PerBuiltIn<Changes>| changes.map(Changes::into_run);
        it.iter_batched(|| applied(&entries), sort, BatchSize::LargeInput);
    });
}

fn replaying(criterion: &mut Criterion) {
    let bodies: Vec<_> = entries().iter().map(|entry| (entry.index, entry.encode())).collect();
    let mut group = criterion.benchmark_group("replay");
    group.throughput(Throughput::Elements(GROUP));
    group.bench_function("chain", |it| {
        it.iter(|| {
            bodies.iter().fold(Position::default(), |last, (_, body)| last.followed_by(body))
        });
    });
    group.bench_function("decode", |it| {
        let decode = |(index, body): &(_, Vec<u8>)| Entry::decode(*index, body).expect("an entry");
        it.iter(|| bodies.iter().for_each(|body| drop(black_box(decode(body)))));
    });
}

fn reading(criterion: &mut Criterion) {
    let catalog = Store::temporary().expect("a store").catalog();
    let id = stream_id(0);
    let lake = TableCatalog::new("lake", TableCatalogType::Iceberg);
    catalog.register_table_catalog(lake).run().expect("a fresh name");
    catalog
        .set_cluster_default_materialization(Policy::for_catalog("lake"))
        .run()
        .expect("a policy");
    catalog.create_stream(new_stream(0)).run().expect("a fresh name");
    let mut group = criterion.benchmark_group("read");
    group.bench_function("load", |it| it.iter(|| catalog.load_stream(&id).expect("a stream")));
    group.bench_function("resolve", |it| {
        it.iter(|| catalog.resolve_materialization(&id).expect("a stream"));
    });
}

criterion_group!(hot_paths, writing, replaying, reading);
criterion_main!(hot_paths);
