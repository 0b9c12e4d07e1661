//! Commands that add and end silences.

use super::Decision;
use crate::{
    check::check_limit,
    command::Reply,
    error::{Error, Result},
    event::Event,
    ids::{SilenceId, UnixMs},
    limits::SILENCES_MAX,
    types::{FeedFilter, Presence, Silence, SilenceEnd},
    view::{FeedSelection, Silences},
};

/// The end of a silence names at most this many feeds.
const NAMED_FEEDS_MAX: usize = 100;

impl Decision<'_> {
    pub(super) fn add_silence(
        &mut self,
        feeds: FeedFilter,
        from: Option<UnixMs>,
        until: UnixMs,
    ) -> Result<Reply> {
        let reason = self.required_reason("a silence")?.to_owned();
        feeds.validate()?;
        let from = from.unwrap_or(self.now);
        if until <= from {
            return Err(Error::invalid(format!(
                "the silence ends at {}, which is not after its start at {}",
                until.describe(),
                from.describe()
            )));
        }
        let silence = Silence { id: self.view.next_silence_id()?, feeds, from, until, reason };

        // A store that only short commands open runs no upkeep, so its old silences end here.
        let mut others = self.view.silences_at(self.now)?;
        let expired: Vec<_> = others.all.extract_if(.., |it| it.until <= self.now).collect();
        others.all.push(silence.clone());
        check_limit("silences that have not ended", others.all.len(), SILENCES_MAX)?;
        for silence in expired {
            self.emit_silence_end(silence, &others)?;
        }
        self.events.push(Event::SilenceAdded { silence: silence.clone() });
        Ok(Reply::Silence(Box::new(silence)))
    }

    pub(super) fn end_silence(&mut self, id: SilenceId) -> Result<Reply> {
        let Some(silence) = self.view.silence(id)? else { return Ok(Reply::Found(false)) };
        let mut others = self.view.silences_at(self.now)?;
        others.all.retain(|it| it.id != id);
        self.emit_silence_end(silence, &others)?;
        Ok(Reply::Found(true))
    }

    /// A feed that died during the silence has no further transition, so the end must name it.
    fn emit_silence_end(&mut self, silence: Silence, others: &Silences) -> Result<()> {
        let mut unhealthy = Vec::new();
        let mut unhealthy_count = 0;
        if silence.from <= self.now {
            self.view.for_each_feed(FeedSelection::Matching(&silence.feeds), |feed| {
                let is_unhealthy = feed.presence().is_some_and(|it| it != Presence::Present)
                    || feed.is_ahead_of(self.now)
                    || feed.observer_lost;
                if let Some(key) = feed.key().filter(|key| is_unhealthy && !others.cover(key)) {
                    unhealthy_count += 1;
                    if unhealthy.len() < NAMED_FEEDS_MAX {
                        unhealthy.push(key.clone());
                    }
                }
                Ok(())
            })?;
        }
        let end = SilenceEnd { silence, unhealthy_count, unhealthy };
        self.push_within_limit(Event::SilenceEnded { end })
    }
}
