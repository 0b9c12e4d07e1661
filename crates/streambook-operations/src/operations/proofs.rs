//! Signed heads, and the proofs that lead to them.

use streambook::{
    Entry, LogIndex,
    internal::{EntryHeader, EntryInternals, EntryProofInternals},
    proof::{Prover, SignedHead, TreeHash, TreeHead},
};

use super::{prelude::*, visibility::is_event_visible};
use crate::problem::Code;

/// An entry exists as stored bytes, as events, as Base64 and as JSON.
const PROOF_COPIES: usize = 16;

/// Get the head of the Merkle tree, unsigned. A signer that runs elsewhere starts here.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GetTreeHead {}

impl Routed for GetTreeHead {
    const ROUTE: Route = Route::read("/v1/log/tree/head")
        .with_audience(Audience::Anyone)
        .with_workload(Workload::Maintenance);
}

impl Operation for GetTreeHead {
    type Output = TreeHead;

    fn run(self, session: &Session) -> Result<Self::Output> {
        Ok(session.log()?.tree_head()?)
    }
}

/// Get the hashes that lead from the tree of the first entries to a later head.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GetConsistencyPath {
    /// The size of the earlier tree.
    pub old_size: LogIndex,
    /// The later head.
    pub head: TreeHead,
}

impl Routed for GetConsistencyPath {
    const ROUTE: Route =
        Route::action("/v1/log/tree/path").with_grant(Grant::Read).with_audience(Audience::Anyone);
}

impl Operation for GetConsistencyPath {
    type Output = Vec<TreeHash>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        Ok(session.whole_log().consistency_path(self.old_size, &self.head)?)
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct NewestHead {
    /// What the text says.
    #[serde(flatten)]
    pub head: TreeHead,
    /// The text of the signed head, to save as a file.
    #[schema(value_type = String)]
    pub signed_head: SignedHead,
}

/// Get the newest signed head. A server that has a signing key first signs its head.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GetSignedHead {}

impl Routed for GetSignedHead {
    const ROUTE: Route = Route::read("/v1/log/signed-head")
        .with_audience(Audience::Anyone)
        .with_workload(Workload::Maintenance);
}

impl Operation for GetSignedHead {
    type Output = NewestHead;

    fn run(self, session: &Session) -> Result<Self::Output> {
        if session.moment()?.is_some() {
            return Err(invalid_argument("only the newest signed head is kept, and no past one"));
        }
        let signed_head = session.whole_log().signed_head()?;
        let signed_head = signed_head
            .ok_or_else(|| Problem::new(Code::NotFound, "the log has no signed head"))?;
        Ok(NewestHead { head: signed_head.unverified().clone(), signed_head })
    }
}

/// Keep a head that was signed elsewhere, for monitors and for the bucket. Its signature is not checked.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct KeepSignedHead {
    /// Its text.
    #[schema(value_type = String)]
    pub signed_head: SignedHead,
}

impl Routed for KeepSignedHead {
    const ROUTE: Route =
        Route::action("/v1/log/signed-head").with_method(Method::Put).with_grant(Grant::Admin);
}

impl Operation for KeepSignedHead {
    type Output = TreeHead;

    fn run(self, session: &Session) -> Result<Self::Output> {
        session.store()?.keep_signed_head(&self.signed_head)?;
        Ok(self.signed_head.unverified().clone())
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Proof {
    /// The text of the proof, to save as a file.
    pub proof: String,
    /// How many hashes it has.
    pub hashes: usize,
}

/// Prove that an entry is in a signed history.
///
/// The proof holds the whole entry. So a tenant's token proves only its own, and an entry with a secret or
/// an idempotency key needs `show_secrets`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ProveEntry {
    /// The entry.
    pub index: LogIndex,
    /// The text of a signed head at or after it.
    #[schema(value_type = String)]
    pub signed_head: SignedHead,
}

impl Routed for ProveEntry {
    const ROUTE: Route = Route::action("/v1/log/proofs/entry")
        .with_grant(Grant::Read)
        .with_audience(Audience::Anyone)
        .with_workload(Workload::LogRead);
}

impl Operation for ProveEntry {
    type Output = Proof;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let Self { index, signed_head } = self;
        let proof = session.whole_log().prove_entry(index, &signed_head)?;
        let not_own =
            || Problem::new(Code::Forbidden, format!("entry {index} is not this tenant's"));
        if !session.caller.may_see(&EntryHeader::decode(index, proof.body())?.tenant) {
            return Err(not_own());
        }
        session.memory.try_add(PROOF_COPIES * EntryHeader::expanded_bytes(proof.body()))?;
        let entry = proof.unverified_entry()?;
        if !entry.events.iter().all(|it| is_event_visible(it, session.caller.is_operator())) {
            return Err(not_own());
        }
        if let Some(what) = hidden_part(&entry).filter(|_| !session.common.show_secrets) {
            return Err(Problem::new(
                Code::Forbidden,
                format!(
                    "entry {index} holds {what}, and so would its proof: to make one all the same, \
                     pass --show-secrets or show_secrets=true, which needs the grant admin"
                ),
            ));
        }
        Ok(Proof { proof: proof.to_string(), hashes: proof.path().len() })
    }
}

/// Names what an entry's bytes show, and a redacted read of it does not.
fn hidden_part(entry: &Entry) -> Option<&'static str> {
    if entry.holds_secret() {
        return Some("a secret");
    }
    // An entry with an idempotency key is salted too, for its fingerprint.
    entry
        .salt()
        .map(|_| "a hash of its request and its reply, which could give away a secret in either")
}

/// Prove that one signed head extends another.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ProveConsistency {
    /// The text of the earlier head.
    #[schema(value_type = String)]
    pub since: SignedHead,
    /// The text of the later head.
    #[schema(value_type = String)]
    pub signed_head: SignedHead,
}

impl Routed for ProveConsistency {
    const ROUTE: Route = Route::action("/v1/log/proofs/consistency")
        .with_grant(Grant::Read)
        .with_audience(Audience::Anyone);
}

impl Operation for ProveConsistency {
    type Output = Proof;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let log = session.whole_log();
        let proof = log.prove_consistency(self.since.unverified(), &self.signed_head)?;
        Ok(Proof { proof: proof.to_string(), hashes: proof.path().len() })
    }
}
