//! Consumers: their state, leases and checkpoints.

use std::time::Duration;

use streambook::{
    ConsumerId, ConsumerStatus, Error, FenceToken, Lease, Owner, internal::CatalogInternals,
};

use super::{Topic, prelude::*};
use crate::{Grant, api::route::Verb};

const LEASE: &str = "consumers/{consumer}/lease";

pub(super) fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::operation::<ListConsumers>(),
        Endpoint::operation::<GetConsumer>(),
        Endpoint::operation::<RemoveConsumer>(),
        Endpoint::operation::<RebuildConsumer>(),
        Endpoint::operation::<ResumeConsumer>(),
        Endpoint::operation::<AcquireLease>(),
        Endpoint::operation::<RenewLease>(),
        Endpoint::operation::<ReleaseLease>(),
        Endpoint::operation::<SaveCheckpoint>(),
    ]
}

/// List the consumers, with their state, checkpoint, lease and lag.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ListConsumers {}

impl Routed for ListConsumers {
    const ROUTE: Route = Route::list("consumers").running_as(Workload::LogRead);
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
    const ROUTE: Route = Route::read("consumers/{consumer}").running_as(Workload::LogRead);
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
    const ROUTE: Route = Route::write(Verb::Delete, "consumers/{consumer}").needing(Grant::Admin);
}

impl Operation for RemoveConsumer {
    type Output = Written<bool>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        session.write(|it| it.remove_consumer(&self.consumer))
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
        Route::write(Verb::Post, "consumers/{consumer}/rebuild").needing(Grant::Admin);
}

impl Operation for RebuildConsumer {
    type Output = Written<()>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        session.commit(session.catalog()?.rebuild_consumer(&self.consumer, session.reason()?))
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
        Route::write(Verb::Post, "consumers/{consumer}/resume").needing(Grant::Admin);
}

impl Operation for ResumeConsumer {
    type Output = Written<()>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        session.commit(session.catalog()?.resume_consumer(&self.consumer, session.reason()?))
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
    const ROUTE: Route = Route::write(Verb::Post, LEASE);
}

impl Operation for AcquireLease {
    type Output = Written<Lease>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let (subject, duration) =
            (self.topic.into_subject()?, Duration::from_millis(self.duration_ms));
        session.write(|it| it.acquire_lease(&self.consumer, subject, self.owner, duration))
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
    const ROUTE: Route = Route::write(Verb::Put, LEASE);
}

impl Operation for RenewLease {
    type Output = Written<Lease>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let duration = Duration::from_millis(self.duration_ms);
        session.write(|it| it.renew_lease(&self.consumer, self.fence, duration))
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
    const ROUTE: Route = Route::write(Verb::Delete, LEASE);
}

impl Operation for ReleaseLease {
    type Output = Written<()>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        session.write(|it| it.release_lease(&self.consumer, self.fence))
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
}

impl Routed for SaveCheckpoint {
    const ROUTE: Route = Route::write(Verb::Put, "consumers/{consumer}/checkpoint");
}

impl Operation for SaveCheckpoint {
    type Output = Written<()>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let cursor = self.cursor.parse()?;
        session
            .write(|it| it.checkpoint(&self.consumer, self.fence, cursor, &self.software_version))
    }
}
