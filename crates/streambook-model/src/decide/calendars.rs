//! Commands that set, add to and remove calendars.

use super::Decision;
use crate::{
    check::check_limit,
    command::Reply,
    error::{Error, Result},
    event::Event,
    ids::CalendarName,
    limits::{CALENDAR_CLOSURES_MAX, CALENDARS_MAX},
    types::Calendar,
    view::FeedSelection,
};

impl Decision<'_> {
    /// Sets a calendar and judges its feeds again, so that adding a forgotten holiday ends the page.
    pub(super) fn set_calendar(&mut self, calendar: Calendar) -> Result<Reply> {
        let mut changes = self.feed_changes()?;
        changes.schedules.insert(&calendar)?;
        match self.view.calendar(&calendar.name)? {
            Some(stored) if stored == calendar => return Ok(Reply::Done),
            Some(_) => {}
            None => check_limit("calendars", self.view.calendar_count()? + 1, CALENDARS_MAX)?,
        }
        let name = calendar.name.clone();
        self.push_within_limit(Event::CalendarSet { calendar })?;
        let view = self.view;
        view.for_each_feed(FeedSelection::Calendar(&name), |feed| {
            self.judge(&mut changes, self.standing(&feed), feed)
        })?;
        Ok(Reply::Done)
    }

    pub(super) fn add_closures(
        &mut self,
        name: &CalendarName,
        added: Vec<String>,
    ) -> Result<Reply> {
        check_limit("closures in a calendar", added.len(), CALENDAR_CLOSURES_MAX)?;
        let mut calendar = self.view.load_calendar(name)?;
        for closure in added {
            if !calendar.closed.contains(&closure) {
                calendar.closed.push(closure);
            }
        }
        self.set_calendar(calendar)
    }

    pub(super) fn remove_calendar(&mut self, name: CalendarName) -> Result<Reply> {
        if let Some(feed) = self.view.first_feed_of(&name)? {
            return Err(Error::CalendarInUse { name, feed: Box::new(feed) });
        }
        let exists = self.view.calendar(&name)?.is_some();
        self.emit_if_found(exists.then_some(Event::CalendarRemoved { name }))
    }
}
