//! Checks the rules that hold between the records at the end of a replay.

use streambook_model::{BuiltIn, Result, internal::View};

use super::report::{Finding, FindingCode, Verification};
use crate::audit::{
    rows::{for_each_item, for_each_tenant},
    scratch::Scratch,
};

pub(super) fn check_records(scratch: &Scratch, report: &mut Verification) -> Result<()> {
    for_each_tenant(&scratch.projectors, |view| {
        check_tombstones(view, report)?;
        check_exclusive_names(view, report)
    })
}

/// Looks for a stream that is in both the `catalog` and the `tombstones` projection.
fn check_tombstones(view: &View<'_>, report: &mut Verification) -> Result<()> {
    for_each_item(
        |page| view.tombstones(None, page),
        |tombstone| {
            if view.stream_record(&tombstone.identifier)?.is_some() {
                let id = tombstone.identifier.to_string();
                let tenant = view.tenant().as_str();
                let message =
                    format!("stream {id:?} of tenant {tenant:?} has a tombstone and a record");
                let finding = Finding::new(FindingCode::TombstonedStreamLives, message);
                report.add(finding.at(tombstone.index).within(&BuiltIn::Catalog.into()));
            }
            Ok(())
        },
    )
}

fn check_exclusive_names(view: &View<'_>, report: &mut Verification) -> Result<()> {
    for_each_item(
        |page| view.exclusive_streams(page),
        |id| {
            let holders = match view.stream_record(&id)? {
                Some(it) => view.holders_of_logical_name(&id.namespace, it.logical_name(), 2)?,
                None => Vec::new(),
            };
            if let Some(other) = holders.iter().find(|holder| **holder != id) {
                let (other, id) = (other.to_string(), id.to_string());
                let tenant = view.tenant().as_str();
                let message = format!(
                    "stream {other:?} of tenant {tenant:?} has the exclusive logical name of {id:?}"
                );
                let finding = Finding::new(FindingCode::ExclusiveNameViolated, message);
                report.add(finding.within(&BuiltIn::Catalog.into()));
            }
            Ok(())
        },
    )
}
