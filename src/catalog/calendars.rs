//! Operations on calendars.

use streambook_model::{Calendar, CalendarName, Command, Result};

use crate::{
    catalog::Catalog,
    listing::Listing,
    mutation::{Mutation, reply},
};

/// # Calendars
///
/// A feed whose declaration names a calendar ages only while that is open.
impl Catalog {
    /// Creates or replaces a calendar. The same entry judges the feeds that name it again. Refused
    /// with `invalid_argument` if its zone, hours or closures cannot be read.
    pub fn set_calendar(&self, calendar: Calendar) -> Mutation<()> {
        self.mutate(Command::SetCalendar(Box::new(calendar)), reply::done)
    }

    /// Adds holidays or early closes, written as for [`Calendar::closed`], and keeps the rest of the
    /// calendar. Refused with `no_such_calendar`, or as [`set_calendar`](Self::set_calendar).
    pub fn add_closures(
        &self,
        name: CalendarName,
        closed: impl IntoIterator<Item = impl Into<String>>,
    ) -> Mutation<()> {
        let closed = closed.into_iter().map(Into::into).collect();
        self.mutate(Command::AddClosures { name, closed }, reply::done)
    }

    /// Removes a calendar, and returns whether there was one. Refused with `calendar_in_use`.
    pub fn remove_calendar(&self, name: CalendarName) -> Mutation<bool> {
        self.mutate(Command::RemoveCalendar(name), reply::found)
    }

    /// Returns a calendar, or fails with `no_such_calendar`.
    pub fn load_calendar(&self, name: &CalendarName) -> Result<Calendar> {
        self.lookup(|view| view.load_calendar(name))
    }

    /// Lists the calendars by name.
    pub fn list_calendars(&self) -> Result<Listing<Calendar>> {
        self.list(|view, page| view.calendars(page))
    }
}
