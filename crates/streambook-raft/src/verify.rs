//! Verifying every member, and comparing them at one index.

use std::{collections::BTreeMap, time::Duration};

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use streambook::{
    Digest, LogIndex, Position, ProjectionName, Reads, Result, Store,
    audit::{Verdict, Verification},
    internal::replication::Replicator,
    limits::WAIT_MAX,
};
use tokio::time::{Instant, sleep};

use crate::{
    Cluster, NodeId,
    network::{Answer, Call, Fault},
    node::Node,
    types::{Post, blocking},
};

/// A verification may take hours, so its member is only asked now and then whether it is there.
const WATCH_INTERVAL: Duration = Duration::from_secs(5);
const UNANSWERED_MAX: usize = 3;

/// What verifying a whole cluster found. It reads like a single store's [`Verification`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ClusterVerification {
    /// `ok` only if every member was checked, is sound, and agrees with the others.
    pub verdict: Verdict,
    /// Where the members were compared.
    pub head: Position,
    /// The hash of each projection's rows there.
    pub digests: BTreeMap<ProjectionName, Digest>,
    /// What is wrong, on any member.
    pub findings: Vec<ClusterFinding>,
    /// What the verdict does not cover.
    pub not_checked: Vec<String>,
    /// The least that a member's witness has seen.
    pub witnessed_through: LogIndex,
    /// Each member's own result.
    pub members: Vec<MemberVerification>,
}

/// One member's part of a [`ClusterVerification`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct MemberVerification {
    /// Its number.
    pub node_id: NodeId,
    /// The gravest that its findings call for.
    pub verdict: Verdict,
    /// What its own log gives at the common index.
    pub digests: BTreeMap<ProjectionName, Digest>,
}

/// A [`Finding`](streambook::audit::Finding) on one member.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ClusterFinding {
    /// The member.
    pub node_id: NodeId,
    /// The code of a single store's finding, or `unreachable`, `lagging` or `members_differ`. It is
    /// text, since a member may run a newer version.
    pub code: String,
    /// What was found.
    pub message: String,
    /// The first entry in doubt.
    pub index: Option<LogIndex>,
    /// The projection that it is in.
    pub projection: Option<ProjectionName>,
    /// The row's key.
    pub key: Option<String>,
}

/// A member's answer.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Checked {
    is_mismatch: bool,
    digests: BTreeMap<ProjectionName, Digest>,
    findings: Vec<ClusterFinding>,
    not_checked: Vec<String>,
    witnessed_through: Option<LogIndex>,
}

impl Cluster {
    /// Has each member [verify](streambook::audit::Audit::verify) its own store while writes go on,
    /// and compares their chain hashes and digests at one index, which covers every write that was
    /// acknowledged before the call. Every member's log must also hold the `anchors`.
    ///
    /// # Errors
    /// `closed`. Any other failure is a finding.
    pub fn verify(&self, anchors: &[Position]) -> Result<ClusterVerification> {
        let (node, anchors) = (self.node()?, anchors.to_vec());
        let timeout = node.config.timeout;
        let confirmed = node.confirmed_head(std::time::Instant::now() + timeout);
        let confirmed = confirmed.and_then(|index| node.store.wait_for(index, timeout));
        let head = node.store.head()?;
        let mut checked = node.block_on(|node| async move {
            let (node, anchors) = (&node, &anchors);
            let checks = node.members().into_iter().map(|(id, post)| async move {
                let checked = node.have_checked(id, &post, head, anchors).await;
                (id, checked.unwrap_or_else(|it| Checked::failed(id, "unreachable", it)))
            });
            Ok(BTreeMap::from_iter(join_all(checks).await))
        })?;
        if let Err(fault) = confirmed {
            let own = checked.entry(node.seat.node).or_default();
            own.findings.push(ClusterFinding::new(node.seat.node, "lagging", fault));
        }
        Ok(compare(head, checked))
    }
}

impl Node {
    async fn have_checked(
        &self,
        node: NodeId,
        post: &Post,
        head: Position,
        anchors: &[Position],
    ) -> Result<Checked, Fault> {
        let call = Call::Verify(head, anchors.to_vec());
        let checking = self.call_member(node, post, call, Instant::now() + WAIT_MAX);
        let gone = async {
            let mut unanswered = 0;
            while unanswered < UNANSWERED_MAX {
                sleep(WATCH_INTERVAL).await;
                unanswered = self.ask_for_head(node, post).await.map_or(unanswered + 1, |_| 0);
            }
        };
        tokio::select! {
            answer = checking => match answer? {
                (Answer::Verified(checked), _) => Ok(checked),
                _ => Err(Fault::misfit()),
            },
            () = gone => Err(Fault::unknown(format!("member {node} stopped answering"))),
        }
    }

    /// This member's own part.
    pub(crate) async fn check(&self, at: Position, anchors: Vec<Position>) -> Result<Checked> {
        let (node, store, timeout) =
            (self.seat.node, self.store.reading(Reads::Local), self.config.timeout);
        blocking(move || {
            Ok(match store.wait_for(at.index, timeout) {
                Ok(()) => check(node, &store, at, anchors),
                Err(fault) => Checked::failed(node, "lagging", fault),
            })
        })
        .await
    }
}

/// With the common position as an anchor, a log with another chain hash there is a mismatch.
fn check(node_id: NodeId, store: &Store, at: Position, mut anchors: Vec<Position>) -> Checked {
    anchors.push(at);
    let Verification { verdict, head, digests, findings, not_checked, witnessed_through, .. } =
        store.audit().verify(&anchors);
    let findings = findings.into_iter().map(|it| ClusterFinding {
        index: it.index,
        projection: it.projection,
        key: it.key,
        ..ClusterFinding::new(node_id, it.code, it.message)
    });
    let not_checked = not_checked.iter().map(|it| format!("{} on member {node_id}", it.what));
    let mut checked = Checked {
        is_mismatch: verdict == Verdict::Mismatch,
        digests,
        findings: findings.collect(),
        not_checked: not_checked.collect(),
        witnessed_through: Some(witnessed_through),
    };
    // The log has grown meanwhile, so those digests are of a later index.
    if head != Some(at) {
        checked.digests =
            store.audit().replay(at.index).map(|it| it.digests).unwrap_or_else(|fault| {
                checked.findings.push(ClusterFinding::new(node_id, "unreadable", fault));
                BTreeMap::new()
            });
    }
    checked
}

fn compare(head: Position, checked: BTreeMap<NodeId, Checked>) -> ClusterVerification {
    let mut all = ClusterVerification {
        verdict: Verdict::Ok,
        head,
        digests: BTreeMap::new(),
        findings: Vec::new(),
        not_checked: Vec::new(),
        witnessed_through: checked
            .values()
            .filter_map(|it| it.witnessed_through)
            .min()
            .unwrap_or_default(),
        members: Vec::new(),
    };
    let mut first_seen = BTreeMap::new();
    for (node_id, mut member) in checked {
        for (name, &digest) in &member.digests {
            let (other, theirs) = *first_seen.entry(name.clone()).or_insert((node_id, digest));
            all.digests.insert(name.clone(), theirs);
            if theirs != digest {
                let message = format!("its digest of {name} is not that of member {other}");
                let finding = ClusterFinding::new(node_id, "members_differ", message);
                let (index, projection) = (Some(head.index), Some(name.clone()));
                member.findings.push(ClusterFinding { index, projection, ..finding });
                member.is_mismatch = true;
            }
        }
        let verdict = match member.findings.is_empty() {
            _ if member.is_mismatch => Verdict::Mismatch,
            true => Verdict::Ok,
            false => Verdict::CouldNotCheck,
        };
        all.verdict = all.verdict.max(verdict);
        all.findings.append(&mut member.findings);
        all.not_checked.append(&mut member.not_checked);
        all.members.push(MemberVerification { node_id, verdict, digests: member.digests });
    }
    all
}

impl Checked {
    fn failed(node_id: NodeId, code: &str, cause: impl ToString) -> Self {
        Self { findings: vec![ClusterFinding::new(node_id, code, cause)], ..Self::default() }
    }
}

impl ClusterFinding {
    fn new(node_id: NodeId, code: impl ToString, message: impl ToString) -> Self {
        let (code, message) = (code.to_string(), message.to_string());
        Self { node_id, code, message, index: None, projection: None, key: None }
    }
}
