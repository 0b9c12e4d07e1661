//! A store that a follower uses for a long time.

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
pub struct Held {
    pub client: Client,
    is_handed_over: Arc<AtomicBool>,
    _watch: Option<ServerWatch>,
}

impl Held {
    /// Reaches the store for the first time.
    pub fn connect(context: &Context<'_>) -> Result<Self> {
        Self::reach(context, false)
    }

    /// Reaches it again. If it is a member of a cluster that has stopped, that is `unavailable`.
    pub fn reconnect(context: &Context<'_>) -> Result<Self> {
        Self::reach(context, true)
    }

    /// Whether a server has taken the store, so that this client no longer works.
    pub fn is_handed_over(&self) -> bool {
        self.is_handed_over.load(SeqCst)
    }

    fn reach(context: &Context<'_>, waits_for_member: bool) -> Result<Self> {
        let (is_handed_over, mut watch) = (Arc::<AtomicBool>::default(), None);
        if context.globals.viewpoint.is_given() {
            return Ok(Self { client: context.read()?, is_handed_over, _watch: None });
        }
        let client = context.reach(|context| {
            let dir = context.existing_dir()?;
            // This fails on a read-only file system, where no server can start either.
            let lock = FollowerLock::acquire(dir).ok();
            if is_server_running(dir) {
                let holder = "a server that is starting or stopping".to_owned();
                return Err(Error::Locked { path: dir.to_owned(), holder }.into());
            }
            let (store, socket) = open(context, dir, waits_for_member)?;
            let (opened, is_handed_over) = (store.clone(), Arc::clone(&is_handed_over));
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
        // Nobody else can write to it either.
        Code::Store(ErrorCode::Io | ErrorCode::Damaged | ErrorCode::Unsupported) => {
            let store = context.open(OpenMode::ReadOnly)?;
            context.out.warn(format!("{failure}; the store is held only for reading"));
            Ok((store, None))
        }
        _ => Err(failure),
    }
}
