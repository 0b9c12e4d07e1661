//! Calendars. The model reads only those that are open for the same hours of each day in UTC.

use serde_json::{Value, json};
use streambook_model::{ErrorCode::*, *};

use super::{Catalog, DAY_MS, Execution, Outcome, require};

/// The milliseconds of each day at which a calendar opens and closes.
#[derive(Clone, Copy)]
pub(super) struct DailyHours(u64, u64);

impl DailyHours {
    fn of(calendar: &Calendar) -> Option<Self> {
        let ms = |time: &str| {
            let (hours, minutes) = time.split_once(':')?;
            Some((hours.parse::<u64>().ok()? * 60 + minutes.parse::<u64>().ok()?) * 60_000)
        };
        let (opens, closes) = calendar.hours.first()?.strip_prefix("Mo-Su ")?.split_once('-')?;
        (calendar.zone == "UTC").then_some(Self(ms(opens)?, ms(closes)?))
    }

    /// Returns the open time between 1970 and `time`.
    fn open_before(self, time: UnixMs) -> u64 {
        let Self(opens, closes) = self;
        time.get() / DAY_MS * (closes - opens) + (time.get() % DAY_MS).clamp(opens, closes) - opens
    }

    pub(super) fn is_open(self, time: UnixMs) -> bool {
        (self.0..self.1).contains(&(time.get() % DAY_MS))
    }
}

impl Execution<'_> {
    pub(super) fn calendar_command(&mut self, command: &Command) -> Option<Outcome> {
        Some(match command {
            Command::SetCalendar(calendar) => self.set_calendar(calendar),
            Command::AddClosures { name, closed } => self.add_closures(name, closed),
            Command::RemoveCalendar(name) => self.remove_calendar(name),
            _ => return None,
        })
    }

    fn set_calendar(&mut self, calendar: &Calendar) -> Outcome {
        DailyHours::of(calendar).ok_or(InvalidArgument)?;
        self.require_format_2()?;
        if self.catalog.calendars.get(&calendar.name) != Some(calendar) {
            self.revise().calendars.insert(calendar.name.clone(), calendar.clone());
        }
        self.catalog.measure_all();
        Ok(Value::Null)
    }

    /// The model does not read closures, so they must be valid, and long before its times.
    fn add_closures(&mut self, name: &CalendarName, added: &[String]) -> Outcome {
        let mut calendar = self.catalog.calendars.get(name).ok_or(NoSuchCalendar)?.clone();
        for closure in added {
            calendar.closed.extend((!calendar.closed.contains(closure)).then(|| closure.clone()));
        }
        self.set_calendar(&calendar)
    }

    fn remove_calendar(&mut self, name: &CalendarName) -> Outcome {
        let mut unreleased = self.catalog.declared.values().filter(|it| !it.deleted);
        require(unreleased.all(|it| it.calendar.as_ref() != Some(name)), CalendarInUse)?;
        let exists = self.catalog.calendars.contains_key(name);
        Ok(json!(exists && self.revise().calendars.remove(name).is_some()))
    }
}

impl Catalog {
    pub(super) fn hours_of(&self, key: &FeedKey) -> Option<DailyHours> {
        let name = self.declared.get(key).filter(|it| !it.deleted)?.calendar.as_ref()?;
        DailyHours::of(self.calendars.get(name)?)
    }

    pub(super) fn measure(&self, row: &Observation) -> Option<OpenTime> {
        let hours = self.hours_of(&row.key)?;
        let at = row.observed_at?;
        let last_seen = if row.row_count == 0 { at } else { row.last_seen_ms.min(at) };
        let mut open_time = OpenTime::default();
        open_time.age_ms = hours.open_before(at) - hours.open_before(last_seen);
        open_time.open = hours.is_open(at);
        Some(open_time)
    }

    /// Brings the observation of every unreleased feed into line with its calendar.
    pub(super) fn measure_all(&mut self) {
        for key in self.declared.values().filter(|it| !it.deleted).map(|it| &it.key) {
            let open_time = self.observed.get(key).and_then(|it| self.measure(it));
            self.observed.entry(key.clone()).and_modify(|it| it.open_time = open_time);
        }
    }
}
