//! The URL of a bucket, which is safe to store and to show.

use std::{
    ffi::OsStr,
    fmt,
    os::unix::ffi::OsStrExt,
    path::{self, Path, PathBuf},
    str::FromStr,
};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};
use streambook_model::{Error, Result, internal::check_limit};

const URL_BYTES_MAX: usize = 4096;
/// The characters of a path that would mean something else in a URL.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'?').add(b'#');

/// Where history is offloaded to: `file:///DIRECTORY`, or a URL such as `s3://BUCKET/PREFIX`.
///
/// It holds no user, password or query, so no credential can reach a file or a message through it.
/// A reader may add `#FORK`, to choose among the forks of history that the bucket holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct BucketUrl {
    /// The scheme, in lower case, and all that follows it up to the fork.
    location: String,
    fork: Option<String>,
}

impl BucketUrl {
    /// The URL of a directory. A relative path starts from the working directory.
    ///
    /// # Errors
    /// The path is empty or too long, or there is no working directory.
    pub fn of_directory(path: impl AsRef<Path>) -> Result<Self> {
        let path = path::absolute(path)
            .map_err(|cause| Error::invalid(format!("that is no directory: {cause}")))?;
        format!("file://{}", percent_encode(path.as_os_str().as_bytes(), ESCAPED)).parse()
    }

    /// The URL without a fork.
    pub fn as_str(&self) -> &str {
        &self.location
    }

    /// The directory that a `file://` URL names.
    pub fn directory(&self) -> Option<PathBuf> {
        let path: Vec<u8> = percent_decode_str(self.location.strip_prefix("file://")?).collect();
        Some(OsStr::from_bytes(&path).into())
    }

    /// The fork that follows `#`.
    pub fn fork(&self) -> Option<&str> {
        self.fork.as_deref()
    }

    pub(crate) fn without_fork(&self) -> Self {
        Self { location: self.location.clone(), fork: None }
    }
}

impl FromStr for BucketUrl {
    type Err = Error;

    /// No error repeats the text, which may hold a credential.
    fn from_str(text: &str) -> Result<Self> {
        check_limit("bytes in a URL", text.len(), URL_BYTES_MAX)?;
        let (text, fork) = match text.trim().split_once('#') {
            Some((text, fork)) => (text, Some(fork.to_owned())),
            None => (text.trim(), None),
        };
        let is_scheme =
            |it: &str| !it.is_empty() && it.bytes().all(|it| it.is_ascii_alphanumeric());
        let Some((scheme, rest)) = text.split_once("://").filter(|(it, _)| is_scheme(it)) else {
            return Err(Error::invalid("write a URL as file:///DIRECTORY or s3://BUCKET/PREFIX"));
        };
        let scheme = scheme.to_ascii_lowercase();
        // A secret key may contain a slash, so an `@` anywhere could end a user and a password.
        let has_user =
            scheme != "file" && (rest.contains('@') || fork.iter().any(|it| it.contains('@')));
        if has_user || rest.contains('?') {
            return Err(Error::invalid(
                "a bucket's URL is stored and shown, so it takes no user, password or query: \
                 give credentials and settings in the environment",
            ));
        }
        let rest = rest.trim_end_matches('/');
        if rest.is_empty() || rest.contains(char::is_control) {
            return Err(Error::invalid("the URL names no place, or has a control character"));
        }
        if scheme == "file" && !rest.starts_with('/') {
            return Err(Error::invalid("a file URL needs an absolute path, and so three slashes"));
        }
        Ok(Self { location: format!("{scheme}://{rest}"), fork })
    }
}

impl fmt::Display for BucketUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.location)?;
        self.fork.iter().try_for_each(|fork| write!(f, "#{fork}"))
    }
}

impl TryFrom<String> for BucketUrl {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<BucketUrl> for String {
    fn from(url: BucketUrl) -> Self {
        url.to_string()
    }
}
