//! The cluster that the store is a member of.

use streambook::{Error, secrets::redact_text};
use streambook_raft::{Cluster, ClusterStatus, ClusterVerification, NodeId, Peer};

use super::{audit::parse_anchors, prelude::*};
use crate::{Grant, api::route::Verb};

pub(super) fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::operation::<GetCluster>(),
        Endpoint::operation::<AddMember>(),
        Endpoint::operation::<RemoveMember>(),
        Endpoint::operation::<VerifyCluster>(),
    ]
}

fn cluster(session: &Session) -> Result<&Cluster> {
    if session.moment()?.is_some() {
        return Err(Error::invalid("a cluster can be seen only as it is now").into());
    }
    let single =
        || Error::Unsupported("this store is not a running member of a cluster".to_owned());
    Ok(session.source.cluster.get().and_then(Option::as_ref).ok_or_else(single)?)
}

/// Get the cluster's leader, and how far each member has got. This needs no majority.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GetCluster {}

impl Routed for GetCluster {
    const ROUTE: Route = Route::read("/v1/cluster").needing(Grant::Admin);
}

impl Operation for GetCluster {
    type Output = ClusterStatus;

    fn run(self, session: &Session) -> Result<Self::Output> {
        Ok(cluster(session)?.status()?)
    }
}

/// Add a member. It gets its vote once it runs, on an empty directory, and has caught up.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AddMember {
    pub node_id: NodeId,
    /// The `HOST:PORT` at which the other members reach it.
    pub address: String,
}

impl Routed for AddMember {
    const ROUTE: Route = Route::action("/v1/cluster/members").needing(Grant::Admin);
}

impl Operation for AddMember {
    type Output = ClusterStatus;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let (cluster, peer) = (cluster(session)?, Peer::new(self.node_id, &self.address)?);
        let (actor, reason) = (session.actor(), session.common.reason.as_deref().map(redact_text));
        tracing::info!(node = %self.node_id, address = peer.address(), %actor, reason = reason.as_deref(), "adding a member");
        Ok(cluster.add(peer)?)
    }
}

/// Remove a member. It is refused if no majority of the rest is in reach.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RemoveMember {
    /// Its number.
    pub node_id: String,
}

impl Routed for RemoveMember {
    const ROUTE: Route =
        Route::action("/v1/cluster/members/{node_id}").by(Verb::Delete).needing(Grant::Admin);
}

impl Operation for RemoveMember {
    type Output = ClusterStatus;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let (cluster, node): (_, NodeId) = (cluster(session)?, self.node_id.parse()?);
        let (actor, reason) = (session.actor(), session.common.reason.as_deref().map(redact_text));
        tracing::info!(%node, %actor, reason = reason.as_deref(), "removing a member");
        Ok(cluster.remove(node)?)
    }
}

/// Verify every member, and compare their chain hashes and digests at one index. Read the `verdict`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct VerifyCluster {
    /// Also check that every member's log holds each `INDEX:HASH`.
    pub anchors: Vec<String>,
}

impl Routed for VerifyCluster {
    const ROUTE: Route = Route::action("/v1/cluster/verify").needing(Grant::Admin);
}

impl Operation for VerifyCluster {
    type Output = ClusterVerification;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let (cluster, anchors) = (cluster(session)?, parse_anchors(&self.anchors)?);
        let _turn = session.replaying()?;
        Ok(cluster.verify(&anchors)?)
    }
}
