//! Computes one exact summary for each feed, in bounded memory.
//!
//! The times of a feed are sorted into [`Block`](blocks::Block)s, which take a byte or two for each
//! row. Blocks go to a [`BlockStore`](blocks::BlockStore), which spills to disk and is also the
//! body of the cache. [`Summary::of`](statistics::Summary::of) merges one feed's blocks in time
//! order, to find the median gap.

pub(crate) mod blocks;
pub(crate) mod feeds;
mod median;
mod merge;
pub(crate) mod statistics;
