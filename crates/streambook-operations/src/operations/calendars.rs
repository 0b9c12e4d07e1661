//! Operations on calendars.

use streambook::{Calendar, CalendarName, Command, internal::FeedSelection};

use super::{prelude::*, presence::reserve_feeds};

/// List the calendars.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ListCalendars {}

impl Routed for ListCalendars {
    const ROUTE: Route = Route::list("calendars");
}

impl Operation for ListCalendars {
    type Output = Page<Calendar>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        session.page(session.catalog()?.list_calendars()?)
    }
}

/// Get a calendar.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GetCalendar {
    pub name: CalendarName,
}

impl Routed for GetCalendar {
    const ROUTE: Route = Route::read("calendars/{name}");
}

impl Operation for GetCalendar {
    type Output = Calendar;

    fn run(self, session: &Session) -> Result<Self::Output> {
        Ok(session.catalog()?.load_calendar(&self.name)?)
    }
}

/// Create or replace a calendar, and judge the feeds that name it again.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SetCalendar {
    pub name: CalendarName,
    /// An IANA zone, such as `America/New_York`.
    pub zone: String,
    /// The weekly hours, such as `Mo-Fr 09:30-16:00`, `Su-Th 18:00-17:00` or `Su 17:00-Fr 17:00`.
    pub hours: Vec<String>,
    /// The exceptions: `2024-11-28`, `2024-12-24..2024-12-26`, `2024-11-29 13:00` for the rest of that
    /// day, or `2024-11-28 13:00-18:00`.
    #[serde(default)]
    pub closed: Vec<String>,
}

impl Routed for SetCalendar {
    const ROUTE: Route = Route::write(Method::Put, "calendars/{name}");
}

impl From<SetCalendar> for Command {
    fn from(SetCalendar { name, zone, hours, closed }: SetCalendar) -> Self {
        Self::SetCalendar(Box::new(Calendar::new(name, zone, hours).with_closed(closed)))
    }
}

impl AsyncOperation for SetCalendar {
    type Output = Written<()>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        reserve_feeds(session, FeedSelection::Calendar(&self.name))?;
        session.execute(self).await
    }
}

/// Add holidays or early closes to a calendar, and judge the feeds that name it again.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AddClosures {
    pub name: CalendarName,
    /// They are written as in a calendar.
    pub closed: Vec<String>,
}

impl Routed for AddClosures {
    const ROUTE: Route = Route::write(Method::Post, "calendars/{name}/closed");
}

impl AsyncOperation for AddClosures {
    type Output = Written<()>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        reserve_feeds(session, FeedSelection::Calendar(&self.name))?;
        session.execute(Command::AddClosures { name: self.name, closed: self.closed }).await
    }
}

/// Remove a calendar that no feed uses, and tell whether there was one.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RemoveCalendar {
    pub name: CalendarName,
}

impl Routed for RemoveCalendar {
    const ROUTE: Route = Route::write(Method::Delete, "calendars/{name}");
}

impl AsyncOperation for RemoveCalendar {
    type Output = Written<bool>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        session.execute(Command::RemoveCalendar(self.name)).await
    }
}
