//! A follower's long-lived connection to the store.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use streambook::{Error, ErrorCode, OpenMode, Store};
use streambook_client::Client;
use streambook_operations::{backend::Source, problem::Code};
use streambook_server::LocalSocket;

use crate::{
    context::Context,
    failure::Result,
    serve::handover::{FollowerLock, ServerWatch, is_server_running},
};

/// A client of the store. If this process had to open the store, it also serves it to other
/// commands, and closes it as soon as `serve` starts on it.
pub struct Connection {
    pub client: Client,
    is_handed_over: Arc<AtomicBool>,
    _watch: Option<ServerWatch>,
}

impl Connection {
    /// Connects for the first time.
    pub fn connect(context: &Context<'_>) -> Result<Self> {
        Self::new(context, false)
    }

    /// Connects again. If the store is that of a cluster's member that has stopped, this fails with
    /// `unavailable`, so that the caller waits for the member.
    pub fn reconnect(context: &Context<'_>) -> Result<Self> {
        Self::new(context, true)
    }

    /// Returns whether a server has taken over the store, which has closed this connection.
    pub fn is_handed_over(&self) -> bool {
        self.is_handed_over.load(SeqCst)
    }

    fn new(context: &Context<'_>, waits_for_member: bool) -> Result<Self> {
        let is_handed_over = Arc::<AtomicBool>::default();
        let mut watch = None;
        if context.globals.viewpoint.is_given() {
            return Ok(Self { client: context.read()?, is_handed_over, _watch: None });
        }
        let client = context.connect(|context| {
            let dir = context.existing_dir()?;
            // This fails on a read-only file system, where no server can start either.
            let lock = FollowerLock::acquire(dir).ok();
            if is_server_running(dir) {
                let holder = "a server that is starting or stopping".to_owned();
                return Err(Error::Locked { path: dir.to_owned(), holder }.into());
            }
            let (store, socket) = open(context, dir, waits_for_member)?;
            let opened = store.clone();
            let is_handed_over = Arc::clone(&is_handed_over);
            let release = move |is_for_server| {
                is_handed_over.store(is_for_server, SeqCst);
                drop(socket);
                // If this fails, the server reports that the store is still in use.
                let _ = opened.close();
                drop(lock);
            };
            let started = ServerWatch::start(dir, release);
            watch = Some(started.map_err(|cause| Error::io("start a thread", cause))?);
            Ok(Source::Store(store))
        })?;
        Ok(Self { client, is_handed_over, _watch: watch })
    }
}

fn open(
    context: &Context<'_>,
    dir: &Path,
    waits_for_member: bool,
) -> Result<(Store, Option<LocalSocket>)> {
    let failure = match context.open(OpenMode::Open) {
        Ok(store) => {
            let warn = |cause| context.out.warn(format!("{cause}, so other commands must wait"));
            let socket = LocalSocket::open(&store, dir).map_err(warn).ok();
            return Ok((store, socket));
        }
        Err(failure) => failure,
    };
    match failure.code {
        Code::Store(ErrorCode::Unsupported) if waits_for_member => {
            Err(Error::Unavailable("this member has stopped".to_owned()).into())
        }
        // No other process can write to such a store either, so holding it blocks nobody.
        Code::Store(ErrorCode::Io | ErrorCode::Damaged | ErrorCode::Unsupported) => {
            let store = context.open(OpenMode::ReadOnly)?;
            context.out.warn(format!("{failure}; the store is held only for reading"));
            Ok((store, None))
        }
        _ => Err(failure),
    }
}
