//! What a caller holds: logs, writers, readers, cursors and tails.

mod cursor;
mod handle;
mod log;

mod routing;
mod search;
mod stream;
mod tail;

pub use self::{
    cursor::LogCursor,
    log::Log,
    routing::{Router, RoutingKey, StreamPosition},
    search::Retention,
    stream::{ReadResult, StreamReader, StreamWriter},
    tail::Tail,
};
