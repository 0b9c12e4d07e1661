//! The socket that `serve` opens beside its port.

use std::path::Path;

use streambook::Store;
use streambook_server::{LocalSocket, Options};

/// Opens the socket, or logs why it cannot. Some file systems hold no sockets, and the port must
/// still be served.
pub fn open(store: &Store, dir: &Path, options: &Options) -> Option<LocalSocket> {
    let socket = LocalSocket::open_beside(store, dir, options);
    socket.inspect_err(|error| tracing::warn!(%error, "only --url will reach this store")).ok()
}
