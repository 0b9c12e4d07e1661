//! Compares each snapshot that could be used with the rows that a replay gives.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    slice,
    sync::Arc,
};

use streambook_model::{
    Applier, BuiltIn, Digest, Error, LogIndex, ProjectionName, Result, internal::digest,
};
use streambook_projector::{
    Derived, Projector, replay,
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
    /// The digest of each range of a projection, since the store and the bucket both have most.
    expected_digests: HashMap<(ProjectionName, LogIndex, LogIndex), Digest>,
    /// The layers that were found sound, each with the place of its files.
    sound_layers: HashSet<(String, ProjectionName, Layer)>,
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
            expected_digests: HashMap::new(),
            sound_layers: HashSet::new(),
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
        let fits =
            |it: &&TableSnapshot| it.mark.cursor == mark.cursor && it.mark.skipped == mark.skipped;
        for listed in self.snapshots.clone() {
            if let Some(table) = listed.snapshot.table_of(replayed.applier()).filter(fits)
                && !self.has_given_up()
                && !self.agrees(&listed, table, replayed)?
            {
                let (path, name) = (listed.dir.path(listed.name), &table.name);
                let message =
                    format!("the snapshot {path} has other rows of {name} than the log gives");
                let finding = Finding::new(FindingCode::SnapshotDamaged, message);
                self.report.add(finding.at(listed.name.index).within(name));
            }
        }
        Ok(())
    }

    /// A layer that cannot be read is reported here, and does not count as a disagreement.
    fn agrees(
        &mut self,
        listed: &Listed,
        table: &TableSnapshot,
        replayed: &Projector,
    ) -> Result<bool> {
        let mark = replayed.mark();
        let starts = table.layers.iter().map(|it| it.after).chain([mark.cursor.index]);
        let ends = [LogIndex::ZERO].into_iter().chain(table.layers.iter().map(|it| it.through));
        if !starts.eq(ends)
            || (table.layers.len() > 1 && !table.is_history())
            || table.mark.committed_at != mark.committed_at
        {
            return Ok(false);
        }
        for layer in &table.layers {
            let key = (listed.dir.location(), table.name.clone(), layer.clone());
            if layer.through <= self.after || self.sound_layers.contains(&key) {
                continue;
            }
            match digest_of_files(replayed, &listed.dir, layer) {
                Ok(actual) if actual != self.expected_digest(replayed, layer)? => return Ok(false),
                Ok(_) => self.sound_layers.extend([key]),
                Err(fault) => {
                    self.report_fault(listed.name, &listed.dir, &fault);
                    break;
                }
            }
        }
        Ok(true)
    }

    fn expected_digest(&mut self, replayed: &Projector, layer: &Layer) -> Result<Digest> {
        let key = (replayed.table().name().clone(), layer.after, layer.through);
        if let Some(known) = self.expected_digests.get(&key) {
            return Ok(*known);
        }
        let is_whole =
            (layer.after, layer.through) == (LogIndex::ZERO, replayed.mark().cursor.index);
        let expected = match is_whole {
            true => digest(&replayed.table().rows())?,
            false => self.digest_of_history(replayed.table().derived(), layer)?,
        };
        self.expected_digests.insert(key, expected);
        Ok(expected)
    }

    fn digest_of_history(&self, scratch: &Derived, layer: &Layer) -> Result<Digest> {
        let Layer { after, through, .. } = *layer;
        let start = self.source.position_at(after)?;
        let mut projector = Projector::start(scratch, Arc::new(BuiltIn::History), start)?;
        replay(slice::from_mut(&mut projector), self.source.records(after, through))?;
        let expected = digest(&projector.table().rows())?;
        scratch.drop_table(projector.table())?;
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

fn digest_of_files(replayed: &Projector, dir: &SnapshotDir, layer: &Layer) -> Result<Digest> {
    let scratch = replayed.table().derived();
    let table = scratch.create_table(replayed.table().name())?;
    let actual = dir.load_layer(layer, &table).and_then(|()| digest(&table.rows()));
    scratch.drop_table(&table)?;
    actual
}
