//! What a caller holds: logs, writers, readers, cursors and tails.

mod cursor;
mod handle;
mod log;
mod progress;
mod routing;
mod search;
mod stream;
mod tail;

pub(crate) use self::progress::{OpenCursors, Progress};
pub use self::{
    cursor::LogCursor,
    log::Log,
    progress::CursorProperties,
    routing::{Router, RoutingKey, StreamPosition},
    search::Retention,
    stream::{ReadResult, StreamReader, StreamWriter},
    tail::Tail,
};
