//! Queries on calendars and silences.

use super::{Page, PageRequest, View};
use crate::{
    error::{Error, Result},
    ids::{CalendarName, SilenceId, UnixMs},
    projections::{BuiltIn, presence as keys},
    rows::{KeyRange, decode_row},
    types::{Calendar, FeedKey, Silence},
};

/// The silences that have not been ended, at one time.
pub(crate) struct Silences {
    pub(crate) all: Vec<Silence>,
    now: UnixMs,
}

impl Silences {
    pub(crate) fn cover(&self, key: &FeedKey) -> bool {
        self.all.iter().any(|it| it.covers(key, self.now))
    }
}

impl View<'_> {
    /// A calendar.
    pub fn calendar(&self, name: &CalendarName) -> Result<Option<Calendar>> {
        self.rows[BuiltIn::Presence].read(&keys::calendar(self.tenant, name))
    }

    /// A calendar, or [`Error::NoSuchCalendar`].
    pub fn load_calendar(&self, name: &CalendarName) -> Result<Calendar> {
        self.calendar(name)?.ok_or_else(|| Error::NoSuchCalendar(name.clone()))
    }

    /// The calendars, by name.
    pub fn calendars(&self, page: &PageRequest) -> Result<Page<Calendar>> {
        self.page(BuiltIn::Presence, keys::calendars(self.tenant), page)
    }

    /// A silence whose end has not been logged.
    pub fn silence(&self, id: SilenceId) -> Result<Option<Silence>> {
        self.rows[BuiltIn::Presence].read(&keys::silence(self.tenant, id))
    }

    /// The silences that last beyond `now`, oldest first.
    pub fn silences(&self, now: UnixMs, page: &PageRequest) -> Result<Page<Silence>> {
        page.refuse_name_prefix("silences")?;
        self.page_of(BuiltIn::Presence, keys::silences(self.tenant), page, |key, bytes| {
            Ok(Some(decode_row::<Silence>(key, bytes)?).filter(|it| it.until > now))
        })
    }

    /// The silences that are over at `now`, and whose end has not been logged.
    pub fn expired_silences(&self, now: UnixMs) -> Result<Vec<SilenceId>> {
        let expired = self.silences_at(now)?.all.into_iter().filter(|it| it.until <= now);
        Ok(expired.map(|it| it.id).collect())
    }

    pub(crate) fn silences_at(&self, now: UnixMs) -> Result<Silences> {
        let range = KeyRange::under(&keys::silences(self.tenant));
        let all = self.rows[BuiltIn::Presence].collect(&range, usize::MAX, decode_row)?;
        Ok(Silences { all, now })
    }

    pub(crate) fn next_silence_id(&self) -> Result<SilenceId> {
        let last = self.rows[BuiltIn::Presence].read(&keys::last_silence_id(self.tenant))?;
        Ok(last.unwrap_or_default().next())
    }

    pub(crate) fn calendar_count(&self) -> Result<usize> {
        let range = KeyRange::under(&keys::calendars(self.tenant));
        Ok(self.rows[BuiltIn::Presence].collect(&range, usize::MAX, |_, _| Ok(()))?.len())
    }
}
