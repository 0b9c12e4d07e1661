//! Recognising and hiding secrets, and resolving the references that stand for them.
//!
//! The log holds a reference such as `env:LAKE_PASSWORD` as text, and no store, server or command
//! follows it. A program that needs the secret gives a [`Resolver`] the sources that it trusts.

mod env;
mod file;
mod resolver;
mod source;

pub use secrecy::{ExposeSecret, SecretString};
pub use streambook_model::secrets::{REDACTED, is_secret, redact, redact_json, redact_text};

pub use self::{
    env::EnvSource,
    file::FileSource,
    resolver::{ResolveError, Resolver},
    source::{SecretSource, SourceError},
};
