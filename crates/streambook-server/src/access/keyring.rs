//! The tokens that are valid at this moment.

use std::{
    fs::{self, File, Metadata},
    os::unix::fs::MetadataExt,
    sync::Arc,
};

use parking_lot::Mutex;

use super::file::{Fingerprint, Stored, Token, TokenFile};

/// Follows a token file, which it reads again only when it has changed.
pub(crate) struct Keyring {
    file: Option<TokenFile>,
    seen: Mutex<Seen>,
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
        let keyring = Self { file, seen: Mutex::new(Seen { keys, version: None }) };
        // Now, so that a file which goes before the first request is missed.
        keyring.current();
        keyring
    }

    /// Never goes back to [`Keys::None`]: losing the file must not open the server.
    pub(super) fn current(&self) -> Keys {
        let Some(file) = &self.file else { return Keys::None };
        let now = fs::metadata(file.path()).ok().map(|it| Version::of(&it));
        let mut seen = self.seen.lock();
        if now.is_none() || now.as_ref() != seen.version.as_ref().map(|(_, version)| version) {
            seen.reload(file);
        }
        seen.keys.clone()
    }
}

impl Seen {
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
