//! A projection of your own: how many partitions each namespace has.
//!
//! Run it with `./x cargo run --example custom_projection`.
#![expect(clippy::print_stdout, reason = "an example shows its result")]

use std::time::Duration;

use streambook::{
    Applier, BoxError, Entry, Event, Key, NewStream, Options, Rows, Store, StreamIdentifier,
    TenantName,
};

const NAME: &str = "partitions";

struct Partitions;

fn total_key(tenant: &TenantName, namespace: &str) -> Key {
    Key::new(b't').text(tenant).text(namespace)
}

impl Applier for Partitions {
    fn name(&self) -> &str {
        NAME
    }

    /// Raise this when `apply` changes, and the next open rebuilds the rows.
    fn version(&self) -> u32 {
        1
    }

    /// Each entry is applied exactly once, so a running total is safe.
    fn apply(&self, entry: &Entry, rows: &mut Rows<'_>) -> Result<(), BoxError> {
        for event in &entry.events {
            let (id, now) = match event {
                Event::StreamCreated { stream } | Event::StreamGrown { stream } => {
                    (&stream.identifier, stream.layout.log_count())
                }
                Event::StreamDropped { stream } => (&stream.identifier, 0),
                _ => continue,
            };
            let own = Key::new(b's').text(&entry.tenant).stream(id);
            let total = total_key(&entry.tenant, &id.namespace);
            let before: usize = rows.get(&own)?.unwrap_or(0);
            let sum: usize = rows.get(&total)?.unwrap_or(0);
            rows.put(total, &(sum - before + now))?;
            if now == 0 {
                rows.delete(own);
            } else {
                rows.put(own, &now)?;
            }
        }
        Ok(())
    }
}

fn main() -> Result<(), BoxError> {
    let store = Store::temporary_with(Options::default().with_projection(Partitions))?;
    let catalog = store.catalog();
    let [clicks, views] = ["clicks", "views"].map(|name| StreamIdentifier::new("web", name));
    catalog.create_stream(NewStream::new(&clicks).with_partitions(4)).run()?;
    catalog.create_stream(NewStream::new(&views).with_partitions(2)).run()?;
    catalog.increase_partitions(&clicks, 8).run()?;
    let last = catalog.drop_stream(&views, false).submit().wait()?;

    // The projection runs behind the writers, so the read says which write it must see.
    let partitions = store.projection(NAME)?.at_least(last.index, Duration::from_secs(30));
    let total: Option<usize> = partitions.get(&total_key(catalog.name(), "web"))?;
    println!("web has {} partitions", total.unwrap_or(0));
    assert_eq!(total, Some(8));

    // The rows follow from the log alone, so a rebuild arrives at the same digest.
    let status = store.status_with_digests()?;
    let live = status.projections.iter().find(|it| it.name.as_str() == NAME);
    let rebuilt = store.rebuild().only(NAME).reason("example").run()?;
    println!("generation {} has the digest {}", rebuilt[0].generation, rebuilt[0].digest);
    assert_eq!(live.and_then(|it| it.digest), Some(rebuilt[0].digest));
    Ok(())
}
