//! Consumers: their state, leases and checkpoints.

use std::time::Duration;

use streambook::{
    ConsumerId, ConsumerStatus, Error, FenceToken, Lease, Owner, internal::CatalogInternals,
};

use super::{prelude::*, watch::Topic};

const LEASE: &str = "consumers/{consumer}/lease";

/// List the consumers, with their state, checkpoint, lease and lag.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ListConsumers {}

impl Routed for ListConsumers {
    const ROUTE: Route = Route::list("consumers").with_workload(Workload::LogRead);
}

impl Operation for ListConsumers {
    type Output = Page<ConsumerStatus>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let catalog = session.catalog()?;
        let Page { items, next_page_token, index } = session.page(catalog.list_consumers()?)?;
        Ok(Page { items: catalog.status_of_each(items)?, next_page_token, index })
    }
}

/// Get one consumer.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GetConsumer {
    pub consumer: ConsumerId,
}

impl Routed for GetConsumer {
    const ROUTE: Route = Route::read("consumers/{consumer}").with_workload(Workload::LogRead);
}

impl Operation for GetConsumer {
    type Output = ConsumerStatus;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let catalog = session.catalog()?;
        let consumer = catalog.get_consumer(&self.consumer)?;
        Ok(catalog.status_of(consumer.ok_or(Error::NoSuchConsumer(self.consumer))?)?)
    }
}

/// Forget a consumer that nobody runs, and tell whether there was one.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RemoveConsumer {
    pub consumer: ConsumerId,
}

impl Routed for RemoveConsumer {
    const ROUTE: Route =
        Route::write(Method::Delete, "consumers/{consumer}").with_grant(Grant::Admin);
}

impl AsyncOperation for RemoveConsumer {
    type Output = Written<bool>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        session.commit(session.catalog()?.remove_consumer(&self.consumer)).await
    }
}

/// Start a consumer again from the beginning, in a new generation. It needs a `reason`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RebuildConsumer {
    pub consumer: ConsumerId,
}

impl Routed for RebuildConsumer {
    const ROUTE: Route =
        Route::write(Method::Post, "consumers/{consumer}/rebuild").with_grant(Grant::Admin);
}

impl AsyncOperation for RebuildConsumer {
    type Output = Written<()>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        session
            .commit(session.catalog()?.rebuild_consumer(&self.consumer, session.required_reason()?))
            .await
    }
}

/// Let a consumer go on after a restore, import or salvage. It needs a `reason`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ResumeConsumer {
    pub consumer: ConsumerId,
}

impl Routed for ResumeConsumer {
    const ROUTE: Route =
        Route::write(Method::Post, "consumers/{consumer}/resume").with_grant(Grant::Admin);
}

impl AsyncOperation for ResumeConsumer {
    type Output = Written<()>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        session
            .commit(session.catalog()?.resume_consumer(&self.consumer, session.required_reason()?))
            .await
    }
}

/// Take a consumer's lease, and make the consumer if it is new.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AcquireLease {
    pub consumer: ConsumerId,
    #[serde(flatten)]
    pub topic: Topic,
    /// The same name takes over at once. Another must wait for the lease to end.
    pub owner: Owner,
    pub duration_ms: u64,
}

impl Routed for AcquireLease {
    const ROUTE: Route = Route::write(Method::Post, LEASE);
}

impl AsyncOperation for AcquireLease {
    type Output = Written<Lease>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        let subject = self.topic.into_subject()?;
        let duration = Duration::from_millis(self.duration_ms);
        session
            .commit(session.catalog()?.acquire_lease(&self.consumer, subject, self.owner, duration))
            .await
    }
}

/// Make a lease last for this long from now.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RenewLease {
    pub consumer: ConsumerId,
    pub fence: FenceToken,
    pub duration_ms: u64,
}

impl Routed for RenewLease {
    const ROUTE: Route = Route::write(Method::Put, LEASE);
}

impl AsyncOperation for RenewLease {
    type Output = Written<Lease>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        let duration = Duration::from_millis(self.duration_ms);
        session.commit(session.catalog()?.renew_lease(&self.consumer, self.fence, duration)).await
    }
}

/// Give a lease up.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReleaseLease {
    pub consumer: ConsumerId,
    pub fence: FenceToken,
}

impl Routed for ReleaseLease {
    const ROUTE: Route = Route::write(Method::Delete, LEASE);
}

impl AsyncOperation for ReleaseLease {
    type Output = Written<()>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        session.commit(session.catalog()?.release_lease(&self.consumer, self.fence)).await
    }
}

/// Record that all of a consumer's work through a cursor is durable.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SaveCheckpoint {
    pub consumer: ConsumerId,
    pub fence: FenceToken,
    pub cursor: String,
    #[serde(default)]
    pub software_version: String,
    /// What the consumer has published, such as a manifest's hash. It stays until another replaces it.
    pub receipt: Option<String>,
}

impl Routed for SaveCheckpoint {
    const ROUTE: Route = Route::write(Method::Put, "consumers/{consumer}/checkpoint");
}

impl AsyncOperation for SaveCheckpoint {
    type Output = Written<()>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        let cursor = self.cursor.parse()?;
        // The cursor is checked against the log.
        session.blocking.require()?;
        let Self { consumer, fence, software_version, receipt, .. } = &self;
        let catalog = session.catalog()?;
        let checkpoint = match receipt {
            Some(receipt) => {
                catalog.checkpoint_with_receipt(consumer, *fence, cursor, software_version, receipt)
            }
            None => catalog.checkpoint(consumer, *fence, cursor, software_version),
        };
        session.commit(checkpoint).await
    }
}
