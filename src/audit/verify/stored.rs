//! The projections that a store holds, and comparing them with those of a replay.

use std::{cmp::Ordering, io::ErrorKind};

use streambook_log::Access;
use streambook_model::{Digest, Error, ProjectionName, Result, RowSource, internal::KeyInternals};
use streambook_projector::{Derived, Mark, Projector, Snapshot, Table, digests};

use super::{Finding, FindingCode, Verification};
use crate::audit::{Audit, Origin, Source, rows::all_rows};

/// The generations that serve, frozen at one moment.
pub(super) struct Stored {
    snapshot: Snapshot,
    pub(super) serving: Vec<(Table, Mark)>,
}

impl Stored {
    /// Gives `None` if the store has no derived state, or none that can be read.
    pub(super) fn open(audit: &Audit, source: &Source, report: &mut Verification) -> Option<Self> {
        let derived = derived_of(audit, source).unwrap_or_else(|fault| {
            report.add(Finding::of_error(&fault, FindingCode::DerivedDamaged));
            None
        })?;
        // Listed first, so that a generation which a rebuild then drops is still there to compare.
        let tables = derived.tables();
        let mut stored = Self { snapshot: derived.snapshot(), serving: Vec::new() };
        for generations in tables.chunk_by(|a, b| a.name() == b.name()) {
            match stored.newest_serving(generations) {
                Ok(serving) => stored.serving.extend(serving),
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
        // A first generation serves before it gets a row, so no crash leaves rows like these.
        for rows in generations.iter().map(|table| self.snapshot.rows(table)) {
            if let Some(row) = all_rows(|range, visit| rows.scan(range, visit)).next() {
                return Err(Error::damaged(row?.0.place(), "its projection has no cursor"));
            }
        }
        Ok(None)
    }

    pub(super) fn find(&self, name: &ProjectionName) -> Option<&(Table, Mark)> {
        self.serving.iter().find(|(table, _)| table.name() == name)
    }

    /// Compares the mark and every row with those of a replay that stands at the stored cursor.
    /// A cursor that is not in the log is for the caller to report. Gives the digest, if they agree.
    pub(super) fn compare(
        &self,
        replayed: &Projector,
        report: &mut Verification,
    ) -> Option<Digest> {
        let name = replayed.table().name();
        let (table, mark) = self.find(name).filter(|it| it.1.cursor == replayed.mark().cursor)?;
        if *mark != (Mark { serving: true, ..replayed.mark().clone() }) {
            let message = format!("the cursor of {name} is not the one that a replay gives");
            let finding = Finding::new(FindingCode::CursorMismatch, message);
            report.add(finding.within(name).at(mark.cursor.index));
        }
        let (found, wanted) = (self.snapshot.rows(table), replayed.table().rows());
        if let [Ok(found), Ok(wanted)] = digests([found, wanted])[..]
            && found == wanted
        {
            return Some(wanted);
        }
        let mut differ = |code, key: &dyn std::fmt::Display, flaw: &str| {
            let message = format!("the row \"{key}\" of {name} {flaw}");
            report.add(Finding::new(code, message).within(name).keyed(key).at(mark.cursor.index));
        };
        if let Err(fault) = compare_rows(&found, &wanted, &mut differ) {
            report.add(Finding::of_error(&fault, FindingCode::DerivedDamaged).within(name));
        }
        None
    }
}

fn derived_of(audit: &Audit, source: &Source) -> Result<Option<Derived>> {
    if let Origin::Running(store) = &audit.origin {
        // Rows that stayed in memory would be served, and yet never compared.
        store.engine().flusher.flush()?;
        return Ok(Some(store.engine().state.image()?.derived().clone()));
    }
    let Some(path) = source.files().map(|files| files.directory.derived_path()) else {
        return Ok(None);
    };
    match std::fs::read_dir(&path).map(|mut files| files.next()) {
        Ok(None) => Ok(None),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Error::io(format_args!("list {}", path.display()), cause)),
        // Each row is read once, so a large cache would gain nothing.
        Ok(_) => {
            Derived::open(&path, Access::ReadOnly, audit.options.derived_bytes() / 2).map(Some)
        }
    }
}

fn compare_rows(
    stored: &dyn RowSource,
    replayed: &dyn RowSource,
    differ: &mut impl FnMut(FindingCode, &dyn std::fmt::Display, &str),
) -> Result<()> {
    let mut stored = all_rows(|range, visit| stored.scan(range, visit));
    let mut replayed = all_rows(|range, visit| replayed.scan(range, visit));
    let (mut found, mut wanted) = (stored.next().transpose()?, replayed.next().transpose()?);
    loop {
        let (order, key) = match (&found, &wanted) {
            (None, None) => return Ok(()),
            (Some((key, _)), None) => (Ordering::Less, key),
            (None, Some((key, _))) => (Ordering::Greater, key),
            (Some((found, _)), Some((wanted, _))) => (found.cmp(wanted), found.min(wanted)),
        };
        match order {
            Ordering::Less => {
                differ(FindingCode::RowUnexpected, key, "does not follow from the log")
            }
            Ordering::Greater => differ(FindingCode::RowMissing, key, "is missing"),
            Ordering::Equal if found == wanted => {}
            Ordering::Equal => differ(FindingCode::RowChanged, key, "is not what the log gives"),
        }
        if order.is_le() {
            found = stored.next().transpose()?;
        }
        if order.is_ge() {
            wanted = replayed.next().transpose()?;
        }
    }
}
