//! Makes proofs from any log: that of a store, of archives or of a bucket.

use streambook_log::tree::Tree;
use streambook_model::{Activity, Error, LogIndex, Result};
use streambook_proof::{EntryProof, SignedHead, TreeHash, TreeHead, internal::EntryProofInternals};

use super::{Audit, moment::Moment, origin::Origin, source::Source};
use crate::{
    proof::Prover,
    signing::prover::{OwnProver, consistency_path, require_root, require_within},
};

impl Audit {
    /// Proves that the entry at `index` is in the history of `head`. The proof holds the whole entry, with
    /// any secret in it.
    ///
    /// A store first adds to its tree the entries that this lacks. Archives and buckets are read from
    /// their first entry each time.
    ///
    /// # Errors
    /// `proof_failed` if the log does not hold that history, `invalid_argument` if that has no such entry,
    /// or an entry is unreadable.
    pub fn prove_entry(&self, index: LogIndex, head: &SignedHead) -> Result<EntryProof> {
        let claimed = head.unverified();
        if index == LogIndex::ZERO || index > claimed.size {
            return Err(Error::invalid(format!(
                "the signed head has no entry {index}: it has the first {}",
                claimed.size
            )));
        }
        let source = self.open_through(claimed)?;
        let record = source.record(index)?;
        let path = self.read_tree(&source, claimed.size, |tree| {
            require_root(tree, claimed)?;
            tree.inclusion_path(&record, claimed.size)
        })?;
        EntryProof::new(record.position(), record.body(), path, head.clone())
    }

    /// Opens a log that is long enough to hold `head`.
    fn open_through(&self, head: &TreeHead) -> Result<Source> {
        let source = self.open()?;
        source.require_from_start()?;
        require_within(head, source.head.index)
            .map_err(|short| source.damage().cloned().unwrap_or(short))?;
        Ok(source)
    }

    fn read_tree<T>(
        &self,
        source: &Source,
        index: LogIndex,
        read: impl Fn(&Tree) -> Result<T>,
    ) -> Result<T> {
        if let Some(files) = source.files() {
            return files.read_tree(index, &self.options.progress, &|| false, read);
        }
        let mut tree = Tree::temporary(source.base);
        tree.extend(source.tracked(Activity::BuildTree, source.base.index, index))?;
        read(&tree)
    }
}

impl Prover for Audit {
    fn tree_head(&self) -> Result<TreeHead> {
        match &self.origin {
            Origin::Running(store) => OwnProver::new(store.engine()).tree_head(),
            // Only the projections know which fork the log is at.
            _ => self.store_at(Moment::Head)?.audit().tree_head(),
        }
    }

    fn signed_head(&self) -> Result<Option<SignedHead>> {
        match &self.origin {
            Origin::Running(store) => OwnProver::new(store.engine()).signed_head(),
            Origin::Archives(_) => Err(Error::Unsupported("archives hold no signed head".into())),
            _ => self.open()?.signed_head(),
        }
    }

    fn consistency_path(&self, old: LogIndex, new: &TreeHead) -> Result<Vec<TreeHash>> {
        let source = self.open_through(new)?;
        self.read_tree(&source, new.size, |tree| consistency_path(tree, old, new))
    }
}
