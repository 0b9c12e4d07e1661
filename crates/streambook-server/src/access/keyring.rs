//! The tokens that are valid at this moment.

use std::{
    fs::{self, File, Metadata},
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use tokio::sync::Mutex;

use super::file::{Fingerprint, Stored, Token, TokenFile};
use crate::dedicated::DedicatedThread;

/// Follows a token file, which it reads again only when it has changed.
pub(crate) struct Keyring {
    /// Each request looks at the file, so that has a thread of its own.
    file: Option<(TokenFile, DedicatedThread)>,
    seen: Arc<Mutex<Seen>>,
    looks_begun: AtomicU64,
}

#[derive(Clone)]
pub(super) enum Keys {
    /// There has never been a token.
    None,
    Listed(Arc<[Stored]>),
    /// There should be tokens, and they cannot be read.
    Unreadable,
}

struct Seen {
    keys: Keys,
    /// The file is kept open so that its successor cannot get the same inode.
    version: Option<(File, Version)>,
}

#[derive(PartialEq, Eq)]
struct Version([u64; 3], [i64; 2]);

impl Version {
    fn of(file: &Metadata) -> Self {
        Self([file.dev(), file.ino(), file.len()], [file.ctime(), file.ctime_nsec()])
    }
}

impl Keyring {
    pub(crate) fn new(file: Option<TokenFile>) -> Self {
        let is_required = file.as_ref().is_some_and(|file| !file.is_optional);
        let keys = if is_required { Keys::Listed(Arc::default()) } else { Keys::None };
        let mut seen = Seen { keys, version: None };
        // Now, so that a file which goes before the first request is missed.
        file.iter().for_each(|file| seen.look(file));
        let file = file.map(|file| (file, DedicatedThread::start("streambook-tokens")));
        Self { file, seen: Arc::new(Mutex::new(seen)), looks_begun: AtomicU64::new(0) }
    }

    /// What the file held at some moment after this call. Those who wait together share one look,
    /// so a file system that hangs takes one thread, and none of the runtime's.
    ///
    /// Never goes back to [`Keys::None`]: losing the file must not open the server.
    pub(super) async fn current(self: &Arc<Self>) -> Keys {
        let Some((_, thread)) = &self.file else { return Keys::None };
        let on_arrival = self.looks_begun.load(SeqCst);
        let mut seen = Arc::clone(&self.seen).lock_owned().await;
        if self.looks_begun.load(SeqCst) > on_arrival {
            return seen.keys.clone();
        }
        let keyring = Arc::clone(self);
        let look = thread.run(move || {
            keyring.looks_begun.fetch_add(1, SeqCst);
            keyring.file.iter().for_each(|(file, _)| seen.look(file));
            seen.keys.clone()
        });
        look.await.unwrap_or(Keys::Unreadable)
    }
}

impl Seen {
    fn look(&mut self, file: &TokenFile) {
        // Opening the file also fails for lack of descriptors, which must not be taken for a file
        // that has appeared. This needs none.
        if matches!(self.keys, Keys::None)
            && fs::symlink_metadata(file.path()).is_err_and(|it| it.kind() == ErrorKind::NotFound)
        {
            return;
        }
        let now = fs::metadata(file.path()).ok().map(|it| Version::of(&it));
        if now.is_none() || now.as_ref() != self.version.as_ref().map(|(_, version)| version) {
            self.reload(file);
        }
    }

    fn reload(&mut self, file: &TokenFile) {
        let cause = match file.read() {
            Ok(Some((file, metadata, tokens))) => {
                tracing::info!(tokens = tokens.len(), "read the token file");
                let version = Some((file, Version::of(&metadata)));
                return *self = Self { keys: Keys::Listed(tokens.into()), version };
            }
            Ok(None) if matches!(self.keys, Keys::None) => return,
            Ok(None) => format!("{} is missing", file.path().display()),
            Err(error) => error.to_string(),
        };
        if !matches!(self.keys, Keys::Unreadable) {
            tracing::error!(cause, "nobody gets in until the token file can be read");
        }
        *self = Self { keys: Keys::Unreadable, version: None };
    }
}

/// The token with this fingerprint. The time taken does not depend on how near a guess is.
pub(super) fn find(tokens: &[Stored], presented: Fingerprint) -> Option<&Token> {
    tokens.iter().find(|it| it.hash == presented).map(|it| &it.token)
}
