//! What the child does to a store, and what the store must hold afterwards.

mod counter;
mod node;
mod script;
mod storage;

pub use self::{
    counter::EntryCounter,
    node::{Node, Storage},
    script::{Action, ExpectedState, Kind, Op, Script, Status, Stream},
    storage::Provisioned,
};
