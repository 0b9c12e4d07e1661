//! Collects the rows that the format readers find in one file.
//!
//! Each thread passes its rows to a [`RowSink`](sink::RowSink), which produces a
//! [`ScanResult`](result::ScanResult). The results are merged, and then validated as a whole.

pub(crate) mod digest;
pub(crate) mod occurrences;
pub(crate) mod result;
pub(crate) mod sink;
