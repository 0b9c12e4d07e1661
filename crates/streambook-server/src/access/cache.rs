//! Caches the token file, and reloads it whenever it has changed.

use std::{
    fs::{self, File, Metadata},
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use streambook::TokenRecord;
use streambook_operations::token_file::{LoadedFile, TokenFile, TokenFileInternals};
use tokio::sync::RwLock;

use crate::dedicated::DedicatedThread;

pub(super) struct TokenCache {
    /// The thread reads the file, and checks one that is outside the store for changes.
    file: Option<(TokenFile, DedicatedThread)>,
    cached: Arc<RwLock<Cached>>,
    checks_started: AtomicU64,
}

/// The content of the token file.
#[derive(Clone)]
pub(super) enum Tokens {
    /// There has never been a token.
    None,
    Listed(Arc<[TokenRecord]>),
    /// There should be tokens, but they cannot be read.
    Unreadable,
}

struct Cached {
    tokens: Tokens,
    /// The file is kept open so that its replacement cannot get the same inode.
    version: Option<(File, FileVersion)>,
}

#[derive(PartialEq, Eq)]
struct FileVersion {
    device: u64,
    inode: u64,
    bytes: u64,
    changed_at: (i64, i64),
}

impl FileVersion {
    fn of(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            bytes: metadata.len(),
            changed_at: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

impl TokenCache {
    pub(super) fn new(file: Option<TokenFile>) -> Self {
        let is_required = file.as_ref().is_some_and(|file| !file.is_optional());
        let tokens = if is_required { Tokens::Listed(Arc::default()) } else { Tokens::None };
        let mut cached = Cached { tokens, version: None };
        if let Some(file) = &file {
            // Otherwise a file that is deleted before the first request would open the server.
            cached.refresh(file);
        }
        let file = file.map(|file| (file, DedicatedThread::start("streambook-tokens")));
        Self { file, cached: Arc::new(RwLock::new(cached)), checks_started: AtomicU64::new(0) }
    }

    /// Returns what the file held at some moment after this call began.
    ///
    /// Callers that wait together share one read, so a file system that hangs blocks one thread, and
    /// none of the runtime's. The result never goes back to [`Tokens::None`], because losing
    /// the file must not open the server.
    pub(super) async fn current(self: &Arc<Self>) -> Tokens {
        let Some((file, thread)) = &self.file else { return Tokens::None };
        // A store's disk is local, so the kernel answers this from memory, even if that disk hangs.
        if file.is_in_store() {
            let cached = self.cached.read().await;
            if cached.is_current(file) {
                return cached.tokens.clone();
            }
        }
        let checks_before = self.checks_started.load(SeqCst);
        let mut cached = Arc::clone(&self.cached).write_owned().await;
        if self.checks_started.load(SeqCst) > checks_before {
            return cached.tokens.clone();
        }
        let cache = Arc::clone(self);
        let check = thread.run(move || {
            cache.checks_started.fetch_add(1, SeqCst);
            if let Some((file, _)) = &cache.file {
                cached.refresh(file);
            }
            cached.tokens.clone()
        });
        check.await.unwrap_or(Tokens::Unreadable)
    }
}

impl Cached {
    fn refresh(&mut self, file: &TokenFile) {
        if !self.is_current(file) {
            self.reload(file);
        }
    }

    fn is_current(&self, file: &TokenFile) -> bool {
        // Opening a file also fails for lack of descriptors, which must not be mistaken for a file
        // that has appeared. This check needs no descriptor.
        if matches!(self.tokens, Tokens::None)
            && fs::symlink_metadata(file.path()).is_err_and(|it| it.kind() == ErrorKind::NotFound)
        {
            return true;
        }
        match (&self.version, fs::metadata(file.path())) {
            (Some((_, version)), Ok(metadata)) => *version == FileVersion::of(&metadata),
            _ => false,
        }
    }

    fn reload(&mut self, file: &TokenFile) {
        let cause = match file.load() {
            Ok(Some(LoadedFile { file, metadata, tokens })) => {
                tracing::info!(tokens = tokens.len(), "read the token file");
                self.tokens = Tokens::Listed(tokens.into());
                self.version = Some((file, FileVersion::of(&metadata)));
                return;
            }
            Ok(None) if matches!(self.tokens, Tokens::None) => return,
            Ok(None) => format!("{} is missing", file.path().display()),
            Err(error) => error.to_string(),
        };
        if !matches!(self.tokens, Tokens::Unreadable) {
            tracing::error!(cause, "nobody gets in until the token file can be read");
        }
        self.tokens = Tokens::Unreadable;
        self.version = None;
    }
}
