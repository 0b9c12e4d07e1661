//! Operations on silences.

use streambook::{Command, FeedFilter, Silence, SilenceId, UnixMs};

use super::prelude::*;

/// List the silences that are in force or yet to start.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ListSilences {}

impl Routed for ListSilences {
    const ROUTE: Route = Route::list("silences");
}

impl Operation for ListSilences {
    type Output = Page<Silence>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        session.page(session.catalog()?.list_silences()?)
    }
}

/// Stop the pages for some feeds during planned maintenance. It needs the parameter `reason`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AddSilence {
    #[serde(flatten)]
    pub feeds: FeedFilter,
    /// Its start: now by default.
    pub from: Option<UnixMs>,
    /// Its end.
    pub until: UnixMs,
}

impl Routed for AddSilence {
    const ROUTE: Route = Route::write(Method::Post, "silences");
}

impl AsyncOperation for AddSilence {
    type Output = Written<Silence>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        let Self { feeds, from, until } = self;
        let reason = session.required_reason()?;
        session.commit(session.catalog()?.add_silence(feeds, from, until, reason)).await
    }
}

/// End a silence early, and tell whether there was one.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct EndSilence {
    pub id: SilenceId,
}

impl Routed for EndSilence {
    const ROUTE: Route = Route::write(Method::Delete, "silences/{id}");
}

impl AsyncOperation for EndSilence {
    type Output = Written<bool>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        session.execute(Command::EndSilence(self.id)).await
    }
}
