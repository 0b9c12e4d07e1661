//! The file of bearer tokens, which holds only their hashes.

use std::{
    fmt,
    fs::{self, File},
    io::{self, ErrorKind, Read, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};
use streambook::{
    Actor, Clock, Error, Place, Result, SystemClock, TenantName, UnixMs,
    internal::{check_limit, rename_into_place},
};
use streambook_operations::caller::{Caller, Grant, Scope};

const FILE_NAME: &str = "tokens.json";
const TOKENS_MAX: usize = 10_000;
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

    pub(super) fn caller(&self) -> Caller {
        let scope = self.tenant.clone().map_or(Scope::Operator, Scope::Tenant);
        Caller::new(self.name.clone(), scope, self.grant)
    }
}

/// The text that a client presents. It is stored nowhere, and `Debug` hides it.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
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

/// The hash of a secret, which compares in constant time. A secret is 256 random bits, so a slow or
/// salted hash would add nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Fingerprint(blake3::Hash);

impl Fingerprint {
    pub(super) fn of(secret: &[u8]) -> Self {
        Self(blake3::derive_key("streambook bearer token 1", secret).into())
    }
}

impl Serialize for Fingerprint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for Fingerprint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(D::Error::custom)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StoredToken {
    pub(super) token: Token,
    pub(super) hash: Fingerprint,
}

pub(super) struct LoadedFile {
    pub(super) file: File,
    pub(super) metadata: fs::Metadata,
    pub(super) tokens: Vec<StoredToken>,
}

/// The file in which tokens are kept. A running server notices each change with its next request.
#[derive(Clone, Debug)]
pub struct TokenFile {
    path: PathBuf,
    pub(crate) is_optional: bool,
    pub(super) is_in_store: bool,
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
        let mut random = [0; 32];
        getrandom::fill(&mut random).map_err(|cause| Error::io_from("get random bytes", cause))?;
        let secret = format!("{SECRET_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(random));
        self.edit(|tokens| {
            if tokens.iter().any(|it| it.token.name == token.name) {
                let name = token.name.as_str();
                return Err(Error::invalid(format!("a token is already named {name:?}")));
            }
            tokens.push(StoredToken { token, hash: Fingerprint::of(secret.as_bytes()) });
            check_limit("tokens", tokens.len(), TOKENS_MAX)?;
            Ok(true)
        })?;
        Ok(Secret(secret))
    }

    /// Removes a token, and returns whether there was one. A server without any stays closed.
    ///
    /// # Errors
    /// The file cannot be read or written.
    pub fn revoke(&self, name: &Actor) -> Result<bool> {
        self.edit(|tokens| {
            let count = tokens.len();
            tokens.retain(|stored| stored.token.name != *name);
            Ok(tokens.len() < count)
        })
    }

    /// Returns the tokens, oldest first. A missing file has none.
    ///
    /// # Errors
    /// The file is unreadable or damaged, or others than its owner may write to it.
    pub fn list(&self) -> Result<Vec<Token>> {
        Ok(self.stored()?.into_iter().map(|it| it.token).collect())
    }

    /// Returns the open file and its content, or `None` if there is no such file.
    pub(super) fn load(&self) -> Result<Option<LoadedFile>> {
        let mut file = match File::open(&self.path) {
            // A dangling link counts as an unreadable file, and not as a missing one.
            Err(cause) if cause.kind() == ErrorKind::NotFound && !self.path.is_symlink() => {
                return Ok(None);
            }
            opened => opened.map_err(self.failed_to("read"))?,
        };
        let metadata = file.metadata().map_err(self.failed_to("read"))?;
        let mut json = Vec::new();
        file.read_to_end(&mut json).map_err(self.failed_to("read"))?;
        if metadata.permissions().mode() & 0o022 != 0 {
            let cause = io::Error::other("others may write to it; run chmod 600 on it");
            return Err(self.failed_to("trust")(cause));
        }
        let tokens = serde_json::from_slice(&json).map_err(|cause| {
            // The parser's message could quote a secret that was pasted there by mistake.
            let cause = format!("it is not a list of tokens, from line {}", cause.line());
            Error::damaged(Place::File(self.path.clone()), cause)
        })?;
        Ok(Some(LoadedFile { file, metadata, tokens }))
    }

    fn stored(&self) -> Result<Vec<StoredToken>> {
        Ok(self.load()?.map(|loaded| loaded.tokens).unwrap_or_default())
    }

    /// Replaces the file, atomically and durably, if `change` says that it changed something.
    fn edit(&self, change: impl FnOnce(&mut Vec<StoredToken>) -> Result<bool>) -> Result<bool> {
        // Renaming over a link would leave the file that it names as it was.
        let path = self.path.canonicalize().or_else(|_| std::path::absolute(&self.path));
        let path = path.map_err(self.failed_to("find"))?;
        // Editors lock the directory, because a lock on the file would be lost when it is replaced.
        let dir = File::open(path.parent().unwrap_or(&path)).map_err(self.failed_to("write"))?;
        dir.lock().map_err(self.failed_to("lock"))?;
        let mut tokens = self.stored()?;
        if !change(&mut tokens)? {
            return Ok(false);
        }
        // The name is fixed, so that the next edit removes what an interrupted one left.
        let staged = path.with_added_extension("new");
        write_staged(&staged, &path, &tokens).map_err(self.failed_to("write"))?;
        rename_into_place(&staged, &path, self.failed_to("write"))?;
        Ok(true)
    }

    fn failed_to(&self, verb: &'static str) -> impl Fn(io::Error) -> Error {
        move |cause| {
            Error::io_from(format_args!("{verb} the token file {}", self.path.display()), cause)
        }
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
