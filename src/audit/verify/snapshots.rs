//! Compares each snapshot that could be used with the rows that a replay gives.

use std::{
    collections::{BTreeSet, HashMap},
    slice,
    sync::Arc,
};

use streambook_model::{Applier, BuiltIn, Digest, Error, LogIndex, Result, internal::digest};
use streambook_projector::{
    Derived, Mark, Projector, replay,
    snapshot::{Layer, Snapshot, SnapshotDir, SnapshotName, TableSnapshot},
};

use super::report::{Finding, FindingCode, Verification};
use crate::audit::source::Source;

/// The snapshots of a log, and what has been found about them.
pub(super) struct SnapshotCheck<'a> {
    source: &'a Source,
    /// What lies at or before this index is taken on trust.
    after: LogIndex,
    snapshots: Vec<Listed>,
    /// The digests of the layers of `history` that have been replayed. Snapshots share most of them.
    layer_digests: HashMap<(LogIndex, LogIndex), Digest>,
    /// The layers that were found sound, each with the place of its files.
    sound_layers: BTreeSet<(String, Vec<Digest>)>,
    pub(super) report: Verification,
}

#[derive(Clone)]
struct Listed {
    name: SnapshotName,
    dir: SnapshotDir,
    snapshot: Arc<Snapshot>,
}

impl<'a> SnapshotCheck<'a> {
    /// Reads the manifests of the snapshots after `after`.
    pub(super) fn new(source: &'a Source, after: LogIndex) -> Self {
        let mut check = Self {
            source,
            after,
            snapshots: Vec::new(),
            layer_digests: HashMap::new(),
            sound_layers: BTreeSet::new(),
            report: Verification::default(),
        };
        let listed = source.snapshots().all_through(source.head.index).unwrap_or_else(|fault| {
            check.report.add(Finding::of_error(&fault, FindingCode::SnapshotDamaged));
            Vec::new()
        });
        for (name, dir) in listed.into_iter().filter(|(name, _)| name.index > after) {
            match dir.read(name) {
                Ok(snapshot) => check.snapshots.push(Listed { name, dir, snapshot }),
                Err(fault) => check.report_fault(name, &dir, &fault),
            }
            if check.has_given_up() {
                break;
            }
        }
        check
    }

    /// Returns the indexes at which a snapshot has rows of `applier`.
    pub(super) fn stops(&self, applier: &Arc<dyn Applier>) -> BTreeSet<LogIndex> {
        let tables = self.snapshots.iter().filter_map(|it| it.snapshot.table_of(applier));
        tables.map(|it| it.mark.cursor.index).collect()
    }

    /// Compares the snapshots that have rows at the cursor of `replayed`. Those of another history, or
    /// that skip other entries, would never be used.
    pub(super) fn compare(&mut self, replayed: &Projector) -> Result<()> {
        let mark = replayed.mark();
        let mut expected = None;
        for listed in self.snapshots.clone() {
            let fits = |it: &&TableSnapshot| {
                it.mark.cursor == mark.cursor && it.mark.skipped == mark.skipped
            };
            let Some(table) = listed.snapshot.table_of(replayed.applier()).filter(fits) else {
                continue;
            };
            if self.has_given_up() {
                break;
            }
            let mut reached = LogIndex::ZERO;
            let mut is_sound = table.mark == Mark { serving: false, ..mark.clone() };
            for layer in &table.layers {
                is_sound &= layer.after == reached && layer.through <= mark.cursor.index;
                reached = layer.through;
                if !is_sound
                    || layer.through <= self.after
                    || self.sound_layers.contains(&layer_key(&listed, layer))
                {
                    continue;
                }
                let expected = match (layer.after, layer.through == mark.cursor.index, expected) {
                    (LogIndex::ZERO, true, Some(known)) => known,
                    (LogIndex::ZERO, true, None) => {
                        *expected.insert(digest(&replayed.table().rows())?)
                    }
                    _ if table.is_history() => {
                        self.digest_of_history(replayed.table().derived(), layer)?
                    }
                    _ => Digest::default(),
                };
                match digest_of_files(replayed, &listed.dir, layer) {
                    Ok(actual) if actual == expected => {
                        drop(self.sound_layers.insert(layer_key(&listed, layer)))
                    }
                    Ok(_) => is_sound = false,
                    Err(fault) => self.report_fault(listed.name, &listed.dir, &fault),
                }
            }
            if !is_sound || reached != mark.cursor.index {
                let path = listed.dir.path(listed.name);
                let message = format!(
                    "the snapshot {path} has other rows of {} than the log gives",
                    table.name
                );
                let finding = Finding::new(FindingCode::SnapshotDamaged, message);
                self.report.add(finding.at(listed.name.index).within(&table.name));
            }
        }
        Ok(())
    }

    fn digest_of_history(&mut self, scratch: &Derived, layer: &Layer) -> Result<Digest> {
        let Layer { after, through, .. } = *layer;
        if let Some(known) = self.layer_digests.get(&(after, through)) {
            return Ok(*known);
        }
        let start = self.source.position_at(after)?;
        let mut projector = Projector::start(scratch, Arc::new(BuiltIn::History), start)?;
        replay(slice::from_mut(&mut projector), self.source.records(after, through))?;
        let expected = digest(&projector.table().rows())?;
        scratch.drop_table(projector.table())?;
        self.layer_digests.insert((after, through), expected);
        Ok(expected)
    }

    /// A running store may have thinned the snapshot away meanwhile, which is no fault.
    fn report_fault(&mut self, name: SnapshotName, dir: &SnapshotDir, fault: &Error) {
        if !matches!(fault, Error::Damaged { .. })
            || dir.names().map_or(true, |it| it.contains(&name))
        {
            self.report.add(Finding::of_error(fault, FindingCode::SnapshotDamaged).at(name.index));
        }
    }

    /// Each further snapshot could wait for a bucket that is away.
    fn has_given_up(&self) -> bool {
        self.report.findings.iter().any(|it| it.code == FindingCode::Unreadable)
    }
}

fn layer_key(listed: &Listed, layer: &Layer) -> (String, Vec<Digest>) {
    let Layer { after, through, files, .. } = layer;
    (format!("{} {after} {through}", listed.dir.location()), files.clone())
}

fn digest_of_files(replayed: &Projector, dir: &SnapshotDir, layer: &Layer) -> Result<Digest> {
    let scratch = replayed.table().derived();
    let table = scratch.create_table(replayed.table().name())?;
    let actual = dir.load_layer(layer, &table).and_then(|()| digest(&table.rows()));
    scratch.drop_table(&table)?;
    actual
}
