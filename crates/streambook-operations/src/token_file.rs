//! The file of bearer tokens, which holds only their hashes.

use std::{
    fmt,
    fs::{self, File},
    io::{self, ErrorKind, Read, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use streambook::{
    Actor, Clock, Error, Grant, OldSecret, Place, Result, SystemClock, TenantName, TokenHash,
    TokenRecord, UnixMs,
    internal::{check_limit, no_such_token, rename_into_place, token_name_taken},
    limits::TOKENS_MAX,
};
use streambook_text::decode_reader;

const FILE_NAME: &str = "tokens.json";
/// The prefix lets a scanner for leaked secrets recognise one.
const SECRET_PREFIX: &str = "sbk_";

/// What a bearer token allows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Token {
    /// The actor that is recorded with its writes. No two tokens in a file share one.
    pub name: Actor,
    /// The only tenant that it reaches, or `None` for the operator, who reaches all.
    // The field is required, so that losing it cannot turn a tenant into the operator.
    #[serde(deserialize_with = "Option::deserialize")]
    pub tenant: Option<TenantName>,
    /// How much it may do there.
    pub grant: Grant,
    /// When it was made.
    pub created_at: UnixMs,
}

impl Token {
    /// Returns a token for one tenant.
    pub fn of_tenant(name: Actor, tenant: TenantName, grant: Grant) -> Self {
        Self { tenant: Some(tenant), ..Self::of_operator(name, grant) }
    }

    /// Returns a token for every tenant, and for the store as a whole.
    pub fn of_operator(name: Actor, grant: Grant) -> Self {
        Self { name, tenant: None, grant, created_at: SystemClock.now() }
    }
}

/// The text that a client presents. It is stored nowhere, and `Debug` hides it.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    /// Returns a new secret, and its hash.
    pub(crate) fn generate() -> Result<(Self, TokenHash)> {
        let mut random = [0; 32];
        getrandom::fill(&mut random).map_err(|cause| Error::io_from("get random bytes", cause))?;
        let text = format!("{SECRET_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(random));
        let hash = TokenHash::of(text.as_bytes());
        Ok((Self(text), hash))
    }

    /// Returns the text, for `Authorization: Bearer`.
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(<redacted>)")
    }
}

/// A token as the file lays it out.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredToken {
    token: Token,
    hash: TokenHash,
    // A release without rotation refuses a file with this field, so it accepts no expired secret.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    old_secrets: Vec<OldSecret>,
}

impl From<TokenRecord> for StoredToken {
    fn from(record: TokenRecord) -> Self {
        let TokenRecord { name, tenant, grant, created_at, hash, old_secrets, .. } = record;
        Self { token: Token { name, tenant, grant, created_at }, hash, old_secrets }
    }
}

impl From<StoredToken> for TokenRecord {
    fn from(StoredToken { token, hash, old_secrets }: StoredToken) -> Self {
        let mut record = Self::new(token.name, token.tenant, token.grant, token.created_at, hash);
        record.old_secrets = old_secrets;
        record
    }
}

/// A token file that has been read.
#[derive(Debug)]
pub struct LoadedFile {
    /// The file, which is still open.
    pub file: File,
    /// Its metadata from before it was read.
    pub metadata: fs::Metadata,
    /// Its tokens, oldest first.
    pub tokens: Vec<TokenRecord>,
}

/// The file in which tokens are kept. A running server notices each change with its next request.
#[derive(Clone, Debug)]
pub struct TokenFile {
    path: PathBuf,
    is_optional: bool,
    is_in_store: bool,
}

impl TokenFile {
    /// Names the file at `path`. While it is missing or unreadable, every request is refused.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), is_optional: false, is_in_store: false }
    }

    /// Names `tokens.json` in a store's directory. Until that first exists, a server on a loopback
    /// address behaves as one without tokens.
    pub fn in_store(dir: impl AsRef<Path>) -> Self {
        Self { path: dir.as_ref().join(FILE_NAME), is_optional: true, is_in_store: true }
    }

    /// Returns the file's path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Adds a token and returns its secret, which cannot be retrieved later.
    ///
    /// # Errors
    /// The name is taken, there are 10,000 tokens, or the file cannot be read or written.
    pub fn create(&self, token: Token) -> Result<Secret> {
        let (secret, hash) = Secret::generate()?;
        self.edit(|tokens| {
            if tokens.iter().any(|it| it.name == token.name) {
                return Err(token_name_taken(&token.name));
            }
            tokens.push(StoredToken { token, hash, old_secrets: Vec::new() }.into());
            check_limit("tokens", tokens.len(), TOKENS_MAX).map(Some)
        })?;
        Ok(secret)
    }

    /// Removes a token, and returns whether there was one. A server without any stays closed.
    ///
    /// # Errors
    /// The file cannot be read or written.
    pub fn revoke(&self, name: &Actor) -> Result<bool> {
        let removed = self.edit(|tokens| {
            let count = tokens.len();
            tokens.retain(|it| it.name != *name);
            Ok((tokens.len() < count).then_some(()))
        })?;
        Ok(removed.is_some())
    }

    /// Returns the tokens, oldest first. A missing file has none.
    ///
    /// # Errors
    /// The file is unreadable or damaged, or others than its owner may write to it.
    pub fn list(&self) -> Result<Vec<Token>> {
        Ok(self.records()?.into_iter().map(|it| StoredToken::from(it).token).collect())
    }

    /// Replaces the file, atomically and durably, unless `change` returns `None`.
    fn edit<T>(
        &self,
        change: impl FnOnce(&mut Vec<TokenRecord>) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        // Renaming over a link would leave the file that it names as it was.
        let path = self.path.canonicalize().or_else(|_| std::path::absolute(&self.path));
        let path = path.map_err(self.failed_to("find"))?;
        // Editors lock the directory, because a lock on the file would be lost when it is replaced.
        let dir = File::open(path.parent().unwrap_or(&path)).map_err(self.failed_to("write"))?;
        dir.lock().map_err(self.failed_to("lock"))?;
        let mut tokens = self.records()?;
        let Some(outcome) = change(&mut tokens)? else { return Ok(None) };
        let now = SystemClock.now();
        for token in &mut tokens {
            token.old_secrets.retain(|old| now < old.expires_at);
        }
        let tokens = Vec::from_iter(tokens.into_iter().map(StoredToken::from));
        // The name is fixed, so that the next edit removes what an interrupted one left.
        let staged = path.with_added_extension("new");
        write_staged(&staged, &path, &tokens).map_err(self.failed_to("write"))?;
        rename_into_place(&staged, &path, self.failed_to("write"))?;
        Ok(Some(outcome))
    }

    fn failed_to(&self, verb: &'static str) -> impl Fn(io::Error) -> Error {
        move |cause| {
            Error::io_from(format_args!("{verb} the token file {}", self.path.display()), cause)
        }
    }
}

/// The methods of [`TokenFile`] that are not part of the public API of `streambook-server`.
pub trait TokenFileInternals {
    /// Whether a server may run without the file, until it first exists.
    fn is_optional(&self) -> bool;

    /// Makes a server refuse every request while the file is missing.
    fn make_required(&mut self);

    /// Whether the file is on the store's own disk.
    fn is_in_store(&self) -> bool;

    /// Returns the open file and its content, or `None` if there is no such file.
    fn load(&self) -> Result<Option<LoadedFile>>;

    /// Like [`TokenFile::list`], with the hashes.
    fn records(&self) -> Result<Vec<TokenRecord>>;

    /// Gives a token a new secret, and keeps the old one valid for `overlap`.
    fn rotate(&self, name: &Actor, overlap: Duration) -> Result<(TokenRecord, Secret)>;
}

impl TokenFileInternals for TokenFile {
    fn is_optional(&self) -> bool {
        self.is_optional
    }

    fn make_required(&mut self) {
        self.is_optional = false;
    }

    fn is_in_store(&self) -> bool {
        self.is_in_store
    }

    fn load(&self) -> Result<Option<LoadedFile>> {
        let file = match File::open(&self.path) {
            // A dangling link counts as an unreadable file, and not as a missing one.
            Err(cause) if cause.kind() == ErrorKind::NotFound && !self.path.is_symlink() => {
                return Ok(None);
            }
            opened => opened.map_err(self.failed_to("read"))?,
        };
        let metadata = file.metadata().map_err(self.failed_to("read"))?;
        let mut json = Vec::new();
        decode_reader(&file).read_to_end(&mut json).map_err(self.failed_to("read"))?;
        if metadata.permissions().mode() & 0o022 != 0 {
            let cause = io::Error::other("others may write to it; run chmod 600 on it");
            return Err(self.failed_to("trust")(cause));
        }
        let stored: Vec<StoredToken> = serde_json::from_slice(&json).map_err(|cause| {
            // The parser's message could quote a secret that was pasted there by mistake.
            let cause = format!("it is not a list of tokens, from line {}", cause.line());
            Error::damaged(Place::File(self.path.clone()), cause)
        })?;
        let tokens = stored.into_iter().map(TokenRecord::from).collect();
        Ok(Some(LoadedFile { file, metadata, tokens }))
    }

    fn records(&self) -> Result<Vec<TokenRecord>> {
        Ok(self.load()?.map(|loaded| loaded.tokens).unwrap_or_default())
    }

    fn rotate(&self, name: &Actor, overlap: Duration) -> Result<(TokenRecord, Secret)> {
        let (secret, hash) = Secret::generate()?;
        let rotated = self.edit(|tokens| {
            let Some(token) = tokens.iter_mut().find(|it| it.name == *name) else {
                return Ok(None);
            };
            *token = token.clone().rotated(hash, SystemClock.now(), overlap)?;
            Ok(Some(token.clone()))
        })?;
        Ok((rotated.ok_or_else(|| no_such_token(name))?, secret))
    }
}

/// Writes and syncs a file that only the owner of `target` can read.
fn write_staged(staged: &Path, target: &Path, tokens: &[StoredToken]) -> io::Result<()> {
    let _ = fs::remove_file(staged);
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(staged)?;
    // After `sudo`, the server must still be able to read it. Only root can do this, or needs to.
    let dir = target.parent().unwrap_or(target);
    if let Ok(original) = fs::metadata(target).or_else(|_| fs::metadata(dir)) {
        let _ = fchown(&file, Some(original.uid()), None);
    }
    file.write_all((serde_json::to_string_pretty(tokens)? + "\n").as_bytes())?;
    file.sync_all()
}
