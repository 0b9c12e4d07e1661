//! Declarations, observations and the join of the two.

use serde_json::{Value, json};
use streambook_model::{
    ErrorCode::{InvalidArgument, NoSuchCalendar},
    *,
};

use super::{Catalog, DAY_MS, Execution, Outcome, is_ahead, require, rules, without_nulls};

#[derive(Default, serde::Serialize)]
struct Counts {
    applied: u64,
    superseded: u64,
    released: u64,
}

impl Execution<'_> {
    pub(super) fn feed_command(&mut self, command: &Command) -> Option<Outcome> {
        let count = match command {
            Command::Declare { declarations, sync } => self.declare(declarations, sync.as_ref()),
            Command::ReleaseBinding(binding) => self.declare(&[], Some(binding)),
            Command::Release { keys, binding } => (keys.iter().try_for_each(rules::feed))
                .map(|()| self.release(keys, binding.as_ref(), Counts::default())),
            Command::Observe(observations) => self.observe(observations),
            Command::Amend { feeds, amendment } => self.amend(feeds, amendment),
            _ => return None,
        };
        self.catalog.measure_all();
        Some(count.map(|count| json!(count)))
    }

    fn declare(&mut self, rows: &[Declaration], sync: Option<&BindingId>) -> Outcome<Counts> {
        let mut count = Counts::default();
        for mut row in rows.iter().cloned() {
            self.check_declaration(&row)?;
            row.binding_id = row.binding_id.or(sync.cloned());
            let before = self.catalog.declared.get(&row.key).and_then(|it| it.updated_at);
            row.updated_at = Some(
                self.check_not_too_far_ahead(row.updated_at.unwrap_or(self.default_time(before)))?,
            );
            if self.put(row) {
                count.applied += 1;
            } else {
                count.superseded += 1;
            }
        }
        let is_left_out = |key: &&FeedKey| sync.is_some() && rows.iter().all(|it| it.key != **key);
        let unreleased = self.catalog.declared.values().filter(|row| !row.deleted);
        let left_out = Vec::from_iter(unreleased.map(|row| &row.key).filter(is_left_out).cloned());
        Ok(self.release(&left_out, sync, count))
    }

    fn amend(&mut self, feeds: &FeedFilter, set: &Amendment) -> Outcome<Counts> {
        rules::feed_filter(feeds)?;
        let mut count = Counts::default();
        for mut row in self.catalog.declared.clone().into_values() {
            if row.deleted || !rules::lets_through(feeds, &row.key) {
                continue;
            }
            let at = self.winning_time(row.updated_at);
            row.kind = set.kind.unwrap_or(row.kind);
            row.expected_cadence_ms = set.expected_cadence_ms.unwrap_or(row.expected_cadence_ms);
            row.is_active = set.is_active.unwrap_or(row.is_active);
            row.binding_id = set.binding_id.clone().or(row.binding_id);
            row.stale_after_ms = set.stale_after_ms.unwrap_or(row.stale_after_ms);
            row.stream = set.stream.clone().unwrap_or(row.stream);
            row.calendar = set.calendar.clone().unwrap_or(row.calendar);
            if row != self.catalog.declared[&row.key] {
                self.check_declaration(&row)?;
                self.put(row.with_updated_at(at));
            }
            count.applied += 1;
        }
        require(count.applied > 0, InvalidArgument).map(|()| count)
    }

    fn check_declaration(&self, row: &Declaration) -> Outcome<()> {
        rules::feed(&row.key)?;
        row.stream.as_ref().map_or(Ok(()), rules::identifier)?;
        require(
            row.calendar.iter().all(|it| self.catalog.calendars.contains_key(it)),
            NoSuchCalendar,
        )
    }

    fn winning_time(&self, stored: Option<UnixMs>) -> UnixMs {
        stored.filter(|&at| !is_ahead(at, self.now)).map_or(self.now, |at| at.max(self.now))
    }

    fn release(
        &mut self,
        keys: &[FeedKey],
        binding: Option<&BindingId>,
        mut count: Counts,
    ) -> Counts {
        for key in keys {
            let row = self.catalog.declared.get(key).cloned();
            let row = row.unwrap_or_else(|| Declaration::new(key.clone()).with_deleted(true));
            if binding.is_none_or(|it| row.binding_id.as_ref() == Some(it)) {
                count.released += u64::from(!row.deleted);
                let at = self.winning_time(row.updated_at);
                self.put(row.with_deleted(true).with_updated_at(at));
            }
        }
        count
    }

    /// Stores a declaration. Returns false if the stored one supersedes it.
    fn put(&mut self, row: Declaration) -> bool {
        let before = self.catalog.declared.get(&row.key);
        let is_applied = self.replaces(row.updated_at, before.and_then(|it| it.updated_at));
        if is_applied && before != Some(&row) {
            if !row.is_active || row.deleted {
                self.catalog.observer_lost.remove(&row.key);
            }
            self.change().declared.insert(row.key.clone(), row);
        }
        is_applied
    }

    fn observe(&mut self, rows: &[Observation]) -> Outcome<Counts> {
        let mut count = Counts::default();
        for mut row in rows.iter().cloned() {
            rules::feed(&row.key)?;
            let before = self.catalog.observed.get(&row.key);
            let before_at = before.and_then(|it| it.observed_at);
            row.observed_at = Some(self.check_not_too_far_ahead(
                row.observed_at.unwrap_or(self.default_time(before_at)),
            )?);
            require(
                row.first_seen_ms <= self.check_not_too_far_ahead(row.last_seen_ms)?,
                InvalidArgument,
            )?;
            let is_applied = self.replaces(row.observed_at, before_at);
            row.open_time = self.catalog.measure(&row);
            if is_applied && before != Some(&row) {
                if before_at != row.observed_at {
                    self.catalog.observers.insert(row.key.clone(), self.request.actor.clone());
                    self.catalog.observer_lost.remove(&row.key);
                }
                self.change().observed.insert(row.key.clone(), row);
            }
            if is_applied {
                count.applied += 1;
            } else {
                count.superseded += 1;
            }
        }
        Ok(count)
    }

    fn replaces(&self, new: Option<UnixMs>, old: Option<UnixMs>) -> bool {
        let Some((new, old)) = new.zip(old) else { return true };
        old <= new
            || self.check_not_too_far_ahead(old).is_err()
            || (is_ahead(old, self.now) && !is_ahead(new, self.now))
    }

    /// Returns the time for a row that gives none, and that replaces one with the time `old`.
    fn default_time(&self, old: Option<UnixMs>) -> UnixMs {
        let is_own = |old: &UnixMs| (self.now..=self.committed_at).contains(old);
        old.filter(is_own).filter(|&old| !is_ahead(old, self.now)).unwrap_or(self.now)
    }

    fn check_not_too_far_ahead(&self, time: UnixMs) -> Outcome<UnixMs> {
        require(time.get().saturating_sub(self.now.get()) <= DAY_MS, InvalidArgument).map(|()| time)
    }
}

impl Catalog {
    /// Returns the presence view: the declarations, left joined with the observations.
    pub(super) fn presence(&self, now: UnixMs) -> Vec<Value> {
        let in_view = self.declared.values().filter(|it| it.is_active && !it.deleted);
        let row_of = |declared: &Declaration| {
            let key = &declared.key;
            let observed = self.observed.get(key);
            let mut row = joined(declared, observed, now);
            let at = observed.and_then(|it| it.observed_at).unwrap_or(now);
            row["open"] = json!(self.hours_of(key).is_none_or(|it| it.is_open(at)));
            row["silenced"] = json!(self.is_silenced(key, now));
            row["observer"] = json!(self.observers.get(key));
            row
        };
        in_view.map(row_of).collect()
    }

    pub(super) fn undeclared(&self) -> Vec<Value> {
        let rows = self.observed.values().filter(|it| !self.declared.contains_key(&it.key));
        rows.map(|it| json!(it)).collect()
    }
}

fn joined(declared: &Declaration, observed: Option<&Observation>, now: UnixMs) -> Value {
    let observed_at = observed.and_then(|it| it.observed_at).map(UnixMs::get);
    let last_seen = observed.filter(|it| it.row_count != 0).map(|it| it.last_seen_ms.get());
    let age = observed_at.zip(last_seen).map(|(at, last)| at.saturating_sub(last));
    let age = age.map(|age| observed.and_then(|it| it.open_time).map_or(age, |it| it.age_ms));
    let observation_age = observed_at.map(|at| now.get().saturating_sub(at));

    let mut row = without_nulls(declared);
    for (field, value) in without_nulls(observed).as_object().into_iter().flatten() {
        row[field] = value.clone();
    }
    row["open_time"] = Value::Null;
    row["age_ms"] = json!(age);
    row["observation_age_ms"] = json!(observation_age);
    row["observation_stale"] = json!(observation_age.is_some_and(|age| age > 15 * 60 * 1000));
    let lead = |time: Option<u64>| time.unwrap_or(0).saturating_sub(now.get());
    let allowed = declared.stale_after_ms.max(rules::SKEW_MS);
    row["ahead"] = json!(lead(observed_at) > rules::SKEW_MS || lead(last_seen) > allowed);
    row["presence"] = json!(match age {
        None => "absent",
        Some(age) if age <= declared.stale_after_ms => "present",
        Some(_) => "stale",
    });
    row
}
