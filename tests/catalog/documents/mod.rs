//! Exporting the catalog as a document, and planning and applying one.

mod mistakes;
mod plans;
mod round_trips;

use streambook::{
    Catalog,
    document::{Applied, Document, PlanError, PlanOptions},
};
use streambook_text::{parse_document, with_lines};

#[track_caller]
fn parsed(text: &str) -> Document {
    parse_document(text).unwrap()
}

fn pruning(prune: bool) -> PlanOptions {
    PlanOptions::default().with_prune(prune)
}

#[track_caller]
fn apply(catalog: &Catalog, document: &Document, prune: bool) -> Applied {
    catalog.plan(document, pruning(prune)).unwrap().apply().unwrap()
}

/// Returns each reason why a plan is refused, after its code.
#[track_caller]
fn reasons(catalog: &Catalog, text: &str, prune: bool) -> Vec<String> {
    let Err(PlanError::Refused(mistakes)) = catalog.plan(&parsed(text), pruning(prune)) else {
        panic!("the plan is not refused");
    };
    with_lines(mistakes, text).listed.iter().map(|it| format!("{} {it}", it.code)).collect()
}

#[track_caller]
fn assert_starts(lines: &[String], starts: &[&str]) {
    let all_match = lines.iter().zip(starts).all(|(line, start)| line.starts_with(start));
    assert!(all_match && lines.len() == starts.len(), "{lines:#?} do not start with {starts:#?}");
}
