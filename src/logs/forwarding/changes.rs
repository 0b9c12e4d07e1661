//! Waking the tails of every member.
//!
//! The leader remembers which logs it has changed lately. Each other member that has a tail keeps one
//! request open for the next of those, however many tails it has.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};

use event_listener::Event;
use futures_lite::future::block_on;
use parking_lot::Mutex;
use streambook_data::{
    Call, Signals,
    message::{self, ChangeCount, Changes, Request},
};
use streambook_model::{LogId, Result};
use streambook_sync::wait_until_async;

use super::Member;
use crate::pipeline::leases::Term;

/// A member that has missed more changes than this wakes all its tails.
const RECENT_CHANGES_MAX: usize = 16 * 1024;
/// The leader answers after this long even if nothing has changed.
const LISTEN_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a member that is not listening looks whether it should.
const IDLE_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct ChangeFeed {
    signals: Signals,
    /// Whether this member has ever had a tail.
    is_wanted: AtomicBool,
    recent: Mutex<Recent>,
    recorded: Event,
}

#[derive(Default)]
struct Recent {
    term: Term,
    count: u64,
    /// The logs of the last changes, oldest first.
    logs: VecDeque<LogId>,
}

impl Recent {
    fn position(&self) -> ChangeCount {
        ChangeCount { term: self.term.0, count: self.count }
    }
}

impl ChangeFeed {
    pub(super) fn listen(&self, log: LogId) -> Call<()> {
        self.is_wanted.store(true, SeqCst);
        self.signals.listen(log)
    }

    pub(super) fn start_term(&self, term: Term) {
        self.recent.lock().term = term;
        self.record_everything();
    }

    pub(super) fn record(&self, log: LogId) {
        let mut recent = self.recent.lock();
        if recent.logs.len() == RECENT_CHANGES_MAX {
            recent.logs.pop_front();
        }
        recent.logs.push_back(log);
        recent.count += 1;
        drop(recent);
        self.signals.wake(log);
        self.recorded.notify(usize::MAX);
    }

    /// Records a change that names no log, which every member then takes itself to have missed.
    pub(super) fn record_everything(&self) {
        let mut recent = self.recent.lock();
        recent.logs.clear();
        recent.count += 1;
        drop(recent);
        self.signals.wake_all();
        self.recorded.notify(usize::MAX);
    }

    /// Waits a while for a change after `seen`, and tells which there have been.
    pub(super) async fn after(&self, seen: Option<ChangeCount>) -> Changes {
        let has_news = || Ok(Some(self.recent.lock().position()) != seen);
        let _ = wait_until_async(&self.recorded, LISTEN_TIMEOUT, has_news).await;
        let recent = self.recent.lock();
        let missed = seen
            .filter(|seen| seen.term == recent.term.0)
            .and_then(|seen| usize::try_from(recent.count.checked_sub(seen.count)?).ok());
        let first = missed.and_then(|missed| recent.logs.len().checked_sub(missed));
        let logs = first.map(|first| recent.logs.range(first..).copied().collect());
        Changes { through: recent.position(), logs }
    }
}

impl Member {
    /// The thread that wakes this member's tails for the leader's changes. While no leader answers, they
    /// stay asleep.
    pub(super) fn follow_changes(&self) {
        let mut seen = None;
        while !self.stopping.is_set() {
            let is_needed = self.changes.is_wanted.load(SeqCst) && self.held_term().is_none();
            match is_needed.then(|| self.wake_for_changes(seen)) {
                Some(Ok(through)) => seen = Some(through),
                _ => {
                    self.stopping.wait_timeout(IDLE_INTERVAL);
                }
            }
        }
    }

    fn wake_for_changes(&self, seen: Option<ChangeCount>) -> Result<ChangeCount> {
        let request = message::encode(&Request::Listen(seen))?;
        let Changes { through, logs } = block_on(self.forward(&request.into()))?;
        match logs {
            Some(logs) => logs.into_iter().for_each(|log| self.changes.signals.wake(log)),
            None => self.changes.signals.wake_all(),
        }
        Ok(through)
    }
}
