//! Signed heads, and proofs that anyone can check against them.
//!
//! A [`Signer`] signs the root of a Merkle tree over the log. An [`EntryProof`] then shows an outsider one
//! entry and no other, and a [`Monitor`] notices if signed history is rewritten. A program that only checks
//! proofs needs just the crate `streambook-proof`.
//!
//! ```
//! use streambook::{Store, proof::{Signer, SigningKey}};
//!
//! # let dir = tempfile::tempdir()?;
//! let key = SigningKey::generate("example.com/catalog")?;
//! let signer = Signer::new(key, dir.path().join("signed"));
//! let store = Store::temporary()?;
//! store.catalog().create_namespace("web").run()?;
//!
//! let head = signer.sign(&store.audit())?;
//! let proof = store.audit().prove_entry(store.head()?.index, &head)?;
//! assert_eq!(proof.verify(signer.verifier_key())?.entry.events.len(), 1);
//! # Ok::<(), streambook::BoxError>(())
//! ```

mod monitor;
mod signer;
mod state;

use streambook_model::{LogIndex, Result};
pub use streambook_proof::{
    ConsistencyProof, EntryProof, Origin, ProvenEntry, SignedHead, SigningKey, TreeHash, TreeHead,
    VerifierKey,
};

pub use self::{
    monitor::{Alarm, AlarmKind, Monitor, Monitored},
    signer::Signer,
};

/// A source of tree heads and paths. An [`Audit`](crate::audit::Audit) is one, and a client of a server
/// can be another. A [`Signer`] and a [`Monitor`] check its answers against the heads that they keep.
pub trait Prover {
    /// Returns the head of the tree over every entry that has been acknowledged.
    ///
    /// # Errors
    /// `proof_failed` if the log contradicts the signed head that it keeps, or it is unreadable.
    fn tree_head(&self) -> Result<TreeHead>;

    /// Returns the newest signed head, or `None` if there is none. A store that has a
    /// [signer](crate::Options::with_signer) first signs its head.
    ///
    /// # Errors
    /// As [`Signer::sign`], or the head is unreadable.
    fn signed_head(&self) -> Result<Option<SignedHead>>;

    /// Returns the hashes that lead from the tree of the entries through `old` to `new`.
    ///
    /// # Errors
    /// `proof_failed` if the log does not hold the history of `new`, `invalid_argument` if that ends
    /// before `old`, or the log is unreadable.
    fn consistency_path(&self, old: LogIndex, new: &TreeHead) -> Result<Vec<TreeHash>>;

    /// Proves that `new` extends `old`.
    ///
    /// # Errors
    /// `proof_failed` if it does not, or as [`consistency_path`](Self::consistency_path).
    fn prove_consistency(&self, old: &TreeHead, new: &SignedHead) -> Result<ConsistencyProof> {
        new.unverified().require_comparable(old)?;
        ConsistencyProof::new(old, self.consistency_path(old.size, new.unverified())?, new.clone())
    }
}
