//! Secrets in the environment of this process.

use std::env::{self, VarError};

use secrecy::SecretString;

use super::{SecretSource, SourceError};

/// Resolves `env:NAME`. It allows no variable until it is told to.
#[derive(Clone, Debug, Default)]
pub struct EnvSource {
    names: Vec<String>,
    prefixes: Vec<String>,
}

impl EnvSource {
    /// A source that allows nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Allows the variable with exactly this name.
    #[must_use]
    pub fn allow(mut self, name: impl Into<String>) -> Self {
        self.names.push(name.into());
        self
    }

    /// Allows the variables whose names start with `prefix`. An empty prefix allows none, so that a
    /// setting which was left blank does not open the whole environment.
    #[must_use]
    pub fn allow_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.prefixes.push(prefix.into());
        self
    }
}

impl SecretSource for EnvSource {
    fn scheme(&self) -> &str {
        "env"
    }

    fn read(&self, name: &str) -> Result<SecretString, SourceError> {
        let is_allowed = self.names.iter().any(|it| it == name)
            || self.prefixes.iter().any(|it| !it.is_empty() && name.starts_with(it));
        if !is_allowed {
            return Err(SourceError::NotAllowed);
        }
        match env::var(name) {
            Ok(value) => Ok(value.into()),
            Err(VarError::NotPresent) => Err(SourceError::Missing),
            Err(VarError::NotUnicode(_)) => Err(SourceError::NotUtf8),
        }
    }
}
