//! From rows to one summary per feed, exactly, in bounded memory.
//!
//! Each thread's [`Sink`] gathers times by feed, and now and then sorts them into [`Block`]s of a
//! byte or two per row. Blocks go to a [`BlockStore`], which spills to disk and is also the body of
//! the cache. [`Summary::of`] merges one feed's blocks in time order, to find the median gap.

mod blocks;
mod feeds;
mod median;
mod sink;
mod tally;

pub(crate) use self::{
    blocks::{Block, BlockStore},
    feeds::{FeedId, Feeds},
    median::Summary,
    sink::Sink,
    tally::Tally,
};
