//! Declarations, observations and the join of the two.

use serde_json::{Value, json};
use streambook_model::{ErrorCode::InvalidArgument, *};

use super::{Action, Catalog, DAY_MS, Verdict, is_ahead, plain, require, rules};

#[derive(Default, serde::Serialize)]
struct Count {
    applied: u64,
    superseded: u64,
    released: u64,
}

impl Action<'_> {
    pub(super) fn on_feeds(&mut self, command: &Command) -> Option<Verdict> {
        let count = match command {
            Command::Declare { declarations, sync } => self.declare(declarations, sync.as_ref()),
            Command::ReleaseBinding(binding) => self.declare(&[], Some(binding)),
            Command::Release { keys, binding } => (keys.iter().try_for_each(rules::feed))
                .map(|()| self.release(keys, binding.as_ref(), Count::default())),
            Command::Observe(observations) => self.observe(observations),
            _ => return None,
        };
        Some(count.map(|count| json!(count)))
    }

    fn declare(&mut self, rows: &[Declaration], sync: Option<&BindingId>) -> Verdict<Count> {
        let mut count = Count::default();
        for mut row in rows.iter().cloned() {
            rules::feed(&row.key)?;
            row.stream.as_ref().map_or(Ok(()), rules::identifier)?;
            let before = self.catalog.declared.get(&row.key).and_then(|it| it.updated_at);
            row.updated_at = Some(self.believable(row.updated_at.unwrap_or(self.stamp(before)))?);
            row.binding_id = row.binding_id.or(sync.cloned());
            *if self.put(row) { &mut count.applied } else { &mut count.superseded } += 1;
        }
        let is_left_out = |key: &&FeedKey| sync.is_some() && rows.iter().all(|it| it.key != **key);
        let unreleased = self.catalog.declared.values().filter(|row| !row.deleted);
        let left_out = Vec::from_iter(unreleased.map(|row| &row.key).filter(is_left_out).cloned());
        Ok(self.release(&left_out, sync, count))
    }

    fn release(
        &mut self,
        keys: &[FeedKey],
        binding: Option<&BindingId>,
        mut count: Count,
    ) -> Count {
        for key in keys {
            let row = self.catalog.declared.get(key).cloned();
            let row = row.unwrap_or_else(|| Declaration::new(key.clone()).with_deleted(true));
            if binding.is_none_or(|it| row.binding_id.as_ref() == Some(it)) {
                count.released += u64::from(!row.deleted);
                let at = row.updated_at.filter(|&at| !is_ahead(at, self.now));
                let at = at.map_or(self.now, |at| at.max(self.now));
                self.put(row.with_deleted(true).with_updated_at(at));
            }
        }
        count
    }

    /// Whether the row now stands.
    fn put(&mut self, row: Declaration) -> bool {
        let before = self.catalog.declared.get(&row.key);
        let stands = self.replaces(row.updated_at, before.and_then(|it| it.updated_at));
        if stands && before != Some(&row) {
            self.change().declared.insert(row.key.clone(), row);
        }
        stands
    }

    fn observe(&mut self, rows: &[Observation]) -> Verdict<Count> {
        let mut count = Count::default();
        for mut row in rows.iter().cloned() {
            rules::feed(&row.key)?;
            let before = self.catalog.observed.get(&row.key);
            let before_at = before.and_then(|it| it.observed_at);
            row.observed_at =
                Some(self.believable(row.observed_at.unwrap_or(self.stamp(before_at)))?);
            require(row.first_seen_ms <= self.believable(row.last_seen_ms)?, InvalidArgument)?;
            let stands = self.replaces(row.observed_at, before_at);
            if stands && before != Some(&row) {
                self.change().observed.insert(row.key.clone(), row);
            }
            *if stands { &mut count.applied } else { &mut count.superseded } += 1;
        }
        Ok(count)
    }

    fn replaces(&self, new: Option<UnixMs>, old: Option<UnixMs>) -> bool {
        let Some((new, old)) = new.zip(old) else { return true };
        old <= new
            || self.believable(old).is_err()
            || (is_ahead(old, self.now) && !is_ahead(new, self.now))
    }

    /// The time of a row that gives none, and follows one with the time `old`.
    fn stamp(&self, old: Option<UnixMs>) -> UnixMs {
        let is_own = |old: &UnixMs| (self.now..=self.committed_at).contains(old);
        old.filter(is_own).filter(|&old| !is_ahead(old, self.now)).unwrap_or(self.now)
    }

    fn believable(&self, time: UnixMs) -> Verdict<UnixMs> {
        require(time.get().saturating_sub(self.now.get()) <= DAY_MS, InvalidArgument).map(|()| time)
    }
}

impl Catalog {
    /// Declared, left joined with observed.
    pub(super) fn presence(&self, now: UnixMs) -> Vec<Value> {
        let in_view = self.declared.values().filter(|it| it.is_active && !it.deleted);
        in_view.map(|it| joined(it, self.observed.get(&it.key), now)).collect()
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
    let observation_age = observed_at.map(|at| now.get().saturating_sub(at));

    let mut row = plain(declared);
    for (field, value) in plain(observed).as_object().into_iter().flatten() {
        row[field] = value.clone();
    }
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
