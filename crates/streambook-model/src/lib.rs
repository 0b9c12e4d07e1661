//! Streambook's types, commands, events and appliers, with no storage and no I/O.
//!
//! A [`Draft`] judges a [`Request`] against a [`View`], and turns it into an [`Entry`] of
//! [`Event`]s. An [`Applier`] turns entries into [`Rows`]. [`MemoryState`] joins the two in memory;
//! the `streambook` crate joins them to a durable log, and re-exports what embedders need.

mod applier;
pub mod caching;
mod clock;
mod codec;
mod command;
mod decide;
mod draft;
mod entry;
mod error;
mod event;
mod ids;
pub mod limits;
mod memory;
mod paths;
mod projections;
mod resolve;
mod rows;
pub mod secrets;
mod types;
mod view;

pub use self::{
    applier::*,
    clock::*,
    codec::wire,
    command::*,
    decide::{Fencing, Staging},
    draft::*,
    entry::*,
    error::*,
    event::*,
    ids::*,
    memory::*,
    paths::*,
    projections::{BuiltIn, PerBuiltIn},
    resolve::*,
    rows::*,
    types::*,
    view::*,
};
