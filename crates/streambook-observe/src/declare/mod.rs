//! Reads declarations from CSV, TSV, JSON, JSON Lines and xlsx.

mod flaws;
mod header;
pub(crate) mod options;
mod property;
pub(crate) mod reader;
mod row;
mod sheets;
mod workbook;
