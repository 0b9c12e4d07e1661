//! Prints CSV that a spreadsheet opens as data, never as formulas.

use clap::ValueEnum;
use serde::Serialize;
use serde_json::Value;
use streambook::StreamIdentifier;

use super::{Output, human, printable, unprintable};
use crate::failure::{Failure, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Csv,
}

impl Format {
    /// Returns whether CSV is wanted, and refuses that together with `--json`.
    pub fn is_csv(self, out: &Output) -> Result<bool> {
        if self == Self::Csv && out.is_json() {
            return Err(Failure::usage("give --json or --format csv, not both"));
        }
        Ok(self == Self::Csv)
    }
}

impl Output {
    /// Prints a header, and these fields of each row's JSON form.
    pub fn csv(&self, fields: &[&str], rows: &[impl Serialize]) -> Result<()> {
        let mut writer = ::csv::Writer::from_writer(Vec::new());
        writer.write_record(fields).map_err(unprintable)?;
        for row in rows {
            let row = self.to_redacted_value(row)?;
            writer.write_record(fields.iter().map(|name| cell(&row[name]))).map_err(unprintable)?;
        }
        let bytes = writer.into_inner().map_err(unprintable)?;
        self.line(String::from_utf8_lossy(&bytes).trim_end_matches('\n'))
    }
}

fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => String::new(),
        Value::Object(_) => serde_json::from_value::<StreamIdentifier>(value.clone())
            .map_or_else(|_| value.to_string(), |id| id.to_string()),
        _ => human::scalar(value),
    };
    let escape_formula = |part: &str| {
        let is_formula = !value.is_number() && part.trim_start().starts_with(['=', '+', '-', '@']);
        format!("{}{part}", if is_formula { "'" } else { "" })
    };
    // In many countries a spreadsheet starts a new cell at each semicolon.
    printable(&text).split(';').map(escape_formula).collect::<Vec<_>>().join(";")
}
