//! The controller of a small Kafka-like node, with Streambook as its only metadata store.
//!
//! `docs/learn/storage-node.md` explains it. Run it with `./x cargo run --example storage_node`.
#![expect(clippy::print_stdout, reason = "the example says what it does")]

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_lite::StreamExt;
use serde::{Deserialize, Serialize};
use streambook::{
    BoxError, Catalog, Error, ErrorCode, Event, Family, FenceToken, KvRecord,
    LOGICAL_NAME_PROPERTY, LogIndex, ManualClock, NewStream, Options, Result, Step, Store,
    StreamIdentifier, StreamMetadata, UnixMs, WatchStream,
    data::{Call, Epoch},
};

const CLUSTER: &str = "kafka";
const SESSION: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct BrokerId(u32);

/// Puts a broker's id under a key that it then owns for as long as it keeps the lease alive.
async fn claim(catalog: &Catalog, key: &str, broker: BrokerId) -> Result<FenceToken> {
    Ok(catalog.kv_acquire(key, broker.0.to_string(), SESSION).await?.fence)
}

async fn register(catalog: &Catalog, broker: BrokerId) -> Result<FenceToken> {
    claim(catalog, &format!("brokers/{}", broker.0), broker).await
}

async fn list(catalog: &Catalog, prefix: &str) -> Result<Vec<KvRecord>> {
    catalog.read(|catalog| catalog.kv_list(prefix)?.into_vec()).await
}

/// Moves a group's offset, unless another member of the group has moved it since `seen`. The key names
/// the stream and not the topic, so a commit that races a deletion cannot reach the next topic.
async fn commit_offset(
    catalog: &Catalog,
    key: &str,
    offset: u64,
    seen: LogIndex,
) -> Result<LogIndex> {
    catalog.kv_put_json(format!("offsets/{key}"), &offset).if_version(seen).await
}

/// Returns a partition's leader, and the epoch for its appends. Each new leader gets a higher one.
async fn leader_of(catalog: &Catalog, partition: &str) -> Result<Option<(BrokerId, Epoch)>> {
    let key = format!("leaders/{partition}");
    let leader = catalog.read(|it| it.kv_get_json(&key)).await?;
    Ok(leader.map(|(broker, version)| (broker, Epoch::new(version.get()))))
}

/// The one broker that may change topics, leaders and ACLs.
struct Controller {
    catalog: Catalog,
    fence: FenceToken,
}

impl Controller {
    /// Returns `None` if another broker is the controller.
    async fn elect(catalog: &Catalog, broker: BrokerId) -> Result<Option<Self>> {
        match claim(catalog, "controller", broker).await {
            Ok(fence) => Ok(Some(Self { catalog: catalog.clone(), fence })),
            Err(Error::KeyVersionConflict { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Every write goes through here, so a controller that was replaced can change nothing.
    async fn commit(&self, mut steps: Vec<Step>) -> Result<()> {
        steps.insert(0, self.catalog.kv_check_lease(self.fence).into_step()?);
        self.catalog.atomically(steps).await.map(drop)
    }

    async fn live_brokers(&self) -> Result<Vec<BrokerId>> {
        let brokers = list(&self.catalog, "brokers/").await?;
        if brokers.is_empty() {
            return Err(Error::invalid("no broker is registered"));
        }
        brokers.iter().map(KvRecord::json).collect()
    }

    /// A topic's name can come back and a stream's cannot, so the stream is named after `topic_id`.
    async fn create_topic(&self, topic: &str, topic_id: u32, partitions: u32) -> Result<()> {
        let stream = NewStream::new(StreamIdentifier::new(CLUSTER, format!("{topic}-{topic_id}")))
            .with_partitions(partitions)
            .with_properties([(LOGICAL_NAME_PROPERTY, topic)])
            .with_exclusive_logical_name(true);
        let mut steps = vec![self.catalog.create_stream(stream).into_step()?];
        let brokers = self.live_brokers().await?;
        for (partition, &broker) in (0..partitions).zip(brokers.iter().cycle()) {
            let key = format!("leaders/{topic}/{partition}");
            steps.push(self.catalog.kv_put_json(key, &broker).into_step()?);
        }
        self.commit(steps).await
    }

    async fn allow(&self, topic: &str, principal: &str, operations: &[&str]) -> Result<()> {
        let put = self.catalog.kv_put_json(format!("acls/{topic}/{principal}"), operations);
        self.commit(vec![put.into_step()?]).await
    }

    async fn delete_topic(&self, topic: &str) -> Result<()> {
        let catalog = &self.catalog;
        let mut steps = Vec::new();
        let mut prefixes = vec![format!("leaders/{topic}/"), format!("acls/{topic}/")];
        for id in catalog.read(|it| it.find_streams_by_logical_name(CLUSTER, topic)).await? {
            steps.push(catalog.drop_stream(&id, true).into_step()?);
            prefixes.push(format!("offsets/{}/", id.name));
        }
        for prefix in prefixes {
            for record in list(catalog, &prefix).await? {
                steps.push(catalog.kv_delete(record.key).into_step()?);
            }
        }
        self.commit(steps).await
    }

    /// Gives each partition whose leader has left to a broker that is still registered.
    async fn replace_lost_leaders(&self) -> Result<()> {
        let brokers = self.live_brokers().await?;
        let leaders = list(&self.catalog, "leaders/").await?;
        let mut steps = Vec::new();
        for (record, &successor) in leaders.iter().zip(brokers.iter().cycle()) {
            if !brokers.contains(&record.json()?) {
                let swap =
                    self.catalog.kv_put_json(&record.key, &successor).if_version(record.version);
                steps.push(swap.into_step()?);
            }
        }
        self.commit(steps).await
    }
}

/// Each broker's cache of the stream behind each topic: one listing, and then a watch.
struct Routes {
    topics: BTreeMap<String, Arc<StreamMetadata>>,
    changes: WatchStream,
}

impl Routes {
    fn load(catalog: &Catalog) -> Result<Self> {
        let listing = catalog.list_stream_records(None)?;
        let changes =
            catalog.watch(Family::Streams, listing.cursor(Family::Streams))?.into_stream();
        let by_topic = |stream: Arc<StreamMetadata>| (stream.logical_name().to_owned(), stream);
        Ok(Self { topics: listing.map(|it| it.map(by_topic)).collect::<Result<_>>()?, changes })
    }

    async fn follow_through(&mut self, index: LogIndex) -> Result<()> {
        while self.changes.cursor().index() < index
            && let Some(delivery) = self.changes.next().await
        {
            for envelope in delivery?.envelopes() {
                match &envelope.event {
                    Event::StreamCreated { stream }
                    | Event::StreamGrowthStarted { stream, .. }
                    | Event::StreamGrown { stream }
                    | Event::StreamPropertiesReplaced { stream, .. }
                    | Event::StreamProtectionChanged { stream }
                    | Event::StreamPolicyChanged { stream } => {
                        // A topic's logical name is exclusive, so it never changes.
                        self.topics.insert(stream.logical_name().to_owned(), Arc::clone(stream));
                    }
                    Event::StreamDropStarted { stream, .. } | Event::StreamDropped { stream } => {
                        self.topics.retain(|_, known| known.identifier != stream.identifier);
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

fn refusal<T>(outcome: Result<T>) -> Option<ErrorCode> {
    outcome.err().map(|error| error.code())
}

async fn run(store: &Store, clock: &ManualClock) -> Result<(), BoxError> {
    let catalog = &store.catalog();
    let [one, two] = [BrokerId(1), BrokerId(2)];
    register(catalog, one).await?;
    let session_of_two = register(catalog, two).await?;
    let first = Controller::elect(catalog, one).await?.ok_or("broker 1 lost the election")?;
    assert!(Controller::elect(catalog, two).await?.is_none());
    println!("two brokers registered, and broker 1 is the controller, with fence {}", first.fence);

    first.create_topic("orders", 1, 2).await?;
    first.allow("orders", "billing", &["read"]).await?;
    assert_eq!(refusal(first.create_topic("orders", 2, 2).await), Some(ErrorCode::AlreadyExists));
    let mut routes = catalog.read(Routes::load).await?;
    println!("created the topic orders together with its leaders, and refused a second one");

    let offset = "orders-1/0/billing";
    let seen = commit_offset(catalog, offset, 10, LogIndex::ZERO).await?;
    commit_offset(catalog, offset, 20, seen).await?;
    let late = commit_offset(catalog, offset, 15, seen).await;
    assert_eq!(refusal(late), Some(ErrorCode::VersionConflict));
    println!("the group billing committed offset 20, and a late commit could not move it back");

    // Broker 1 falls silent for a whole session, while broker 2 keeps its own alive.
    clock.advance(SESSION / 2);
    catalog.kv_keep_alive(session_of_two).await?;
    clock.advance(SESSION / 2);
    let upkeep = store.clone();
    Call::blocking(move || upkeep.run_until_idle()).await?;
    let second = Controller::elect(catalog, two).await?.ok_or("broker 2 lost the election")?;
    let (_, old_epoch) = leader_of(catalog, "orders/0").await?.ok_or("there was no leader")?;
    second.replace_lost_leaders().await?;
    let (leader, epoch) = leader_of(catalog, "orders/0").await?.ok_or("there is no leader")?;
    assert!(leader == two && epoch > old_epoch);
    assert_eq!(refusal(first.delete_topic("orders").await), Some(ErrorCode::NoSuchLease));
    println!("broker 2 took over with fence {}, and broker 1 can change nothing", second.fence);

    second.delete_topic("orders").await?;
    second.create_topic("orders", 2, 4).await?;
    routes.follow_through(catalog.read(|it| it.store().head()).await?.index).await?;
    assert_eq!(routes.topics["orders"].identifier.name, "orders-2");
    assert_eq!(list(catalog, "offsets/").await?, []);
    println!("made the topic again as orders-2, without its old offsets, and the routes followed");
    Ok(())
}

fn main() -> Result<(), BoxError> {
    tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
        // The example moves this clock itself, so that it need not wait for a lease to lapse.
        let clock = ManualClock::new(UnixMs::new(1_800_000_000_000));
        let options = Options::default().with_clock(clock.clone());
        let store = Call::blocking(|| Store::temporary_with(options)).await?;
        run(&store, &clock).await?;
        Ok(Call::blocking(move || store.close()).await?)
    })
}

#[test]
fn a_second_controller_takes_over_and_the_first_is_fenced_off() -> Result<(), BoxError> {
    main()
}
