//! Keeping secrets out of the log: refusing inline ones, and resolving and rotating references.

#[cfg(unix)]
mod files;
mod refusal;
mod resolver;
mod rotation;

use streambook::secrets::{ExposeSecret, Resolver, SourceError};

const SECRET: &str = "hunter2";

/// Resolves `value` as a password, and checks that a failure does not show the secret.
#[track_caller]
fn password(resolver: &Resolver, value: &str) -> Result<String, SourceError> {
    let outcome = resolver.resolve("password", value);
    if let Err(error) = &outcome {
        assert!(!format!("{error} {error:?}").contains(SECRET), "{error}");
    }
    outcome.map(|it| it.expose_secret().to_owned()).map_err(|it| it.cause)
}
