//! Replaying the log of a closed store, in memory and into RocksDB.

use std::{path::Path, sync::Arc, time::Duration};

use streambook_log::{Access, Directory, SourceLog};
use streambook_model::{
    internal::{MemoryState, PerBuiltIn, View, digest},
    *,
};
use streambook_projector::{Derived, Plan, Projector, recover, replay, snapshot::Snapshots};

use crate::oracle::Oracle;

const MEMORY_BYTES: usize = 8 << 20;
/// Asking the model every question costs far more than a digest does.
const ENTRIES_BETWEEN_VIEWS: u64 = 16;

pub fn check(root: &Path, oracle: &Oracle, live: &[Digest]) {
    let directory = Directory::open(root, Access::ReadOnly, Duration::from_secs(10)).unwrap();
    let log = SourceLog::open(&directory, &Default::default()).unwrap();
    let plan = Plan { custom: &[], memory_bytes: MEMORY_BYTES, progress: &Default::default() };
    let stored = recover(&directory, &log, &Snapshots::none(), plan).unwrap();
    assert_eq!((&stored.repairs[..], &digests(&stored.built_in)[..]), (&[][..], live));
    compare_views(&stored.built_in, oracle);

    let scratch = Derived::scratch(MEMORY_BYTES).unwrap();
    let start = |applier| Projector::start(&scratch, applier, log.base()).unwrap();
    let mut projectors = Vec::from_iter(plan.appliers().map(start));
    let mut memory = MemoryState::default();
    for (record, expected) in log.records(log.base(), log.head().index).zip(oracle.log.entries()) {
        let entry = record.unwrap().entry().unwrap();
        let facts =
            |it: &Entry| (it.tenant.clone(), it.committed_at, it.reason.clone(), it.events.clone());
        assert_eq!(facts(&entry), facts(expected));
        memory.apply(&entry).unwrap();

        // The replay restarts at every index. After every other restart, the whole log so far is
        // delivered again.
        let is_redelivery = entry.index.get().is_multiple_of(2);
        let after = if is_redelivery { log.base() } else { projectors[0].mark().cursor };
        replay(&mut projectors, log.records(after, entry.index)).unwrap();
        projectors = projectors.iter().map(restarted).collect();

        let in_memory = BuiltIn::ALL.iter().map(|&it| digest(memory.rows(it)).unwrap());
        assert_eq!(digests(&projectors), Vec::from_iter(in_memory), "at index {}", entry.index);
        if entry.index.get().is_multiple_of(ENTRIES_BETWEEN_VIEWS) {
            compare_views(&projectors, oracle);
        }
    }
    assert_eq!(digests(&projectors), live);
}

/// Returns a projector that knows only what `projector` has committed.
fn restarted(projector: &Projector) -> Projector {
    let table = projector.table().clone();
    let mark = table.rows().mark().unwrap().unwrap();
    Projector::resume(Arc::clone(projector.applier()), table, mark)
}

fn digests(projectors: &[Projector]) -> Vec<Digest> {
    projectors.iter().map(|it| digest(&it.table().rows()).unwrap()).collect()
}

fn compare_views(projectors: &[Projector], oracle: &Oracle) {
    let index = projectors[0].mark().cursor.index;
    let rows = PerBuiltIn::from_fn(|it| projectors[it as usize].table().rows());
    let model = &oracle.models[index.get() as usize];
    for tenant in model.tenants() {
        let view = View::new(tenant, PerBuiltIn::from_fn(|it| &rows[it] as _), index);
        model.check_view(&view, oracle.clock.now()).unwrap_or_else(|mismatch| panic!("{mismatch}"));
    }
}
