//! Opens the projections that a store holds, and compares their rows with those of a replay.

use std::io::ErrorKind;

use streambook_log::Access;
use streambook_model::{
    Digest, Error, KeyRange, ProjectionName, Result, RowSource, internal::KeyInternals,
};
use streambook_projector::{DbSnapshot, Derived, Mark, Projector, Table, digests};

use super::report::{Finding, FindingCode, Verification};
use crate::{
    audit::{
        origin::Origin,
        rows::{Difference, all_rows, differences},
        source::Source,
    },
    options::Options,
};

/// A snapshot of the serving generation of each stored projection.
pub(super) struct StoredProjections {
    snapshot: DbSnapshot,
    pub(super) serving: Vec<(Table, Mark)>,
}

impl StoredProjections {
    /// Returns `None` if the store has no derived state, or none that can be read.
    pub(super) fn open(
        origin: &Origin,
        options: &Options,
        source: &Source,
        report: &mut Verification,
    ) -> Option<Self> {
        let derived = match open_derived(origin, options, source) {
            Ok(derived) => derived?,
            Err(fault) => {
                report.add(Finding::of_error(&fault, FindingCode::DerivedDamaged));
                return None;
            }
        };
        // The tables are listed before the snapshot is taken, so that a generation which a rebuild
        // drops in between can still be compared.
        let tables = derived.tables();
        let mut stored = Self { snapshot: derived.snapshot(), serving: Vec::new() };
        for generations in tables.chunk_by(|a, b| a.name() == b.name()) {
            match stored.newest_serving(generations) {
                Ok(Some(serving)) => stored.serving.push(serving),
                Ok(None) => {}
                Err(fault) => {
                    let finding = Finding::of_error(&fault, FindingCode::DerivedDamaged);
                    report.add(finding.within(generations[0].name()));
                }
            }
        }
        Some(stored)
    }

    fn newest_serving(&self, generations: &[Table]) -> Result<Option<(Table, Mark)>> {
        for table in generations.iter().rev() {
            if let Some(mark) = self.snapshot.rows(table).mark()?.filter(|mark| mark.serving) {
                return Ok(Some((table.clone(), mark)));
            }
        }
        // A first generation serves before it gets a row, so no crash leaves rows without a serving
        // generation. Such rows mean damage.
        for rows in generations.iter().map(|table| self.snapshot.rows(table)) {
            if let Some(row) =
                all_rows(KeyRange::all(), |range, visit| rows.scan(range, visit)).next()
            {
                return Err(Error::damaged(row?.0.place(), "its projection has no cursor"));
            }
        }
        Ok(None)
    }

    pub(super) fn find(&self, name: &ProjectionName) -> Option<&(Table, Mark)> {
        self.serving.iter().find(|(table, _)| table.name() == name)
    }

    /// Compares the mark and every row with those of a replay that stands at the stored cursor.
    /// It returns the digest if the rows agree. The caller reports a cursor that is not in the log.
    pub(super) fn compare(
        &self,
        replayed: &Projector,
        report: &mut Verification,
    ) -> Option<Digest> {
        let name = replayed.table().name();
        let (table, mark) = self.find(name)?;
        if mark.cursor != replayed.mark().cursor {
            return None;
        }
        if *mark != (Mark { serving: true, ..replayed.mark().clone() }) {
            let message = format!("the cursor of {name} is not the one that a replay gives");
            let finding = Finding::new(FindingCode::CursorMismatch, message);
            report.add(finding.within(name).at(mark.cursor.index));
        }
        let stored_rows = self.snapshot.rows(table);
        let replayed_rows = replayed.table().rows();
        if let [Ok(actual), Ok(expected)] = digests([stored_rows, replayed_rows])[..]
            && actual == expected
        {
            return Some(expected);
        }
        let mut report_row = |code, key: &dyn std::fmt::Display, problem: &str| {
            let message = format!("the row \"{key}\" of {name} {problem}");
            report.add(Finding::new(code, message).within(name).keyed(key).at(mark.cursor.index));
        };
        if let Err(fault) = compare_rows(&stored_rows, &replayed_rows, &mut report_row) {
            report.add(Finding::of_error(&fault, FindingCode::DerivedDamaged).within(name));
        }
        None
    }
}

fn open_derived(origin: &Origin, options: &Options, source: &Source) -> Result<Option<Derived>> {
    if let Origin::Running(store) = origin {
        // Without a flush, the rows that are still in memory would be served but never compared.
        store.engine().flusher.flush()?;
        return Ok(Some(store.engine().state.image()?.derived().clone()));
    }
    let Some(path) = source.files().map(|files| files.directory.derived_path()) else {
        return Ok(None);
    };
    match std::fs::read_dir(&path).map(|mut files| files.next()) {
        Ok(None) => Ok(None),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Error::io_from(format_args!("list {}", path.display()), cause)),
        // Each row is read once, so a large cache would gain nothing.
        Ok(_) => Derived::open(&path, Access::ReadOnly, options.derived_bytes() / 2).map(Some),
    }
}

/// Reads both sets of rows in key order, and reports each row that differs.
fn compare_rows(
    stored: &dyn RowSource,
    replayed: &dyn RowSource,
    report_row: &mut impl FnMut(FindingCode, &dyn std::fmt::Display, &str),
) -> Result<()> {
    let stored = all_rows(KeyRange::all(), |range, visit| stored.scan(range, visit));
    let replayed = all_rows(KeyRange::all(), |range, visit| replayed.scan(range, visit));
    for row in differences(stored, replayed) {
        let (key, difference) = row?;
        let (code, problem) = match difference {
            Difference::OnlyInFirst => (FindingCode::RowUnexpected, "does not follow from the log"),
            Difference::OnlyInSecond => (FindingCode::RowMissing, "is missing"),
            Difference::Changed => (FindingCode::RowChanged, "is not what the log gives"),
        };
        report_row(code, &key, problem);
    }
    Ok(())
}
