//! `export`, `plan` and `apply` through the command line, from a process's start to its end.

use std::{fs, time::Instant};

use streambook::{
    Policy, TableCatalog, TableCatalogType,
    document::{Document, StreamSpec},
};
use streambook_text::document_to_toml;

use crate::{
    Result,
    contest::{Contestant, Table, Turn},
    process::output_of,
    report::{Figures, figures},
    servers::command_line,
    streams::stream_id,
};

const STREAMS: u64 = 20_000;

pub fn tables() -> Vec<Table> {
    let toml = Contestant::new("TOML", None, |turn| measure(turn, |it| Ok(document_to_toml(it)?)));
    let json =
        Contestant::new("JSON", None, |turn| measure(turn, |it| Ok(serde_json::to_string(it)?)));
    vec![Table::new("plan", "Seconds for a document of 20,000 streams", [toml, json])]
}

/// Every stream gets a table in the table catalog `lake`.
fn document(lake: &str, tier: &str) -> Document {
    let stream = |number| {
        let properties = [("owner", "ingest"), ("tier", tier)];
        StreamSpec::new(stream_id(number)).with_partitions(4).with_properties(properties)
    };
    Document::default()
        .with_table_catalogs([TableCatalog::new(lake, TableCatalogType::Iceberg)])
        .with_default_policy(Policy::for_catalog(lake))
        .with_streams(Vec::from_iter((0..STREAMS).map(stream)))
}

fn measure(turn: &Turn, print: fn(&Document) -> Result<String>) -> Result<Figures> {
    fs::write(turn.dir.join("first"), print(&document("lake", "gold"))?)?;
    fs::write(turn.dir.join("second"), print(&document("pond", "silver"))?)?;
    let seconds = |arguments: &[&str], expected: &str| -> Result<f64> {
        let mut command = command_line()?;
        command.current_dir(&turn.dir).args(["--dir", "store"]).args(arguments);
        let started = Instant::now();
        let output = output_of(&mut command)?;
        let elapsed = started.elapsed().as_secs_f64();
        match output.contains(expected) {
            true => Ok(elapsed),
            false => Err(format!("{arguments:?} did not print {expected:?}").into()),
        }
    };
    seconds(&["init"], "")?;
    Ok(figures([
        ("Plan, empty store", seconds(&["plan", "first"], "20002 to create")?),
        ("Apply", seconds(&["apply", "first", "--yes"], "Applied 20002 changes")?),
        ("Plan, no change", seconds(&["plan", "first"], "No changes")?),
        ("Plan, every stream changes", seconds(&["plan", "second"], "20001 to update")?),
        ("Export", seconds(&["export"], "[[streams]]")?),
    ]))
}
