//! An open store's answers about its tree and its signed heads.

use streambook_log::tree::Tree;
use streambook_model::{Error, LogIndex, Result};
use streambook_proof::{Origin, SignedHead, TreeHash, TreeHead};

use crate::{
    engine::{Engine, Freshness},
    offload::target::current_fork,
    proof::Prover,
};

/// Unlike an audit, this does not keep the store open.
pub(crate) struct OwnProver<'a> {
    pub(crate) engine: &'a Engine,
    /// Once this returns true, a long catch-up of the tree fails with `closed`.
    pub(crate) is_cancelled: &'a dyn Fn() -> bool,
}

impl<'a> OwnProver<'a> {
    pub(crate) fn new(engine: &'a Engine) -> Self {
        Self { engine, is_cancelled: &|| false }
    }

    /// Adds the entries that this store has to its tree, and returns the last of them.
    pub(super) fn catch_up(&self) -> Result<LogIndex> {
        let head = self.engine.state.head_index()?;
        self.read_tree(head, |_| Ok(head))
    }

    /// Keeps a head of this store's present history, for monitors and for the bucket.
    pub(crate) fn keep(&self, signed: &SignedHead) -> Result<()> {
        if self.engine.replication.is_some() && self.engine.options.signer.is_none() {
            // The other members would have none, or an older one, which a monitor takes for a rollback.
            let cause = "a member keeps signed heads only if it has a signing key of its own";
            return Err(Error::Unsupported(cause.to_owned()));
        }
        let head = signed.unverified();
        self.engine.read_barrier(Freshness::Linearizable)?;
        let origin = self.origin()?;
        if head.origin != origin {
            let cause = format!("the head is of {}, and this store is {origin}", head.origin);
            return Err(Error::ProofFailed(cause));
        }
        self.consistency_path(head.size, head)?;
        self.write(signed)
    }

    fn write(&self, signed: &SignedHead) -> Result<()> {
        let files = self.engine.files()?;
        // A member's log is not synced with each entry, and the head must not outlast its entries.
        files.log.sync()?;
        files.directory.keep_signed_head(signed)
    }

    fn origin(&self) -> Result<Origin> {
        Ok(Origin::new(self.engine.state.store_id(), current_fork(self.engine, None)?.0))
    }

    fn read_tree<T>(&self, index: LogIndex, read: impl Fn(&Tree) -> Result<T>) -> Result<T> {
        let progress = &self.engine.options.progress;
        self.engine.files()?.read_tree(index, progress, self.is_cancelled, read)
    }
}

impl Prover for OwnProver<'_> {
    fn tree_head(&self) -> Result<TreeHead> {
        // This is read before the head, so that it cannot be ahead of a sound log. A signer whose own
        // directory is new has nothing else to go by.
        let kept = self.engine.files()?.directory.signed_head().ok().flatten();
        // Whatever the store's reads promise, no member may sign a head behind another's.
        self.engine.read_barrier(Freshness::Linearizable)?;
        let size = self.engine.state.head_index()?;
        let origin = self.origin()?;
        if let Some(kept) = kept.as_ref().map(SignedHead::unverified)
            && kept.origin == origin
        {
            self.consistency_path(kept.size, kept)?;
        }
        Ok(TreeHead::new(origin, size, self.read_tree(size, |tree| tree.root_at(size))?))
    }

    fn signed_head(&self) -> Result<Option<SignedHead>> {
        let options = &self.engine.options;
        let Some(signer) = options.signer.as_ref().filter(|_| !options.is_read_only()) else {
            return self.engine.files()?.directory.signed_head();
        };
        // A member that is cut off must not wait while it holds a signer that others may share.
        self.engine.read_barrier(Freshness::Linearizable)?;
        let signed = signer.sign(self)?;
        self.write(&signed)?;
        Ok(Some(signed))
    }

    fn consistency_path(&self, old: LogIndex, new: &TreeHead) -> Result<Vec<TreeHash>> {
        require_within(new, self.engine.files()?.log.head().index)?;
        self.read_tree(new.size, |tree| consistency_path(tree, old, new))
    }
}

/// Refuses a head that lies past the `last` entry of a log.
pub(crate) fn require_within(head: &TreeHead, last: LogIndex) -> Result<()> {
    if head.size <= last {
        return Ok(());
    }
    let cause = format!("the log ends at index {last}, but a head has it reach {}", head.size);
    Err(Error::ProofFailed(cause))
}

/// Refuses a head that is not of `tree`, which must reach it.
pub(crate) fn require_root(tree: &Tree, head: &TreeHead) -> Result<()> {
    if tree.root_at(head.size)? == head.root {
        return Ok(());
    }
    Err(Error::ProofFailed(format!(
        "the log has other entries through index {} than a head gives it",
        head.size
    )))
}

/// See [`Prover::consistency_path`].
pub(crate) fn consistency_path(
    tree: &Tree,
    old: LogIndex,
    new: &TreeHead,
) -> Result<Vec<TreeHash>> {
    if old > new.size {
        return Err(Error::invalid(format!("index {old} lies past the head at {}", new.size)));
    }
    require_root(tree, new)?;
    tree.consistency_path(old, new.size)
}
