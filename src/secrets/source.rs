//! What a source of secrets does, and how it fails.

use secrecy::SecretString;
use streambook_model::{Error, limits::SECRET_FILE_BYTES_MAX};

/// A place that keeps secrets, such as a vault.
pub trait SecretSource: Send + Sync {
    /// The scheme of its references, of ASCII letters, digits and `-`. They are written
    /// `ref+SCHEME:NAME`; the schemes `env`, `file` and `vault` need no `ref+`.
    fn scheme(&self) -> &str;

    /// Returns the secret that a reference names after its scheme. It may block.
    ///
    /// Whoever can write the catalog chooses `name`, so check it against what is allowed before
    /// looking it up.
    ///
    /// # Errors
    /// The name is not allowed, or its secret cannot be read.
    fn read(&self, name: &str) -> Result<SecretString, SourceError>;
}

/// Why a reference gave no secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SourceError {
    /// No source has the scheme, or the source does not allow the name.
    #[error("this program does not allow it")]
    NotAllowed,
    /// The name is allowed, but there is no such secret.
    #[error("it does not exist")]
    Missing,
    /// The secret is not text.
    #[error("it is not UTF-8")]
    NotUtf8,
    /// The path is that of a directory, a FIFO, a socket or a device.
    #[error("it is not a regular file")]
    NotAFile,
    /// The file is larger than [`SECRET_FILE_BYTES_MAX`].
    #[error("it has more than {SECRET_FILE_BYTES_MAX} bytes")]
    TooLarge,
    /// The value starts like a reference, but the store takes it for an inline secret.
    #[error(
        "it is not written as env:NAME, file:/PATH, vault:PATH/NAME or ref+SCHEME:NAME, \
         although it starts like a reference"
    )]
    Malformed,
    /// The source itself failed. Convert an [`Error::io`] into this, which redacts its cause.
    #[error(transparent)]
    Failed(Box<Error>),
}

impl From<Error> for SourceError {
    fn from(error: Error) -> Self {
        Self::Failed(Box::new(error))
    }
}
