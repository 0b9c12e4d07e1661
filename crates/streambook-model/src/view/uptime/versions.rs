//! Which declaration and which calendar were in force at a time.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    ops::ControlFlow,
};

use crate::{
    codec::Stored,
    error::{Error, Result},
    ids::{CalendarName, LogIndex, UnixMs},
    projections::{
        BuiltIn,
        history::{self, Version},
    },
    rows::{Key, KeyRange, decode_row},
    schedule::Schedule,
    types::Calendar,
    view::View,
};

/// What a declaration or a calendar has been, oldest first.
pub(super) struct Versions<T>(Vec<Version<T>>);

impl<T: Stored + PartialEq> Versions<T> {
    pub(super) fn read(view: &View<'_>, table: &Key) -> Result<Self> {
        let mut versions: Vec<Version<T>> = Vec::new();
        view.rows[BuiltIn::History].scan(&KeyRange::under(table), &mut |key, bytes| {
            let version: Version<T> = decode_row(key, bytes)?;
            // A time under a wrong clock must not put a version after those that replaced it.
            for earlier in versions.iter_mut().rev().take_while(|it| it.at > version.at) {
                earlier.at = version.at;
            }
            if versions.last().is_none_or(|last| last.value != version.value) {
                versions.push(version);
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(Self(versions))
    }

    pub(super) fn has_any_before(&self, time: UnixMs) -> bool {
        self.0.first().is_some_and(|it| it.at < time)
    }

    /// Returns the version in force just before `end`, and the time from which it is.
    ///
    /// `sampled` is the entry of the last sample before that. A version logged before it holds for the
    /// sample whatever their times, so that old observations can be loaded into a new store. The first
    /// version also holds for the time before it.
    pub(super) fn before(&self, end: UnixMs, sampled: LogIndex) -> Option<(&Version<T>, UnixMs)> {
        let by_index = self.0.partition_point(|it| it.index <= sampled);
        let by_time = self.0.partition_point(|it| it.at < end);
        let version = self.0.get(by_index.max(by_time).saturating_sub(1))?;
        Some((version, if by_time > by_index { version.at } else { UnixMs::default() }))
    }
}

/// Identifies one version of a calendar.
pub(super) type CalendarVersion = (CalendarName, LogIndex);

/// The calendars that one page has needed.
pub(super) struct Calendars<'a> {
    view: &'a View<'a>,
    read: BTreeMap<CalendarName, (Versions<Calendar>, BTreeMap<LogIndex, Schedule>)>,
}

impl<'a> Calendars<'a> {
    pub(super) fn new(view: &'a View<'a>) -> Self {
        Self { view, read: BTreeMap::new() }
    }

    /// As [`Versions::before`].
    pub(super) fn before(
        &mut self,
        name: &CalendarName,
        end: UnixMs,
        sampled: LogIndex,
    ) -> Result<(LogIndex, UnixMs)> {
        if !self.read.contains_key(name) {
            let versions = Versions::read(self.view, &history::calendars(self.view.tenant, name))?;
            self.read.insert(name.clone(), (versions, BTreeMap::new()));
        }
        let found = self.read[name].0.before(end, sampled);
        let (version, from) = found.ok_or_else(|| Error::NoSuchCalendar(name.clone()))?;
        Ok((version.index, from))
    }

    pub(super) fn schedule(&mut self, (name, index): &CalendarVersion) -> Result<&mut Schedule> {
        let missing = || Error::NoSuchCalendar(name.clone());
        let (versions, schedules) = self.read.get_mut(name).ok_or_else(missing)?;
        Ok(match schedules.entry(*index) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let version =
                    versions.0.iter().find(|it| it.index == *index).ok_or_else(missing)?;
                unknown.insert(Schedule::new(&version.value)?)
            }
        })
    }
}
