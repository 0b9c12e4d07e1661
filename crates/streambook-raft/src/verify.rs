//! Verifying one member's store, and comparing the reports of all members at one index.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use streambook::{
    Digest, LogIndex, Position, ProjectionName, Store,
    audit::{Verdict, Verification},
};

use crate::config::NodeId;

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

/// What one member found in its own store. It is sent between members.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct MemberReport {
    is_mismatch: bool,
    digests: BTreeMap<ProjectionName, Digest>,
    pub(crate) findings: Vec<ClusterFinding>,
    not_checked: Vec<String>,
    witnessed_through: Option<LogIndex>,
}

/// Verifies this member's store, and takes its digests at the common position `at`.
pub(crate) fn verify_store(
    node_id: NodeId,
    store: &Store,
    at: Position,
    mut anchors: Vec<Position>,
) -> MemberReport {
    // With the common position as an anchor, a log with another chain hash there is a mismatch.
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
    let mut report = MemberReport {
        is_mismatch: verdict == Verdict::Mismatch,
        digests,
        findings: findings.collect(),
        not_checked: not_checked.collect(),
        witnessed_through: Some(witnessed_through),
    };
    // If the log has grown meanwhile, those digests are of a later index.
    if head != Some(at) {
        match store.audit().replay(at.index) {
            Ok(replayed) => report.digests = replayed.digests,
            Err(error) => {
                report.digests.clear();
                report.findings.push(ClusterFinding::new(node_id, "unreadable", error));
            }
        }
    }
    report
}

/// Merges the members' reports. A digest that differs from the first member's is a mismatch.
pub(crate) fn compare(
    head: Position,
    reports: BTreeMap<NodeId, MemberReport>,
) -> ClusterVerification {
    let mut all = ClusterVerification {
        verdict: Verdict::Ok,
        head,
        digests: BTreeMap::new(),
        findings: Vec::new(),
        not_checked: Vec::new(),
        witnessed_through: reports
            .values()
            .filter_map(|it| it.witnessed_through)
            .min()
            .unwrap_or_default(),
        members: Vec::new(),
    };
    let mut first_seen = BTreeMap::new();
    for (node_id, mut member) in reports {
        for (name, &digest) in &member.digests {
            let (other, theirs) = *first_seen.entry(name.clone()).or_insert((node_id, digest));
            all.digests.insert(name.clone(), theirs);
            if theirs != digest {
                let message = format!("its digest of {name} is not that of member {other}");
                let finding = ClusterFinding::new(node_id, "members_differ", message);
                member.findings.push(ClusterFinding {
                    index: Some(head.index),
                    projection: Some(name.clone()),
                    ..finding
                });
                member.is_mismatch = true;
            }
        }
        let verdict = if member.is_mismatch {
            Verdict::Mismatch
        } else if member.findings.is_empty() {
            Verdict::Ok
        } else {
            Verdict::CouldNotCheck
        };
        all.verdict = all.verdict.max(verdict);
        all.findings.append(&mut member.findings);
        all.not_checked.append(&mut member.not_checked);
        all.members.push(MemberVerification { node_id, verdict, digests: member.digests });
    }
    all
}

impl MemberReport {
    pub(crate) fn failed(node_id: NodeId, code: &str, cause: impl ToString) -> Self {
        Self { findings: vec![ClusterFinding::new(node_id, code, cause)], ..Self::default() }
    }
}

impl ClusterFinding {
    pub(crate) fn new(node_id: NodeId, code: impl ToString, message: impl ToString) -> Self {
        Self {
            node_id,
            code: code.to_string(),
            message: message.to_string(),
            index: None,
            projection: None,
            key: None,
        }
    }
}
