//! Signs heads, and never two that contradict each other.

use std::path::{Path, PathBuf};

use streambook_log::{read_signed_head, replace_file, require_outside};
use streambook_model::{Error, Result};
use streambook_proof::{
    SignedHead, SigningKey, TreeHead, VerifierKey, internal::SigningKeyInternals,
};

use super::{Prover, state};

/// A signing key, and a directory with the last head that it signed for each origin.
///
/// It signs a head only if that provably extends the last one. So the directory must not be put back
/// together with the store: keep it elsewhere. Any number of threads and processes may share it.
#[derive(Clone, Debug)]
pub struct Signer {
    key: SigningKey,
    state_dir: PathBuf,
}

impl Signer {
    /// Returns a signer. `state_dir` is made when it is first needed.
    pub fn new(key: SigningKey, state_dir: impl Into<PathBuf>) -> Self {
        Self { key, state_dir: state_dir.into() }
    }

    /// The key that checks this signer's heads.
    pub fn verifier_key(&self) -> &VerifierKey {
        self.key.verifier_key()
    }

    /// Signs the head of `log`. [`Store::keep_signed_head`](crate::Store::keep_signed_head) passes it on
    /// to monitors and to the bucket.
    ///
    /// # Errors
    /// `proof_failed` if the log was cut, rewritten or put back since the last head. Or the log or the
    /// directory is unreadable.
    pub fn sign(&self, log: &impl Prover) -> Result<SignedHead> {
        // The head is read under the lock, or another signer's later head would look like a rollback.
        let _lock = state::lock(&self.state_dir)?;
        let head = log.tree_head()?;
        let file = self.state_dir.join(head.origin.to_file_name());
        if let Some(last) = read_signed_head(&file)? {
            if *last.unverified() == head {
                return Ok(self.key.sign_unchecked(head));
            }
            require_extends(log, last.unverified(), &head).map_err(|error| match error {
                Error::ProofFailed(cause) => Error::ProofFailed(format!(
                    "signing this log would contradict an earlier head, since {cause}. To go on \
                     from it, restore it to a new directory, which forks its history"
                )),
                other => other,
            })?;
        }
        let signed = self.key.sign_unchecked(head);
        // Nobody sees a head before it is durable here.
        replace_file(&file, signed.to_string().as_bytes())?;
        Ok(signed)
    }

    /// Unstable: makes the signer's directory if it is missing. Refuses one that cannot be written, or that
    /// lies in the store at `root`, with which it would be put back.
    ///
    /// # Errors
    /// `invalid_argument` or `io`.
    pub fn prepare_state_dir(&self, root: Option<&Path>) -> Result<()> {
        root.map_or(Ok(()), |root| require_outside(root, &self.state_dir))?;
        state::require_writable(&self.state_dir)
    }
}

/// This avoids [`Prover::prove_consistency`], which the log may override, and which takes a signed head.
fn require_extends(log: &impl Prover, old: &TreeHead, new: &TreeHead) -> Result<()> {
    new.require_comparable(old)?;
    new.require_extends(old, &log.consistency_path(old.size, new)?)
}
