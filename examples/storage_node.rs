//! A small tokio node that brings its own [`LogStorage`].
//!
//! It creates, reconfigures, deletes and recreates a topic, which keeps its table throughout.
//! Run it with `./x cargo run --example storage_node`.
#![expect(clippy::print_stdout, reason = "the example says what it does")]

use std::{collections::BTreeMap, sync::Arc};

use streambook::{
    BoxError, Catalog, Error, ErrorCode, LOGICAL_NAME_PROPERTY, Namespace, NewStream, Options,
    Policy, Result, Store, StreamIdentifier, TableCatalog, TableCatalogType, TableIdentifier,
    TableNaming, UnixMs,
    data::{
        Bytes, Call, Capabilities, Entry, EntryHeader, LogKey, LogState, LogStorage, NewEntry,
        Offset, ReadRequest, RoutingKey, Trim, conformance,
    },
};
use tokio::{
    sync::{mpsc, oneshot},
    task::spawn_blocking,
};

const CLUSTER: &str = "kafka";

/// One log's objects. A real node would keep them in an object store, and await each write.
#[derive(Default)]
struct Objects {
    state: LogState,
    /// The entries, keyed by their last record, so that the first key at or after an offset covers
    /// it.
    entries: BTreeMap<Offset, Vec<u8>>,
    cursors: BTreeMap<String, Bytes>,
}

type Job = Box<dyn FnOnce(&mut Objects) + Send>;

/// Sends every call to one task. That keeps a log's writes in order, and lets Streambook call from
/// its own threads, outside the runtime.
#[derive(Debug)]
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
        Call::new(async { outcome.await.map_err(|cause| Error::io("reach the bucket", cause))? })
    }
}

impl LogStorage for Bucket {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default().with_durable_fencing(true).with_needs_provisioning(true)
    }

    fn provision(&self, log: LogKey, _label: &str) -> Call<()> {
        self.call(log, |_| Ok(()))
    }

    fn state(&self, log: LogKey) -> Call<LogState> {
        self.call(log, |objects| Ok(objects.state.clone()))
    }

    fn append(&self, log: LogKey, entry: NewEntry, now: UnixMs) -> Call<EntryHeader> {
        self.call(log, move |objects| {
            let entry = objects.state.append(log, entry, now)?;
            objects.entries.insert(entry.header.last_record(), entry.encode(log));
            Ok(entry.header)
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
            Ok(())
        })
    }

    fn delete(&self, log: LogKey) -> Call<()> {
        self.call(log, |objects| {
            objects.state.delete();
            *objects = Objects { state: objects.state.clone(), ..Objects::default() };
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
}

/// Maps topics, whose names come back, to streams, whose names never do.
struct Node(Catalog);

impl Node {
    async fn create_topic(&self, topic: &str, topic_id: u32) -> Result<StreamIdentifier> {
        let id = StreamIdentifier::new(CLUSTER, format!("{topic}-{topic_id}"));
        let stream = NewStream::new(&id).with_properties([(LOGICAL_NAME_PROPERTY, topic)]);
        self.0.create_stream(stream.with_source_revision(0)).await?;
        Ok(id)
    }

    /// `revision` is the controller's, so that a late or repeated update changes nothing.
    async fn set_retention(&self, topic: &str, retention: &str, revision: u64) -> Result<()> {
        let properties = [(LOGICAL_NAME_PROPERTY, topic), ("retention", retention)];
        self.0.replace_stream_properties(&self.stream_of(topic)?, properties, revision).await?;
        Ok(())
    }

    fn stream_of(&self, topic: &str) -> Result<StreamIdentifier> {
        let stream = self.0.find_streams_by_logical_name(CLUSTER, topic)?.pop();
        stream.ok_or_else(|| Error::invalid(format!("there is no topic {topic:?}")))
    }

    fn table_of(&self, topic: &str) -> Result<Option<TableIdentifier>> {
        Ok(self
            .0
            .resolve_materialization(&self.stream_of(topic)?)?
            .map(|it| it.table_identifier.clone()))
    }
}

async fn serve(catalog: Catalog) -> Result<()> {
    let lake = TableCatalog::new("lake", TableCatalogType::Iceberg);
    let naming = TableNaming::new("${stream.logicalName}").with_table_namespace_prefix("raw");
    let policy = Policy::for_catalog("lake").with_table_naming(naming);
    catalog.register_table_catalog(lake).await?;
    catalog.create_namespace(Namespace::new(CLUSTER).with_materialization(policy)).await?;
    let node = Node(catalog.clone());
    let table = TableIdentifier::new("raw", "orders");

    let first = node.create_topic("orders", 1).await?;
    assert_eq!(node.table_of("orders")?.as_ref(), Some(&table));
    println!("created {first}, whose table is {table}");

    node.set_retention("orders", "7d", 2).await?;
    node.set_retention("orders", "1d", 1).await?;
    let grown = catalog.increase_partitions(&first, 4).await?;
    assert_eq!((grown.layout.log_count(), &grown.properties["retention"]), (4, "7d"));
    println!("grew it to 4 partitions, and ignored a late update");

    let writer = catalog.open_writer(&first).await?;
    let reader = catalog.open_reader(&first).await?;
    let at = writer.write(RoutingKey::Partition(3), 1, "order 1").await?;
    assert_eq!(reader.read(at.log_id, at.offset, 10, 0).await?.entries[0].payload, "order 1");

    catalog.drop_stream(&first, true).await?;
    let late = writer.write(RoutingKey::RoundRobin, 1, "order 2").await;
    assert_eq!(late.map_err(|it| it.code()), Err(ErrorCode::LogFenced));
    assert_eq!(reader.read(at.log_id, at.offset, 10, 0).await?.entries, []);
    let revival = node.create_topic("orders", 1).await;
    assert_eq!(revival, Err(Error::StreamPermanentlyDeleted(first.clone())));
    println!("deleted {first}: its open writer is fenced, and its data is gone");

    let second = node.create_topic("orders", 2).await?;
    assert_eq!(node.table_of("orders")?.as_ref(), Some(&table));
    println!("recreated the topic as {second}, whose table is still {table}");
    Ok(())
}

fn main() -> Result<(), BoxError> {
    tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
        // These three block, and the bucket's task has to run meanwhile.
        let bucket = Bucket::start();
        spawn_blocking(move || conformance::check(&bucket)).await??;
        let options = Options::default().with_log_storage(Arc::new(Bucket::start()));
        let store = spawn_blocking(|| Store::temporary_with(options)).await??;
        serve(store.catalog()).await?;
        Ok(spawn_blocking(move || store.close()).await??)
    })
}

#[test]
fn a_recreated_topic_keeps_its_table() -> Result<(), BoxError> {
    main()
}
