//! Takes a head that was signed elsewhere.

use streambook_model::Result;
use streambook_proof::SignedHead;

use super::Store;
use crate::signing::prover::OwnProver;

impl Store {
    /// Keeps a head that a [`Signer`](crate::proof::Signer) has signed, to give to monitors and to upload
    /// with the log. An older one than the store has is ignored. The store has no verifier key, so it does
    /// not check the signature.
    ///
    /// [`Options::with_signer`](crate::Options::with_signer) signs and keeps heads regularly.
    ///
    /// # Errors
    /// `proof_failed` if it is not a head of this store's present history, `read_only`, or
    /// `unsupported` on a member of a cluster that has no signer.
    pub fn keep_signed_head(&self, head: &SignedHead) -> Result<()> {
        OwnProver::new(self.engine()).keep(head)
    }
}
