//! A tokio node's own [`LogStorage`], which several nodes can share. It passes the conformance suite
//! and then serves a stream.
//!
//! Run it with `./x cargo run --example log_storage`.
#![expect(clippy::print_stdout, reason = "the example says what it does")]

use std::{collections::BTreeMap, sync::Arc};

use streambook::{
    BoxError, Catalog, Error, ErrorCode, NewStream, Options, Result, Store, StreamIdentifier,
    UnixMs,
    data::{
        Bytes, Call, Capabilities, Condition, Entry, EntryHeader, LogKey, LogState, LogStorage,
        NewEntry, Offset, ReadRequest, RoutingKey, Trim, conformance,
    },
};
use tokio::sync::{mpsc, oneshot, watch};

/// One log's objects. A real node would keep them in an object store, and await each write.
#[derive(Default)]
struct Objects {
    state: LogState,
    /// The entries, keyed by their last record, so that the first key at or after an offset covers
    /// it.
    entries: BTreeMap<Offset, Vec<u8>>,
    cursors: BTreeMap<String, Bytes>,
    /// Tells the listeners of every instance of an append, a fence or a delete.
    changed: watch::Sender<()>,
}

type Job = Box<dyn FnOnce(&mut Objects) + Send>;

/// Sends every call to one task. That keeps a log's writes in order, and lets Streambook call from
/// its own threads, outside the runtime.
///
/// Each clone is one node's instance. It caches nothing, and the task checks and stores a write in
/// one step, so the storage is shareable. A real one needs a transaction or a conditional PUT for that.
#[derive(Clone, Debug)]
struct Bucket(mpsc::UnboundedSender<(LogKey, Job)>);

impl Bucket {
    fn start() -> Self {
        let (sender, mut jobs) = mpsc::unbounded_channel::<(LogKey, Job)>();
        tokio::spawn(async move {
            let mut logs = BTreeMap::new();
            while let Some((log, job)) = jobs.recv().await {
                job(logs.entry(log).or_default());
            }
        });
        Self(sender)
    }

    fn call<T: Send + 'static>(
        &self,
        log: LogKey,
        work: impl FnOnce(&mut Objects) -> Result<T> + Send + 'static,
    ) -> Call<T> {
        let (reply, outcome) = oneshot::channel();
        // A job that cannot be sent drops its reply, which the caller sees as an error below.
        let _ = self.0.send((log, Box::new(|objects| drop(reply.send(work(objects))))));
        Call::new(async {
            outcome.await.map_err(|cause| Error::io_from("reach the bucket", cause))?
        })
    }
}

impl LogStorage for Bucket {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
            .with_durable_fencing(true)
            .with_needs_provisioning(true)
            .with_shareable(true)
    }

    fn provision(&self, log: LogKey, _label: &str) -> Call<()> {
        self.call(log, |_| Ok(()))
    }

    fn state(&self, log: LogKey) -> Call<LogState> {
        self.call(log, |objects| Ok(objects.state.clone()))
    }

    fn append(&self, log: LogKey, entry: NewEntry, now: UnixMs) -> Call<EntryHeader> {
        self.append_if(log, entry, Condition::default(), now)
    }

    fn append_if(
        &self,
        log: LogKey,
        entry: NewEntry,
        condition: Condition,
        now: UnixMs,
    ) -> Call<EntryHeader> {
        self.call(log, move |objects| {
            let entry = objects.state.append_if(log, entry, condition, now)?;
            objects.entries.insert(entry.header.last_record(), entry.encode(log));
            objects.changed.send_replace(());
            Ok(entry.header)
        })
    }

    fn listen(&self, log: LogKey) -> Call<()> {
        // The subscription is queued now, and so before any write that is called later.
        let subscribed = self.call(log, |objects| Ok(objects.changed.subscribe()));
        Call::new(async {
            let changed = subscribed.await?.changed().await;
            changed.map_err(|cause| Error::io_from("reach the bucket", cause))
        })
    }

    fn read(&self, log: LogKey, request: ReadRequest) -> Call<Vec<Entry>> {
        self.call(log, move |objects| match request.start_in(&objects.state) {
            Some(start) => {
                let stored = objects.entries.range(start..);
                request.take(stored.map(|(&last, bytes)| Entry::decode(log, last, bytes)))
            }
            None => Ok(Vec::new()),
        })
    }

    fn trim(&self, log: LogKey, trim: Trim) -> Call<Offset> {
        self.call(log, move |Objects { state, entries, .. }| {
            let mark = state.trim(log, trim)?;
            entries.retain(|&last, _| last >= state.stored_from());
            Ok(mark)
        })
    }

    fn fence(&self, log: LogKey) -> Call<()> {
        self.call(log, |objects| {
            objects.state.fence();
            objects.changed.send_replace(());
            Ok(())
        })
    }

    fn delete(&self, log: LogKey) -> Call<()> {
        self.call(log, |objects| {
            objects.state.delete();
            objects.entries.clear();
            objects.cursors.clear();
            objects.changed.send_replace(());
            Ok(())
        })
    }

    fn load_cursor(&self, log: LogKey, name: &str) -> Call<Option<Bytes>> {
        let name = name.to_owned();
        self.call(log, move |objects| Ok(objects.cursors.get(&name).cloned()))
    }

    fn list_cursors(&self, log: LogKey) -> Call<Vec<String>> {
        self.call(log, |objects| Ok(objects.cursors.keys().cloned().collect()))
    }

    fn save_cursor(&self, log: LogKey, name: &str, bytes: Option<Bytes>) -> Call<()> {
        let name = name.to_owned();
        self.call(log, move |objects| {
            match bytes {
                _ if objects.state.is_deleted() => return Err(Error::LogFenced(log.log)),
                Some(bytes) => objects.cursors.insert(name, bytes),
                None => objects.cursors.remove(&name),
            };
            Ok(())
        })
    }

    fn replace_cursor(
        &self,
        log: LogKey,
        name: &str,
        expected: Option<Bytes>,
        bytes: Bytes,
    ) -> Call<bool> {
        let name = name.to_owned();
        self.call(log, move |objects| {
            if objects.state.is_deleted() {
                return Err(Error::LogFenced(log.log));
            }
            let is_expected = objects.cursors.get(&name) == expected.as_ref();
            if is_expected {
                objects.cursors.insert(name, bytes);
            }
            Ok(is_expected)
        })
    }
}

async fn serve(catalog: Catalog) -> Result<()> {
    let orders = StreamIdentifier::new("kafka", "orders");
    catalog.create_stream(NewStream::new(&orders).with_partitions(4)).await?;
    let writer = catalog.open_writer(&orders).await?;
    let reader = catalog.open_reader(&orders).await?;
    let at = writer.write(RoutingKey::Partition(3), 1, "order 1").await?;
    assert_eq!(reader.read(at.log_id, at.offset, 10, 0).await?.entries[0].payload, "order 1");
    println!("wrote to {orders}, and read it back from the bucket");

    catalog.drop_stream(&orders, true).await?;
    let late = writer.write(RoutingKey::RoundRobin, 1, "order 2").await;
    assert_eq!(late.map_err(|it| it.code()), Err(ErrorCode::LogFenced));
    assert_eq!(reader.read(at.log_id, at.offset, 10, 0).await?.entries, []);
    println!("dropped it: its open writer is fenced, and its data is gone");
    Ok(())
}

fn main() -> Result<(), BoxError> {
    tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
        // The checks, the open and the close block, and the bucket's task has to run meanwhile.
        let bucket = Bucket::start();
        let check = move || {
            conformance::check(&bucket)?;
            conformance::check_restart(|| Ok(bucket.clone()))?;
            conformance::check_shared(|| Ok(bucket.clone()))
        };
        tokio::task::spawn_blocking(check).await??;
        let options = Options::default().with_log_storage(Arc::new(Bucket::start()));
        let store = Call::blocking(|| Store::temporary_with(options)).await?;
        serve(store.catalog()).await?;
        Ok(Call::blocking(move || store.close()).await?)
    })
}

#[test]
fn the_bucket_conforms_and_serves_a_stream() -> Result<(), BoxError> {
    main()
}
