//! A parsed line of a batch, and its answer.

use streambook::{
    Catalog, IdempotencyKey, Pending, Reply, Step, StreamIdentifier,
    data::{Call, Condition, NewEntry, RoutingKey, StreamPosition},
};

use super::spool::Spool;
use crate::{problem::Result, session::Session};

/// The work that one line asks for.
pub enum Line {
    Write(Write),
    Append { id: StreamIdentifier, key: RoutingKey, entry: NewEntry, condition: Condition },
    Query(Query),
}

/// A write to the catalog.
pub struct Write {
    pub step: Step,
    pub idempotency_key: Option<IdempotencyKey>,
}

/// Work that runs alone, once all earlier lines are answered: a read or a trim.
pub type Query = Box<dyn FnOnce(&Catalog, &Session, &mut Reserve<'_>) -> Result<Answer>>;

/// Waits for this many bytes of memory, which stay charged until the answer is printed.
pub type Reserve<'a> = dyn FnMut(usize) -> Result<()> + 'a;

/// The result of a line, which may still be in flight.
pub enum Answer {
    Writing(Pending<Reply>),
    Appending(Call<StreamPosition>),
    /// A result in JSON, ready to print.
    Ready(String),
    Listed(Spool),
}

impl Answer {
    /// Returns the size of the text that is ready to print.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Ready(text) => text.len(),
            Self::Listed(spool) => spool.bytes,
            Self::Writing(_) | Self::Appending(_) => 0,
        }
    }
}
