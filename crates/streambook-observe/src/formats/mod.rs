//! A reader for each file format. Each passes rows to sinks, and returns their merged result.

mod arrow_cells;
pub(crate) mod chunks;
mod columnar;
mod delimited;
pub(crate) mod detect;
pub(crate) mod feather;
pub(crate) mod job;
mod json;
mod json_paths;
mod json_sample;
pub(crate) mod json_values;
pub(crate) mod line_ends;
pub(crate) mod parquet;
pub(crate) mod records;
mod table;
pub(crate) mod text;
