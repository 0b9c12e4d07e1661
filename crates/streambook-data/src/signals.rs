//! Waking those who wait for a log to change.

use event_listener::Event;
use streambook_model::LogId;

use crate::call::Call;

/// Logs share this many signals. A tail that is woken for another log finds nothing new, and sleeps
/// again.
const SIGNALS: usize = 4096;

/// A signal for each log, in a fixed amount of memory.
#[derive(Debug)]
pub struct Signals(Box<[Event]>);

impl Default for Signals {
    fn default() -> Self {
        Self((0..SIGNALS).map(|_| Event::new()).collect())
    }
}

impl Signals {
    /// Completes at the next wake-up of `log`, or earlier.
    pub fn listen(&self, log: LogId) -> Call<()> {
        let listener = self.of(log).listen();
        Call::new(async {
            listener.await;
            Ok(())
        })
    }

    /// Wakes those who listen for `log`.
    pub fn wake(&self, log: LogId) {
        self.of(log).notify(usize::MAX);
    }

    /// Wakes everyone.
    pub fn wake_all(&self) {
        for signal in &self.0 {
            signal.notify(usize::MAX);
        }
    }

    fn of(&self, log: LogId) -> &Event {
        &self.0[(log.get() % SIGNALS as u64) as usize]
    }
}
