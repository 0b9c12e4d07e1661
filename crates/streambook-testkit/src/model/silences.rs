//! Silences, and the loss of observers.

use serde_json::{Value, json};
use streambook_model::{ErrorCode::InvalidArgument, internal::UpkeepCommand, *};

use super::{Catalog, Execution, Outcome, require, rules};

impl Execution<'_> {
    pub(super) fn silence_command(&mut self, command: &Command) -> Option<Outcome> {
        Some(match command {
            Command::AddSilence { feeds, from, until } => {
                self.add_silence(feeds, from.unwrap_or(self.now), *until)
            }
            Command::EndSilence(id) => {
                let exists = self.catalog.silences.contains_key(id);
                Ok(json!(exists && self.change().silences.remove(id).is_some()))
            }
            Command::Upkeep(UpkeepCommand::NoticeLostObservers { keys, observed_before }) => {
                self.notice_lost_observers(keys, *observed_before)
            }
            _ => return None,
        })
    }

    fn add_silence(&mut self, feeds: &FeedFilter, from: UnixMs, until: UnixMs) -> Outcome {
        let mut silence = Silence::default();
        silence.reason = self.reason()?;
        rules::feed_filter(feeds)?;
        require(from < until, InvalidArgument)?;
        self.require_format_2()?;
        let now = self.now;
        let catalog = self.change();
        catalog.silences.retain(|_, it| it.until > now);
        catalog.silences_added += 1;
        silence.id = SilenceId::new(catalog.silences_added);
        (silence.feeds, silence.from, silence.until) = (feeds.clone(), from, until);
        catalog.silences.insert(silence.id, silence.clone());
        Ok(json!(silence))
    }

    fn notice_lost_observers(&mut self, keys: &[FeedKey], before: UnixMs) -> Outcome {
        for key in self.catalog.newly_unobserved(before).into_iter().filter(|it| keys.contains(it))
        {
            self.require_format_2()?;
            self.change().observer_lost.insert(key);
        }
        Ok(Value::Null)
    }
}

impl Catalog {
    pub(super) fn is_silenced(&self, key: &FeedKey, now: UnixMs) -> bool {
        let mut in_force = self.silences.values().filter(|it| it.from <= now && now < it.until);
        in_force.any(|it| rules::lets_through(&it.feeds, key))
    }

    pub(super) fn newly_unobserved(&self, before: UnixMs) -> Vec<FeedKey> {
        let in_view = self.declared.values().filter(|it| it.is_active && !it.deleted);
        let observed = in_view.filter_map(|it| self.observed.get(&it.key));
        let old = observed.filter(|it| it.observed_at < Some(before)).map(|it| &it.key);
        old.filter(|key| !self.observer_lost.contains(key)).cloned().collect()
    }
}
