//! A store's tree, which is brought up to the log when it is needed, and rebuilt if it is wrong.

use parking_lot::Mutex;
use streambook_model::{Activity, Error, LogIndex, ProgressMonitor, Result, internal::Task};

use super::Tree;
use crate::{directory::Directory, lock::Access, source::SourceLog};

/// The tree of one open store. A reader writes nothing to the store: what it adds is temporary.
#[derive(Debug, Default)]
pub struct TreeCache {
    current: Mutex<Option<Tree>>,
    /// This lock is held while entries are added. A read of earlier ones does not wait for it.
    extending: Mutex<()>,
}

/// The log that a [`TreeCache`] follows.
#[derive(Clone, Copy)]
#[expect(missing_debug_implementations, reason = "it holds a closure")]
pub struct TreeSource<'a> {
    /// The log.
    pub log: &'a SourceLog,
    /// Its store.
    pub directory: &'a Directory,
    /// Where a catch-up shows how far it has got.
    pub progress: &'a ProgressMonitor,
    /// Once this returns true, a catch-up keeps what it has done and fails with `closed`.
    pub is_cancelled: &'a dyn Fn() -> bool,
}

impl TreeCache {
    /// Runs `read` on a tree that has the entries through `index`, which the log must have. If that
    /// finds the tree damaged, it runs again on a new one.
    ///
    /// # Errors
    /// An entry is unreadable, a file operation failed, or `read` did.
    pub fn read<T>(
        &self,
        source: TreeSource<'_>,
        index: LogIndex,
        read: impl Fn(&Tree) -> Result<T>,
    ) -> Result<T> {
        match read(&self.extended_to(source, index)?) {
            Err(damage @ Error::Damaged { .. }) => {
                let extending = self.extending.lock();
                *self.current.lock() = Some(start_over(source, &damage)?);
                drop(extending);
                read(&self.extended_to(source, index)?)
            }
            outcome => outcome,
        }
    }

    fn extended_to(&self, source: TreeSource<'_>, index: LogIndex) -> Result<Tree> {
        if let Some(tree) = self.current.lock().as_ref().filter(|it| it.head.index >= index) {
            return Ok(tree.clone());
        }
        let _extending = self.extending.lock();
        let current = self.current.lock().clone();
        let mut tree = current.map_or_else(|| open(source), Ok)?;
        let before = tree.head;
        let task = Task::start(source.progress, Activity::BuildTree, index.since(before.index));
        let records = source.log.records(before, index).take_while(|_| !(source.is_cancelled)());
        let extended = tree.extend(task.count(records));
        *self.current.lock() = Some(tree.clone());
        if tree.head != before && tree.dir.is_some() {
            // A member's log is not synced with each entry, and the tree must not outlast its entries.
            source.log.sync()?;
            tree.save()?;
        }
        extended?;
        if tree.head.index < index { Err(Error::Closed("the store".into())) } else { Ok(tree) }
    }
}

fn open(source: TreeSource<'_>) -> Result<Tree> {
    let TreeSource { log, directory, .. } = source;
    match Tree::open(&directory.tree_path(), directory.access()) {
        Ok(Some(tree)) if log.contains(tree.head)? => Ok(tree),
        Ok(Some(tree)) => start_over(source, &format!("the log does not hold {}", tree.head)),
        Ok(None) => empty(source),
        Err(damage @ Error::Damaged { .. }) => start_over(source, &damage),
        Err(fault) => Err(fault),
    }
}

fn start_over(source: TreeSource<'_>, cause: &dyn std::fmt::Display) -> Result<Tree> {
    tracing::warn!(%cause, "the Merkle tree is built again from the log");
    empty(source)
}

fn empty(TreeSource { log, directory, .. }: TreeSource<'_>) -> Result<Tree> {
    match directory.access() {
        Access::ReadWrite => Tree::create(&directory.tree_path(), log.base()),
        Access::ReadOnly => Ok(Tree::temporary(log.base())),
    }
}
