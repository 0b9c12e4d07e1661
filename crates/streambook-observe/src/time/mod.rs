//! Reads the time in a cell, which is a number since 1970 or a written date.

pub(crate) mod number;
pub(crate) mod reader;
