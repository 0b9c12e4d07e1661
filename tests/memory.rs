//! What deciding a write may cost in memory. It is a program of its own, as it counts every
//! allocation.
#![cfg(test)]

use std::{ops::Range, sync::Mutex};

use peak_alloc::PeakAlloc;
use streambook::{limits::ENTRY_BYTES_MAX, *};
use streambook_model::internal::EntryInternals;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;
/// The count is of the whole process, so tests take turns.
static TURN: Mutex<()> = Mutex::new(());

const MIB: usize = 1024 * 1024;

fn with_catalog(test: impl FnOnce(&Catalog) -> Result<()>) -> Result<()> {
    let _turn = TURN.lock();
    let options = Options::default().with_upkeep_interval(None);
    let store = Store::temporary_with(options.with_memory_budget_bytes(32 * MIB))?;
    test(&store.catalog()).and(store.close())
}

/// Returns the result of `work`, and the most that it added to the heap. That counts spare
/// capacity, and both copies of a buffer that grows, so it is well above the resident memory.
fn measured<T>(work: impl FnOnce() -> T) -> (T, usize) {
    HEAP.reset_peak_usage();
    let before = HEAP.current_usage();
    let result = work();
    let peak = HEAP.peak_usage().saturating_sub(before);
    println!("the heap grew by {} MiB at most", peak / MIB);
    (result, peak)
}

fn declare(
    catalog: &Catalog,
    numbers: Range<usize>,
    exchange: &str,
    binding: &BindingId,
) -> Result<()> {
    let declaration = |n| {
        let key = FeedKey::new(exchange, "spot", format!("SYMBOL-{n:07}"), "trades");
        Declaration::new(key).with_binding_id(binding.clone())
    };
    let numbers = Vec::from_iter(numbers);
    for chunk in numbers.chunks(5000) {
        catalog.declare(chunk.iter().map(declaration)).run()?;
    }
    Ok(())
}

/// Returns the stored size of the last entry.
fn last_entry_bytes(catalog: &Catalog) -> Result<usize> {
    let mut filter = audit::EntryFilter::default();
    filter.from = Some(catalog.store().head()?.index);
    Ok(catalog.store().audit().entries(filter)?.next().unwrap()?.entry.encode().len())
}

#[test]
fn releasing_a_binding_takes_a_fixed_multiple_of_its_entry() -> Result<()> {
    with_catalog(|catalog| {
        let binding = BindingId::new("capture-v1")?;
        declare(catalog, 0..30_000, "binance", &binding)?;
        let (tally, peak) = measured(|| catalog.release_binding(binding).run());
        assert_eq!(tally?.released, 30_000);
        let entry_bytes = last_entry_bytes(catalog)?;
        assert!(peak < 18 * entry_bytes, "{peak} bytes for an entry of {entry_bytes}");
        Ok(())
    })
}

#[test]
fn a_release_is_refused_as_soon_as_it_passes_the_entry_limit() -> Result<()> {
    with_catalog(|catalog| {
        let binding = BindingId::new("b".repeat(1000))?;
        let exchange = "x".repeat(1000);
        declare(catalog, 0..30_000, &exchange, &binding)?;
        let refusal = catalog.release_binding(binding).dry_run().run().unwrap_err();
        let Error::LimitExceeded { actual, .. } = refusal else { panic!("{refusal}") };
        assert!(actual < ENTRY_BYTES_MAX as u64 + 4096, "it built {actual} bytes");
        Ok(())
    })
}

fn wide(number: usize) -> NewStream {
    NewStream::new(StreamIdentifier::new("web", number.to_string())).with_partitions(100_000)
}

#[test]
fn an_atomic_write_is_refused_at_the_step_that_passes_the_entry_limit() -> Result<()> {
    with_catalog(|catalog| {
        let steps = (0..10_000).map(|n| Command::CreateStream(Box::new(wide(n))));
        let (outcome, peak) =
            measured(|| catalog.atomically(steps).dry_run().submit().wait_detailed());
        let refusal = outcome.unwrap_err();
        assert_eq!((refusal.error.code(), refusal.step), (ErrorCode::LimitExceeded, Some(134)));
        assert!(peak < 5 * ENTRY_BYTES_MAX, "{peak} bytes");
        Ok(())
    })
}

#[test]
fn replies_that_log_nothing_do_not_pile_up_in_a_group() -> Result<()> {
    with_catalog(|catalog| {
        let large = wide(0).with_partitions(1).with_properties([("schema", "x".repeat(1_000_000))]);
        let id = &catalog.create_stream(large).run()?.identifier;
        let (outcome, peak) = measured(|| {
            for _ in 0..300 {
                drop(catalog.increase_partitions(id, 1).submit());
            }
            catalog.create_namespace("barrier").run()
        });
        assert!(peak < 48 * MIB, "{peak} bytes");
        outcome
    })
}
