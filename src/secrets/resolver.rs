//! Replaces the references in a property map by their secrets.

use std::{collections::BTreeMap, fmt, sync::Arc};

use secrecy::SecretString;
use streambook_model::{
    Properties, ResolvedMaterialization,
    internal::Reference,
    secrets::{is_secret, redact},
};

use super::{SecretSource, SourceError};

/// Resolves references from the sources that it was given, and from no other. It caches nothing, so
/// each call sees a rotated secret.
///
/// Whoever can write a catalog can name any secret that the sources allow, and can also set the
/// address that it is sent to. So give each tenant a resolver that allows only its own secrets.
///
/// ```
/// # use streambook::{Properties, secrets::*};
/// let resolver = Resolver::new().with_source(EnvSource::new().allow_prefix("LAKE_"));
/// let refusal = resolver.resolve_properties(&[("password", "env:HOME")].into()).unwrap_err();
/// assert_eq!(refusal.cause, SourceError::NotAllowed);
/// ```
#[derive(Clone, Default)]
pub struct Resolver {
    sources: BTreeMap<String, Arc<dyn SecretSource>>,
}

/// A reference that gave no secret. It shows none either.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("could not resolve {reference:?} under {key:?}: {cause}")]
#[non_exhaustive]
pub struct ResolveError {
    /// The key of the property.
    pub key: String,
    /// The reference, or [`REDACTED`](super::REDACTED) if it is malformed, and so may be a password.
    pub reference: String,
    /// What went wrong.
    pub cause: SourceError,
}

impl Resolver {
    /// A resolver without sources, which refuses every reference.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a source, in place of any other with the same scheme.
    #[must_use]
    pub fn with_source(mut self, source: impl SecretSource + 'static) -> Self {
        self.sources.insert(source.scheme().to_owned(), Arc::new(source));
        self
    }

    /// Returns the secret that `value` refers to, or `value` itself if it is no reference under `key`.
    /// A secret is never taken for a further reference.
    ///
    /// # Errors
    /// The reference is malformed or not allowed, or its secret cannot be read.
    pub fn resolve(&self, key: &str, value: &str) -> Result<SecretString, ResolveError> {
        let outcome = match Reference::under(key, value) {
            Some(Reference { scheme, name }) => {
                self.sources.get(scheme).map_or(Err(SourceError::NotAllowed), |it| it.read(name))
            }
            // A mistyped reference must not be sent somewhere as the password.
            None if self.starts_like_reference(value) && is_secret(key, value) => {
                Err(SourceError::Malformed)
            }
            None => Ok(value.into()),
        };
        outcome.map_err(|cause| ResolveError {
            key: key.to_owned(),
            reference: redact(key, value).to_owned(),
            cause,
        })
    }

    /// [Resolves](Self::resolve) every value of a map.
    ///
    /// # Errors
    /// The first reference that gives no secret.
    pub fn resolve_properties(
        &self,
        properties: &Properties,
    ) -> Result<BTreeMap<String, SecretString>, ResolveError> {
        let pairs = properties.iter();
        pairs.map(|(key, value)| Ok((key.to_owned(), self.resolve(key, value)?))).collect()
    }

    /// Resolves the connection of a stream's table: that of its table catalog, with the stream's
    /// `connection_overrides` laid over it. A reference that is overridden is not read.
    ///
    /// # Errors
    /// The first reference that gives no secret.
    pub fn resolve_connection(
        &self,
        table: &ResolvedMaterialization,
    ) -> Result<BTreeMap<String, SecretString>, ResolveError> {
        let mut connection = table.catalog.connection.clone();
        connection.extend(&table.effective_policy.connection_overrides);
        self.resolve_properties(&connection)
    }

    fn starts_like_reference(&self, value: &str) -> bool {
        Reference::may_be(value)
            || value.split_once(':').is_some_and(|(scheme, _)| self.sources.contains_key(scheme))
    }
}

impl fmt::Debug for Resolver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resolver").field("schemes", &self.sources.keys()).finish()
    }
}
