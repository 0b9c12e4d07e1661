//! Which streams go to which table, now and after a write.
//!
//! No row holds a resolved table, so both questions resolve the streams and sort them by table.

pub(crate) mod effects;
pub(crate) mod list;
pub(crate) mod preview;
mod sort;
