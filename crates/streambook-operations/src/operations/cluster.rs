//! Operations on the cluster that the store is a member of.

use streambook::{Error, secrets::redact_text};
use streambook_raft::{Cluster, ClusterStatus, ClusterVerification, NodeId, Peer};

use super::{audit::parse_anchors, prelude::*};

fn cluster(session: &Session) -> Result<&Cluster> {
    if session.moment()?.is_some() {
        return Err(Error::invalid("a cluster can be seen only as it is now").into());
    }
    let not_a_member =
        || Error::Unsupported("this store is not a running member of a cluster".to_owned());
    Ok(session.backend.cluster.as_ref().ok_or_else(not_a_member)?)
}

/// Get the cluster's leader, and how far each member has got. This needs no majority.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GetCluster {}

impl Routed for GetCluster {
    const ROUTE: Route = Route::read("/v1/cluster").with_grant(Grant::Admin).always_local();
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
    const ROUTE: Route = Route::action("/v1/cluster/members").with_grant(Grant::Admin);
}

impl Operation for AddMember {
    type Output = ClusterStatus;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let cluster = cluster(session)?;
        let peer = Peer::new(self.node_id, &self.address)?;
        let actor = session.actor();
        let reason = session.common.reason.as_deref().map(redact_text);
        tracing::info!(
            node = %self.node_id,
            address = peer.address(),
            %actor,
            reason = reason.as_deref(),
            "adding a member"
        );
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
    const ROUTE: Route = Route::action("/v1/cluster/members/{node_id}")
        .with_method(Method::Delete)
        .with_grant(Grant::Admin);
}

impl Operation for RemoveMember {
    type Output = ClusterStatus;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let cluster = cluster(session)?;
        let node: NodeId = self.node_id.parse()?;
        let actor = session.actor();
        let reason = session.common.reason.as_deref().map(redact_text);
        tracing::info!(%node, %actor, reason = reason.as_deref(), "removing a member");
        Ok(cluster.remove(node)?)
    }
}

/// Have the leader hand over. It returns once the successor leads and takes writes.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HandOver {
    /// The successor. By default it is the other voter with the most entries.
    pub to: Option<NodeId>,
}

impl Routed for HandOver {
    const ROUTE: Route = Route::action("/v1/cluster/hand-over").with_grant(Grant::Admin);
}

impl Operation for HandOver {
    type Output = ClusterStatus;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let cluster = cluster(session)?;
        let to = self.to.map(NodeId::get);
        let actor = session.actor();
        let reason = session.common.reason.as_deref().map(redact_text);
        tracing::info!(to, %actor, reason = reason.as_deref(), "asking the leader to hand over");
        Ok(cluster.hand_over(self.to)?)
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
    const ROUTE: Route =
        Route::action("/v1/cluster/verify").with_grant(Grant::Admin).idempotent().always_local();
}

impl Operation for VerifyCluster {
    type Output = ClusterVerification;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let cluster = cluster(session)?;
        let anchors = parse_anchors(&self.anchors)?;
        let _permit = session.replay_permit()?;
        Ok(cluster.verify(&anchors)?)
    }
}
