//! The operation that sets whether a store refuses inline secrets.

use super::prelude::*;

/// Refuse, in every tenant, the writes that would put a new secret in the log, or allow them again.
///
/// The result is whether that changed the setting, which the status shows.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SetInlineSecrets {
    /// Whether to refuse them. Otherwise they get a warning.
    pub refused: bool,
}

impl Routed for SetInlineSecrets {
    const ROUTE: Route = Route::write(Method::Put, "/v1/inline-secrets").with_grant(Grant::Admin);
}

impl AsyncOperation for SetInlineSecrets {
    type Output = Written<bool>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        let store = session.store()?;
        let mutation =
            if self.refused { store.refuse_inline_secrets() } else { store.allow_inline_secrets() };
        session.commit(mutation).await
    }
}
