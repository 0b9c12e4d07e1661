//! A reader for each file format. Each passes rows to sinks, and returns their merged result.

pub(crate) mod chunks;
mod delimited;
pub(crate) mod detect;
pub(crate) mod job;
mod json;
pub(crate) mod json_values;
pub(crate) mod line_ends;
pub(crate) mod parquet;
pub(crate) mod records;
mod table;
pub(crate) mod text;
