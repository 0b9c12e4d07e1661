//! The part of a log that lies in a bucket. `docs/reference/format.md` has the layout.
//!
//! Nothing here lists what was uploaded. The names of the segments say what they hold, so a reader
//! or an uploader lists just the ones that it needs.

mod cache;
mod choose;
mod forks;
mod log;
mod segment;
mod state;
mod write;

pub use self::{
    forks::{ForkName, ForkRecord, Parent},
    log::OffloadedLog,
    segment::{SEGMENT_BYTES, SEGMENT_ENTRIES, Segment, SegmentEntries},
    state::OffloadState,
    write::SealedSegment,
};
