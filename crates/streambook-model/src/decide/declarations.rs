//! Commands that declare, amend and release feeds.

use super::{Decision, feeds::FeedChanges};
use crate::{
    check::check_limit,
    command::Reply,
    error::{Error, Result},
    event::Event,
    format::Format,
    ids::{BindingId, UnixMs},
    limits::ROWS_PER_COMMAND_MAX,
    types::{Amendment, Declaration, FeedFilter, FeedKey},
    view::FeedSelection,
};

impl Decision<'_> {
    pub(super) fn declare(
        &mut self,
        declarations: Vec<Declaration>,
        sync: Option<&BindingId>,
    ) -> Result<Reply> {
        check_limit("declarations in one command", declarations.len(), ROWS_PER_COMMAND_MAX)?;
        let mut changes = self.feed_changes()?;
        for mut declaration in declarations {
            self.check_declaration(&mut changes, &declaration)?;
            if declaration.binding_id.is_none() {
                declaration.binding_id = sync.cloned();
            }
            let current = &mut self.feed(&mut changes.feeds, &declaration.key)?.declaration;
            match self.put_declaration(current, declaration)? {
                true => changes.tally.applied += 1,
                false => changes.tally.superseded += 1,
            }
        }
        if let Some(binding) = sync {
            self.release_unlisted(&mut changes, binding)?;
        }
        self.finish_declarations(changes)
    }

    /// No limit bounds the number of feeds that match, so they are not kept in `changes`.
    pub(super) fn amend(&mut self, feeds: &FeedFilter, amendment: &Amendment) -> Result<Reply> {
        feeds.validate()?;
        let mut changes = self.feed_changes()?;
        let view = self.view;
        view.for_each_feed(FeedSelection::Matching(feeds), |mut feed| {
            let from = self.standing(&feed);
            let Some(stored) = &feed.declaration else { return Ok(()) };
            let row = amendment.applied_to(stored.clone());
            if row != *stored {
                let row = Declaration { updated_at: self.winning_time(stored), ..row };
                self.check_declaration(&mut changes, &row)?;
                self.put_declaration(&mut feed.declaration, row)?;
            }
            changes.tally.applied += 1;
            self.judge(&mut changes, from, feed)
        })?;
        if changes.tally.applied == 0 {
            return Err(Error::invalid(format!(
                "no declared feed matches {:?}",
                feeds.to_string()
            )));
        }
        Ok(Reply::Tally(changes.tally))
    }

    pub(super) fn release(
        &mut self,
        keys: Vec<FeedKey>,
        binding: Option<&BindingId>,
    ) -> Result<Reply> {
        check_limit("releases in one command", keys.len(), ROWS_PER_COMMAND_MAX)?;
        let mut changes = self.feed_changes()?;
        for key in keys {
            key.validate()?;
            self.release_one(&mut changes, &key, binding)?;
        }
        self.finish_declarations(changes)
    }

    fn check_declaration(&self, changes: &mut FeedChanges, row: &Declaration) -> Result<()> {
        row.key.validate()?;
        if let Some(stream) = &row.stream {
            stream.validate()?;
        }
        if let Some(calendar) = &row.calendar {
            changes.schedules.get(&self.view, calendar)?;
        }
        self.refuse_future(&row.key, "updated_at", row.updated_at)
    }

    fn release_one(
        &mut self,
        changes: &mut FeedChanges,
        key: &FeedKey,
        binding: Option<&BindingId>,
    ) -> Result<()> {
        let current = &mut self.feed(&mut changes.feeds, key)?.declaration;
        let was_declared = current.as_ref().is_some_and(|it| !it.deleted);
        // The row is written even with nothing to release, so that it supersedes an older
        // declaration that arrives late.
        let row = current.clone().unwrap_or_else(|| Declaration::new(key.clone()));
        if binding.is_none() || row.binding_id.as_ref() == binding {
            self.put_declaration(current, self.released(row))?;
            changes.tally.released += u64::from(was_declared);
        }
        Ok(())
    }

    /// Releases the feeds of a binding that the command did not list. No limit bounds their number,
    /// so they are not kept in `changes`.
    fn release_unlisted(&mut self, changes: &mut FeedChanges, binding: &BindingId) -> Result<()> {
        let view = self.view;
        view.for_each_feed(FeedSelection::Binding(binding), |mut feed| {
            let from = self.standing(&feed);
            let Some(row) =
                feed.declaration.clone().filter(|it| !changes.feeds.contains_key(&it.key))
            else {
                return Ok(());
            };
            changes.tally.released += 1;
            self.put_declaration(&mut feed.declaration, self.released(row))?;
            self.emit_transitions(&changes.silences, from, feed)
        })
    }

    fn released(&self, row: Declaration) -> Declaration {
        Declaration { deleted: true, updated_at: self.winning_time(&row), ..row }
    }

    /// Returns a time that wins over `stored`, even if its producer's clock runs a little ahead.
    fn winning_time(&self, stored: &Declaration) -> Option<UnixMs> {
        let plausible = stored.updated_at.filter(|at| !at.is_ahead_of(self.now));
        plausible.max(Some(self.now))
    }

    /// Replaces `stored` with `row`. Returns false if the stored one supersedes it.
    fn put_declaration(
        &mut self,
        stored: &mut Option<Declaration>,
        mut row: Declaration,
    ) -> Result<bool> {
        let stored_at = stored.as_ref().and_then(|it| it.updated_at);
        let updated_at = *row.updated_at.get_or_insert(self.default_time(stored_at));
        if self.supersedes(stored_at, updated_at) {
            return Ok(false);
        }
        let restamped = stored.replace(row.clone()).map(|it| it.with_updated_at(updated_at));
        if restamped.as_ref() != Some(&row) {
            self.push_within_limit(Event::Declared { declaration: row })?;
        } else if stored_at != Some(updated_at) {
            // The new time is logged even so, because it keeps out older rows that arrive late.
            self.push_within_limit(match self.format {
                Format::V1 => Event::Declared { declaration: row },
                _ => Event::DeclarationConfirmed { key: row.key, updated_at },
            })?;
        }
        Ok(true)
    }

    fn finish_declarations(&mut self, mut changes: FeedChanges) -> Result<Reply> {
        for (from, feed) in std::mem::take(&mut changes.feeds).into_values() {
            self.judge(&mut changes, from, feed)?;
        }
        Ok(Reply::Tally(changes.tally))
    }
}
