//! When a market is open.

use serde::{Deserialize, Serialize};

use crate::ids::CalendarName;

/// The times at which a market is open. A feed that names it ages only then.
///
/// ```
/// use streambook_model::Calendar;
///
/// let nyse = Calendar::new("nyse".parse()?, "America/New_York", ["Mo-Fr 09:30-16:00"])
///     .with_closed(["2024-11-28", "2024-11-29 13:00"]);
/// # Ok::<(), streambook_model::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Calendar {
    /// The name that declarations use.
    pub name: CalendarName,
    /// The IANA zone of the hours and the dates, such as `America/New_York`.
    pub zone: String,
    /// The weekly hours, such as `Mo-Fr 09:30-16:00`, `Su-Th 18:00-17:00` or `Su 17:00-Fr 17:00`.
    pub hours: Vec<String>,
    /// The exceptions: a day (`2024-11-28`), days (`2024-12-24..2024-12-26`), the rest of a day
    /// (`2024-11-29 13:00`) or a part of one (`2024-11-28 13:00-18:00`).
    #[serde(default)]
    pub closed: Vec<String>,
}

impl Calendar {
    /// A calendar without holidays.
    pub fn new(
        name: CalendarName,
        zone: impl Into<String>,
        hours: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let hours = hours.into_iter().map(Into::into).collect();
        Self { name, zone: zone.into(), hours, closed: Vec::new() }
    }

    /// Adds holidays and early closes.
    #[must_use]
    pub fn with_closed(mut self, closed: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.closed.extend(closed.into_iter().map(Into::into));
        self
    }
}

/// What a feed's calendar said of an observation. It is logged, so a replay needs no time zones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct OpenTime {
    /// The open time between the last event and the observation.
    pub age_ms: u64,
    /// Whether the market was open at the time of the observation.
    pub open: bool,
}
