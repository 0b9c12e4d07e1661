//! What the child does to a store, and what the store must hold afterwards.

mod ledger;
mod node;
mod script;
mod storage;

pub use self::{
    ledger::Ledger,
    node::{Node, Storage},
    script::{Action, Fate, Holdings, Kind, Op, Script, Stream},
    storage::Provisioned,
};
